/* Operations from the first rank on the last one's window, with their synchronisation. */
#include "drawn.h"

#include <stdlib.h>
#include <string.h>

/* calls.f90 has the same numbers. */
typedef enum { PUT, GET, ACCUMULATE, GET_ACCUMULATE, FETCH_AND_OP, COMPARE_AND_SWAP } Call;
typedef enum { FLUSH, FLUSH_LOCAL, FLUSH_ALL, REQUEST, SHARED, EXCLUSIVE, FENCE, POST } Sync;
typedef enum { ALLOCATED, HEAP, DYNAMIC } Flavour;
enum { SOURCE = 0x3f, WINDOW = 0x40, RESULT = 0x41, LONGEST_BURST = 16 };

void fortran_calls(const MPI_Fint *arguments, const MPI_Aint *places, char *source, char *result);

static Call call;
static Sync sync;
static Flavour flavour;
static Layout here, there;
static MPI_Op op;
/* So many operations on separate places share one synchronisation. */
static int burst, is_fortran;

static MPI_Win win;
static MPI_Group origin_group, target_group;
static char *memory, *source, *result;
/* The first displacement, the step to the next, and that between the origin's buffers. */
static MPI_Aint places[3];
static MPI_Fint arguments[9];

static const char *draw(void) {
    const char *calls[] = {"put",         "get", "accumulate", "get_accumulate", "fetch_and_op",
                           "compare_and_swap"};
    const char *syncs[] = {"flush",       "flush_local",    "flush_all", "request",
                           "shared lock", "exclusive lock", "fence",     "post"};
    const char *flavours[] = {"allocated", "heap", "dynamic"};
    call = *ONE_OF(((Call[]){PUT, PUT, PUT, GET, GET, GET, ACCUMULATE, ACCUMULATE, GET_ACCUMULATE,
                             FETCH_AND_OP, COMPARE_AND_SWAP}));
    describe("%s", calls[call]);
    Element element = draw_element();
    while (call == COMPARE_AND_SWAP && element.arithmetic != INTEGER) element = draw_element();
    if (call >= ACCUMULATE && call <= FETCH_AND_OP) {
        int special = below(call == ACCUMULATE ? 6 : 4);
        if (special == 0) op = MPI_REPLACE, describe(" replace");
        else if (special == 1 && call != ACCUMULATE) op = MPI_NO_OP, describe(" read");
        else op = draw_op(element);
    } else {
        op = MPI_REPLACE;
    }
    int bytes = call >= FETCH_AND_OP ? 1 : below(5) < 2 ? between(4, 64) : between(65, 1 << 20);
    there = draw_layout(element, bytes, call <= GET);
    here = there;
    if (there.pattern != CONTIGUOUS && there.pattern != STRUCT && below(3))
        here = contiguous(element, there.blocks * there.block), describe(" at the target");
    do sync = below(3) ? below(COUNT_OF(syncs)) : FLUSH;
    while (sync == REQUEST && call >= FETCH_AND_OP);
    burst = bytes <= 16384 && below(3) == 0 ? between(2, LONGEST_BURST) : 1;
    flavour = *ONE_OF(((Flavour[]){ALLOCATED, ALLOCATED, ALLOCATED, HEAP, HEAP, DYNAMIC}));
    is_fortran = sync != REQUEST && below(6) == 0;
    describe("; %d per %s; %s%s", burst, syncs[sync], flavours[flavour],
             is_fortran ? "; Fortran" : "");
    int is_small = bytes_of(there) <= 64;
    if (flavour == ALLOCATED) return is_small ? "allocated-small" : "allocated";
    return is_small ? "heap-small" : "heap";
}

static MPI_Group group_of(int member) {
    MPI_Group world, group;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &member, &group);
    MPI_Group_free(&world);
    return group;
}

static void set_up(void) {
    commit(&here), commit(&there);
    places[0] = 0, places[1] = span_of(there), places[2] = span_of(here);
    MPI_Aint bytes = (burst * places[1] + 15) / 16 * 16;
    source = filled(burst * places[2], SOURCE);
    result = filled(burst * places[2], RESULT);
    if (flavour == ALLOCATED)
        MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &win);
    else memory = filled(bytes, 0);
    if (flavour == HEAP) MPI_Win_create(memory, bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    if (flavour == DYNAMIC) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        MPI_Win_attach(win, memory, bytes);
        MPI_Get_address(memory, &places[0]);
        MPI_Bcast(&places[0], 1, MPI_AINT, size - 1, MPI_COMM_WORLD);
    }
    memset(memory, WINDOW, bytes);
    MPI_Barrier(MPI_COMM_WORLD);
    origin_group = group_of(0), target_group = group_of(size - 1);
    MPI_Fint converted[] = {call,        burst,
                            here.count,  MPI_Type_c2f(here.type),
                            there.count, MPI_Type_c2f(there.type),
                            size - 1,    MPI_Op_c2f(op),
                            MPI_Win_c2f(win)};
    memcpy(arguments, converted, sizeof arguments);
    if (sync <= REQUEST) MPI_Win_lock_all(0, win);
    if (sync == FENCE) MPI_Win_fence(0, win);
}

