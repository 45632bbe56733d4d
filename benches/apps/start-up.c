/* Starts and ends, and prints the most memory that any rank has to itself in between: its anonymous
   pages, and its share of the shared ones. Code and other files that it maps do not count. */
#include <mpi.h>
#include <stdio.h>

static long own_kibibytes(void) {
    long total = 0, part;
    char line[256];
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    while (file && fgets(line, sizeof line, file))
        if (sscanf(line, "Pss_Anon: %ld", &part) == 1 || sscanf(line, "Pss_Shmem: %ld", &part) == 1)
            total += part;
    if (file) fclose(file);
    return total;
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    long own = own_kibibytes(), most;
    MPI_Reduce(&own, &most, 1, MPI_LONG, MPI_MAX, 0, MPI_COMM_WORLD);
    if (rank == 0 && most > 0) printf("memory %ld KiB\n", most);
    MPI_Finalize();
    return 0;
}
