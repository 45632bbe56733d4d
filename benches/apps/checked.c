/* What the checker costs: a put with its flush, and a step of a five-point stencil whose edge rows
   are put between fences. checked [STEPS] */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

enum { SIDE = 256, PUTS_PER_STEP = 100 };

/* A rank's rows, with a halo row at either end. */
typedef double Band[SIDE + 2][SIDE];

static void expect(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "wrong data in %s\n", what);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static double time_puts(int rank, int size, long count) {
    long *word;
    MPI_Win win;
    MPI_Win_allocate(sizeof *word, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &word, &win);
    MPI_Win_lock_all(0, win);
    double start = MPI_Wtime();
    for (long value = 1; rank == 0 && value <= count; value++) {
        MPI_Put(&value, 1, MPI_LONG, size - 1, 0, 1, MPI_LONG, win);
        MPI_Win_flush(size - 1, win);
    }
    double seconds = MPI_Wtime() - start;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_sync(win);
    expect(rank != size - 1 || *word == count, "the word");
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    return seconds / count;
}

static void relax(Band old, double (*restrict new)[SIDE]) {
    for (int y = 1; y <= SIDE; y++)
        for (int x = 1; x < SIDE - 1; x++)
            new[y][x] = (old[y - 1][x] + old[y + 1][x] + old[y][x - 1] + old[y][x + 1]) / 4;
}

static double time_stencil(int rank, int size, long steps) {
    Band *bands;
    MPI_Win win;
    MPI_Win_allocate(2 * sizeof *bands, sizeof **bands, MPI_INFO_NULL, MPI_COMM_WORLD, &bands, &win);
    /* The rows form a ring. A wave keeps its shape, and fades by the same factor in every step. */
    double across = M_PI / (SIDE - 1), round = 2 * M_PI / (size * SIDE);
    for (int y = 1; y <= SIDE; y++)
        for (int x = 0; x < SIDE; x++)
            bands[0][y][x] = bands[1][y][x] = sin(across * x) * cos(round * (rank * SIDE + y));
    double first = bands[0][1][SIDE / 2];

    int above = (rank + size - 1) % size, below = (rank + 1) % size;
    MPI_Win_fence(0, win);
    double start = MPI_Wtime();
    for (long step = 0; step < steps; step++) {
        int old = step % 2, top = old * (SIDE + 2);
        MPI_Put(bands[old][1], SIDE, MPI_DOUBLE, above, top + SIDE + 1, SIDE, MPI_DOUBLE, win);
        MPI_Put(bands[old][SIDE], SIDE, MPI_DOUBLE, below, top, SIDE, MPI_DOUBLE, win);
        MPI_Win_fence(0, win);
        relax(bands[old], bands[!old]);
    }
    double seconds = MPI_Wtime() - start, height = pow((cos(across) + cos(round)) / 2, steps);
    expect(fabs(bands[steps % 2][1][SIDE / 2] - height * first) < 1e-9, "the stencil");
    MPI_Win_free(&win);
    return seconds / steps;
}

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    long steps = argc > 1 ? atol(argv[1]) : 2000;
    double put = time_puts(rank, size, PUTS_PER_STEP * steps), step = time_stencil(rank, size, steps);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    if (rank == 0)
        printf("checked/put %.0f ns\nchecked/step %.0f ns\nchecked/memory %ld KiB\n", put * 1e9,
               step * 1e9, usage.ru_maxrss);
    MPI_Finalize();
    return 0;
}
