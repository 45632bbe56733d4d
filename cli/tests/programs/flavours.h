/* Windows of every flavour that all look alike, and what a process can learn of its own size. */
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "mpi/test.h"

enum { ALLOCATED, CREATED, DYNAMIC, SHARED, FLAVOURS };

/* Displacements count bytes. A shared window spans a node, and any other the job. */
struct window {
    MPI_Win win;
    int flavour, me, next, previous;
    char *own;
    /* The displacement of the first byte of `next`. */
    MPI_Aint start;
};

static inline MPI_Comm node(void) {
    static MPI_Comm comm = MPI_COMM_NULL;
    if (comm == MPI_COMM_NULL)
        MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm);
    return comm;
}

/* Its memory starts with any contents. */
static inline struct window open_window(int flavour, MPI_Aint bytes) {
    MPI_Comm comm = flavour == SHARED ? node() : WORLD;
    struct window w = {.flavour = flavour};
    int ranks;
    MPI_Comm_rank(comm, &w.me);
    MPI_Comm_size(comm, &ranks);
    w.next = (w.me + 1) % ranks, w.previous = (w.me + ranks - 1) % ranks;
    if (flavour == CREATED || flavour == DYNAMIC) CHECK((w.own = malloc(bytes + 1)));
    int code = flavour == ALLOCATED ? MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, comm, &w.own, &w.win)
               : flavour == CREATED ? MPI_Win_create(w.own, bytes, 1, MPI_INFO_NULL, comm, &w.win)
               : flavour == DYNAMIC
                   ? MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &w.win)
                   : MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, comm, &w.own, &w.win);
    CHECK_EQ(code, MPI_SUCCESS);
    if (flavour == DYNAMIC) {
        MPI_Win_attach(w.win, w.own, bytes);
        MPI_Get_address(w.own, &w.start);
        MPI_Sendrecv_replace(&w.start, 1, MPI_AINT, w.previous, 0, w.next, 0, comm, MPI_STATUS_IGNORE);
    }
    return w;
}

static inline void close_window(struct window *w) {
    MPI_Win_free(&w->win);
    if (w->flavour == CREATED || w->flavour == DYNAMIC) free(w->own);
}

/* Each rank puts a word to the next, at `offset`, and checks the one that it gets. */
static inline void pass_word(struct window *w, MPI_Aint offset, long word) {
    long sent = word + w->me;
    MPI_Win_fence(MPI_MODE_NOPRECEDE, w->win);
    MPI_Put(&sent, 1, MPI_LONG, w->next, w->start + offset, 1, MPI_LONG, w->win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
    CHECK_EQ(*(long *)(w->own + offset), word + w->previous);
}

/* Has the kernel send this process a signal later, whatever it is doing then. */
static inline void signal_after(int signal, long microseconds) {
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = signal};
    struct itimerspec delay = {.it_value = {microseconds / 1000000, microseconds % 1000000 * 1000 + 1}};
    timer_t timer;
    CHECK(!timer_create(CLOCK_MONOTONIC, &event, &timer) && !timer_settime(timer, 0, &delay, NULL));
}

static inline double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

/* A figure of /proc/self/status, such as "VmRSS:", in KiB. */
static inline long kibibytes(const char *name) {
    FILE *file = fopen("/proc/self/status", "r");
    char line[256];
    while (fgets(line, sizeof line, file) && strncmp(line, name, strlen(name))) {}
    CHECK(!feof(file) && !fclose(file));
    return atol(line + strlen(name));
}
