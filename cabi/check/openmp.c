/* What orders OpenMP's threads.

   GCC's runtime has its entry points hidden by ours, and a function that it calls is the body of a region
   or a task. LLVM's runtime calls back through the standard's tool interface. */
#include "hooks.h"

enum { MOST_BODIES = 1024 };

/* The objects that regions and tasks begin from, and end into. */
static char begun, ended;
/* Those of barriers, of ordered regions, and of unnamed critical regions. */
static char barriers, ordered, critical;
/* Once a task has had dependences, every body follows those that have ended. */
static bool has_dependences;
static struct span runtime;

/* How many instrumented functions this thread is in, and at which of those depths the bodies are. */
static THREAD_LOCAL size_t depth, body_count, body_depth = SIZE_MAX;
static THREAD_LOCAL uint32_t outer_depths[MOST_BODIES];

static void begin_body(void) {
    acquire((Word)&begun);
    if (has_dependences) acquire((Word)&ended);
}

static void join(void) { acquire((Word)&ended); }

__attribute__((noinline)) static void enter_body(void) {
    if (body_count == MOST_BODIES) return farside_check_lose_sight();
    outer_depths[body_count++] = body_depth;
    body_depth = depth;
    begin_body();
}

__attribute__((noinline)) static void leave_body(void) {
    body_depth = outer_depths[--body_count];
    release((Word)&ended);
}

/* A thread's outermost function counts too: a region that was built without --check may have called it. */
void __tsan_func_entry(void *caller) {
    if (UNLIKELY(!depth++ || (uintptr_t)caller - runtime.start < runtime.len)) enter_body();
}

void __tsan_func_exit(void) {
    if (UNLIKELY(depth-- == body_depth)) leave_body();
}

static void fork_in(const void *function) {
    if (!runtime.len) runtime = span_of(function);
    /* The runtime makes its first threads after this. */
    has_threads = true;
    release((Word)&begun);
}

static void pass_barrier(bool again) {
    static void (*barrier)(void);
    acquire((Word)&barriers);
    join();
    /* Otherwise a fast thread could reach the next barrier before a slow one had left this one. */
    if (again && !barrier) barrier = hidden("GOMP_barrier", "libgomp.so.1");
    if (again) barrier();
}

#define GOMP(name, before, after) INTERPOSE("libgomp.so.1", name, before, after)
#define REGION(name) GOMP(GOMP_##name, fork_in(real), join())
#define BARRIER(name, again) GOMP(GOMP_##name, release((Word)&barriers), pass_barrier(again))
#define PAIR(enter, leave, object) GOMP(enter, , acquire((Word)(object))) GOMP(leave, release((Word)(object)), )
#define LOCKS(kind, suffix)                                                                        \
    PAIR(omp_set_##kind##suffix, omp_unset_##kind##suffix, a) GOMP(omp_test_##kind##suffix, , acquire(a))

REGION(parallel) REGION(parallel_sections) REGION(parallel_reductions) REGION(teams_reg) REGION(target_ext)
REGION(parallel_loop_static) REGION(parallel_loop_dynamic) REGION(parallel_loop_guided)
REGION(parallel_loop_runtime) REGION(parallel_loop_nonmonotonic_dynamic)
REGION(parallel_loop_nonmonotonic_guided) REGION(parallel_loop_nonmonotonic_runtime)
REGION(parallel_loop_maybe_nonmonotonic_runtime) REGION(taskloop) REGION(taskloop_ull)
/* Its eighth argument lists the dependences. */
GOMP(GOMP_task, (has_dependences |= h != 0, fork_in(real)), )
GOMP(GOMP_taskwait, , join()) GOMP(GOMP_taskwait_depend, , join()) GOMP(GOMP_taskgroup_end, , join())
BARRIER(barrier, true) BARRIER(loop_end, true) BARRIER(sections_end, true)
BARRIER(barrier_cancel, false) BARRIER(loop_end_cancel, false) BARRIER(sections_end_cancel, false)
BARRIER(single_copy_start, false) BARRIER(single_copy_end, false)
BARRIER(workshare_task_reduction_unregister, false)
PAIR(GOMP_critical_start, GOMP_critical_end, &critical) PAIR(GOMP_atomic_start, GOMP_atomic_end, &critical)
PAIR(GOMP_critical_name_start, GOMP_critical_name_end, a) PAIR(GOMP_ordered_start, GOMP_ordered_end, &ordered)
PAIR(GOMP_doacross_wait, GOMP_doacross_post, &ordered) PAIR(GOMP_doacross_ull_wait, GOMP_doacross_ull_post, &ordered)
LOCKS(lock, ) LOCKS(lock, _) LOCKS(nest_lock, ) LOCKS(nest_lock, _)

/* The tool interface. Each task has a word for our use. */
enum { PARALLEL_BEGIN = 3, PARALLEL_END, TASK_CREATE, TASK_SCHEDULE, IMPLICIT_TASK };
enum { DEPENDENCES = 18, SYNC_REGION = 23 };
enum { SCOPE_BEGIN = 1, TASKWAIT = 5, TASKGROUP };

static void on_fork(void) { has_threads = true, release((Word)&begun); }

/* An implicit task's word is the object of its team's next barrier. Two serve in turn. */
static void on_implicit_task(int endpoint, Word *team, Word *task) {
    if (endpoint == SCOPE_BEGIN) *task = (Word)team, begin_body();
}

static void on_switch(void) { release((Word)&ended), begin_body(); }
static void on_dependences(void) { has_dependences = true, release((Word)&ended), join(); }

static void on_sync(int kind, int endpoint, Word *team, Word *task) {
    bool is_barrier = kind != TASKWAIT && kind != TASKGROUP && task;
    if (endpoint == SCOPE_BEGIN && is_barrier) release(*task);
    if (endpoint == SCOPE_BEGIN) return;
    if (is_barrier) acquire(*task), *task ^= 1;
    join();
}

/* The tool interface tells of a mutex's release too late, when another thread may have acquired it. */
#define KMP(name, before, after) INTERPOSE("libomp.so.5", __kmpc_##name, before, after)
KMP(critical, , acquire(c)) KMP(critical_with_hint, , acquire(c)) KMP(end_critical, release(c), )
KMP(ordered, , acquire((Word)&ordered)) KMP(end_ordered, release((Word)&ordered), )

static int start_tool(void *(*look_up)(const char *)) {
    int (*set)(int, void *) = look_up("ompt_set_callback");
    set(PARALLEL_BEGIN, on_fork), set(TASK_CREATE, on_fork), set(PARALLEL_END, join);
    set(IMPLICIT_TASK, on_implicit_task), set(TASK_SCHEDULE, on_switch), set(DEPENDENCES, on_dependences);
    set(SYNC_REGION, on_sync);
    return 1;
}

static void end_tool(void) {}

void *ompt_start_tool(void) {
    static void *tool[] = {start_tool, end_tool, NULL};
    return tool;
}
