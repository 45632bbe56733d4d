/* Heat spreading round a ring, as in examples/halo.rs. Each step puts a rank's edge cells into its
   neighbours' halos in a post/start/complete/wait epoch, so the loop has no barrier. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>

enum { CELLS = 256, STEPS = 100000 };

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    double start = MPI_Wtime();

    int left = (rank + size - 1) % size, right = (rank + 1) % size;
    MPI_Group world, neighbours;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, left == right ? 1 : 2, (int[]){left, right}, &neighbours);

    /* Even and odd steps have a band each, with a halo cell at either end. */
    double (*bands)[CELLS + 2];
    MPI_Win win;
    MPI_Win_allocate(2 * sizeof *bands, sizeof(double), MPI_INFO_NULL, MPI_COMM_WORLD, &bands,
                     &win);
    /* A wave keeps its shape, and fades by the same factor in every step. */
    double angle = 2 * M_PI / (size * CELLS), phase = 1 + angle * rank * CELLS;
    for (int i = 1; i <= CELLS; i++) bands[0][i] = sin(phase + angle * i);

    for (int step = 0; step < STEPS; step++) {
        double *cells = bands[step % 2], *next = bands[(step + 1) % 2];
        MPI_Aint band = step % 2 * (CELLS + 2);
        MPI_Win_post(neighbours, 0, win);
        MPI_Win_start(neighbours, 0, win);
        MPI_Put(cells + 1, 1, MPI_DOUBLE, left, band + CELLS + 1, 1, MPI_DOUBLE, win);
        MPI_Put(cells + CELLS, 1, MPI_DOUBLE, right, band, 1, MPI_DOUBLE, win);
        MPI_Win_complete(win);
        MPI_Win_wait(win);
        for (int i = 1; i <= CELLS; i++) next[i] = (cells[i - 1] + 2 * cells[i] + cells[i + 1]) / 4;
    }

    double height = pow(cos(angle / 2), 2.0 * STEPS);
    for (int i = 1; i <= CELLS; i++)
        if (!(fabs(bands[STEPS % 2][i] - height * sin(phase + angle * i)) < 1e-9 * height)) {
            fprintf(stderr, "wrong data in cell %d of rank %d\n", i, rank);
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
    MPI_Win_free(&win);
    MPI_Group_free(&neighbours);
    MPI_Group_free(&world);
    if (rank == 0) printf("halo/inside %.0f ns\n", (MPI_Wtime() - start) * 1e9);
    MPI_Finalize();
    return 0;
}
