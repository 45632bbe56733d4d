/* Collectives on communicators that have been busy for long enough to use shared buffers: at lengths
   on both sides of a slot's, and on more communicators than can have buffers at once. */
#include "test.h"

enum { WARM_UP = 40, SLOT = 8192, LONGEST = 3 * SLOT + 5, COMMS = 11, MODULUS = 1009 };

static int *mine, *found;

/* An int is the map x -> a x + b. Composing such maps is associative and not commutative. */
static int compose(int first, int then) {
    int a = first / MODULUS, b = first % MODULUS, c = then / MODULUS, d = then % MODULUS;
    return a * c % MODULUS * MODULUS + (b * c + d) % MODULUS;
}

static void compose_all(void *input, void *inout, int *count, MPI_Datatype *type) {
    CHECK(*type == MPI_INT);
    for (int i = 0; i < *count; i++) ((int *)inout)[i] = compose(((int *)input)[i], ((int *)inout)[i]);
}

static int value(int owner, int index) { return (owner + 2) * MODULUS + (7 * owner + index) % MODULUS; }

static int composed(int ranks, int index) {
    int all = MODULUS;
    for (int owner = 0; owner < ranks; owner++) all = compose(all, value(owner, index));
    return all;
}

/* The send buffer of the next call. */
static const void *operand(int count, int is_in_place) {
    for (int i = 0; i < count; i++) mine[i] = value(rank, i), found[i] = is_in_place ? mine[i] : -1;
    return is_in_place ? MPI_IN_PLACE : mine;
}

#define EXPECT(count, expected) for (int i = 0; i < (count); i++) CHECK_EQ(found[i], expected)

static void reduce(MPI_Comm comm, MPI_Op op, int count, int root, int in_place) {
    MPI_Allreduce(operand(count, in_place), found, count, MPI_INT, op, comm);
    EXPECT(count, composed(size, i));
    MPI_Reduce(operand(count, in_place && rank == root), found, count, MPI_INT, op, root, comm);
    EXPECT(count, rank == root ? composed(size, i) : -1);
    MPI_Scan(operand(count, in_place), found, count, MPI_INT, op, comm);
    EXPECT(count, composed(rank + 1, i));
    MPI_Exscan(operand(count, in_place), found, count, MPI_INT, op, comm);
    EXPECT(rank ? count : 0, composed(rank, i));
    int share = count / size;
    MPI_Reduce_scatter_block(operand(count, in_place), found, share, MPI_INT, op, comm);
    EXPECT(share, composed(size, rank * share + i));
}

static void move(MPI_Comm comm, int count, int root, int in_place) {
    int share = count / size;
    operand(count, rank == root), MPI_Bcast(found, count, MPI_INT, root, comm);
    EXPECT(count, value(root, i));
    MPI_Alltoall(operand(count, in_place), share, MPI_INT, found, share, MPI_INT, comm);
    EXPECT(share * size, value(i / share, rank * share + i % share));
    MPI_Scatter(operand(count, 0), share, MPI_INT, found, share, MPI_INT, root, comm);
    EXPECT(share, value(root, rank * share + i));
    MPI_Gather(operand(count, 0), share, MPI_INT, found, share, MPI_INT, root, comm);
    EXPECT(share * size, rank == root ? value(i / share, i % share) : -1);
    operand(count, 0), memcpy(found + rank * share, mine, share * sizeof *mine);
    MPI_Allgather(in_place ? MPI_IN_PLACE : mine, share, MPI_INT, found, share, MPI_INT, comm);
    EXPECT(share * size, value(i / share, i % share));
}

/* Floating-point sums depend on the order. The nonblocking form always goes by messages. */
#define SAME_BITS(blocking, nonblocking, count, ...)                                               \
    memset(sums, 0, sizeof sums);                                                                  \
    blocking(terms, sums[0], count, MPI_FLOAT, MPI_SUM, __VA_ARGS__);                              \
    nonblocking(terms, sums[1], count, MPI_FLOAT, MPI_SUM, __VA_ARGS__, &request);                 \
    MPI_Wait(&request, MPI_STATUS_IGNORE);                                                         \
    CHECK(!memcmp(sums[0], sums[1], sizeof sums[0]))

static void round_alike(MPI_Comm comm, int count, int root) {
    static float terms[LONGEST], sums[2][LONGEST];
    MPI_Request request;
    for (int i = 0; i < count; i++) terms[i] = 1.0f / (1 + (rank * 7919 + i * 31) % 997);
    SAME_BITS(MPI_Allreduce, MPI_Iallreduce, count, comm);
    SAME_BITS(MPI_Reduce, MPI_Ireduce, count, root, comm);
    SAME_BITS(MPI_Scan, MPI_Iscan, count, comm);
    SAME_BITS(MPI_Exscan, MPI_Iexscan, count, comm);
    SAME_BITS(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, count / size, comm);
}

/* The root may be many broadcasts ahead, and free the communicator while the others still read. */
static void run_ahead_and_free(MPI_Comm comm) {
    for (int turn = 0; turn < 100; turn++) {
        int word = rank == 0 ? turn : -1;
        MPI_Bcast(&word, 1, MPI_INT, 0, comm);
        CHECK_EQ(word, turn);
    }
    MPI_Comm_free(&comm);
}

int main(void) {
    const int counts[] = {0, 1, 12, 13, 700, SLOT, SLOT + 1, LONGEST};
    MPI_Comm comms[COMMS];
    MPI_Op op;
    start();
    MPI_Op_create(compose_all, 0, &op);
    mine = malloc(LONGEST * sizeof *mine), found = malloc(LONGEST * sizeof *found);
    for (int generation = 0; generation < 2; generation++) {
        for (int i = 0; i < COMMS; i++) {
            MPI_Comm_dup(WORLD, &comms[i]);
            for (int turn = 0; turn < WARM_UP; turn++) MPI_Barrier(comms[i]);
        }
        for (int i = 0; i < 2 * LENGTH(counts); i++) {
            MPI_Comm comm = comms[generation ? i % COMMS : 0];
            int count = counts[i / 2], root = i % size, in_place = i % 2;
            reduce(comm, op, count, root, in_place), move(comm, count, root, in_place);
            round_alike(comm, count, root);
        }
        for (int i = 0; i < COMMS; i++) run_ahead_and_free(comms[i]);
    }
    MPI_Op_free(&op), free(mine), free(found);
    return MPI_Finalize();
}
