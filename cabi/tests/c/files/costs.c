/* System calls follow the bytes and not the records, and memory follows neither. */
#include "test.h"

enum { MEGABYTE = 1 << 20, MOST = 10 * MEGABYTE };
static MPI_T_pvar_session session;

static MPI_T_pvar_handle meter(const char *name) {
    int index, count;
    MPI_T_pvar_handle handle;
    CHECK_EQ(MPI_T_pvar_get_index(name, MPI_T_PVAR_CLASS_COUNTER, &index), MPI_SUCCESS);
    MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count);
    MPI_T_pvar_start(session, handle);
    return handle;
}

/* All ranks' calls since the last look. */
static long calls(MPI_T_pvar_handle handle) {
    unsigned long long count;
    MPI_T_pvar_readreset(session, handle, &count);
    MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_UNSIGNED_LONG_LONG, MPI_SUM, WORLD);
    return count;
}

static long peak_kilobytes(void) {
    char line[256];
    long peak = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %ld", &peak);
    fclose(status);
    return peak;
}

int main(void) {
    int provided;
    long peaks[2];
    start();
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    MPI_T_pvar_session_create(&session);
    MPI_T_pvar_handle reads = meter("file_read_calls"), writes = meter("file_write_calls");
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "cb_buffer_size", "256k");
    MPI_File file = create(info);
    MPI_Info_free(&info);
    char *data = memset(malloc(MOST), 1, MOST);
    view_every(file, MPI_DOUBLE, rank, size);
    for (int i = 0, bytes = MEGABYTE; bytes <= MOST; i++, bytes *= 10) {
        MPI_File_write_at_all(file, 0, data, bytes / 8, MPI_DOUBLE, MPI_STATUS_IGNORE);
        MPI_File_read_at_all(file, 0, data, bytes / 8, MPI_DOUBLE, MPI_STATUS_IGNORE);
        CHECK_EQ(calls(writes), bytes / (256 << 10) * size);
        CHECK_EQ(calls(reads), bytes / (256 << 10) * size);
        peaks[i] = peak_kilobytes();
    }
    CHECK(peaks[1] - peaks[0] < MOST / 1024 / 2);
    MPI_File_read_at(file, 0, data, MEGABYTE / 8, MPI_DOUBLE, MPI_STATUS_IGNORE);
    CHECK_EQ(calls(reads), size * size);
    MPI_File_close(&file);
    MPI_Finalize();
}
