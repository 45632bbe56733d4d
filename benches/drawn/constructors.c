/* Making an object and freeing it. */
#include "drawn.h"

#include <stdlib.h>

typedef enum { DATATYPE, MEMORY, GROUP, DUP, SPLIT, ALLOCATED, CREATED, ATTACHED } Kind;

static Kind kind;
static Layout layout;
static int bytes;
static char *memory;
static MPI_Group world;
static MPI_Win dynamic;

static const char *draw(void) {
    const char *kinds[] = {"datatype",   "alloc_mem",    "group_incl", "comm_dup",
                           "comm_split", "win_allocate", "win_create", "win_attach"};
    kind = below(4) ? below(COUNT_OF(kinds)) : DATATYPE;
    describe("%s", kinds[kind]);
    bytes = between(64, 1 << 20);
    if (kind == MEMORY || kind >= ALLOCATED) describe(" of %d bytes", bytes);
    if (kind == DATATYPE) layout = draw_scattered(draw_element(), between(64, 1 << 16), 1);
    return "messages";
}

static void set_up(void) {
    memory = filled(bytes, 0);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    if (kind == ATTACHED) MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &dynamic);
}

static void run(long iterations) {
    MPI_Comm comm;
    MPI_Group group;
    MPI_Win win;
    void *base;
    while (iterations--) switch (kind) {
        case DATATYPE: commit(&layout), discard(&layout); break;
        case MEMORY: MPI_Alloc_mem(bytes, MPI_INFO_NULL, &base), MPI_Free_mem(base); break;
        case GROUP: MPI_Group_incl(world, 1, &rank, &group), MPI_Group_free(&group); break;
        case DUP: MPI_Comm_dup(MPI_COMM_WORLD, &comm), MPI_Comm_free(&comm); break;
        case SPLIT: MPI_Comm_split(MPI_COMM_WORLD, rank / 2, -rank, &comm), MPI_Comm_free(&comm); break;
        case ALLOCATED:
            MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win), MPI_Win_free(&win);
            break;
        case CREATED:
            MPI_Win_create(memory, bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win), MPI_Win_free(&win);
            break;
        case ATTACHED: MPI_Win_attach(dynamic, memory, bytes), MPI_Win_detach(dynamic, memory);
        }
}

static void tear_down(void) {
    if (kind == ATTACHED) MPI_Win_free(&dynamic);
    MPI_Group_free(&world), free(memory);
}

const Family CONSTRUCTORS = {draw, set_up, run, tear_down};
