/* The Game of Life on a torus that is cut into bands of rows. Each PE puts its edge rows into its
   neighbours' halos with a signal, and waits only for its own two: the loop has no barrier.

     oshcc -O2 halo.c -o halo
     oshrun -n 4 ./halo */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 16, WIDTH = 128, STEPS = 50 };
enum { FROM_ABOVE, FROM_BELOW };
typedef uint8_t Row[WIDTH];

/* Fills rows 1 to `rows`. Rows 0 and `rows` + 1 are the halos. */
static void seed(Row *band, int rows, int first_row) {
    for (int y = 0; y < rows; y++)
        for (int x = 0; x < WIDTH; x++) {
            uint32_t cell = (first_row + y) * WIDTH + x;
            band[y + 1][x] = cell * cell * 2654435761u >> 30 == 0;
        }
}

static void live(Row *next, Row *band, int rows) {
    for (int y = 1; y <= rows; y++)
        for (int x = 0; x < WIDTH; x++) {
            int alive = 0;
            for (int dy = -1; dy <= 1; dy++)
                for (int dx = -1; dx <= 1; dx++) alive += band[y + dy][(x + dx + WIDTH) % WIDTH];
            next[y][x] = alive == 3 || (alive == 4 && band[y][x]);
        }
}

/* Plays the whole game alone, and compares this PE's rows. */
static int agrees_with_one_pe(Row *band, int me, int pes) {
    int rows = ROWS * pes;
    Row *whole[2] = {calloc(rows + 2, WIDTH), calloc(rows + 2, WIDTH)};
    if (!whole[0] || !whole[1]) shmem_global_exit(1);
    seed(whole[0], rows, 0);
    for (int step = 0; step < STEPS; step++) {
        Row *now = whole[step % 2];
        memcpy(now[0], now[rows], WIDTH);
        memcpy(now[rows + 1], now[1], WIDTH);
        live(whole[(step + 1) % 2], now, rows);
    }
    int agrees = !memcmp(band + 1, whole[STEPS % 2] + 1 + me * ROWS, ROWS * WIDTH);
    free(whole[0]);
    free(whole[1]);
    return agrees;
}

int main(void) {
    shmem_init();
    int me = shmem_my_pe(), pes = shmem_n_pes();
    int above = (me + pes - 1) % pes, below = (me + 1) % pes;

    /* Even and odd steps have a band and signals each. A neighbour can be only one step ahead, so
       it never writes to the halo that we are reading. */
    struct Side {
        Row band[ROWS + 2];
        uint64_t arrived[2];
    } *sides = shmem_calloc(2, sizeof *sides);
    if (!sides) shmem_global_exit(1);
    seed(sides[0].band, ROWS, me * ROWS);

    for (int step = 0; step < STEPS; step++) {
        Row *band = sides[step % 2].band;
        uint64_t *arrived = sides[step % 2].arrived, use = step / 2 + 1;
        shmem_put_signal(band[ROWS + 1], band[1], WIDTH, &arrived[FROM_BELOW], use,
                         SHMEM_SIGNAL_SET, above);
        shmem_put_signal(band[0], band[ROWS], WIDTH, &arrived[FROM_ABOVE], use, SHMEM_SIGNAL_SET,
                         below);
        shmem_signal_wait_until(&arrived[FROM_ABOVE], SHMEM_CMP_EQ, use);
        shmem_signal_wait_until(&arrived[FROM_BELOW], SHMEM_CMP_EQ, use);
        live(sides[(step + 1) % 2].band, band, ROWS);
    }

    static int wrong;
    wrong = !agrees_with_one_pe(sides[STEPS % 2].band, me, pes);
    shmem_sum_reduce(SHMEM_TEAM_WORLD, &wrong, &wrong, 1);
    if (me == 0) printf("%d steps on %d PEs: %s\n", STEPS, pes, wrong ? "WRONG" : "verified");

    shmem_free(sides);
    shmem_finalize();
    return wrong != 0;
}
