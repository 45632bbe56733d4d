/* drawn SEED [--list] INDEX...: times those draws of the seed, or only describes them. */
#include "../mpi/timing.h"
#include "drawn.h"

#include <math.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

int rank, size;
static uint64_t state;
static char description[256];

/* SplitMix64. */
static uint64_t next(void) {
    uint64_t word = state += 0x9e3779b97f4a7c15;
    word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
    word = (word ^ word >> 27) * 0x94d049bb133111eb;
    return word ^ word >> 31;
}

int below(int limit) { return next() % limit; }

int between(int least, int most) {
    return lround(least * pow((double)most / least, below(1001) / 1000.0));
}

void describe(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t used = strlen(description);
    vsnprintf(description + used, sizeof description - used, format, arguments);
    va_end(arguments);
}

void require(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "%s: %s\n", description, what);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

char *filled(size_t bytes, int fill) {
    char *memory = malloc(bytes + 1);
    require(memory != NULL, "out of memory");
    return memset(memory, fill, bytes + 1);
}

MPI_Comm draw_communicator(void) {
    MPI_Comm comm = MPI_COMM_WORLD;
    if (below(2)) MPI_Comm_dup(comm, &comm);
    return comm;
}

void release(MPI_Comm comm) {
    if (comm != MPI_COMM_WORLD) MPI_Comm_free(&comm);
}

/* The slowest rank's time. */
static double time_batch(void *family, long iterations) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = now();
    ((const Family *)family)->run(iterations);
    double seconds = now() - start;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

int main(int argc, char **argv) {
    static const Family *const FAMILIES[] = {&ONE_SIDED, &MESSAGES,    &ONE_SIDED, &COLLECTIVES,
                                             &ONE_SIDED, &MESSAGES,    &ONE_SIDED, &COLLECTIVES,
                                             &ONE_SIDED, &CONSTRUCTORS};
    if (argc < 3) return fputs("usage: drawn SEED [--list] INDEX...\n", stderr), 2;
    int lists = !strcmp(argv[2], "--list");
    if (!lists) {
        MPI_Init(&argc, &argv);
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        MPI_Comm_size(MPI_COMM_WORLD, &size);
    }
    for (char **index = argv + 2 + lists; *index; index++) {
        const Family *family = FAMILIES[atoi(*index) % COUNT_OF(FAMILIES)];
        state = strtoull(argv[1], NULL, 10) << 32 | atoi(*index);
        state = next();
        description[0] = 0;
        const char *class = family->draw();
        if (lists) {
            printf("%s\t%s\t%s\n", *index, class, description);
            continue;
        }
        family->set_up();
        Timing timing = time_batches(time_batch, (void *)family, BRIEF_BATCH_SECONDS);
        family->tear_down();
        if (rank == 0) print_timing(*index, timing, 0);
    }
    return lists ? 0 : MPI_Finalize();
}