#define FROM source + i * places[2], here.count, here.type
#define INTO result + i * places[2], here.count, here.type
#define AT size - 1, places[0] + i * places[1]
#define TARGET AT, there.count, there.type

static inline void start_calls(void) {
    if (is_fortran) return fortran_calls(arguments, places, source, result);
    for (int i = 0; i < burst; i++) switch (call) {
        case PUT: MPI_Put(FROM, TARGET, win); break;
        case GET: MPI_Get(INTO, TARGET, win); break;
        case ACCUMULATE: MPI_Accumulate(FROM, TARGET, op, win); break;
        case GET_ACCUMULATE: MPI_Get_accumulate(FROM, INTO, TARGET, op, win); break;
        case FETCH_AND_OP:
            MPI_Fetch_and_op(source, result + i * places[2], here.type, AT, op, win);
            break;
        case COMPARE_AND_SWAP:
            MPI_Compare_and_swap(source, source, result + i * places[2], here.type, AT, win);
        }
}

static inline void call_with_requests(void) {
    MPI_Request requests[LONGEST_BURST];
    for (int i = 0; i < burst; i++) switch (call) {
        case PUT: MPI_Rput(FROM, TARGET, win, &requests[i]); break;
        case GET: MPI_Rget(INTO, TARGET, win, &requests[i]); break;
        case ACCUMULATE: MPI_Raccumulate(FROM, TARGET, op, win, &requests[i]); break;
        default: MPI_Rget_accumulate(FROM, INTO, TARGET, op, win, &requests[i]);
        }
    MPI_Status statuses[LONGEST_BURST];
    if (burst == 1) MPI_Wait(requests, MPI_STATUS_IGNORE);
    else MPI_Waitall(burst, requests, statuses);
}

static void run_origin(long iterations) {
    int target = size - 1;
    while (iterations--) switch (sync) {
        case FLUSH: start_calls(), MPI_Win_flush(target, win); break;
        case FLUSH_LOCAL: start_calls(), MPI_Win_flush_local(target, win); break;
        case FLUSH_ALL: start_calls(), MPI_Win_flush_all(win); break;
        case REQUEST: call_with_requests(); break;
        case SHARED:
        case EXCLUSIVE:
            MPI_Win_lock(sync == SHARED ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, target, 0, win);
            start_calls(), MPI_Win_unlock(target, win);
            break;
        case FENCE: start_calls(), MPI_Win_fence(0, win); break;
        case POST: MPI_Win_start(target_group, 0, win), start_calls(), MPI_Win_complete(win);
        }
    if (sync <= REQUEST) MPI_Win_flush(target, win);
}

static void run(long iterations) {
    if (rank == 0) run_origin(iterations);
    else if (sync == FENCE)
        while (iterations--) MPI_Win_fence(0, win);
    else if (sync == POST && rank == size - 1)
        while (iterations--) MPI_Win_post(origin_group, 0, win), MPI_Win_wait(win);
}

static void tear_down(void) {
    if (sync <= REQUEST) MPI_Win_unlock_all(win);
    MPI_Barrier(MPI_COMM_WORLD);
    int is_unchanged = call == GET || call == COMPARE_AND_SWAP || op == MPI_NO_OP;
    int is_known = is_unchanged || op == MPI_REPLACE, value = is_unchanged ? WINDOW : SOURCE;
    for (int i = 0; i < burst && is_known; i++) {
        if (rank == size - 1)
            require(holds(there, memory + i * places[1], value, WINDOW), "wrong data in the window");
        if (rank == 0 && call != PUT && call != ACCUMULATE)
            require(holds(here, result + i * places[2], value, RESULT), "wrong data fetched");
    }
    if (flavour == DYNAMIC) MPI_Win_detach(win, memory);
    MPI_Win_free(&win);
    if (flavour != ALLOCATED) free(memory);
    free(source), free(result);
    discard(&here), discard(&there);
    MPI_Group_free(&origin_group), MPI_Group_free(&target_group);
}

const Family ONE_SIDED = {draw, set_up, run, tear_down};
