/* Attributes, keys and names. */
#include "test.h"

static char deleted[16];
static int refusal = MPI_SUCCESS;

static int copy_next(MPI_Comm comm, int key, void *state, void *value, void *out, int *flag) {
    *(char **)out = (char *)value + 1;
    *flag = 1;
    return refusal;
}

static int note_deletion(MPI_Comm comm, int key, void *value, void *state) {
    if (refusal == MPI_SUCCESS) strncat(deleted, value, 1);
    return refusal;
}

static int letter(MPI_Comm comm, int key) {
    char *value;
    int found;
    MPI_Comm_get_attr(comm, key, &value, &found);
    return found ? *value : 0;
}

int main(void) {
    start();
    return_errors();
    int counting, same, lost, for_windows;
    MPI_Comm first, second;
    MPI_Comm_create_keyval(copy_next, note_deletion, &counting, NULL);
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, note_deletion, &same, NULL);
    MPI_Keyval_create(MPI_NULL_COPY_FN, MPI_NULL_DELETE_FN, &lost, NULL);
    MPI_Comm_dup(WORLD, &first);
    MPI_Comm_set_attr(first, counting, "ab");
    MPI_Comm_set_attr(first, same, "w");
    MPI_Comm_set_attr(first, same, "x");
    MPI_Attr_put(first, lost, "y");
    MPI_Comm_dup(first, &second);
    CHECK(letter(second, counting) == 'b' && letter(second, same) == 'x' && !letter(second, lost));

    refusal = MPI_ERR_OTHER;
    MPI_Comm third;
    FAILS(MPI_Comm_dup(first, &third), MPI_ERR_OTHER);
    FAILS(MPI_Comm_free(&second), MPI_ERR_OTHER);
    CHECK(third == MPI_COMM_NULL && letter(second, same) == 'x');
    refusal = MPI_SUCCESS;

    /* A freed key lives on in its attributes, and the newest is deleted first. */
    MPI_Comm_set_attr(MPI_COMM_SELF, counting, "1");
    MPI_Comm_set_attr(MPI_COMM_SELF, same, "2");
    CHECK_EQ(MPI_Comm_free_keyval(&(int){counting}), MPI_SUCCESS);
    MPI_Comm_free_keyval(&counting);
    CHECK_EQ(counting, MPI_KEYVAL_INVALID);
    MPI_Comm_free(&second);
    CHECK(!strcmp(deleted, "wxb"));

    int *limit, found;
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, MPI_WIN_NULL_DELETE_FN, &for_windows, NULL);
    FAILS(MPI_Comm_set_attr(first, for_windows, NULL), MPI_ERR_KEYVAL);
    FAILS(MPI_Comm_set_attr(first, MPI_TAG_UB, NULL), MPI_ERR_KEYVAL);
    FAILS(MPI_Comm_get_attr(first, MPI_KEYVAL_INVALID, &limit, &found), MPI_ERR_KEYVAL);
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &limit, &found);
    CHECK(found && *limit >= 32767);

    char name[MPI_MAX_OBJECT_NAME], long_name[2 * MPI_MAX_OBJECT_NAME] = {0};
    MPI_Comm_get_name(WORLD, name, &found);
    CHECK(!strcmp(name, "MPI_COMM_WORLD"));
    MPI_Comm_get_name(MPI_COMM_NULL, name, &found);
    CHECK(!strcmp(name, "MPI_COMM_NULL"));
    MPI_Comm_set_name(first, memset(long_name, 'n', sizeof long_name - 1));
    MPI_Comm_get_name(first, name, &found);
    CHECK(found == MPI_MAX_OBJECT_NAME - 1 && strlen(name) == found);

    MPI_Finalize();
    CHECK(!strcmp(deleted, "wxb21"));
}
