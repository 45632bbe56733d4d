/* limits TRIAL COUNT does COUNT of something, checks the result, and prints what it cost rank 0. */
#include <dirent.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "flavours.h"

static void windows(long count) {
    struct window *all = calloc(count, sizeof *all);
    for (long i = 0; i < count; i++) all[i] = open_window(i % FLAVOURS, 8);
    for (long i = 0; i < count; i++) pass_word(&all[i], 0, i);
    for (long first = 0; first < 7; first++)
        for (long i = first; i < count; i += 7) close_window(&all[i]);
}

static void regions(long count) {
    struct window w = open_window(DYNAMIC, 0);
    long *words = calloc(count, 16), *values = calloc(count, 8);
    MPI_Aint first = (MPI_Aint)words;
    for (long i = 0; i < count; i++) MPI_Win_attach(w.win, &words[2 * i], 8), values[i] = i + 1;
    MPI_Sendrecv_replace(&first, 1, MPI_AINT, w.previous, 0, w.next, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Win_fence(MPI_MODE_NOPRECEDE, w.win);
    for (long i = 0; i < count; i++)
        MPI_Put(&values[i], 1, MPI_LONG, w.next, first + 16 * i, 1, MPI_LONG, w.win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
    for (long i = 0; i < count; i++) {
        CHECK(words[2 * i] == i + 1 && words[2 * i + 1] == 0);
        MPI_Win_detach(w.win, &words[2 * i]);
    }
    close_window(&w);
}

static void requests(long count) {
    MPI_Request *all = calloc(2 * count, sizeof *all);
    long *values = calloc(count, 8), *fetched = calloc(count, 8);
    for (long i = 0; i < count; i++) values[i] = i + 1;
    for (int flavour = ALLOCATED; flavour <= CREATED; flavour++) {
        struct window w = open_window(flavour, 8 * count);
        MPI_Win_lock_all(0, w.win);
        for (long i = 0; i < count; i++)
            MPI_Rput(&values[i], 1, MPI_LONG, w.next, 8 * i, 1, MPI_LONG, w.win, &all[i]);
        MPI_Waitall(count, all, MPI_STATUSES_IGNORE);
        MPI_Win_flush_all(w.win);
        for (long i = 0; i < count; i++)
            MPI_Rget(&fetched[i], 1, MPI_LONG, w.next, 8 * i, 1, MPI_LONG, w.win, &all[i]);
        MPI_Waitall(count, all, MPI_STATUSES_IGNORE);
        CHECK(!memcmp(fetched, values, 8 * count));
        memset(fetched, 0, 8 * count);
        MPI_Win_unlock_all(w.win);
        close_window(&w);
    }
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    for (long i = 0; i < count; i++) MPI_Issend(&values[i], 1, MPI_LONG, next, i, WORLD, &all[i]);
    for (long i = count; i--;)
        MPI_Irecv(&fetched[i], 1, MPI_LONG, previous, i, WORLD, &all[count + i]);
    MPI_Waitall(2 * count, all, MPI_STATUSES_IGNORE);
    CHECK(!memcmp(fetched, values, 8 * count));
}

/* Puts, gets and sums in turn, in one epoch. */
static void operations(long count) {
    enum { SLOTS = 1024, MOST_GROWTH_KIB = 16 << 10 };
    static long fetched[SLOTS];
    long one = 1;
    for (int flavour = ALLOCATED; flavour <= CREATED; flavour++) {
        struct window w = open_window(flavour, 8 * (2 * SLOTS + 1));
        long *own = (long *)w.own;
        for (int i = 0; i <= 2 * SLOTS; i++) own[i] = i < SLOTS ? i : 0;
        pass_word(&w, 8 * SLOTS, 0);
        long before = kibibytes("VmHWM:");
        MPI_Win_fence(MPI_MODE_NOPRECEDE, w.win);
        for (long i = 0; i < count / 3 && rank == 0; i++) {
            int slot = i % SLOTS;
            MPI_Get(&fetched[slot], 1, MPI_LONG, w.next, 8 * slot, 1, MPI_LONG, w.win);
            MPI_Put(&one, 1, MPI_LONG, w.next, 8 * (SLOTS + slot), 1, MPI_LONG, w.win);
            MPI_Accumulate(&one, 1, MPI_LONG, w.next, 16 * SLOTS, 1, MPI_LONG, MPI_SUM, w.win);
        }
        MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
        for (int i = 0; i < SLOTS; i++) CHECK(rank == 0 ? fetched[i] == i : own[SLOTS + i] == 1);
        CHECK_EQ(own[2 * SLOTS], rank == 0 ? 0 : count / 3);
        CHECK(kibibytes("VmHWM:") - before < MOST_GROWTH_KIB);
        close_window(&w);
    }
}

struct footprint {
    long kibibytes, mappings, descriptors;
};

static struct footprint footprint(void) {
    struct footprint now = {kibibytes("RssAnon:")};
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int byte; (byte = getc(maps)) != EOF;) now.mappings += byte == '\n';
    fclose(maps);
    DIR *open_files = opendir("/proc/self/fd");
    struct stat status;
    for (struct dirent *entry; (entry = readdir(open_files)); now.descriptors++)
        if (!fstatat(dirfd(open_files), entry->d_name, &status, 0) && !status.st_nlink)
            now.kibibytes += status.st_blocks / 2;
    closedir(open_files);
    return now;
}

/* Counts from when every size of every flavour has been seen, and a fifth of the cycles more. In a
   run of 10,000, a leak of 70 bytes a cycle shows. */
static void cycles(long count) {
    struct footprint early = {};
    for (long i = 0; i < count; i++) {
        if (i == 15 * FLAVOURS + count / 5) early = footprint();
        MPI_Comm comm;
        MPI_Datatype type;
        MPI_Comm_dup(WORLD, &comm);
        MPI_Type_vector(3, 1, 2, MPI_LONG, &type);
        MPI_Type_commit(&type);
        struct window w = open_window(i % FLAVOURS, 8 << i / FLAVOURS % 15);
        pass_word(&w, 0, i);
        close_window(&w);
        MPI_Barrier(comm);
        MPI_Type_free(&type);
        MPI_Comm_free(&comm);
    }
    struct footprint late = footprint();
    printf("grew by %ld KiB, %ld mappings and %ld descriptors\n", late.kibibytes - early.kibibytes,
           late.mappings - early.mappings, late.descriptors - early.descriptors);
    CHECK(late.kibibytes - early.kibibytes < 500);
    CHECK(late.mappings - early.mappings <= 8 && late.descriptors <= early.descriptors);
}

/* Rank 0 puts that many bytes. Its pages are all one, so only rank 1 needs the memory. */
static void transfer(long bytes) {
    enum { TILE = 4 << 20 };
    int tile = memfd_create("tile", 0);
    CHECK(!ftruncate(tile, TILE));
    char *data = mmap(NULL, bytes + TILE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (long at = 0; at < bytes; at += TILE)
        CHECK(mmap(data + at, TILE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, tile, 0) == data + at);
    for (int flavour = ALLOCATED; flavour <= CREATED; flavour++) {
        struct window w = open_window(flavour, rank == 1 ? bytes : 0);
        for (int i = 0; i < TILE; i++) data[i] = i % 251 + flavour;
        MPI_Win_fence(MPI_MODE_NOPRECEDE, w.win);
        if (rank == 0) MPI_Put_c(data, bytes, MPI_BYTE, 1, 0, bytes, MPI_BYTE, w.win);
        MPI_Win_fence(0, w.win);
        for (long at = 0; at < bytes && rank == 1; at += TILE)
            CHECK(!memcmp(w.own + at, data, bytes - at < TILE ? bytes - at : TILE));
        close_window(&w);
    }
}

/* A window of that many bytes has that size and a last word, or else is refused. */
static void window_size(long bytes) {
    return_errors();
    for (int is_shared = 0; is_shared <= 1; is_shared++) {
        struct window w = {};
        MPI_Aint *reported;
        int found, code = (is_shared ? MPI_Win_allocate_shared : MPI_Win_allocate)(
                       bytes, 1, MPI_INFO_NULL, WORLD, &w.own, &w.win);
        if (class_of(code) == MPI_ERR_NO_MEM) continue;
        CHECK_EQ(code, MPI_SUCCESS);
        MPI_Win_get_attr(w.win, MPI_WIN_SIZE, &reported, &found);
        CHECK_EQ(*reported, bytes);
        pass_word(&w, bytes - 8, 9);
        close_window(&w);
        puts("allocated");
    }
}

/* A type nested that deep is used and freed, and one of 10^12 elements takes no memory. */
static void datatypes(long depth) {
    MPI_Datatype type, outer, vast;
    long before = kibibytes("VmRSS:");
    MPI_Type_vector(1000000, 1, 2, MPI_INT, &type);
    MPI_Type_vector(1000000, 1, 3, type, &vast);
    MPI_Type_commit(&vast);
    CHECK(kibibytes("VmRSS:") - before < 4096);

    MPI_Type_dup(MPI_CHAR, &type);
    for (long i = 1; i < depth; i++) {
        MPI_Datatype fields[] = {MPI_CHAR, type};
        MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 2 + i % 2}, fields, &outer);
        MPI_Type_free(&type);
        type = outer;
    }
    MPI_Type_commit(&type);
    struct window w = open_window(CREATED, 3 * depth);
    char *data = memset(malloc(depth), 1, depth);
    memset(w.own, 0, 3 * depth);
    MPI_Win_fence(MPI_MODE_NOPRECEDE, w.win);
    MPI_Put(data, depth, MPI_CHAR, w.next, 0, 1, type, w.win);
    MPI_Type_free(&type);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
    for (long i = depth - 1, at = 0; i >= 0; at += 2 + i-- % 2) CHECK_EQ(w.own[at]--, 1);
    for (long at = 0; at < 3 * depth; at++) CHECK_EQ(w.own[at], 0);
    close_window(&w);
}

