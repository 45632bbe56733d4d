/* The functions of C's library that copy, fill, compare or free the program's memory. */
#include "hooks.h"

#include <malloc.h>
#include <string.h>

/* The linker leads the program's calls here, and leaves those of libraries, ours included, alone. */
#define COPY(hook, name)                                                                           \
    void *hook(void *to, const void *from, size_t len) {                                           \
        note_range(from, len, false, CALLER);                                                      \
        note_range(to, len, true, CALLER);                                                         \
        return name(to, from, len);                                                                \
    }
#define FILL(hook)                                                                                 \
    void *hook(void *to, int byte, size_t len) {                                                   \
        note_range(to, len, true, CALLER);                                                         \
        return memset(to, byte, len);                                                              \
    }
COPY(__wrap_memcpy, memcpy) COPY(__wrap_memmove, memmove) COPY(__wrap_mempcpy, mempcpy) FILL(__wrap_memset)
COPY(__tsan_memcpy, memcpy) COPY(__tsan_memmove, memmove) FILL(__tsan_memset)

int __wrap_memcmp(const void *one, const void *other, size_t len) {
    note_range(one, len, false, CALLER);
    note_range(other, len, false, CALLER);
    return memcmp(one, other, len);
}

static struct span library;

__attribute__((constructor)) static void find_library(void) { library = span_of(farside_check_attach); }

static void note_freeing(Word block, size_t len, uintptr_t caller) {
    if (!len || is_busy || !library.len || caller - library.start < library.len) return;
    if (!has_threads && !is_watched(block, len)) return;
    hand_over();
    is_busy = true;
    farside_check_freeing(block, len, caller);
    is_busy = false;
}

INTERPOSE(NULL, realloc, note_freeing(a, malloc_usable_size((void *)a), CALLER), )
INTERPOSE(NULL, munmap, note_freeing(a, b, CALLER), )

void free(void *block) {
    static void (*found)(void *);
    static THREAD_LOCAL bool is_looking;
    void (*real)(void *) = __atomic_load_n(&found, __ATOMIC_RELAXED);
    if (!real) {
        /* The loader may free the text of its last error as it looks. */
        if (is_looking) return;
        is_looking = true;
        __atomic_store_n(&found, real = hidden("free", NULL), __ATOMIC_RELAXED);
    }
    note_freeing((Word)block, malloc_usable_size(block), CALLER);
    real(block);
}
