/* A benchmark in plain MPI, so that the same source runs on any implementation. It is also
   `farside bench`. See USAGE.

     mpicc -O2 bench.c rma.c messages.c -o bench && mpiexec -n 2 ./bench */
#include "bench.h"
#include "timing.h"

#include <fnmatch.h>
#include <string.h>

static const char USAGE[] =
    "Times operations between the first rank and the last, and checks their data.\n"
    "\n"
    "Arguments: [OPTION...] [ROW...]\n"
    "\n"
    "  ROW        Such as put-8, sum-1m/heap, get-4k/heap/computing or 'get-*/allocated'.\n"
    "             Sizes are the powers of two from 8 to 64m. A window is allocated, heap or\n"
    "             alloc-mem. With computing, the target stays outside the library.\n"
    "             With no row: all that --list shows.\n"
    "  --list     Name the rows, and time nothing\n"
    "  --brief    Spend a sixth of the time on each row\n"
    "  --threads  Ask for MPI_THREAD_MULTIPLE\n";

enum { MOST_WORDS = (64 << 20) / 8 };
static const double COMPUTE_SECONDS = 0.04;

typedef enum { NONE, ALLOCATED, HEAP, ALLOC_MEM } Flavour;
static const char *const FLAVOURS[] = {"", "/allocated", "/heap", "/alloc-mem"};

/* A row at one size, over one kind of window. */
typedef struct {
    const Row *row;
    int count, computing;
    Flavour flavour;
    char stem[32], name[64]; /* such as put-8, and put-8/heap/computing */
} Case;

static Case current;
static int rank, size, brief;

void wrong_data(double found, double wanted) {
    fprintf(stderr, "%s: wrong data: found %.17g, expected %.17g\n", current.name, found, wanted);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static double *filled(double *array, int words, double first, double step) {
    if (!array) {
        fprintf(stderr, "%s: out of memory\n", current.name);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    for (int i = 0; i < words; i++) array[i] = first + i * step;
    return array;
}

static void open_window(State *s) {
    MPI_Aint bytes = s->words * sizeof(double);
    if (current.flavour == ALLOCATED) {
        MPI_Win_allocate(bytes, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &s->memory, &s->win);
    } else {
        if (current.flavour == HEAP) s->memory = filled(malloc(bytes), s->words, 0, 0);
        else MPI_Alloc_mem(bytes, MPI_INFO_NULL, &s->memory);
        MPI_Win_create(s->memory, bytes, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &s->win);
    }
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, s->win);
    filled(s->memory, s->words, 0, 1);
    MPI_Win_unlock(rank, s->win);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void close_window(State *s) {
    MPI_Win_free(&s->win);
    if (current.flavour == HEAP) free(s->memory);
    if (current.flavour == ALLOC_MEM) MPI_Free_mem(s->memory);
}

static double largest(double value) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return value;
}

/* The slowest rank's time. */
static double time_batch(void *state, long iterations) {
    State *s = state;
    MPI_Barrier(MPI_COMM_WORLD);
    double start = now();
    if (!(current.row->traits & ONE_SIDED) || rank == ORIGIN) current.row->run(s, iterations);
    double seconds = now() - start;
    MPI_Barrier(MPI_COMM_WORLD);
    s->done += iterations;
    return largest(seconds);
}

static void compute_until(double time) {
    while (now() < time) {}
}

/* The origin works during the middle of a spell in which the target computes. So where an
   operation needs the target to call the library, it takes most of the spell and no longer. */
static double time_beside_computing(State *s) {
    MPI_Barrier(MPI_COMM_WORLD);
    double spell = now(), each = 0;
    if (rank == s->target) compute_until(spell + COMPUTE_SECONDS);
    if (rank == ORIGIN) {
        compute_until(spell + 0.1 * COMPUTE_SECONDS);
        double start = now();
        long before = s->done;
        do {
            long iterations = 1 + (s->done - before) / 16;
            current.row->run(s, iterations);
            s->done += iterations;
        } while (now() < spell + 0.8 * COMPUTE_SECONDS);
        each = (now() - start) / (s->done - before);
    }
    s->done = largest(s->done);
    return largest(each);
}

static Timing time_current(State *s) {
    if (!current.computing)
        return time_batches(time_batch, s, brief ? BRIEF_BATCH_SECONDS : BATCH_SECONDS);
    time_batch(s, 16);
    double times[FEWEST_BATCHES];
    for (int i = 0; i < FEWEST_BATCHES; i++) times[i] = time_beside_computing(s);
    return summarise(times, FEWEST_BATCHES);
}

static void measure(void) {
    const Row *row = current.row;
    State s = {.rank = rank, .size = size, .target = size - 1, .count = current.count};
    s.words = s.count > FEWEST_WORDS ? s.count : FEWEST_WORDS;
    s.source = filled(malloc(s.words * sizeof(double)), s.words, 1, 1);
    s.result = filled(malloc(s.words * sizeof(double)), s.words, -1, 0);

    if (row->traits & WINDOW) open_window(&s);
    if (row->traits & LOCK_ALL) MPI_Win_lock_all(0, s.win);
    Timing timing = time_current(&s);
    if (row->traits & LOCK_ALL) MPI_Win_unlock_all(s.win);
    MPI_Barrier(MPI_COMM_WORLD);

    if (row->traits & WINDOW) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, s.win);
    if (row->check) row->check(&s);
    if (row->traits & WINDOW) {
        MPI_Win_unlock(rank, s.win);
        close_window(&s);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) print_timing(current.name, timing, s.count * 8.0);
    free(s.source);
    free(s.result);
}

