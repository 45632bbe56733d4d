/* The hooks for loads and stores.

   Each instruction has a slot with the address that it is expected to touch next, so the hook in a loop
   is a comparison and a store. Evenly spaced accesses make a row, and evenly spaced rows one touch. The
   checker gets the touches that are near a window or a buffer, before the thread's clock changes. */
#include "hooks.h"

#include <errno.h>
#include <sys/mman.h>

enum { SLOTS = 1024, BATCH = 256, PAGE_BITS = 12, PAGES = 1 << 20 };
/* Another thread may yet make any memory a buffer, so the first few touches of a batch all count. */
enum { UNWATCHED = 128 };
/* The bits of a page, as `Watched` in the checker. */
enum { WINDOW = 1, BUFFER = 2 };

struct row {
    uintptr_t next, instruction, first;
    intptr_t stride;
};

struct log {
    struct row rows[SLOTS];
    /* For each slot, the size of an access, and the rows that have ended. */
    size_t sizes[SLOTS];
    struct touch ended[SLOTS];
    uint16_t used[SLOTS];
    size_t used_count, ready_count;
    /* Handing over adds up to three for each slot. */
    struct touch ready[BATCH + 4 + 3 * SLOTS];
};

static uint8_t pages[PAGES];
/* Stands in until a thread's first access, and matches none. */
static struct log no_log;
static THREAD_LOCAL struct log *current = &no_log;
THREAD_LOCAL bool is_busy;

static uint8_t watched(uintptr_t start, size_t len) {
    if (len > 1 << PAGE_BITS) return WINDOW | BUFFER;
    return __atomic_load_n(&pages[(start >> PAGE_BITS) % PAGES], __ATOMIC_RELAXED) |
           __atomic_load_n(&pages[((start + len - 1) >> PAGE_BITS) % PAGES], __ATOMIC_RELAXED);
}

bool is_watched(uintptr_t start, size_t len) { return watched(start, len); }

static void make_ready(struct log *log, struct touch touch) {
    if (touch.count == 2) {
        /* Any two accesses are evenly spaced, however far apart. */
        touch.count = 1;
        make_ready(log, touch);
        touch.start += touch.stride;
    }
    intptr_t reach = touch.stride * (intptr_t)(touch.count - 1);
    uint8_t why = reach < 0 ? watched(touch.start + reach, touch.len - reach)
                            : watched(touch.start, touch.len + reach);
    touch.is_exposed = why & WINDOW;
    if (why || (has_threads && (touch.is_flag || log->ready_count < UNWATCHED))) log->ready[log->ready_count++] = touch;
}

static void end_rows(struct log *log, struct touch *rows) {
    if (rows->count) make_ready(log, *rows);
    rows->count = 0;
}

static void add_row(struct log *log, struct touch *rows, uintptr_t start, size_t len) {
    if (rows->count && rows->len == len) {
        if (start == rows->start + rows->stride * (rows->count - 1)) return;
        if (rows->count == 1) rows->stride = start - rows->start;
        if (start == rows->start + rows->stride * rows->count) return (void)rows->count++;
    }
    end_rows(log, rows);
    rows->start = start, rows->len = len, rows->count = 1;
}

static void end_row(struct log *log, size_t slot) {
    struct row *row = &log->rows[slot];
    struct touch *rows = &log->ended[slot], strided = *rows;
    intptr_t size = log->sizes[slot], reach = row->next - row->first;
    if (row->stride == size && reach) {
        add_row(log, rows, row->first, reach);
    } else if (row->stride == -size && reach) {
        add_row(log, rows, row->next + size, -reach);
    } else if (reach) {
        strided.start = row->first, strided.len = size;
        strided.stride = row->stride, strided.count = reach / row->stride;
        make_ready(log, strided);
    }
    row->first = row->next = 0;
}

void hand_over(void) {
    struct log *log = current;
    if (is_busy || !log->used_count) return;
    for (size_t at = 0; at < log->used_count; at++) {
        size_t slot = log->used[at];
        end_row(log, slot);
        end_rows(log, &log->ended[slot]);
        log->rows[slot].instruction = 0;
    }
    is_busy = true;
    /* The program may be about to read it. */
    int error = errno;
    if (log->ready_count) farside_check_touched(log->ready, log->ready_count);
    errno = error;
    log->used_count = log->ready_count = 0;
    is_busy = false;
}

