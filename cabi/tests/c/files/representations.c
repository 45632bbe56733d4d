/* external32, and a representation of the program's own in which an int is five digits. */
#include "test.h"

static unsigned char found[4096];

static void external(MPI_File file) {
    /* A long has four bytes in the file, and the view's strides shrink with it. */
    long data[40], back[41];
    MPI_Datatype tile;
    MPI_Aint extent;
    MPI_Status status;
    for (int i = 0; i < 40; i++) data[i] = -(i * size + rank);
    MPI_Type_create_subarray(2, (int[]){20, size}, (int[]){20, 1}, (int[]){0, rank}, MPI_ORDER_C,
                             MPI_LONG, &tile);
    MPI_Type_commit(&tile);
    MPI_File_set_view(file, 0, MPI_LONG, tile, "external32", MPI_INFO_NULL);
    MPI_File_get_type_extent(file, tile, &extent);
    CHECK_EQ(extent, 20 * size * 4);
    MPI_Type_free(&tile);
    MPI_File_write_all(file, data, 40, MPI_LONG, MPI_STATUS_IGNORE);
    CHECK_EQ(contents(found, sizeof found), 40 * size * 4);
    for (int i = 0; i < 40 * size; i++) {
        unsigned char *at = found + 4 * i;
        CHECK_EQ((int)((unsigned)at[0] << 24 | at[1] << 16 | at[2] << 8 | at[3]), -i);
    }
    back[40] = 77;
    MPI_File_read_at_all(file, 0, back, 41, MPI_LONG, &status);
    CHECK(count_of(&status, MPI_LONG) == 40 && !memcmp(data, back, sizeof data) && back[40] == 77);
}

static int extent_of(MPI_Datatype type, MPI_Aint *extent, void *state) {
    *extent = *(int *)state;
    return type == MPI_INT ? MPI_SUCCESS : MPI_ERR_TYPE;
}

static int print(void *items, MPI_Datatype type, int count, void *text, MPI_Offset first,
                 void *state) {
    for (int i = 0; i < count; i++) {
        char digits[16];
        if (sprintf(digits, "%05d", ((int *)items)[first + i]) > 5) return MPI_ERR_ARG;
        memcpy((char *)text + 5 * i, digits, 5);
    }
    return MPI_SUCCESS;
}

static int scan(void *items, MPI_Datatype type, int count, void *text, MPI_Offset first,
                void *state) {
    for (int i = 0; i < count; i++) {
        char digits[6] = "";
        ((int *)items)[first + i] = atoi(memcpy(digits, (char *)text + 5 * i, 5));
    }
    return MPI_SUCCESS;
}

static void registered(MPI_File file) {
    static int width = 5;
    int back[3] = {-1, -1, -1};
    MPI_Status status;
    CHECK_EQ(MPI_Register_datarep("digits", scan, print, extent_of, &width), MPI_SUCCESS);
    FAILS(MPI_Register_datarep("digits", scan, print, extent_of, &width), MPI_ERR_DUP_DATAREP);
    MPI_File_set_size(file, 0);
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "digits", MPI_INFO_NULL);
    MPI_File_write_ordered(file, (int[]){42, rank}, 2, MPI_INT, MPI_STATUS_IGNORE);
    CHECK(contents(found, sizeof found) == 10 * size && !memcmp(found, "0004200000", 10));
    MPI_File_read_at(file, 2 * size - 2, back, 3, MPI_INT, &status);
    CHECK(count_of(&status, MPI_INT) == 2 && back[0] == 42 && back[1] == size - 1 && back[2] == -1);

    MPI_File_set_errhandler(file, MPI_ERRORS_RETURN);
    FAILS(MPI_File_write_at(file, 0, (int[]){123456}, 1, MPI_INT, &status), MPI_ERR_CONVERSION);
    FAILS(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "words", MPI_INFO_NULL),
          MPI_ERR_UNSUPPORTED_DATAREP);
}

int main(void) {
    start();
    MPI_File file = create(MPI_INFO_NULL);
    external(file);
    registered(file);
    MPI_File_close(&file);
    MPI_Finalize();
}
