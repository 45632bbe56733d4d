/* Races of the program's own accesses, which need --check. Rank 0 is the origin, and rank 1 the target. */
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "cases.h"
#include "mpi/test.h"

enum { TARGET = 1, SIDE = 32, INTS = SIDE * SIDE, FLAG = INTS - 1 };

static MPI_Win win;
static int *own, data[INTS], total;

#define PUT(from, count, at) MPI_Put(from, count, MPI_INT, TARGET, at, count, MPI_INT, win)
#define GET(count, at) MPI_Get(data, count, MPI_INT, TARGET, at, count, MPI_INT, win)

/* Between them it takes MPI_Win_flush_local */
static void result_read_before_the_flush(void) {
    MPI_Win_lock_all(0, win);
    if (rank == 0) GET(4, 0); // !
    if (!wrong) MPI_Win_flush_local(TARGET, win);
    total += data[3]; // !
    MPI_Win_unlock_all(win);
}

/* bytes 652 to 655 of rank 1 */
static void column_against_a_put(void) {
    MPI_Win_fence(0, win);
    if (rank == 0) PUT(data, wrong ? 4 : 3, 5 * SIDE); // !
    for (int row = 0; row < SIDE; row++) own[row * SIDE + 3] = row; // !
    MPI_Win_fence(0, win);
}

/* bytes 256 to 259 of rank 1 */
static void interior_that_reaches_the_halo(void) {
    MPI_Win_fence(0, win);
    for (int row = 1; row < SIDE; row++)
        for (int column = !wrong; column < SIDE; column++) total += own[row * SIDE + column]; // !
    if (rank == 0) lag();
    if (rank == 0) PUT(data, 1, 2 * SIDE); // !
    MPI_Win_fence(0, win);
}

/* a store */
static void window_cleared_after_the_fence(void) {
    if (wrong) MPI_Win_fence(0, win);
    memset(own, 0, sizeof data); // !
    if (!wrong) MPI_Win_fence(0, win);
    if (rank == 0) GET(1, 7); // !
    MPI_Win_fence(0, win);
}

/* its freeing */
static void source_freed(void) {
    int *source = calloc(4, sizeof *source);
    MPI_Win_fence(0, win);
    if (rank == 0) PUT(source, 4, 0); // !
    if (!wrong) MPI_Win_fence(0, win);
    free(source); // !
    MPI_Win_fence(0, win);
}

/* a load */
static void flag_that_overtakes_its_data(void) {
    MPI_Win_lock_all(0, win);
    if (rank == 0) PUT(data, 8, 0); // !
    if (!wrong) MPI_Win_flush(TARGET, win);
    if (rank == 0) PUT(&size, 1, FLAG);
    MPI_Win_flush_all(win);
    while (rank == TARGET && !((volatile int *)own)[FLAG]) MPI_Win_sync(win);
    total += own[0]; // !
    MPI_Win_unlock_all(win);
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static atomic_int stage;
static int is_filled;

static void *fetch_and_say_so(void *unused) {
    GET(1, 0);
    if (!wrong) MPI_Win_flush(TARGET, win);
    pthread_mutex_lock(&mutex);
    is_filled = 1;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&mutex);
    return unused;
}

/* a barrier, a lock or a join of the two threads */
static void condition_signalled_too_early(void) {
    pthread_t thread;
    if (rank != 0) return;
    MPI_Win_lock_all(0, win);
    pthread_create(&thread, NULL, fetch_and_say_so, NULL);
    pthread_mutex_lock(&mutex);
    while (!is_filled) pthread_cond_wait(&changed, &mutex);
    pthread_mutex_unlock(&mutex);
    total += data[0]; // !
    pthread_join(thread, NULL);
    MPI_Win_unlock_all(win);
}

static void *fill(void *unused) {
    if (wrong) atomic_store(&stage, 1), lag();
    data[0] = 1;
    atomic_store(&stage, 2);
    return unused;
}

