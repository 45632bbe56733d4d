/* One rank passes another count than the rest. Whoever receives its part gets an error, nobody
 * waits for ever, and no buffer gains a byte that nobody sent. */
#include <mpi.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD
#define BYTE MPI_UNSIGNED_CHAR
enum { SENT = 7, BLANK = 1, MOST_RANKS = 16, LONGEST = 330000, ROOT = 1 };

static int rank, size, count;
static unsigned char *data, *room;

/* Checks the outcome of a call that receives `parts` times the count, and blanks the room. */
#define EXPECT(must_fail, parts, call) expect(must_fail, parts, call, __LINE__)

static void expect(int must_fail, int parts, int code, int line) {
    int class = MPI_SUCCESS;
    MPI_Error_class(code, &class);
    int is_right = class == MPI_SUCCESS ? !must_fail
                                        : class == MPI_ERR_COUNT || class == MPI_ERR_TRUNCATE;
    for (int at = 0; at < parts * count; at++)
        is_right &= room[at] == SENT || (class != MPI_SUCCESS && room[at] == BLANK);
    if (!is_right) fprintf(stderr, "line %d: rank %d, count %d, class %d\n", line, rank, count, class);
    CHECK(is_right);
    memset(room, BLANK, (size_t)size * count);
}

static void every_collective(int odd, int usual, int unusual) {
    count = rank == odd ? unusual : usual;
    int is_root = rank == ROOT, differs = (rank == odd) != (ROOT == odd);
    int counts[MOST_RANKS], offsets[MOST_RANKS];
    for (int peer = 0; peer < size; peer++) counts[peer] = count, offsets[peer] = peer * count;
    memset(room, BLANK, (size_t)size * count);

    EXPECT(differs, !is_root, MPI_Bcast(is_root ? data : room, count, BYTE, ROOT, WORLD));
    EXPECT(is_root, is_root * size, MPI_Gather(data, count, BYTE, room, count, BYTE, ROOT, WORLD));
    EXPECT(is_root, is_root * size,
           MPI_Gatherv(data, count, BYTE, room, counts, offsets, BYTE, ROOT, WORLD));
    EXPECT(differs, 1, MPI_Scatter(data, count, BYTE, room, count, BYTE, ROOT, WORLD));
    EXPECT(differs, 1, MPI_Scatterv(data, counts, offsets, BYTE, room, count, BYTE, ROOT, WORLD));
    EXPECT(1, size, MPI_Allgather(data, count, BYTE, room, count, BYTE, WORLD));
    EXPECT(1, size, MPI_Allgatherv(data, count, BYTE, room, counts, offsets, BYTE, WORLD));
    EXPECT(1, size, MPI_Alltoall(data, count, BYTE, room, count, BYTE, WORLD));
    EXPECT(1, size, MPI_Alltoall(MPI_IN_PLACE, 0, BYTE, room, count, BYTE, WORLD));
    EXPECT(1, size, MPI_Alltoallv(data, counts, offsets, BYTE, room, counts, offsets, BYTE, WORLD));
    EXPECT(is_root, is_root, MPI_Reduce(data, room, count, BYTE, MPI_MAX, ROOT, WORLD));
    EXPECT(1, 1, MPI_Allreduce(data, room, count, BYTE, MPI_MAX, WORLD));
    EXPECT(1, 1, MPI_Reduce_scatter(data, room, counts, BYTE, MPI_MAX, WORLD));
    EXPECT(rank >= odd && rank > 0, 1, MPI_Scan(data, room, count, BYTE, MPI_MAX, WORLD));

    MPI_Request request;
    CHECK_EQ(MPI_Iallgather(data, count, BYTE, room, count, BYTE, WORLD, &request), MPI_SUCCESS);
    EXPECT(1, size, MPI_Wait(&request, MPI_STATUS_IGNORE));

    int total = 1;
    CHECK_EQ(MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_INT, MPI_SUM, WORLD), MPI_SUCCESS);
    CHECK_EQ(total, size);
}

int main(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    CHECK(size > ROOT && size <= MOST_RANKS);
    data = malloc((size_t)size * LONGEST), room = malloc((size_t)size * LONGEST);
    CHECK(data && room);
    memset(data, SENT, (size_t)size * LONGEST);

    /* The last pair lies on both sides of where the algorithms change. */
    const int pairs[][2] = {{100, 1024}, {0, 5}, {8, size > 8 ? 5000 : LONGEST}};
    for (int pair = 0; pair < LENGTH(pairs); pair++)
        for (int odd = 0; odd < size && odd < 4; odd++)
            every_collective(odd, pairs[pair][odd / 2], pairs[pair][1 - odd / 2]);

    free(data), free(room);
    return MPI_Finalize();
}
