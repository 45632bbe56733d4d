/* Each flavour of window: its attributes and hints, and each kind of epoch. */
#include "test.h"

static void *attribute(MPI_Win win, int key) {
    void *value;
    int found;
    MPI_Win_get_attr(win, key, &value, &found);
    CHECK(found);
    return value;
}

/* The window holds one long on each rank, at the displacement `at`. */
static void exercise(MPI_Win win, int flavour, long *own, MPI_Aint at) {
    int is_dynamic = flavour == MPI_WIN_FLAVOR_DYNAMIC, me, ranks;
    CHECK_EQ(*(int *)attribute(win, MPI_WIN_CREATE_FLAVOR), flavour);
    CHECK_EQ(*(int *)attribute(win, MPI_WIN_MODEL), MPI_WIN_UNIFIED);
    CHECK_EQ(*(int *)attribute(win, MPI_WIN_DISP_UNIT), is_dynamic ? 1 : 8);
    CHECK_EQ(*(MPI_Aint *)attribute(win, MPI_WIN_SIZE), is_dynamic ? 0 : 8);
    CHECK(attribute(win, MPI_WIN_BASE) == (is_dynamic ? MPI_BOTTOM : own));
    MPI_Group all;
    MPI_Win_get_group(win, &all);
    MPI_Group_rank(all, &me);
    MPI_Group_size(all, &ranks);

    long one = 1, seen, everyone = 3 * ranks;
    *own = 0;
    MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    MPI_Accumulate_c(&one, 1, MPI_LONG, 0, at, 1, MPI_LONG, MPI_SUM, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    MPI_Win_post(all, 0, win);
    MPI_Win_start(all, 0, win);
    MPI_Fetch_and_op(&one, &seen, MPI_LONG, 0, at, MPI_SUM, win);
    MPI_Win_complete(win);
    for (int is_over = 0; !is_over;) MPI_Win_test(win, &is_over);
    CHECK(ranks <= seen && seen < 2 * ranks);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    MPI_Win_lock_all(0, win);
    MPI_Accumulate(&one, 1, MPI_LONG, 0, at, 1, MPI_LONG, MPI_SUM, win);
    MPI_Win_flush_all(win);
    do {
        MPI_Compare_and_swap(&everyone, &everyone, &seen, MPI_LONG, 0, at, win);
        MPI_Win_flush_local(0, win);
    } while (seen != everyone);
    MPI_Win_sync(win);
    MPI_Win_unlock_all(win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    CHECK_EQ(*own, me == 0 ? everyone : 0);
    MPI_Win_free(&win);
    CHECK(win == MPI_WIN_NULL);
}

static void hints(void) {
    MPI_Info given, used;
    MPI_Win win;
    char *base;
    MPI_Info_create(&given);
    MPI_Info_set(given, "accumulate_ordering", "rar,waw");
    MPI_Info_set(given, "accumulate_ops", "whatever");
    MPI_Info_set(given, "mpi_minimum_memory_alignment", "8192");
    MPI_Win_allocate(1, 1, given, WORLD, &base, &win);
    CHECK_EQ((uintptr_t)base % 8192, 0);
    MPI_Info_set(given, "no_locks", "true");
    MPI_Win_set_info(win, given);
    MPI_Win_get_info(win, &used);
    CHECK(info_says(used, "accumulate_ordering", "rar,waw") && info_says(used, "no_locks", "true"));
    CHECK(info_says(used, "accumulate_ops", "same_op_no_op"));
    MPI_Win_free(&win);
    MPI_Alloc_mem(1, given, &base);
    CHECK_EQ((uintptr_t)base % 8192, 0);
    MPI_Free_mem(base);
}

/* Pages that went back to the system read as 0. */
static void repeated_allocation_keeps_its_pages(void) {
    enum { LEN = 3 << 20 };
    for (int round = 0; round < 4; round++) {
        char *memory;
        MPI_Alloc_mem(LEN, MPI_INFO_NULL, &memory);
        CHECK_EQ(memory[LEN / 2], round < 2 ? 0 : round);
        memory[LEN / 2] = round + 1;
        MPI_Free_mem(memory);
    }
}

int main(void) {
    start();
    MPI_Win win;
    MPI_Comm node;
    MPI_Aint address, bytes;
    long on_stack, *memory, *first;
    int unit, place;
    MPI_Win_create(&on_stack, 8, 8, MPI_INFO_NULL, WORLD, &win);
    exercise(win, MPI_WIN_FLAVOR_CREATE, &on_stack, 0);
    MPI_Win_allocate_c(8, 8, MPI_INFO_NULL, WORLD, &memory, &win);
    exercise(win, MPI_WIN_FLAVOR_ALLOCATE, memory, 0);

    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &place);
    MPI_Win_allocate_shared(8, 8, MPI_INFO_NULL, node, &memory, &win);
    MPI_Comm_free(&node);
    MPI_Win_shared_query(win, MPI_PROC_NULL, &bytes, &unit, &first);
    CHECK(bytes == 8 && unit == 8 && first + place == memory);
    exercise(win, MPI_WIN_FLAVOR_SHARED, memory, 0);

    MPI_Alloc_mem(8, MPI_INFO_NULL, &memory);
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    MPI_Win_attach(win, memory, 8);
    MPI_Get_address(memory, &address);
    MPI_Bcast(&address, 1, MPI_AINT, 0, WORLD);
    exercise(win, MPI_WIN_FLAVOR_DYNAMIC, memory, address);
    MPI_Free_mem(memory);
    hints();
    repeated_allocation_keeps_its_pages();
    return MPI_Finalize();
}