/* a store */
static void atomic_set_before_the_data(void) {
    pthread_t thread;
    if (rank != 0) return;
    pthread_create(&thread, NULL, fill, NULL);
    while (!atomic_load(&stage)) {}
    MPI_Win_lock(MPI_LOCK_SHARED, TARGET, 0, win);
    PUT(data, 1, 0); // !
    MPI_Win_unlock(TARGET, win);
    pthread_join(thread, NULL);
}

/* a store */
static void loop_without_its_barrier(void) {
    MPI_Win_fence(0, win);
#pragma omp parallel num_threads(2)
    {
#pragma omp for schedule(static) nowait
        for (int at = 0; at < INTS; at++) data[at] = at;
        if (!wrong) {
#pragma omp barrier
        }
#pragma omp master
        if (rank == 0) PUT(data, INTS, 0);
    }
    MPI_Win_fence(0, win);
}

/* a load */
static void tasks_with_a_dependence(void) {
    if (rank != 0) return;
    MPI_Win_lock_all(0, win);
#pragma omp parallel num_threads(2)
#pragma omp single
    {
#pragma omp task depend(out : data)
        {
            GET(1, 0);
            if (!wrong) MPI_Win_flush(TARGET, win);
        }
#pragma omp task depend(in : data)
        total += data[0];
    }
    MPI_Win_unlock_all(win);
}

static void *flush(void *unused) {
    MPI_Win_flush(TARGET, win);
    return unused;
}

/* a load */
static void flush_by_another_thread(void) {
    pthread_t thread;
    if (rank != 0) return;
    MPI_Win_lock_all(0, win);
    GET(1, 0); // !
    pthread_create(&thread, NULL, flush, NULL);
    lag();
    if (!wrong) MPI_Win_flush(TARGET, win);
    total += data[0]; // !
    pthread_join(thread, NULL);
    MPI_Win_unlock_all(win);
}

static sem_t ended;

static void *use_memory_that_was_anothers(void *unused) {
    int on_stack = 0, *allocated;
    MPI_Alloc_mem(sizeof *allocated, MPI_INFO_NULL, &allocated);
    *allocated = 0;
    MPI_Get(&on_stack, 1, MPI_INT, TARGET, 0, 1, MPI_INT, win);
    MPI_Get(allocated, 1, MPI_INT, TARGET, 0, 1, MPI_INT, win);
    if (!wrong) MPI_Win_flush(TARGET, win);
    MPI_Free_mem(allocated);
    sem_post(&ended);
    return unused;
}

/* its freeing by MPI_Free_mem */
static void detached_threads_in_turn(void) {
    pthread_t thread;
    if (rank != 0) return;
    sem_init(&ended, 0, 0);
    MPI_Win_lock_all(0, win);
    for (int turn = 0; turn < 2; turn++, lag()) {
        pthread_create(&thread, NULL, use_memory_that_was_anothers, NULL);
        pthread_detach(thread);
    }
    sem_wait(&ended), sem_wait(&ended);
    MPI_Win_unlock_all(win);
}

static void make_window(void) {
    MPI_Win_allocate(sizeof data, sizeof(int), MPI_INFO_NULL, WORLD, &own, &win);
    memset(own, 0, sizeof data);
    MPI_Barrier(WORLD);
}

static void free_window(void) { MPI_Win_free(&win); }

int main(int argc, char **argv) {
    const struct Case cases[] = {
        CASE(result_read_before_the_flush),
        CASE(column_against_a_put),
        CASE(interior_that_reaches_the_halo),
        CASE(window_cleared_after_the_fence),
        CASE(source_freed),
        CASE(flag_that_overtakes_its_data),
        CASE(condition_signalled_too_early),
        CASE(atomic_set_before_the_data),
        CASE(loop_without_its_barrier),
        CASE(tasks_with_a_dependence),
        CASE(flush_by_another_thread),
        CASE(detached_threads_in_turn),
    };
    start();
    run_cases(cases, LENGTH(cases), argv[1], make_window, free_window);
    return MPI_Finalize() + (total < 0);
}
