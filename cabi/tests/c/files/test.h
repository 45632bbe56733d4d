/* What the tests of files share. Each runs in a folder of its own. */
#include "mpi/test.h"

#include <fcntl.h>
#include <unistd.h>

#define NAME "data"

/* An empty file, whose errors are fatal and which closing deletes. */
static inline MPI_File create(MPI_Info info) {
    MPI_File file;
    int mode = MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    CHECK_EQ(MPI_File_open(WORLD, NAME, mode, info, &file), MPI_SUCCESS);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    return file;
}

/* Reads the file as a serial program would, once all ranks have written. Returns the bytes read. */
static inline long contents(void *to, long room) {
    MPI_Barrier(WORLD);
    int descriptor = open(NAME, O_RDONLY);
    long len = read(descriptor, to, room);
    close(descriptor);
    MPI_Barrier(WORLD);
    return len;
}

static inline int count_of(MPI_Status *status, MPI_Datatype type) {
    int count;
    MPI_Get_elements(status, type, &count);
    return count;
}

/* A view of one `type` in every `stride` of them, from the one at `first` on. */
static inline void view_every(MPI_File file, MPI_Datatype type, int first, int stride) {
    int bytes;
    MPI_Datatype tile;
    MPI_Type_size(type, &bytes);
    MPI_Type_create_resized(type, 0, stride * bytes, &tile);
    MPI_Type_commit(&tile);
    MPI_File_set_view(file, first * bytes, type, tile, "native", MPI_INFO_NULL);
    MPI_Type_free(&tile);
}
