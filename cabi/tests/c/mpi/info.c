/* Info objects, which also work before MPI_Init. */
#include "test.h"

int main(void) {
    MPI_Info info, copy;
    char text[MPI_MAX_INFO_VAL + 2] = "";
    int count, found, len = 3;
    MPI_Info_create_env(3, (char *[]){"solve", "-n", "5"}, &info);
    CHECK(info_says(info, "command", "solve") && info_says(info, "argv", "-n 5"));
    MPI_Info_free(&info);

    MPI_Info_create(&info);
    MPI_Info_set(info, "zebra", "first");
    MPI_Info_set(info, "ant", "small");
    MPI_Info_set(info, "zebra", "striped");
    MPI_Info_dup(info, &copy);
    MPI_Info_delete(info, "zebra");
    CHECK(info_says(info, "zebra", NULL) && info_says(copy, "zebra", "striped"));
    MPI_Info_get_nkeys(copy, &count);
    MPI_Info_get_nthkey(copy, 0, text);
    CHECK(count == 2 && !strcmp(text, "zebra"));

    MPI_Info_get_string(info, "ant", &len, text, &found);
    CHECK(found && len == 6 && !strcmp(text, "sm"));
    MPI_Info_get(info, "ant", 3, text, &found);
    MPI_Info_get_valuelen(info, "ant", &len, &found);
    CHECK(found && len == 5 && !strcmp(text, "sma"));

    start();
    CHECK(info_says(MPI_INFO_ENV, "maxprocs", "1"));
    return_errors();
    memset(text, 'x', sizeof text - 1);
    FAILS(MPI_Info_set(info, text, "value"), MPI_ERR_INFO_KEY);
    FAILS(MPI_Info_set(info, "", "value"), MPI_ERR_INFO_KEY);
    FAILS(MPI_Info_set(info, "ant", text), MPI_ERR_INFO_VALUE);
    FAILS(MPI_Info_delete(info, "zebra"), MPI_ERR_INFO_NOKEY);
    FAILS(MPI_Info_get_nthkey(info, 1, text), MPI_ERR_ARG);
    CHECK(info_says(info, "ant", "small"));
    return MPI_Finalize();
}
