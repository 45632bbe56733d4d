/* What orders POSIX threads. */
#include "hooks.h"

#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

bool has_threads;
THREAD_LOCAL bool is_known;
static pthread_key_t ending;

static void tell(void (*checker)(uintptr_t), uintptr_t object) {
    if (is_busy || !has_threads) return;
    int error = errno;
    hand_over();
    is_busy = true;
    checker(object);
    is_busy = false;
    errno = error;
}

void release(uintptr_t object) { tell(farside_check_release, object); }
void acquire(uintptr_t object) { tell(farside_check_acquire, object); }

void *hidden(const char *name, const char *library) {
    /* On x86-64, a lookup without a version may find condition variables of an older layout. */
    void *found = strstr(name, "pthread_cond_") ? dlvsym(RTLD_NEXT, name, "GLIBC_2.3.2") : NULL;
    if (!found) found = dlsym(RTLD_NEXT, name);
    /* A linker drops a library that seems to have nothing to add to ours. */
    return found || !library ? found : dlsym(dlopen(library, RTLD_NOW | RTLD_GLOBAL), name);
}

static int find_span(struct dl_phdr_info *object, size_t size, void *wanted) {
    struct span *span = wanted;
    for (const ElfW(Phdr) *it = object->dlpi_phdr; it < object->dlpi_phdr + object->dlpi_phnum; it++) {
        struct span segment = {object->dlpi_addr + it->p_vaddr, it->p_memsz};
        if (it->p_type == PT_LOAD && span->start - segment.start < segment.len) return *span = segment, 1;
    }
    return 0;
}

struct span span_of(const void *address) {
    struct span span = {(uintptr_t)address, 0};
    dl_iterate_phdr(find_span, &span);
    return span;
}

/* Whether the code at this address orders its threads only in ways that we see. A scheduler that has
   atomics or futexes of its own, and was built without --check, does not. */
static bool is_in_sight(uintptr_t address) {
    static const char *const runtimes[] = {"/libstdc++.", "/libc++.", "/libgomp", "/libomp", "/libiomp"};
    struct link_map *object;
    if (!dladdr1((void *)address, &(Dl_info){0}, (void **)&object, RTLD_DL_LINKMAP)) return false;
    for (size_t at = 0; at < sizeof runtimes / sizeof *runtimes; at++)
        if (strstr(object->l_name, runtimes[at])) return true;
    void *handle = dlopen(*object->l_name ? object->l_name : NULL, RTLD_LAZY | RTLD_NOLOAD);
    bool needs_us = handle && dlsym(handle, "__tsan_init");
    if (handle) dlclose(handle);
    return needs_us;
}

static void end_thread(void *unused) {
    release(pthread_self());
    drop_log();
    farside_check_thread_ends();
}

__attribute__((constructor)) static void begin(void) {
    /* Unless the program itself was linked to us, the C library's functions come before ours. */
    struct span ours = span_of(begin);
    is_known = (uintptr_t)dlsym(RTLD_DEFAULT, "pthread_mutex_lock") - ours.start < ours.len;
    pthread_key_create(&ending, end_thread);
}

struct start {
    void *(*body)(void *), *argument;
    bool is_known;
};

/* It may have been another thread's, which this one does not follow. */
static void take_stack(void) {
    pthread_attr_t attributes;
    void *lowest;
    size_t len;
    if (pthread_getattr_np(pthread_self(), &attributes)) return;
    pthread_attr_getstack(&attributes, &lowest, &len);
    pthread_attr_destroy(&attributes);
    is_busy = true;
    farside_check_reusing((uintptr_t)lowest, len);
    is_busy = false;
}

static void *run_thread(void *given) {
    struct start start = *(struct start *)given;
    is_known = start.is_known;
    if (is_known) take_stack();
    acquire((Word)given);
    free(given);
    pthread_setspecific(ending, &ending);
    return start.body(start.argument);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*body)(void *), void *argument) {
    typeof(pthread_create) *real = hidden("pthread_create", NULL);
    struct start *start = malloc(sizeof *start);
    if (!start) return EAGAIN;
    *start = (struct start){body, argument, is_in_sight(CALLER)};
    if (start->is_known && !has_threads) has_threads = true;
    release((Word)start);
    int error = real(thread, attributes, run_thread, start);
    if (error) free(start);
    return error;
}

static THREAD_LOCAL struct once {
    Word control;
    void (*body)(void);
} once;

static void run_once(void) {
    struct once ours = once;
    ours.body();
    release(ours.control);
}

#define ACQUIRES(name) INTERPOSE(NULL, name, , if (!(int)result) acquire(a))
#define RELEASES(name) INTERPOSE(NULL, name, release(a), )
#define WAITS(name) INTERPOSE(NULL, name, release(b), (acquire(a), acquire(b)))

ACQUIRES(pthread_join) ACQUIRES(pthread_tryjoin_np) ACQUIRES(pthread_timedjoin_np)
ACQUIRES(pthread_mutex_lock) ACQUIRES(pthread_mutex_trylock) ACQUIRES(pthread_mutex_timedlock)
ACQUIRES(pthread_mutex_clocklock) RELEASES(pthread_mutex_unlock)
ACQUIRES(pthread_spin_lock) ACQUIRES(pthread_spin_trylock) RELEASES(pthread_spin_unlock)
ACQUIRES(pthread_rwlock_rdlock) ACQUIRES(pthread_rwlock_tryrdlock) ACQUIRES(pthread_rwlock_timedrdlock)
ACQUIRES(pthread_rwlock_wrlock) ACQUIRES(pthread_rwlock_trywrlock) ACQUIRES(pthread_rwlock_timedwrlock)
ACQUIRES(pthread_rwlock_clockrdlock) ACQUIRES(pthread_rwlock_clockwrlock) RELEASES(pthread_rwlock_unlock)
ACQUIRES(sem_wait) ACQUIRES(sem_trywait) ACQUIRES(sem_timedwait) ACQUIRES(sem_clockwait) RELEASES(sem_post)
WAITS(pthread_cond_wait) WAITS(pthread_cond_timedwait) WAITS(pthread_cond_clockwait)
RELEASES(pthread_cond_signal) RELEASES(pthread_cond_broadcast)
INTERPOSE(NULL, pthread_barrier_wait, release(a), acquire(a))
INTERPOSE(NULL, pthread_once, (once = (struct once){a, (void (*)(void))b}, b = (Word)run_once), acquire(a))