/* Every rank updates every other, and then reaches the next through each flavour. */
static void ranks(long count) {
    CHECK_EQ(size, count);
    struct window w = open_window(ALLOCATED, 8);
    long share = rank + 1;
    *(long *)w.own = 0;
    MPI_Win_fence(MPI_MODE_NOPRECEDE, w.win);
    for (int target = 0; target < size; target++)
        MPI_Accumulate(&share, 1, MPI_LONG, target, 0, 1, MPI_LONG, MPI_SUM, w.win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
    CHECK_EQ(*(long *)w.own, count * (count + 1) / 2);
    close_window(&w);
    windows(FLAVOURS);
}

/* All ranks share one CPU. One that spun while it waited would use up time slices of a millisecond
   or more. */
static void crowding(long count) {
    struct window w = open_window(ALLOCATED, 8);
    for (int kind = 0; kind < 3; kind++) {
        double before = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
        for (long i = 0; i < count; i++) {
            if (kind == 0) MPI_Win_fence(0, w.win);
            if (kind == 1) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win), sched_yield();
            if (kind == 1) MPI_Win_unlock(0, w.win);
            struct window other;
            if (kind == 2) other = open_window(ALLOCATED, 8), close_window(&other);
        }
        double each = (seconds_on(CLOCK_PROCESS_CPUTIME_ID) - before) / count;
        if (rank == 0) printf("%.0f us of CPU each\n", each * 1e6);
        /* A window's creation and end wait about ten times. */
        CHECK(each < (kind == 2 ? 5e-3 : 1e-3));
    }
    close_window(&w);
}

#define TRIAL(name) {#name, name}

int main(int argc, char **argv) {
    struct {
        const char *name;
        void (*run)(long);
    } trials[] = {TRIAL(windows),  TRIAL(regions),     TRIAL(requests),  TRIAL(operations), TRIAL(cycles),
                  TRIAL(transfer), TRIAL(window_size), TRIAL(datatypes), TRIAL(ranks),      TRIAL(crowding)};
    int chosen = 0;
    while (chosen < LENGTH(trials) && strcmp(argv[1], trials[chosen].name)) chosen++;
    CHECK(chosen < LENGTH(trials));
    start();
    double seconds = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
    long memory = kibibytes("VmHWM:");
    trials[chosen].run(atol(argv[2]));
    if (rank == 0)
        printf("%s %s: %.3f s of CPU, %ld KiB\n", argv[1], argv[2],
               seconds_on(CLOCK_PROCESS_CPUTIME_ID) - seconds, kibibytes("VmHWM:") - memory);
    return MPI_Finalize();
}
