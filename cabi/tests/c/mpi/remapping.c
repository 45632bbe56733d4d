/* A busy window over the program's own memory moves to shared memory, and the program cannot tell.
   The argument names the case. Rank 0 is the origin, and rank 1 the owner. */
#define _GNU_SOURCE
#include "remapped.h"
#include "test.h"

#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WORDS = 3000, UPDATES = 2000, ROUNDS_UNMOVED = 5, MOST_ROUNDS = 2000 };

/* The window is the middle of it, so the counters share pages with the window. */
typedef struct {
    volatile long before;
    long words[WORDS];
    volatile long after;
} Memory;

static Memory *memory;
static MPI_Win win;
static MPI_Aint first;
static long updates;

static void expose(Memory *it, int is_dynamic) {
    memory = it, updates = first = memory->before = memory->after = 0;
    for (int i = 0; i < WORDS; i++) memory->words[i] = i;
    if (is_dynamic) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
        MPI_Win_attach(win, memory->words, sizeof memory->words);
        MPI_Get_address(memory->words, &first);
        MPI_Bcast(&first, 1, MPI_AINT, 1, WORLD);
    } else {
        MPI_Win_create(memory->words, sizeof memory->words, 1, MPI_INFO_NULL, WORLD, &win);
    }
    MPI_Win_lock_all(0, win);
}

/* Each put, get and sum must find what the one before it left. Says whether the memory has moved. */
static int run_round(void) {
    for (long i = 0, one = 1, old; rank == 0 && i < UPDATES; i++) {
        long count = updates + i + 1, seen = -1;
        MPI_Put(&count, 1, MPI_LONG, 1, first + 8, 1, MPI_LONG, win);
        MPI_Fetch_and_op(&one, &old, MPI_LONG, 1, first, MPI_SUM, win);
        MPI_Get(&seen, 1, MPI_LONG, 1, first + 8, 1, MPI_LONG, win);
        MPI_Win_flush(1, win);
        CHECK_EQ(old, count - 1);
        CHECK_EQ(seen, count);
    }
    updates += UPDATES;
    MPI_Barrier(WORLD);
    int has_moved = is_remapped(memory->words);
    MPI_Bcast(&has_moved, 1, MPI_INT, 1, WORLD);
    return has_moved;
}

static void run_until_moved(void) {
    for (int round = 0; !run_round(); round++) CHECK(round < MOST_ROUNDS);
    CHECK(run_round());
}

static void run_unmoved(void) {
    for (int round = 0; round < ROUNDS_UNMOVED; round++) CHECK(!run_round());
}

static void hide(void) {
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    CHECK(!is_remapped(memory->words));
    for (int i = 0; i < WORDS; i++) CHECK_EQ(memory->words[i], rank == 1 && i < 2 ? updates : i);
}

static void move_and_restore(Memory *it, int is_dynamic) {
    expose(it, is_dynamic), run_until_moved(), hide();
}

static void leave_in_place(Memory *it) { expose(it, 0), run_unmoved(), hide(); }

static Memory *map(int flags, int file) {
    Memory *it = mmap(NULL, sizeof *it, PROT_READ | PROT_WRITE, flags, file, 0);
    CHECK(it != MAP_FAILED);
    return it;
}

static void kinds_of_memory(void) {
    static Memory global;
    Memory local, *heap = malloc(sizeof *heap);
    move_and_restore(heap, 0), move_and_restore(heap, 1), move_and_restore(&global, 0);
    leave_in_place(&local);
    leave_in_place(map(MAP_SHARED | MAP_ANONYMOUS, -1));
    int file = fileno(tmpfile());
    CHECK(!ftruncate(file, sizeof local));
    leave_in_place(map(MAP_PRIVATE, file)), leave_in_place(map(MAP_SHARED, file));
    free(heap);
}

/* Allocators count on these: a mapping can grow, and discarded pages read as zeros. */
static void later_use(void) {
    move_and_restore(map(MAP_PRIVATE | MAP_ANONYMOUS, -1), 0);
    Memory *grown = mremap(memory, sizeof *memory, 100 * sizeof *memory, MREMAP_MAYMOVE);
    CHECK(grown != MAP_FAILED);
    CHECK_EQ(grown[0].words[WORDS - 1] + grown[99].words[0], WORDS - 1);
    CHECK(!madvise(grown, sizeof *grown, MADV_DONTNEED));
    CHECK_EQ(grown->words[WORDS - 1], 0);
}

