/* Spawns copies of itself, and shares a window with them. */
#include "test.h"

static char *program;

/* Every rank adds its number to every other's word, and neighbours see each other's memory. */
static void share_windows(MPI_Comm inter, int is_child, int expected) {
    MPI_Comm all, node;
    MPI_Win win;
    int me, ranks;
    long *word;
    MPI_Intercomm_merge(inter, is_child, &all);
    MPI_Comm_rank(all, &me);
    MPI_Comm_size(all, &ranks);
    CHECK_EQ(ranks, expected);
    CHECK_EQ(me, is_child ? ranks - size + rank : rank);
    MPI_Win_allocate(sizeof *word, sizeof *word, MPI_INFO_NULL, all, &word, &win);
    *word = 0;
    MPI_Win_fence(0, win);
    long own = me;
    for (int to = 0; to < ranks; to++) MPI_Accumulate(&own, 1, MPI_LONG, to, 0, 1, MPI_LONG, MPI_SUM, win);
    MPI_Win_fence(0, win);
    CHECK_EQ(*word, ranks * (ranks - 1) / 2);
    MPI_Win_free(&win);

    MPI_Comm_split_type(all, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &me);
    MPI_Comm_size(node, &ranks);
    CHECK(ranks == expected || getenv("FARSIDE_RANKS_PER_NODE"));
    MPI_Win_allocate_shared(sizeof *word, sizeof *word, MPI_INFO_NULL, node, &word, &win);
    *word = me;
    MPI_Win_fence(0, win);
    for (int other = 0; other < ranks; other++) CHECK_EQ(word[other - me], other);
    MPI_Win_free(&win);
    MPI_Comm_free(&node);
    MPI_Comm_free(&all);
}

static void child(MPI_Comm parent, char **words) {
    char name[MPI_MAX_OBJECT_NAME], port[MPI_MAX_PORT_NAME];
    int len, parents, *application, found;
    MPI_Comm_get_name(parent, name, &len);
    CHECK(!strcmp(name, "MPI_COMM_PARENT"));
    MPI_Comm_get_attr(WORLD, MPI_APPNUM, &application, &found);
    if (words[0]) {
        CHECK(!strcmp(words[0], "a b=%0a") && !strcmp(words[1], "$HOME") && !words[2]);
        CHECK(found && *application == (size == 3 && rank > 0));
    }
    MPI_Lookup_name("the parent's service", MPI_INFO_NULL, port);
    CHECK(!strcmp(port, "its port"));
    MPI_Comm_remote_size(parent, &parents);
    share_windows(parent, 1, parents + size);
    MPI_Comm_disconnect(&parent);
    MPI_Comm_get_parent(&parent);
    CHECK(parent == MPI_COMM_NULL);
}

static void spawn_both_ways(void) {
    MPI_Comm children;
    char *words[] = {"a b=%0a", "$HOME", NULL};
    int codes[3] = {-1, -1, -1}, root = size - 1;
    MPI_Comm_spawn(rank == root ? program : NULL, words, 2, MPI_INFO_NULL, root, WORLD, &children, codes);
    CHECK(codes[0] == MPI_SUCCESS && codes[1] == MPI_SUCCESS && codes[2] == -1);
    share_windows(children, 0, size + 2);
    MPI_Comm_disconnect(&children);

    char *none[] = {NULL};
    MPI_Comm_spawn_multiple(2, (char *[]){program, program}, (char **[]){none, words}, (int[]){1, 2},
                            (MPI_Info[]){MPI_INFO_NULL, MPI_INFO_NULL}, 0, WORLD, &children,
                            MPI_ERRCODES_IGNORE);
    share_windows(children, 0, size + 3);
    MPI_Comm_disconnect(&children);
}

static void fail_to_spawn(char *command) {
    MPI_Comm children;
    int code = 0;
    FAILS(MPI_Comm_spawn(command, MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, WORLD, &children, &code), MPI_ERR_SPAWN);
    CHECK(children == MPI_COMM_NULL && (rank > 0 || code == MPI_ERR_SPAWN));
}

int main(int argc, char **argv) {
    MPI_Comm parent;
    char port[MPI_MAX_PORT_NAME];
    start();
    program = argv[0];
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) {
        child(parent, argv + 1);
        return MPI_Finalize();
    }
        CHECK(argc < 3);
    if (rank == 0) MPI_Publish_name("the parent's service", MPI_INFO_NULL, "its port");
    MPI_Barrier(WORLD);
    spawn_both_ways();
    return_errors();
    fail_to_spawn("no such program");
    /* Other launchers do not tell a parent that its children have ended. */
    if (argc == 1) fail_to_spawn("true");
    if (rank == 0) {
        MPI_Unpublish_name("the parent's service", MPI_INFO_NULL, "its port");
        FAILS(MPI_Lookup_name("the parent's service", MPI_INFO_NULL, port), MPI_ERR_NAME);
        FAILS(MPI_Unpublish_name("another", MPI_INFO_NULL, "its port"), MPI_ERR_SERVICE);
    }
    return MPI_Finalize();
}
