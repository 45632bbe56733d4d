/* Groups, on four ranks. */
#include "test.h"

static MPI_Group world;

/* The group's members are these world ranks, one digit each. It is freed. */
static void holds(MPI_Group group, const char *digits) {
    int len, own, members[4];
    MPI_Group_size(group, &len);
    CHECK_EQ(len, strlen(digits));
    MPI_Group_translate_ranks(group, len, (int[]){0, 1, 2, 3}, world, members);
    for (int i = 0; i < len; i++) CHECK_EQ(members[i], digits[i] - '0');
    const char *place = strchr(digits, '0' + rank);
    MPI_Group_rank(group, &own);
    CHECK_EQ(own, place ? place - digits : MPI_UNDEFINED);
    CHECK(len > 0 || group == MPI_GROUP_EMPTY);
    MPI_Group_free(&group);
    CHECK(group == MPI_GROUP_NULL);
}

int main(void) {
    start();
    MPI_Group some, group;
    int result, ranks[] = {MPI_PROC_NULL, 2, 3};
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 3, (int[]){3, 0, 1}, &some);
    MPI_Group_translate_ranks(world, 3, ranks, some, ranks);
    CHECK(ranks[0] == MPI_PROC_NULL && ranks[1] == MPI_UNDEFINED && ranks[2] == 0);

    MPI_Group_union(some, world, &group);
    MPI_Group_compare(group, world, &result);
    CHECK_EQ(result, MPI_SIMILAR);
    holds(group, "3012");
    MPI_Group_union(MPI_GROUP_EMPTY, some, &group);
    holds(group, "301");
    MPI_Group_intersection(world, some, &group);
    holds(group, "013");
    MPI_Group_difference(some, world, &group);
    holds(group, "");
    MPI_Group_excl(some, 1, (int[]){1}, &group);
    holds(group, "31");
    MPI_Group_range_incl(world, 2, (int[][3]){{3, 0, -2}, {0, 0, 5}}, &group);
    holds(group, "310");
    MPI_Group_range_excl(world, 1, (int[][3]){{0, 3, 2}}, &group);
    holds(group, "13");

    return_errors();
    FAILS(MPI_Group_incl(world, 2, (int[]){1, 1}, &group), MPI_ERR_RANK);
    FAILS(MPI_Group_excl(world, 1, (int[]){-1}, &group), MPI_ERR_RANK);
    FAILS(MPI_Group_incl(world, -1, ranks, &group), MPI_ERR_ARG);
    FAILS(MPI_Group_range_incl(world, 1, (int[][3]){{0, 3, 0}}, &group), MPI_ERR_ARG);
    FAILS(MPI_Group_translate_ranks(some, 1, (int[]){3}, world, ranks), MPI_ERR_RANK);
    return MPI_Finalize();
}
