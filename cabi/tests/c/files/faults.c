/* Mistakes and failing system calls. The program's own pwrite and the like stand in for the C
   library's. With an argument, it ignores a failed write as a careless program would. */
#define _GNU_SOURCE
#include "test.h"

#include <errno.h>
#include <sys/syscall.h>

enum { COUNT = 5000 };
static enum { NONE, STUTTER, FULL, NO_SYNC } fault;
static int data[COUNT], back[COUNT];

/* While it stutters, every other call is interrupted and the rest are short. */
static ssize_t transfer(long call, int descriptor, void *bytes, size_t len, off_t offset) {
    static int calls;
    if (fault == STUTTER && calls++ % 2) return errno = EINTR, -1;
    return syscall(call, descriptor, bytes, fault == STUTTER && len > 777 ? 777 : len, offset);
}

ssize_t pread(int descriptor, void *to, size_t len, off_t offset) {
    return transfer(SYS_pread64, descriptor, to, len, offset);
}

ssize_t pwrite(int descriptor, const void *from, size_t len, off_t offset) {
    if (fault == FULL) return errno = ENOSPC, -1;
    return transfer(SYS_pwrite64, descriptor, (void *)from, len, offset);
}

int fsync(int descriptor) { return fault == NO_SYNC ? (errno = EIO, -1) : 0; }

static int open_as(const char *name, int mode) {
    MPI_File file;
    int code = MPI_File_open(WORLD, name, mode, MPI_INFO_NULL, &file);
    if (code == MPI_SUCCESS) {
        FAILS(MPI_File_write(file, data, 1, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_READ_ONLY);
        MPI_File_close(&file);
    }
    CHECK(file == MPI_FILE_NULL);
    return code;
}

static void mistakes(MPI_File file) {
    MPI_Status status;
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_RETURN);
    CHECK_EQ(open_as(NAME, MPI_MODE_RDONLY), MPI_SUCCESS);
    FAILS(open_as("absent", MPI_MODE_RDONLY), MPI_ERR_NO_SUCH_FILE);
    FAILS(open_as(rank ? "absent" : NAME, MPI_MODE_RDONLY), MPI_ERR_NO_SUCH_FILE);
    FAILS(open_as(".", MPI_MODE_RDONLY), MPI_ERR_BAD_FILE);
    FAILS(open_as(NAME, MPI_MODE_RDWR | MPI_MODE_CREATE | MPI_MODE_EXCL), MPI_ERR_FILE_EXISTS);
    FAILS(open_as(NAME, MPI_MODE_RDONLY | MPI_MODE_CREATE), MPI_ERR_AMODE);
    FAILS(open_as(NAME, rank ? MPI_MODE_RDONLY : MPI_MODE_RDWR), MPI_ERR_NOT_SAME);
    FAILS(MPI_File_delete("absent", MPI_INFO_NULL), MPI_ERR_NO_SUCH_FILE);
    FAILS(MPI_File_sync(MPI_FILE_NULL), MPI_ERR_FILE);
    FAILS(MPI_File_set_size(file, rank), MPI_ERR_NOT_SAME);
    FAILS(MPI_File_read_at(file, -1, back, 1, MPI_INT, &status), MPI_ERR_ARG);
    FAILS(MPI_File_write_at(file, INT64_MAX / 4, data, 1, MPI_INT, &status), MPI_ERR_ARG);
    FAILS(MPI_File_read_all_end(file, back, &status), MPI_ERR_IO);
    /* One rank's mistake holds up no other. */
    FAILS(MPI_File_write_at_all(file, 0, data, rank ? COUNT : -1, MPI_INT, &status),
          rank ? MPI_SUCCESS : MPI_ERR_COUNT);
}

static void failures(MPI_File file) {
    MPI_Request request;
    /* Rank 0 is the aggregator of the first chunk, and so writes for all. */
    fault = rank == 0 ? FULL : NONE;
    FAILS(MPI_File_write_at_all(file, 0, data, COUNT, MPI_INT, MPI_STATUS_IGNORE),
          MPI_ERR_NO_SPACE);
    fault = FULL;
    FAILS(MPI_File_write_at(file, 0, data, COUNT, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_NO_SPACE);
    MPI_File_iwrite_at_all(file, 0, data, COUNT, MPI_INT, &request);
    FAILS(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_NO_SPACE);
    fault = rank == 1 ? NO_SYNC : NONE;
    FAILS(MPI_File_sync(file), MPI_ERR_IO);

    fault = STUTTER;
    CHECK_EQ(MPI_File_write_at_all(file, 0, data, COUNT, MPI_INT, MPI_STATUS_IGNORE), MPI_SUCCESS);
    CHECK_EQ(MPI_File_read_at(file, 0, back, COUNT, MPI_INT, MPI_STATUS_IGNORE), MPI_SUCCESS);
    CHECK(!memcmp(data, back, sizeof data));
    fault = NONE;
}

int main(int argc, char **argv) {
    MPI_File file;
    start();
    for (int i = 0; i < COUNT; i++) data[i] = i * size + rank;
    MPI_File_open(WORLD, NAME, MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    if (argc == 1) MPI_File_set_errhandler(file, MPI_ERRORS_RETURN);
    view_every(file, MPI_INT, rank, size);
    failures(file);
    if (argc == 1) mistakes(file);
    MPI_File_close(&file);
    MPI_Finalize();
}
