/* The tool interface: a setting that is written before the start turns on the variables that count.
 */
#include "test.h"

static MPI_T_pvar_session session;

static void settings(MPI_T_cvar_handle *handle) {
    char text[4096];
    int index, count, len = 0, before, after;
    CHECK_EQ(MPI_T_cvar_get_index("x", &index), MPI_T_ERR_INVALID_NAME);
    CHECK_EQ(MPI_T_cvar_get_index("FARSIDE_STATS", &index), MPI_SUCCESS);
    MPI_T_cvar_get_info(index, NULL, &len, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
    CHECK_EQ(len, sizeof "FARSIDE_STATS");
    len = 4;
    MPI_T_cvar_get_info(index, text, &len, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
    CHECK(!strcmp(text, "FAR"));

    MPI_T_cvar_handle_alloc(index, NULL, handle, &count);
    CHECK(count <= LENGTH(text) && !MPI_T_cvar_read(*handle, text) && !strcmp(text, "off"));
    CHECK_EQ(MPI_T_cvar_write(*handle, "perhaps"), MPI_T_ERR_INVALID);
    MPI_T_category_changed(&before);
    CHECK(!MPI_T_cvar_write(*handle, "on") && !MPI_T_cvar_read(*handle, text) &&
          !strcmp(text, "on"));
    MPI_T_category_changed(&after);
    CHECK(after > before);
}

static void every_variable_has_a_category(void) {
    int categories, controls, measures;
    MPI_T_category_get_num(&categories);
    MPI_T_cvar_get_num(&controls);
    MPI_T_pvar_get_num(&measures);
    for (int i = 0, c, p; i < categories; i++) {
        CHECK_EQ(MPI_T_category_get_info(i, NULL, NULL, NULL, NULL, &c, &p, NULL), MPI_SUCCESS);
        controls -= c, measures -= p;
    }
    CHECK(controls == 0 && measures == 0);
}

static unsigned long long value(MPI_T_pvar_handle handle) {
    unsigned long long count;
    CHECK_EQ(MPI_T_pvar_read(session, handle, &count), MPI_SUCCESS);
    return count;
}

static void counting(void) {
    int index, count, *memory;
    MPI_T_pvar_handle calls, bytes;
    MPI_Win win;
    MPI_T_pvar_session_create(&session);
    CHECK_EQ(MPI_T_pvar_get_index("put_calls", MPI_T_PVAR_CLASS_COUNTER, &index), MPI_SUCCESS);
    MPI_T_pvar_handle_alloc(session, index, NULL, &calls, &count);
    MPI_T_pvar_get_index("put_bytes", MPI_T_PVAR_CLASS_AGGREGATE, &index);
    MPI_T_pvar_handle_alloc(session, index, NULL, &bytes, &count);
    MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &memory, &win);
    MPI_Win_lock_all(0, win);
    for (int i = 0; i < 10; i++) {
        if (i == 2) MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES);
        if (i == 5) MPI_T_pvar_stop(session, calls);
        MPI_Put(&rank, 1, MPI_INT, (rank + 1) % size, 0, 1, MPI_INT, win);
        MPI_Win_flush_all(win);
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    CHECK(value(calls) == 3 && value(bytes) == 8 * sizeof(int));
    MPI_T_pvar_reset(session, bytes);
    CHECK(value(calls) == 3 && value(bytes) == 0);

    MPI_T_pvar_handle stale = calls;
    CHECK(!MPI_T_pvar_handle_free(session, &calls) && calls == MPI_T_PVAR_HANDLE_NULL);
    CHECK_EQ(MPI_T_pvar_start(session, stale), MPI_T_ERR_INVALID_HANDLE);
    CHECK(!MPI_T_pvar_session_free(&session) && session == MPI_T_PVAR_SESSION_NULL);
    CHECK_EQ(MPI_T_pvar_start(session, bytes), MPI_T_ERR_INVALID_SESSION);
}

int main(void) {
    int number;
    MPI_T_cvar_handle handle;
    CHECK_EQ(MPI_T_cvar_get_num(&number), MPI_T_ERR_NOT_INITIALIZED);
    MPI_T_init_thread(MPI_THREAD_SINGLE, &number);
    settings(&handle);
    start();
    CHECK_EQ(MPI_T_cvar_write(handle, "off"), MPI_T_ERR_CVAR_SET_NOT_NOW);
    CHECK(!MPI_T_event_get_num(&number) && number == 0);
    every_variable_has_a_category();
    counting();
    MPI_Finalize();
    CHECK(MPI_T_finalize() == MPI_SUCCESS && MPI_T_finalize() == MPI_T_ERR_NOT_INITIALIZED);
}
