/* What the parts of libfarside-check.so share. A program that `mpicc --check` has built calls it on
   each access, through the thread sanitizer's interface, and finds its thread functions there first. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CALLER ((uintptr_t)__builtin_return_address(0))
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))
#define UNLIKELY(condition) __builtin_expect(condition, 0)

/* As `Touch` in the checker. */
struct touch {
    uintptr_t start;
    size_t len;
    intptr_t stride;
    size_t count;
    uintptr_t instruction;
    bool writes, is_flag, is_exposed;
};

/* The checker's, in libmpi_abi.so. They do nothing while it is off. */
void farside_check_attach(void (*hand_over)(void), uint8_t *pages, size_t len);
void farside_check_touched(const struct touch *first, size_t count);
void farside_check_freeing(uintptr_t start, size_t len, uintptr_t instruction);
void farside_check_reusing(uintptr_t start, size_t len);
void farside_check_release(uintptr_t object);
void farside_check_acquire(uintptr_t object);
void farside_check_thread_ends(void);
void farside_check_lose_sight(void);

#pragma GCC visibility push(hidden)

/* The addresses of one loaded object. */
struct span {
    uintptr_t start, len;
};

/* accesses.c */
/* Set while this thread is in the checker, whose own calls are none of the program's. */
extern THREAD_LOCAL bool is_busy;
/* Whether accesses to these bytes may matter. */
bool is_watched(uintptr_t start, size_t len);
void note_range(const volatile void *start, size_t len, bool writes, uintptr_t instruction);
/* For an access that may order threads or ranks: before a write, or after a read. */
void note_flag(const volatile void *start, size_t len, bool writes, uintptr_t instruction);
/* Gives the checker this thread's accesses, if it has made any. */
void hand_over(void);
void drop_log(void);

/* threads.c */
extern bool has_threads;
/* Whether all that orders this thread is in sight. */
extern THREAD_LOCAL bool is_known;
void release(uintptr_t object);
void acquire(uintptr_t object);
struct span span_of(const void *address);
/* The definition of `name` that ours hides. If no library has one, `library` is loaded. */
void *hidden(const char *name, const char *library);

#pragma GCC visibility pop

/* Defines `name`, which runs `before`, the hidden function and `after`. Those see its first arguments as
   a, b and c, and the hidden function as `real`. It passes on twelve words, whatever the function takes. */
typedef uintptr_t Word;
#define WORDS Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k, Word l
#define INTERPOSE(library, name, before, after)                                                    \
    Word interposed_##name(WORDS) __asm__(#name);                                                  \
    Word interposed_##name(WORDS) {                                                                \
        static Word (*found)(WORDS);                                                               \
        Word (*real)(WORDS) = __atomic_load_n(&found, __ATOMIC_RELAXED);                           \
        if (!real) __atomic_store_n(&found, real = hidden(#name, library), __ATOMIC_RELAXED);      \
        before;                                                                                    \
        Word result = real(a, b, c, d, e, f, g, h, i, j, k, l);                                    \
        after;                                                                                     \
        return result;                                                                             \
    }
