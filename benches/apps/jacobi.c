/* The solver of examples/jacobi.rs with MPI's messages: jacobi [SIDE [STEPS]]. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static void relax(const int padded[3], const double *restrict old, double *restrict new) {
    long line = padded[2], plane = line * padded[1];
    for (long x = 1; x < padded[0] - 1; x++)
        for (long y = 1; y < padded[1] - 1; y++)
            for (long at = x * plane + y * line + 1, end = at + line - 2; at < end; at++)
                new[at] = (old[at - plane] + old[at + plane] + old[at - line] + old[at + line] +
                           old[at - 1] + old[at + 1]) / 6;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int side = argc > 1 ? atoi(argv[1]) : 24, steps = argc > 2 ? atoi(argv[2]) : 20;
    int rank, size, grid[3] = {0}, coords[3], first[3], padded[3], low[3], high[3];
    MPI_Comm comm;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Dims_create(size, 3, grid);
    MPI_Cart_create(MPI_COMM_WORLD, 3, grid, (int[3]){0}, 0, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Cart_coords(comm, rank, 3, coords);
    for (int axis = 0; axis < 3; axis++) {
        first[axis] = side * coords[axis] / grid[axis];
        padded[axis] = side * (coords[axis] + 1) / grid[axis] - first[axis] + 2;
        MPI_Cart_shift(comm, axis, 1, &low[axis], &high[axis]);
    }

    /* A whole layer across each axis, so that the first axis's is contiguous. */
    MPI_Datatype faces[3];
    long strides[3] = {(long)padded[1] * padded[2], padded[2], 1};
    for (int axis = 0; axis < 3; axis++) {
        int face[3] = {padded[0], padded[1], padded[2]};
        face[axis] = 1;
        MPI_Type_create_subarray(3, padded, face, (int[3]){0}, MPI_ORDER_C, MPI_DOUBLE, &faces[axis]);
        MPI_Type_commit(&faces[axis]);
    }

    /* The lowest mode keeps its shape, and fades by the same factor in every step. */
    long cells = strides[0] * padded[0];
    double angle = M_PI / (side + 1), *mode = calloc(cells, sizeof(double));
    double *old = calloc(cells, sizeof(double)), *new = calloc(cells, sizeof(double));
    for (long at = 0; at < cells; at++) {
        double value = 1;
        for (int axis = 0; axis < 3; axis++) {
            long index = at / strides[axis] % padded[axis];
            value *= index % (padded[axis] - 1) ? sin(angle * (first[axis] + index)) : 0;
        }
        old[at] = new[at] = mode[at] = value;
    }

    MPI_Barrier(comm);
    double start = MPI_Wtime();
    for (int step = 0; step < steps; step++) {
        for (int axis = 0; axis < 3; axis++) {
            double *last = old + (padded[axis] - 1) * strides[axis];
            MPI_Sendrecv(old + strides[axis], 1, faces[axis], low[axis], 0, last, 1, faces[axis],
                         high[axis], 0, comm, MPI_STATUS_IGNORE);
            MPI_Sendrecv(last - strides[axis], 1, faces[axis], high[axis], 0, old, 1, faces[axis],
                         low[axis], 0, comm, MPI_STATUS_IGNORE);
        }
        relax(padded, old, new);
        double *swapped = old;
        old = new, new = swapped;
    }
    MPI_Barrier(comm);
    double seconds = MPI_Wtime() - start, height = pow(cos(angle), steps);

    for (long at = 0; at < cells; at++)
        if (mode[at] != 0 && !(fabs(old[at] - height * mode[at]) <= 1e-9 * height)) {
            fprintf(stderr, "wrong data in cell %ld of rank %d\n", at, rank);
            MPI_Abort(comm, 1);
        }
    if (rank == 0) printf("jacobi/step %.0f ns\n", seconds * 1e9 / steps);
    free(old), free(new), free(mode);
    for (int axis = 0; axis < 3; axis++) MPI_Type_free(&faces[axis]);
    MPI_Comm_free(&comm);
    MPI_Finalize();
    return 0;
}
