/* A quiet on one context does not wait for a PE that only another context has touched. */
#include <signal.h>
#include <unistd.h>

#include "test.h"

enum { ORIGIN, STOPPED, RUNNING };

static int is_stopped(int process) {
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", process);
    FILE *file = fopen(path, "r");
    CHECK_EQ(fscanf(file, "%*d %*s %c", &state), 1);
    fclose(file);
    return state == 'T';
}

static void pass_by(shmem_ctx_t held_up, shmem_ctx_t other, long *words, long round, int process) {
    long fetched[2] = {0};
    CHECK_EQ(kill(process, SIGSTOP), 0);
    while (!is_stopped(process)) usleep(100);
    shmem_p(held_up, &words[0], round, STOPPED);
    shmem_get_nbi(held_up, &fetched[0], &words[1], 1, STOPPED);

    shmem_p(other, &words[0], round, RUNNING);
    shmem_ctx_fence(other);
    shmem_ctx_quiet(other);
    shmem_get_nbi(other, &fetched[1], &words[0], 1, RUNNING);
    shmem_ctx_quiet(other);
    CHECK_EQ(fetched[1], round);

    CHECK_EQ(kill(process, SIGCONT), 0);
    shmem_ctx_quiet(held_up);
    CHECK_EQ(fetched[0], -STOPPED);
}

int main(void) {
    start();
    long *words = shmem_calloc(3, sizeof *words);
    words[1] = -me, words[2] = getpid();
    shmem_barrier_all();
    if (me == ORIGIN) {
        shmem_ctx_t contexts[3] = {SHMEM_CTX_DEFAULT};
        for (int i = 1; i < 3; i++) CHECK_EQ(shmem_ctx_create(0, &contexts[i]), 0);
        int process = shmem_g(&words[2], STOPPED);
        for (int i = 0; i < 3; i++) pass_by(contexts[i], contexts[(i + 1) % 3], words, i + 1, process);
    }
    shmem_barrier_all();
    CHECK_EQ(words[0], me == ORIGIN ? 0 : 3);
    shmem_finalize();
}
