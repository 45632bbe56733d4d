/* exhaust BYTES [USAGE LIMIT] allocates windows until that fails, which must be MPI_ERR_NO_MEM on
   every rank at once. The earlier windows must work, and once they are freed there is room again.
   No descriptor is free meanwhile.

   USAGE is the file that stands in for the memory in use in a control group. It is kept up to date
   with what the ranks have committed, and must never pass LIMIT. */
#include <fcntl.h>
#include <sys/stat.h>

#include "flavours.h"

enum { MOST = 20000, DESCRIPTORS = 256 };
static int usage = -1;
static long limit;

/* The bytes behind all of this process's memory files. */
static long committed(void) {
    long bytes = 0;
    struct stat status;
    for (int fd = 0; fd < DESCRIPTORS; fd++)
        if (fcntl(fd, F_GET_SEALS) >= 0 && fd != usage && !fstat(fd, &status) && !status.st_nlink)
            bytes += status.st_blocks * 512;
    return bytes;
}

static void account(void) {
    long bytes = usage < 0 ? 0 : committed();
    char text[32];
    MPI_Allreduce(MPI_IN_PLACE, &bytes, 1, MPI_LONG, MPI_SUM, WORLD);
    CHECK(bytes <= limit);
    if (usage >= 0 && rank == 0) CHECK(pwrite(usage, text, sprintf(text, "%20ld", bytes), 0) > 0);
    MPI_Barrier(WORLD);
}

static int allocate(struct window *w, int flavour, MPI_Aint bytes) {
    *w = (struct window){.flavour = flavour, .me = rank};
    w->next = (rank + 1) % size, w->previous = (rank + size - 1) % size;
    typeof(MPI_Win_allocate) *call = flavour == SHARED ? MPI_Win_allocate_shared : MPI_Win_allocate;
    int class = class_of(call(bytes, 1, MPI_INFO_NULL, WORLD, &w->own, &w->win)), lowest;
    MPI_Allreduce(&class, &lowest, 1, MPI_INT, MPI_MIN, WORLD);
    CHECK_EQ(class, lowest);
    account();
    return class;
}

int main(int argc, char **argv) {
    static struct window windows[MOST];
    MPI_Aint bytes = atol(argv[1]);
    start();
    return_errors();
    if (argc > 2) usage = open(argv[2], O_WRONLY), limit = atol(argv[3]);
    CHECK(argc == 2 || usage >= 0);
    while (dup(1) >= 0) {}
    for (int flavour = ALLOCATED; flavour <= SHARED; flavour += SHARED) {
        int count = 0, class;
        /* The stand-in lags by a call, so what this one gives back shows only to the next. */
        if (usage >= 0 && !allocate(windows, flavour, bytes)) close_window(windows);
        while (!(class = allocate(&windows[count], flavour, bytes))) CHECK(++count < MOST);
        CHECK_EQ(class, MPI_ERR_NO_MEM);
        CHECK(count > 0);
        for (int i = 0; i < count; i++) pass_word(&windows[i], bytes - 8, i);
        for (int i = 0; i < count; i++) close_window(&windows[i]);
        account();
    }
    return MPI_Finalize();
}