/* The checker has to know of a thread that is out of sight before it takes any call of its. */
static void hand_over_for_call(void) {
    if (!is_known) farside_check_lose_sight();
    hand_over();
}

__attribute__((constructor)) static void attach(void) { farside_check_attach(hand_over_for_call, pages, PAGES); }

void drop_log(void) {
    struct log *log = current;
    current = &no_log;
    if (log != &no_log) munmap(log, sizeof *log);
}

static size_t slot_of(uintptr_t instruction) { return instruction / 4 % SLOTS; }

/* This thread's log, with the instruction in its slot and no row open there. Null if there is none. */
static struct log *begin_row(uintptr_t instruction, bool writes, bool is_flag) {
    if (is_busy) return NULL;
    if (current == &no_log) {
        /* The program's own allocator may be what is being run. */
        void *new = mmap(NULL, sizeof *current, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (new == MAP_FAILED) return NULL;
        current = new;
    }
    struct log *log = current;
    size_t slot = slot_of(instruction);
    if (log->ready_count >= BATCH) hand_over();
    if (!log->used_count && !is_known) farside_check_lose_sight();
    struct touch *rows = &log->ended[slot];
    if (log->rows[slot].instruction) end_row(log, slot);
    else log->used[log->used_count++] = slot;
    if (log->rows[slot].instruction != instruction || rows->writes != writes) end_rows(log, rows);
    log->rows[slot].instruction = rows->instruction = instruction;
    rows->writes = writes, rows->is_flag = is_flag;
    return log;
}

__attribute__((noinline)) static void note_new(uintptr_t address, size_t size, bool writes, bool is_flag,
                                               uintptr_t instruction) {
    size_t slot = slot_of(instruction);
    struct row *row = &current->rows[slot];
    if (row->instruction == instruction && row->first + row->stride == row->next && !is_flag) {
        row->stride = address - row->first;
        row->next = address + row->stride;
        return;
    }
    struct log *log = begin_row(instruction, writes, is_flag);
    if (!log) return;
    log->rows[slot] = (struct row){address + size, instruction, address, size};
    log->sizes[slot] = size;
}

__attribute__((always_inline)) static inline void note(void *pointer, size_t size, bool writes, bool is_flag,
                                                       uintptr_t instruction) {
    uintptr_t address = (uintptr_t)pointer;
    struct row *row = &current->rows[slot_of(instruction)];
    if (UNLIKELY(row->instruction != instruction)) return note_new(address, size, writes, is_flag, instruction);
    if (UNLIKELY(row->next != address)) {
        if (row->next - row->stride != address) note_new(address, size, writes, is_flag, instruction);
        return;
    }
    row->next = address + row->stride;
}

void note_range(const volatile void *start, size_t len, bool writes, uintptr_t instruction) {
    struct log *log = len ? begin_row(instruction, writes, false) : NULL;
    if (log) add_row(log, &log->ended[slot_of(instruction)], (uintptr_t)start, len);
}

void note_flag(const volatile void *start, size_t len, bool writes, uintptr_t instruction) {
    if (!has_threads && !watched((uintptr_t)start, len)) return;
    hand_over();
    struct log *log = begin_row(instruction, writes, true);
    if (log) add_row(log, &log->ended[slot_of(instruction)], (uintptr_t)start, len);
    hand_over();
}

#define HOOKS(kind, size)                                                                          \
    void __tsan_##kind##read##size(void *at) { note(at, size, false, false, CALLER); }             \
    void __tsan_##kind##write##size(void *at) { note(at, size, true, false, CALLER); }             \
    void __tsan_##kind##volatile_read##size(void *at) { note(at, size, false, true, CALLER); }     \
    void __tsan_##kind##volatile_write##size(void *at) { note_flag(at, size, true, CALLER); }
#define SIZES(kind) HOOKS(kind, 1) HOOKS(kind, 2) HOOKS(kind, 4) HOOKS(kind, 8) HOOKS(kind, 16)
SIZES() SIZES(unaligned_)

void __tsan_read_range(void *at, size_t len) { note_range(at, len, false, CALLER); }
void __tsan_write_range(void *at, size_t len) { note_range(at, len, true, CALLER); }
void __tsan_vptr_read(void **at) { note(at, sizeof *at, false, false, CALLER); }
void __tsan_vptr_update(void **at, void *table) { note(at, sizeof *at, true, false, CALLER); }
void __tsan_init(void) {}
