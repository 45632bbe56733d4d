/* Rank 1 dies, and rank 0 repeats a call on it until that fails, and prints the error.

   lost CALL before   it is dead by the time of the call
   lost CALL during   it is stopped then, and dies with the call unanswered */
#include "flavours.h"

enum { BYTES = 1 << 20 };
static char data[BYTES];

static int try(const char *call, struct window *w) {
    int len = strstr(call, "large") ? BYTES : 8, code;
    long one = 1, old;
    if (!strcmp(call, "fence")) return MPI_Win_fence(0, w->win);
    if (!strcmp(call, "lock")) return MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w->win);
    if (strstr(call, "put")) code = MPI_Put(data, len, MPI_BYTE, 1, 0, len, MPI_BYTE, w->win);
    else if (strstr(call, "get")) code = MPI_Get(data, len, MPI_BYTE, 1, 0, len, MPI_BYTE, w->win);
    else code = MPI_Fetch_and_op(&one, &old, MPI_LONG, 1, 0, MPI_SUM, w->win);
    int flushed = MPI_Win_flush(1, w->win);
    return code ? code : flushed;
}

int main(int argc, char **argv) {
    int is_during = !strcmp(argv[2], "during"), code, len;
    char left_barrier[64], text[MPI_MAX_ERROR_STRING];
    sprintf(left_barrier, "left.%d", getpgrp());
    start();
    struct window w = open_window(ALLOCATED, BYTES);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    pass_word(&w, 0, 1);
    int holder = !strcmp(argv[1], "fence") ? -1 : !strcmp(argv[1], "lock");
    if (rank == holder) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w.win);
    MPI_Barrier(WORLD);
    if (rank == 1) {
        while (access(left_barrier, F_OK)) usleep(1000);
        signal_after(SIGKILL, is_during ? 500000 : 0);
        raise(SIGSTOP);
    }
    CHECK(fopen(left_barrier, "w"));
    usleep(200000);
    while (!(code = try(argv[1], &w))) {}
    CHECK_EQ(class_of(code), MPI_ERR_PROC_ABORTED);
    MPI_Error_string(code, text, &len);
    printf("%s %s: %s\n", argv[1], argv[2], text);
    fflush(stdout);
    _exit(0);
}
