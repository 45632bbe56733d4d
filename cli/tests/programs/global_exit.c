/* Every PE leaves a line in its buffer. The first then ends the job while the others compute. */
#include <shmem.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
    shmem_init();
    printf("PE %d\n", shmem_my_pe());
    shmem_barrier_all();
    if (shmem_my_pe() == 0) shmem_global_exit(0);
    pause();
}
