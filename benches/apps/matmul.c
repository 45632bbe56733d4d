/* A blocked matrix multiply, as in examples/matmul.rs. A task multiplies one tile of A by one of B
   and adds the product into C. Ranks draw tasks from one counter until none is left. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

enum { TILE = 32, TILES = 20, N = TILE * TILES, PERIOD_A = 7, PERIOD_B = 11 };
typedef double Tile[TILE][TILE];

/* Bands of TILE rows are dealt to the ranks in turn. */
typedef struct {
    MPI_Win win;
    double (*rows)[N];
} Matrix;

static int rank, size;
static MPI_Datatype patch;

static double entry_of_a(int row, int column) { return (row + 3 * column) % PERIOD_A; }
static double entry_of_b(int row, int column) { return (5 * row + column) % PERIOD_B; }

static int own_rows(void) { return (TILES + size - 1 - rank) / size * TILE; }
static int global_row(int own) { return (own / TILE * size + rank) * TILE + own % TILE; }
static MPI_Aint place(int band, int column) { return band / size * TILE * N + column * TILE; }

/* With no `entry`, it holds zeroes. */
static Matrix matrix(double (*entry)(int, int)) {
    Matrix m;
    MPI_Win_allocate(own_rows() * sizeof *m.rows, sizeof(double), MPI_INFO_NULL, MPI_COMM_WORLD,
                     &m.rows, &m.win);
    MPI_Win_lock_all(0, m.win);
    for (int i = 0; i < own_rows(); i++)
        for (int j = 0; j < N; j++) m.rows[i][j] = entry ? entry(global_row(i), j) : 0;
    MPI_Win_sync(m.win);
    return m;
}

static void multiply(Tile product, Tile left, Tile right) {
    memset(product, 0, sizeof(Tile));
    for (int i = 0; i < TILE; i++)
        for (int k = 0; k < TILE; k++)
            for (int j = 0; j < TILE; j++) product[i][j] += left[i][k] * right[k][j];
}

static void work(Matrix a, Matrix b, Matrix c, MPI_Win counter) {
    static Tile left, right, product;
    for (long one = 1, task;;) {
        MPI_Fetch_and_op(&one, &task, MPI_LONG, 0, 0, MPI_SUM, counter);
        MPI_Win_flush(0, counter);
        if (task >= TILES * TILES * TILES) return;
        int row = task / TILES / TILES, column = task / TILES % TILES, inner = task % TILES;
        MPI_Get(left, TILE * TILE, MPI_DOUBLE, row % size, place(row, inner), 1, patch, a.win);
        MPI_Get(right, TILE * TILE, MPI_DOUBLE, inner % size, place(inner, column), 1, patch,
                b.win);
        MPI_Win_flush(row % size, a.win);
        MPI_Win_flush(inner % size, b.win);
        multiply(product, left, right);
        MPI_Accumulate(product, TILE * TILE, MPI_DOUBLE, row % size, place(row, column), 1, patch,
                       MPI_SUM, c.win);
        MPI_Win_flush(row % size, c.win);
    }
}

/* The entries are small whole numbers, so the sums are exact in any order. They also repeat. */
static void check(Matrix c) {
    double wanted[PERIOD_A][PERIOD_B] = {{0}};
    for (int i = 0; i < PERIOD_A; i++)
        for (int j = 0; j < PERIOD_B; j++)
            for (int k = 0; k < N; k++) wanted[i][j] += entry_of_a(i, k) * entry_of_b(k, j);
    for (int i = 0; i < own_rows(); i++)
        for (int j = 0; j < N; j++)
            if (c.rows[i][j] != wanted[global_row(i) % PERIOD_A][j % PERIOD_B]) {
                fprintf(stderr, "wrong data in row %d, column %d\n", global_row(i), j);
                MPI_Abort(MPI_COMM_WORLD, 1);
            }
}

static void close_window(MPI_Win *win) {
    MPI_Win_unlock_all(*win);
    MPI_Win_free(win);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    double start = MPI_Wtime();

    MPI_Type_vector(TILE, TILE, N, MPI_DOUBLE, &patch);
    MPI_Type_commit(&patch);
    Matrix a = matrix(entry_of_a), b = matrix(entry_of_b), c = matrix(0);
    long *next_task;
    MPI_Win counter;
    MPI_Win_allocate(sizeof(long), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &next_task,
                     &counter);
    MPI_Win_lock_all(0, counter);
    *next_task = 0;
    MPI_Win_sync(counter);
    MPI_Barrier(MPI_COMM_WORLD);

    work(a, b, c, counter);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_sync(c.win);
    check(c);

    close_window(&counter);
    close_window(&a.win);
    close_window(&b.win);
    close_window(&c.win);
    MPI_Type_free(&patch);
    if (rank == 0) printf("matmul/inside %.0f ns\n", (MPI_Wtime() - start) * 1e9);
    MPI_Finalize();
    return 0;
}
