/* Rank 1 passes its window, which holds "abcdef", to a function of C's library. Rank 0 meanwhile accesses
   the last byte that it touches, in the row that the argument chooses, and otherwise the byte after it. */
#include "mpi/test.h"

static const char text[16] = "abcdef";
static MPI_Win win;
static char *own, other[16];
static int rows, chosen = -1;
/* These keep the compiler from expanding or dropping a call. */
static const char *volatile three = "abx";
static volatile size_t five = 5;
static volatile long sink;

static void begin(int last, int writes) {
    int at = last + (rows++ != chosen);
    memcpy(own, text, sizeof text);
    MPI_Win_fence(0, win);
    if (rank == 0 && writes) MPI_Get(other, 1, MPI_CHAR, 1, at, 1, MPI_CHAR, win);
    if (rank == 0 && !writes) MPI_Put(text + at, 1, MPI_CHAR, 1, at, 1, MPI_CHAR, win);
}

#define ROW(last, writes, call) (begin(last, writes), sink = rank ? (long)(call) : 0, MPI_Win_fence(0, win))
#define LOADS(last, call) ROW(last, 0, call)
#define STORES(last, call) ROW(last, 1, call)

int main(int argc, char **argv) {
    start();
    if (argc > 1) chosen = atoi(argv[1]);
    FILE *in = fmemopen("ab\ncd", 5, "r"), *out = fopen("/dev/null", "w");
    MPI_Win_allocate(sizeof text, 1, MPI_INFO_NULL, WORLD, &own, &win);
    LOADS(4, memcpy(other, own, five));
    LOADS(4, memcmp(text, own, five));
    STORES(4, memmove(own, text, five));
    STORES(4, memset(own, 0, five));
    LOADS(6, strlen(own));
    LOADS(2, strcmp(own, three));
    LOADS(4, strncmp(text, own, five));
    LOADS(3, strchr(own, 'd'));
    LOADS(4, memchr(own, 'z', five));
    LOADS(6, strcpy(other, own));
    STORES(3, stpcpy(own, three));
    STORES(9, strcat(own, three));
    STORES(4, strncpy(own, three, five));
    LOADS(6, puts(own));
    LOADS(6, fputs(own, out));
    STORES(3, fgets(own, sizeof text, in));
    STORES(1, fread(own, 1, five, in));
    LOADS(4, fwrite(own, 1, five, out));
    LOADS(0, printf("%g %Lg %d %.1s\n", 1.0, 2.0L, 3, own));
    LOADS(0, fprintf(out, "%2$.*1$s", 1, own));
    STORES(4, sprintf(own, "%.3s.", three));
    STORES(4, snprintf(own, five, "%s%s", three, three));
    if (rank == 0) printf("%d rows\n", rows);
    MPI_Win_free(&win);
    return MPI_Finalize();
}
