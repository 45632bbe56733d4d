/* Topologies and the collectives on them. */
#include "test.h"

static void dimensions(void) {
    struct {
        int ranks, count, given[4], expected[4];
    } cases[] = {{6, 2, {0}, {3, 2}},          {7, 2, {0}, {7, 1}},
                 {6, 3, {0, 3, 0}, {2, 3, 1}}, {72, 2, {0}, {9, 8}},
                 {1, 0, {0}, {0}},             {2147483647, 2, {0}, {2147483647, 1}},
                 {3600, 4, {0}, {10, 10, 6, 6}}, {5040, 3, {0}, {21, 16, 15}}};
    for (int i = 0; i < LENGTH(cases); i++) {
        CHECK_EQ(MPI_Dims_create(cases[i].ranks, cases[i].count, cases[i].given), MPI_SUCCESS);
        CHECK(!memcmp(cases[i].given, cases[i].expected, sizeof cases[i].given));
    }
    FAILS(MPI_Dims_create(7, 2, (int[]){3, 0}), MPI_ERR_DIMS);
}

/* With one or two ranks on the periodic axis, both neighbours are the same rank. */
static void grid(void) {
    int lens[2] = {0}, at[2], wrapped, row_size, neighbours[4], got[4] = {-1, -1, -1, -1};
    MPI_Comm comm, row;
    MPI_Dims_create(size, 2, lens);
    MPI_Cart_create(WORLD, 2, lens, (int[]){1, 0}, 1, &comm);
    MPI_Cart_coords(comm, rank, 2, at);
    MPI_Cart_rank(comm, (int[]){at[0] - lens[0], at[1]}, &wrapped);
    CHECK(at[0] * lens[1] + at[1] == rank && wrapped == rank);
    for (int axis = 0; axis < 2; axis++)
        MPI_Cart_shift(comm, axis, 1, &neighbours[2 * axis], &neighbours[2 * axis + 1]);
    CHECK_EQ(neighbours[1], (rank + lens[1]) % size);
    CHECK_EQ(neighbours[2], at[1] ? rank - 1 : MPI_PROC_NULL);
    int sent[4] = {4 * rank, 4 * rank + 1, 4 * rank + 2, 4 * rank + 3};
    MPI_Neighbor_alltoall(sent, 1, MPI_INT, got, 1, MPI_INT, comm);
    for (int i = 0; i < 4; i++)
        CHECK_EQ(got[i], neighbours[i] == MPI_PROC_NULL ? -1 : 4 * neighbours[i] + (i ^ 1));
    MPI_Cart_sub(comm, (int[]){0, 1}, &row);
    MPI_Comm_size(row, &row_size);
    CHECK_EQ(row_size, lens[1]);
    FAILS(MPI_Cart_create(WORLD, 1, (int[]){size + 1}, lens, 0, &comm), MPI_ERR_ARG);
    CHECK(comm == MPI_COMM_NULL);
}

static void graphs(void) {
    int nodes[8], ones[8], nexts[8], ends[8], previous = (rank + size - 1) % size;
    for (int i = 0; i < size; i++)
        nodes[i] = i, ones[i] = 1, nexts[i] = (i + 1) % size, ends[i] = i + 1;
    MPI_Comm comm, copy;
    int kind, source, destination, weights[2], got;
    MPI_Graph_create(WORLD, size, ends, nexts, 0, &comm);
    MPI_Comm_dup(comm, &copy);
    MPI_Topo_test(copy, &kind);
    MPI_Graph_neighbors(copy, previous, 1, &destination);
    CHECK(kind == MPI_GRAPH && destination == rank);

    /* Rank 0 alone describes the ring. */
    MPI_Dist_graph_create(WORLD, rank ? 0 : size, nodes, ones, nexts,
                          rank ? MPI_WEIGHTS_EMPTY : ends, MPI_INFO_NULL, 0, &comm);
    MPI_Dist_graph_neighbors(comm, 1, &source, &weights[0], 1, &destination, &weights[1]);
    CHECK(source == previous && weights[0] == previous + 1);
    CHECK(destination == nexts[rank] && weights[1] == rank + 1);
    MPI_Request request;
    MPI_Dist_graph_create_adjacent(WORLD, 1, &source, MPI_UNWEIGHTED, 1, &destination,
                                   MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &comm);
    MPI_Ineighbor_allgather(&rank, 1, MPI_INT, &got, 1, MPI_INT, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ(got, previous);
}

int main(void) {
    start();
    return_errors();
    dimensions();
    grid();
    graphs();
    return MPI_Finalize();
}
