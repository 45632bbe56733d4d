/* What the hardware needs for the benchmark's rows, with no library: two processes on two cores,
   which share all their memory, or else a TCP connection on loopback.

     cc -O3 -march=native bare.c -o bare && ./bare [--brief] [--tcp] put-8 sum-1m barrier */
#define _GNU_SOURCE
#include "mpi/timing.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_BYTES = 64 << 20, STRIDED_COUNT = 4096, STRIDE = 4 };

typedef struct {
    _Alignas(128) atomic_long step; /* the last one that its owner has reached */
    double values[2];               /* in the same cache line; even and odd steps have one each */
    _Alignas(128) atomic_long word, lock;
    _Alignas(4096) double source[MOST_BYTES / 8], result[MOST_BYTES / 8];
} Side;

static Side *mine, *theirs;
static int is_origin, connection;
static long bytes, step;

static void require(int holds, const char *what) {
    if (holds) return;
    perror(what);
    exit(1);
}

static void announce(void) { atomic_store_explicit(&mine->step, step, memory_order_release); }

static void await(void) {
    while (atomic_load_explicit(&theirs->step, memory_order_acquire) < step) {}
}

/* Gives the other process a value, and returns the one that it gave. */
static double exchange(double value) {
    mine->values[++step % 2] = value;
    announce();
    await();
    return theirs->values[step % 2];
}

/* An atomic on the stack is the cheapest full fence that x86 has. */
static void fence(void) {
    volatile atomic_int scratch = 0;
    atomic_fetch_add(&scratch, 1);
}

static void copy(double *to, const double *from, long length) {
    if (length == 8) *(volatile double *)to = *(const volatile double *)from;
    else memcpy(to, from, length);
}

static void put(void) {
    copy(theirs->result, mine->source, bytes);
    fence();
}

static void get(void) { copy(mine->result, theirs->source, bytes); }
static void fetch_add(void) { atomic_fetch_add(&theirs->word, 1); }

static void compare_swap(void) {
    long old = atomic_load_explicit(&theirs->word, memory_order_relaxed);
    atomic_compare_exchange_strong(&theirs->word, &old, old + 1);
}

static void add(double *restrict to, const double *restrict from, long count, int stride) {
    for (long i = 0; i < count; i++) to[i * stride] += from[i];
}

static void sum(void) {
    if (bytes == 8) compare_swap();
    else add(theirs->result, mine->source, bytes / 8, 1);
}

static void lock_put_unlock(void) {
    while (atomic_exchange(&theirs->lock, 1)) {}
    copy(theirs->result, mine->source, 8);
    atomic_store_explicit(&theirs->lock, 0, memory_order_release);
}

static void strided_put(void) {
    for (int i = 0; i < STRIDED_COUNT; i++) theirs->result[i * STRIDE] = mine->source[i];
}

static void strided_sum(void) { add(theirs->result, mine->source, STRIDED_COUNT, STRIDE); }

/* The receiver copies, unless the data fits beside the flag. */
static void round_trip(void) {
    step++;
    if (is_origin) announce();
    await();
    if (bytes > 8) copy(mine->result, is_origin ? theirs->result : theirs->source, bytes);
    if (!is_origin) announce();
}

static void barrier(void) { exchange(0); }

static void put_fence(void) {
    if (is_origin) copy(theirs->result, mine->source, 8);
    barrier();
}

static void allreduce(void) {
    *mine->result = exchange(*mine->source);
    if (bytes == 8) return;
    for (long i = 0; i < bytes / 8; i++) mine->result[i] = mine->source[i] + theirs->source[i];
    barrier();
}

/* Each process copies half. */
static void broadcast(void) {
    barrier();
    if (is_origin) memcpy(theirs->result, mine->source, bytes / 2);
    else memcpy((char *)mine->result + bytes / 2, (char *)theirs->source + bytes / 2, bytes / 2);
}

/* Polls, as the libraries do. */
static void transfer(int sends, long length) {
    for (long done = 0, part; done < length; done += part > 0 ? part : 0) {
        part = sends ? send(connection, (char *)mine->source + done, length - done, MSG_DONTWAIT)
                     : recv(connection, (char *)mine->result + done, length - done, MSG_DONTWAIT);
        require(part != 0, "the connection has closed");
    }
}

static void ask(long request, long reply) {
    transfer(is_origin, request);
    transfer(!is_origin, reply);
}

static void tcp_put(void) { ask(bytes, 8); }
static void tcp_get(void) { ask(8, bytes); }
static void tcp_strided_put(void) { ask(STRIDED_COUNT * 8, 8); }
static void tcp_round_trip(void) { ask(bytes, bytes); }

