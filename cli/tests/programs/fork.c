/* A forked child gets its own copy of the memory that the library allocated, as of the fork. Only a
   shared window stays shared. */
#include <pthread.h>
#include <shmem.h>
#include <sys/wait.h>
#include <unistd.h>

#include "mpi/test.h"

enum { SMALL = 100, LARGE = 20 << 20, AREAS = 4 };

static struct {
    char *start;
    int len;
} areas[AREAS] = {{.len = SMALL}, {.len = LARGE}, {.len = LARGE}, {.len = SMALL}};

static void fill(char value) {
    for (int i = 0; i < AREAS; i++) memset(areas[i].start, value, areas[i].len);
}

static void expect(char value) {
    for (int i = 0; i < AREAS; i++)
        for (int at = 0; at < areas[i].len; at += 33) CHECK_EQ(areas[i].start[at], value);
}

/* Forks with every area holding `value`, and has the child do the same `depth` times over. */
static void fork_and_compare(char value, int depth, int *shared) {
    int overwritten[2], status;
    char byte;
    CHECK(!pipe(overwritten));
    fill(value);
    pid_t child = fork();
    if (child == 0) {
        CHECK(read(overwritten[0], &byte, 1) == 1);
        expect(value);
        fill(99);
        ++*shared;
        if (depth > 0) fork_and_compare(value + 2, depth - 1, shared);
        else MPI_Free_mem(areas[1].start);
        _exit(0);
    }
    fill(value + 1);
    CHECK(write(overwritten[1], "", 1) == 1);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    expect(value + 1);
}

static int forks;
static void count_fork(void) { forks++; }

int main(void) {
    MPI_Win allocated, shared;
    MPI_Comm node;
    int *counter;
    char theirs;
    start();
    shmem_init();
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Alloc_mem(SMALL, MPI_INFO_NULL, &areas[0].start);
    MPI_Alloc_mem(LARGE, MPI_INFO_NULL, &areas[1].start);
    MPI_Win_allocate(LARGE, 1, MPI_INFO_NULL, WORLD, &areas[2].start, &allocated);
    areas[3].start = shmem_malloc(SMALL);
    MPI_Win_allocate_shared(sizeof(int), 1, MPI_INFO_NULL, node, &counter, &shared);
    *counter = 0;

    fork_and_compare(7, 1, counter);
    CHECK_EQ(*counter, 2);

    /* The parent's memory is still what its peers reach. */
    MPI_Win_fence(0, allocated);
    MPI_Get(&theirs, 1, MPI_CHAR, (rank + 1) % size, LARGE - 1, 1, MPI_CHAR, allocated);
    MPI_Win_fence(0, allocated);
    CHECK_EQ(theirs, 8);
    CHECK_EQ(shmem_char_g(areas[3].start, (rank + 1) % size), 8);

    /* These run no fork handlers, and so copy nothing. */
    pthread_atfork(count_fork, NULL, NULL);
    CHECK(!system("true") && !pclose(popen("true", "r")) && forks == 0);

    MPI_Win_free(&shared);
    MPI_Win_free(&allocated);
    shmem_finalize();
    return MPI_Finalize();
}