static void forks(void) {
    int go[2], status;
    char byte = 0;
    expose(malloc(sizeof *memory), 0), run_until_moved();
    CHECK(!pipe(go));
    long at_fork = memory->words[0];
    pid_t child = fork();
    if (child == 0) {
        CHECK_EQ(read(go[0], &byte, 1), 1);
        int has_own_copy = memory->words[0] == at_fork && memory->after == 0;
        memset(memory, 0xff, sizeof *memory), free(memory);
        _exit(!has_own_copy);
    }
    memory->after = 1;
    MPI_Barrier(WORLD);
    CHECK(run_round());
    CHECK_EQ(write(go[1], &byte, 1), 1);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    CHECK_EQ(system("true"), 0);
    hide();
    CHECK(memory->before == 0 && memory->after == 1);
}

static atomic_int is_over;

static void *count_up(void *total) {
    for (; !is_over; ++*(long *)total) memory->before++, memory->after++;
    return NULL;
}

/* One thread writes while the memory might move, and another while it moves back. */
static void threads(void) {
    for (int is_late = 0; is_late < 2; is_late++) {
        pthread_t writer;
        long total = 0;
        is_over = 0;
        expose(malloc(sizeof *memory), 0);
        if (is_late) run_until_moved();
        CHECK(!pthread_create(&writer, NULL, count_up, &total));
        if (!is_late) run_unmoved();
        while (!memory->after) sched_yield();
        hide();
        is_over = 1;
        CHECK(!pthread_join(writer, NULL));
        CHECK(memory->before == total && memory->after == total);
    }
}

static volatile sig_atomic_t ticks;

static void tick(int signal) { ticks += signal == SIGALRM, memory->before++, memory->after++; }

static void signals(void) {
    struct itimerval often = {{0, 100}, {0, 100}}, never = {0};
    Memory *heap = malloc(sizeof *heap);
    signal(SIGALRM, tick);
    for (int turn = 0; turn < 5; turn++) {
        expose(heap, 0), ticks = 0;
        CHECK(!setitimer(ITIMER_REAL, &often, NULL));
        run_until_moved(), hide();
        CHECK(!setitimer(ITIMER_REAL, &never, NULL));
        CHECK(ticks > 0 && memory->before == ticks && memory->after == ticks);
    }
}

static void system_calls(void) {
    int ends[2];
    long word = 77, seen = 0;
    expose(malloc(sizeof *memory), 0), run_until_moved();
    CHECK(!pipe(ends) && write(ends[1], &word, 8) == 8 && read(ends[0], &memory->words[2], 8) == 8);
    MPI_Win_sync(win), MPI_Barrier(WORLD);
    MPI_Get(&seen, 1, MPI_LONG, 1, 16, 1, MPI_LONG, win), MPI_Win_flush(1, win);
    CHECK_EQ(seen, word);
    MPI_Barrier(WORLD);
    memory->words[2] = 2;
    hide();
}

/* Each of these has the kernel hold on to pages. A kernel that refuses one has no such hazard. */
static void pinning(void) {
    Memory *heap = malloc(sizeof *heap);
    aio_context_t context = 0;
    if (!syscall(SYS_io_setup, 1, &context)) leave_in_place(heap), syscall(SYS_io_destroy, context);
    CHECK(!mlock(heap, 1));
    leave_in_place(heap);
    CHECK(!munlock(heap, 1));
    int ring = syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){0});
    struct iovec pages = {heap, sizeof *heap};
    if (!syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS, &pages, 1))
        leave_in_place(heap);
}

int main(int argc, char **argv) {
    const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {{"kinds", kinds_of_memory}, {"later", later_use}, {"fork", forks},
                 {"threads", threads},       {"signals", signals}, {"calls", system_calls},
                 {"pinning", pinning}};
    start();
    int which = 0;
    while (argc < 2 || strcmp(cases[which].name, argv[1])) CHECK(++which < LENGTH(cases));
    cases[which].run();
    return MPI_Finalize();
}
