/* Making and comparing communicators, and their hints. */
#include "test.h"

static int ask(int (*question)(MPI_Comm, int *), MPI_Comm comm) {
    int answer;
    question(comm, &answer);
    return answer;
}

static int compare(MPI_Comm first, MPI_Comm second) {
    int result;
    MPI_Comm_compare(first, second, &result);
    return result;
}

static void splitting(void) {
    MPI_Comm copy, reversed, rest, node;
    MPI_Request request;
    MPI_Comm_idup(WORLD, &copy, &request);
    MPI_Comm_split(WORLD, 0, -rank, &reversed);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(compare(copy, copy) == MPI_IDENT && compare(copy, WORLD) == MPI_CONGRUENT);
    CHECK_EQ(compare(reversed, WORLD), size > 1 ? MPI_SIMILAR : MPI_CONGRUENT);
    CHECK_EQ(ask(MPI_Comm_rank, reversed), size - 1 - rank);

    MPI_Group all, others;
    MPI_Comm_group(copy, &all);
    MPI_Group_excl(all, 1, (int[]){0}, &others);
    MPI_Comm_create(copy, others, &rest);
    CHECK(rank == 0 ? rest == MPI_COMM_NULL : ask(MPI_Comm_size, rest) == size - 1);
    if (rank > 0) {
        MPI_Comm same;
        MPI_Comm_create_group(copy, others, 5, &same);
        CHECK(compare(same, rest) == MPI_CONGRUENT && compare(same, copy) == MPI_UNEQUAL);
    }
    int kind = rank ? MPI_COMM_TYPE_SHARED : MPI_UNDEFINED;
    MPI_Comm_split_type(WORLD, kind, 0, MPI_INFO_NULL, &node);
    CHECK(rank == 0 ? node == MPI_COMM_NULL : ask(MPI_Comm_size, node) < size);
}

static void joining(void) {
    MPI_Comm half, both, merged;
    int is_odd = rank % 2, odds = size / 2;
    MPI_Comm_split(WORLD, is_odd, 0, &half);
    MPI_Intercomm_create(half, 0, rank < 2 ? WORLD : MPI_COMM_NULL, !is_odd, 0, &both);
    CHECK(ask(MPI_Comm_test_inter, both) && !ask(MPI_Comm_test_inter, half));
    CHECK_EQ(ask(MPI_Comm_remote_size, both), is_odd ? size - odds : odds);
    CHECK_EQ(compare(both, half), MPI_UNEQUAL);
    MPI_Intercomm_merge(both, !is_odd, &merged);
    CHECK_EQ(ask(MPI_Comm_rank, merged), rank / 2 + (is_odd ? 0 : odds));
}

static void hints(void) {
    MPI_Info given, used;
    MPI_Comm hinted, copy;
    MPI_Info_create(&given);
    MPI_Info_set(given, "mpi_assert_no_any_tag", "true");
    MPI_Info_set(given, "mpi_assert_no_any_source", "perhaps");
    MPI_Info_set(given, "colour", "blue");
    MPI_Comm_dup_with_info(WORLD, given, &hinted);
    MPI_Comm_get_info(hinted, &used);
    CHECK(info_says(used, "mpi_assert_no_any_tag", "true") && info_says(used, "colour", NULL));
    CHECK(info_says(used, "mpi_assert_no_any_source", "false"));
    MPI_Comm_dup(hinted, &copy);
    MPI_Comm_get_info(copy, &used);
    CHECK(info_says(used, "mpi_assert_no_any_tag", "false"));
}

int main(void) {
    start();
    splitting();
    if (size > 1) joining();
    hints();
    return MPI_Finalize();
}
