/* The individual and shared pointers, atomic mode, and what a file says about itself. */
#include "test.h"

#include <dirent.h>

static int found[8000];

static MPI_Offset position(MPI_File file, int is_shared) {
    MPI_Offset at;
    (is_shared ? MPI_File_get_position_shared : MPI_File_get_position)(file, &at);
    return at;
}

static void individual(MPI_File file) {
    MPI_Offset offset;
    MPI_File_set_size(file, 10 * size * sizeof(int) + 1);
    view_every(file, MPI_INT, rank, size);
    MPI_File_seek(file, 3, MPI_SEEK_SET);
    MPI_File_write(file, found, 2, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_seek(file, -1, MPI_SEEK_CUR);
    CHECK_EQ(position(file, 0), 4);
    MPI_File_get_byte_offset(file, 4, &offset);
    CHECK_EQ(offset, (4 * size + rank) * sizeof(int));
    MPI_File_seek(file, 0, MPI_SEEK_END);
    CHECK_EQ(position(file, 0), rank == 0 ? 11 : 10);
}

static void shared(MPI_File file) {
    enum { EACH = 50 };
    MPI_File_set_size(file, 0);
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    for (int i = 0; i < EACH; i++)
        MPI_File_write_shared(file, (int[]){rank, i}, 2, MPI_INT, MPI_STATUS_IGNORE);
    for (int i = 0; i < rank; i++) found[i] = rank;
    MPI_File_write_ordered(file, found, rank, MPI_INT, MPI_STATUS_IGNORE);

    int next[16] = {0}, *at = found, ordered = size * (size - 1) / 2;
    CHECK_EQ(position(file, 1), 2 * EACH * size + ordered);
    CHECK_EQ(contents(found, sizeof found), (2 * EACH * size + ordered) * sizeof(int));
    for (; at < found + 2 * EACH * size; at += 2) CHECK_EQ(at[1], next[at[0]]++);
    for (int who = 0; who < size; who++)
        for (int i = 0; i < who; i++) CHECK_EQ(*at++, who);

    MPI_File_seek_shared(file, -ordered, MPI_SEEK_END);
    MPI_File_read_ordered(file, memset(found, 0, sizeof found), rank, MPI_INT, MPI_STATUS_IGNORE);
    for (int i = 0; i < rank; i++) CHECK_EQ(found[i], rank);
}

/* Each access takes many system calls, and yet none sees a part of another. */
static void atomic(MPI_File file) {
    enum { COUNT = 100 };
    view_every(file, MPI_INT, 0, 2000);
    MPI_File_set_atomicity(file, 1);
    for (int turn = 0; turn < 40; turn++) {
        for (int i = 0; i < COUNT; i++) found[i] = turn * size + rank;
        MPI_File_write_at(file, 0, found, COUNT, MPI_INT, MPI_STATUS_IGNORE);
        MPI_File_read_at(file, 0, found, COUNT, MPI_INT, MPI_STATUS_IGNORE);
        for (int i = 0; i < COUNT; i++) CHECK_EQ(found[i], found[0]);
    }
}

static int files_here(void) {
    int count = -2;
    DIR *folder = opendir(".");
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

static void appending(void) {
    MPI_File file;
    MPI_Offset len, displacement;
    MPI_Datatype etype, tile;
    char representation[MPI_MAX_DATAREP_STRING];
    MPI_File_open(WORLD, "ufs:" NAME, MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_File_preallocate(file, 12);
    MPI_File_preallocate(file, 5);
    MPI_File_get_size(file, &len);
    CHECK_EQ(len, 12);
    MPI_File_close(&file);

    int mode = MPI_MODE_WRONLY | MPI_MODE_APPEND | MPI_MODE_SEQUENTIAL | MPI_MODE_DELETE_ON_CLOSE;
    CHECK_EQ(MPI_File_open(WORLD, NAME, mode, MPI_INFO_NULL, &file), MPI_SUCCESS);
    MPI_File_write_ordered(file, "x", 1, MPI_CHAR, MPI_STATUS_IGNORE);
    MPI_File_set_view(file, MPI_DISPLACEMENT_CURRENT, MPI_INT, MPI_INT, "internal", MPI_INFO_NULL);
    MPI_File_get_view(file, &displacement, &etype, &tile, representation);
    CHECK(displacement == 12 + size && etype == MPI_INT && !strcmp(representation, "internal"));
    FAILS(MPI_File_seek(file, 0, MPI_SEEK_SET), MPI_ERR_UNSUPPORTED_OPERATION);
    MPI_File_close(&file);
}

int main(void) {
    start();
    MPI_File file = create(MPI_INFO_NULL);
    individual(file);
    shared(file);
    atomic(file);
    CHECK_EQ(files_here(), 1);
    MPI_File_sync(file);
    MPI_File_close(&file);
    appending();
    CHECK_EQ(files_here(), 0);
    MPI_Finalize();
}
