/* Runs cases of five words each: PLACE FORM FIRST SECOND TIMING. `cli/tests/races/table.rs` explains them.

   The file that includes this one has an interface's accesses and forms of synchronisation. */
#include <omp.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OWNER = 1, CELL = 0, FLAG = 4, WORDS = 8 };

static const char *place, *form, *accesses[2], *timing;
static int rank, actors[2];
/* The word that both accesses touch, and each rank's exposed words. */
static long *cell, *words;
/* A source and a result for each access. */
long spare[2][2];

static void begin(void), complete(void), order(void), end(void), transfer(int which);

static bool is(const char *word, const char *wanted) { return !strcmp(word, wanted); }

static bool is_local(const char *access) { return strstr("load store copy send receive", access); }

/* What an operation's buffer is, and which word of the owner's it goes to. */
static long *buffer_of(int which) { return is(place, "origin") ? cell : spare[which]; }
static int word_of(int which) { return is(place, "origin") ? 1 + which : CELL; }

/* Returns whether the access is one of the program's own. */
static bool touch(int which) {
    if (is(accesses[which], "load")) spare[which][0] = *cell;
    else if (is(accesses[which], "store")) *cell = which;
    else if (is(accesses[which], "copy")) memcpy(cell, spare[which], sizeof *cell);
    else return false;
    return true;
}

static void access_if_ours(int which) {
    if (rank == actors[which]) transfer(which);
}

static void until_ordered(void) {
    begin();
    access_if_ours(0);
    if (is(timing, "early")) access_if_ours(1);
    complete();
    if (is(timing, "completed")) access_if_ours(1);
    order();
    if (is(timing, "ordered")) access_if_ours(1);
}

/* A pipe keeps the second thread's access inside the epoch, and is no order that the checker knows. */
static int pipe_ends[2];
static sem_t turn;

static void pass_through_pipe(bool is_sender) {
    char byte = 0;
    if ((is_sender ? write(pipe_ends[1], &byte, 1) : read(pipe_ends[0], &byte, 1)) != 1) abort();
}

static void *second_thread(void *unused) {
    if (is(timing, "posix")) sem_wait(&turn);
    else pass_through_pipe(false);
    access_if_ours(1);
    return unused;
}

static void with_posix_threads(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, second_thread, NULL);
    until_ordered();
    if (is(timing, "posix")) sem_post(&turn);
    else pass_through_pipe(true);
    pthread_join(thread, NULL);
}

static void with_openmp(void) {
#pragma omp parallel num_threads(2)
    {
        bool is_first = omp_get_thread_num() == 0;
        if (is_first) until_ordered();
        if (is(timing, "openmp")) {
#pragma omp barrier
        } else {
            pass_through_pipe(is_first);
        }
        if (!is_first) access_if_ours(1);
    }
}

static void run_cases(char **given) {
    long *private_word = calloc(1, sizeof *private_word);
    if (pipe(pipe_ends) || sem_init(&turn, 0, 0)) abort();
    for (; *given; given += 5) {
        place = given[0], form = given[1], accesses[0] = given[2], accesses[1] = given[3], timing = given[4];
        if (rank == 0) printf("%s %s %s %s %s\n", place, form, accesses[0], accesses[1], timing);
        fflush(stdout);
        cell = is(place, "origin") ? private_word : &words[CELL];
        for (int which = 0; which < 2; which++)
            actors[which] = is(place, "origin") ? 0 : is_local(accesses[which]) ? OWNER : 2 * which;
        if (strstr(timing, "posix")) with_posix_threads();
        else if (strstr(timing, "openmp")) with_openmp();
        else until_ordered();
        end();
    }
    free(private_word);
}