static void tcp_sum(void) {
    tcp_put();
    if (!is_origin) add(mine->source, mine->result, bytes / 8, 1);
}

static void tcp_exchange(void) {
    transfer(1, 8);
    transfer(0, 8);
}

static const struct Row {
    const char *name; /* a size may follow it */
    int one_sided;
    void (*in_memory)(void), (*over_tcp)(void);
} ROWS[] = {
    {"put-fence", 0, put_fence, tcp_exchange},
    {"put", 1, put, tcp_put},
    {"get", 1, get, tcp_get},
    {"sum", 1, sum, tcp_sum},
    {"fetch-add", 1, fetch_add, tcp_round_trip},
    {"fetch-add-beside-sums", 1, fetch_add, 0},
    {"compare-swap", 1, compare_swap, 0},
    {"lock-put-unlock", 1, lock_put_unlock, 0},
    {"strided-put", 1, strided_put, tcp_strided_put},
    {"strided-sum", 1, strided_sum, 0},
    {"pscw-put", 0, round_trip, 0},
    {"round-trip", 0, round_trip, tcp_round_trip},
    {"barrier", 0, barrier, tcp_exchange},
    {"allreduce", 0, allreduce, 0},
    {"broadcast", 0, broadcast, 0},
    {0},
};

/* Also sets `bytes`. Anything from a slash on is for libraries. */
static const struct Row *find(const char *name) {
    for (const struct Row *row = ROWS; row->name; row++) {
        if (strncmp(name, row->name, strlen(row->name))) continue;
        char *rest = (char *)name + strlen(row->name);
        bytes = *rest == '-' ? strtol(rest + 1, &rest, 10) : 8;
        if (*rest == 'k' || *rest == 'm') bytes <<= *rest++ == 'k' ? 10 : 20;
        if (bytes >= 8 && bytes <= MOST_BYTES && (*rest == '/' || !*rest)) return row;
    }
    return 0;
}

static void (*operation)(void);

static double time_batch(void *runs, long iterations) {
    barrier();
    double start = now();
    for (long i = 0; *(int *)runs && i < iterations; i++) operation();
    double seconds = now() - start, other = exchange(seconds);
    return seconds > other ? seconds : other;
}

static void take_core(int skipped) {
    cpu_set_t allowed, chosen;
    require(!sched_getaffinity(0, sizeof allowed, &allowed) && CPU_COUNT(&allowed) > 1,
            "two cores");
    int cpu = 0;
    while (!CPU_ISSET(cpu, &allowed) || skipped--) cpu++;
    CPU_ZERO(&chosen);
    CPU_SET(cpu, &chosen);
    require(!sched_setaffinity(0, sizeof chosen, &chosen), "sched_setaffinity");
}

static void connect_pair(int ends[2]) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *place = (struct sockaddr *)&address;
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    ends[0] = socket(AF_INET, SOCK_STREAM, 0);
    require(!bind(listener, place, length) && !listen(listener, 1) &&
                !getsockname(listener, place, &length) && !connect(ends[0], place, length),
            "loopback");
    ends[1] = accept(listener, 0, 0);
    for (int i = 0; i < 2; i++)
        require(!setsockopt(ends[i], IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "TCP_NODELAY");
}

int main(int argc, char **argv) {
    int brief = 0, tcp = 0, ends[2] = {0};
    for (int i = 1; i < argc; i++) {
        brief |= !strcmp(argv[i], "--brief");
        tcp |= !strcmp(argv[i], "--tcp");
    }
    if (tcp) connect_pair(ends);
    Side *sides =
        mmap(0, 2 * sizeof *sides, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(sides != MAP_FAILED, "mmap");
    pid_t child = fork();
    require(child >= 0, "fork");
    is_origin = child > 0;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    mine = sides + is_origin, theirs = sides + !is_origin, connection = ends[is_origin];
    take_core(!is_origin);

    for (int i = 1; i < argc; i++) {
        const struct Row *row = find(argv[i]);
        operation = !row ? 0 : tcp ? row->over_tcp : row->in_memory;
        if (!operation) continue;
        int runs = is_origin || tcp || !row->one_sided;
        Timing timing =
            time_batches(time_batch, &runs, brief ? BRIEF_BATCH_SECONDS : BATCH_SECONDS);
        if (is_origin) print_timing(argv[i], timing, bytes);
    }
    if (is_origin) wait(0);
    return 0;
}
