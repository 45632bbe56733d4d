/* Makes the mistake that the argument names, on PE 0 unless it takes all. */
#include "test.h"

#include <unistd.h>

#define MISTAKE(name) if (!strcmp(argv[1], name))

int main(int argc, char **argv) {
    long on_stack = 0;
    MISTAKE("early") shmem_my_pe();
    start();
    long *word = shmem_calloc(2, sizeof *word);
    shmem_ctx_t context, successor;
    shmem_ctx_create(0, &context);
    shmem_ctx_destroy(context);
    shmem_ctx_create(0, &successor);
    MISTAKE("sizes") shmem_malloc(8 + me);
    MISTAKE("free") shmem_free(word + 1);
    if (me == 0) {
        MISTAKE("pe") shmem_long_p(word, 1, pes);
        MISTAKE("address") shmem_long_atomic_add(&on_stack, 1, 1);
        MISTAKE("length") shmem_getmem(&on_stack, word, SIZE_MAX, 1);
        MISTAKE("null") shmem_long_put(word, NULL, 1, 1);
        MISTAKE("context") shmem_ctx_long_p(context, word, 1, 1);
        MISTAKE("team") shmem_team_sync((shmem_team_t)&on_stack);
        MISTAKE("comparison") shmem_long_test(word, 99, 0);
        MISTAKE("signal") shmem_signal_add((uint64_t *)((char *)word + 4), 1, 1);
        MISTAKE("lock") shmem_clear_lock(word);
        MISTAKE("set") shmem_barrier(0, 1, 2, word);
        MISTAKE("exit") {
            printf("last words");
            shmem_global_exit(atoi(argv[2]));
        }
    }
    shmem_finalize();
    MISTAKE("verdict") {
        if (me == 0) return 3;
        sleep(1);
        printf("last words");
    }
}