static void name_current(void) {
    int amount = current.count * 8, unit = 0;
    for (; amount >= 1024; amount /= 1024) unit++;
    const char *format = current.row->traits & SIZED ? "%s-%d%.1s" : "%s";
    snprintf(current.stem, sizeof current.stem, format, current.row->name, amount, &"\0km"[unit]);
    snprintf(current.name, sizeof current.name, "%s%s%s", current.stem, FLAVOURS[current.flavour],
             current.computing ? "/computing" : "");
}

/* A pattern with no slash takes a row's usual windows, and none at all its usual sizes too. */
static int current_matches(const char *pattern) {
    if (pattern && strchr(pattern, '/')) return !fnmatch(pattern, current.name, FNM_PATHNAME);
    if (current.flavour == ALLOC_MEM || (current.computing && current.flavour != HEAP)) return 0;
    if (pattern) return !fnmatch(pattern, current.stem, 0);
    return !(current.row->traits & SIZED) || current.count == 1 || current.count == FEWEST_WORDS;
}

static int visit_row(const Row *row, const char *pattern, void (*action)(void)) {
    int found = 0, sized = row->traits & SIZED, window = row->traits & WINDOW;
    for (Flavour flavour = window ? ALLOCATED : NONE; flavour <= (window ? ALLOC_MEM : NONE);
         flavour++)
        for (int computing = 0; computing <= !!(row->traits & ONE_SIDED); computing++)
            for (int count = 1; count <= (sized ? MOST_WORDS : 1); count *= 2) {
                current = (Case){row, sized ? count : row->count, computing, flavour, "", ""};
                name_current();
                if (!current_matches(pattern)) continue;
                if (action) action();
                found++;
            }
    return found;
}

/* Acts on the cases that match a pattern, which may be null. Returns how many there are. */
static int visit(const char *pattern, void (*action)(void)) {
    int found = 0;
    for (const Row *row = RMA_ROWS; row->name; row++) found += visit_row(row, pattern, action);
    for (const Row *row = MESSAGE_ROWS; row->name; row++) found += visit_row(row, pattern, action);
    return found;
}

static void visit_all(char **patterns, int count, void (*action)(void)) {
    if (count == 0) visit(0, action);
    for (int i = 0; i < count; i++) visit(patterns[i], action);
}

static void print_name(void) { puts(current.name); }

static void print_heading(void) {
    static char version[MPI_MAX_LIBRARY_VERSION_STRING];
    char origin[MPI_MAX_PROCESSOR_NAME], target[MPI_MAX_PROCESSOR_NAME];
    int length;
    MPI_Get_library_version(version, &length);
    version[strcspn(version, ",\n")] = 0;
    MPI_Get_processor_name(origin, &length);
    strcpy(target, origin);
    MPI_Bcast(target, sizeof target, MPI_CHAR, size - 1, MPI_COMM_WORLD);
    if (rank == 0)
        printf("# %s: from rank 0 on %s to rank %d on %s\n", version, origin, size - 1, target);
    fflush(stdout);
}

int main(int argc, char **argv) {
    char **patterns = argv + 1;
    int count = 0, list = 0, level = MPI_THREAD_SINGLE, provided;
    for (char **word = argv + 1; word < argv + argc; word++) {
        if (!strcmp(*word, "--help") || !strcmp(*word, "-h")) return fputs(USAGE, stdout) < 0;
        else if (!strcmp(*word, "--list")) list = 1;
        else if (!strcmp(*word, "--brief")) brief = 1;
        else if (!strcmp(*word, "--threads")) level = MPI_THREAD_MULTIPLE;
        else if (visit(*word, 0)) patterns[count++] = *word;
        else {
            fprintf(stderr, "no row or option is called %s; try --help\n", *word);
            return 2;
        }
    }
    if (list) {
        visit_all(patterns, count, print_name);
        return 0;
    }

    MPI_Init_thread(0, 0, level, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size < 2 || provided < level) {
        fprintf(stderr, "the benchmark needs %s\n", size < 2 ? "at least 2 ranks" : "threads");
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    print_heading();
    visit_all(patterns, count, measure);
    MPI_Finalize();
    return 0;
}
