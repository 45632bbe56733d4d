/* Collective writes and reads of a file in $TMPDIR, in plain MPI. Each argument is a row, such as
   write-block-64m or read-records-4m: the pattern, and the size of the file in MiB.

   block    A 3-D array of doubles with 128 x 128 planes, cut into one box for each rank. The
   fastest axis is cut first, so that no rank has whole rows. records  Doubles that are dealt to the
   ranks in turn.

   The file stays in the system's cache, so this times the library and not the disk. */
#include "../mpi/timing.h"

#include <mpi.h>
#include <string.h>
#include <unistd.h>

enum { SIDE = 128, PLANES_PER_MIB = (1 << 20) / (SIDE * SIDE * sizeof(double)) };

/* A rank's part of a file in which each double is its own index. */
typedef struct {
    MPI_File file;
    MPI_Datatype tile;
    double *expected, *data;
    int count, writes;
} Part;

static int rank, size;
static char path[4096];

static void require(int condition, const char *otherwise) {
    if (condition) return;
    fprintf(stderr, "%s\n", otherwise);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static double *doubles(long count) {
    double *array = calloc(count + 1, sizeof *array);
    require(array != NULL, "out of memory");
    return array;
}

static void cut_block(Part *part, int mebibytes) {
    int sizes[3] = {mebibytes * PLANES_PER_MIB, SIDE, SIDE}, grid[3] = {0}, lens[3], starts[3];
    MPI_Dims_create(size, 3, grid);
    for (int axis = 2, rest = rank; axis >= 0; axis--) {
        int cuts = grid[2 - axis], place = rest % cuts;
        starts[axis] = sizes[axis] * place / cuts;
        lens[axis] = sizes[axis] * (place + 1) / cuts - starts[axis];
        rest /= cuts;
    }
    MPI_Type_create_subarray(3, sizes, lens, starts, MPI_ORDER_C, MPI_DOUBLE, &part->tile);
    part->count = lens[0] * lens[1] * lens[2];
    double *next = part->expected = doubles(part->count);
    for (long z = starts[0]; z < starts[0] + lens[0]; z++)
        for (long y = starts[1]; y < starts[1] + lens[1]; y++)
            for (long x = starts[2]; x < starts[2] + lens[2]; x++)
                *next++ = (z * SIDE + y) * SIDE + x;
}

static void deal_records(Part *part, int mebibytes) {
    MPI_Type_create_subarray(1, &size, (int[]){1}, &rank, MPI_ORDER_C, MPI_DOUBLE, &part->tile);
    part->count = (((long)mebibytes << 20) / 8 - rank + size - 1) / size;
    part->expected = doubles(part->count);
    for (long i = 0; i < part->count; i++) part->expected[i] = i * size + rank;
}

static void move(Part *part, int writes) {
    if (writes)
        MPI_File_write_at_all(part->file, 0, part->expected, part->count, MPI_DOUBLE,
                              MPI_STATUS_IGNORE);
    else
        MPI_File_read_at_all(part->file, 0, part->data, part->count, MPI_DOUBLE, MPI_STATUS_IGNORE);
}

/* The slowest rank's time. */
static double time_batch(void *context, long iterations) {
    Part *part = context;
    MPI_Barrier(MPI_COMM_WORLD);
    double start = now();
    while (iterations--) move(part, part->writes);
    double seconds = now() - start;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static void check_serially(long count) {
    FILE *file = fopen(path, "r");
    require(file != NULL, "the file is gone");
    double value;
    long index = 0;
    while (fread(&value, sizeof value, 1, file) && value == index) index++;
    require(index == count && feof(file), "wrong data in the file");
    fclose(file);
}

static void measure(const char *row) {
    char call[8] = "", pattern[8] = "";
    int mebibytes = 0;
    sscanf(row, "%7[a-z]-%7[a-z]-%4dm", call, pattern, &mebibytes);
    Part part = {.writes = !strcmp(call, "write")};
    int is_block = !strcmp(pattern, "block");
    require(mebibytes > 0 && (part.writes || !strcmp(call, "read")) &&
                (is_block || !strcmp(pattern, "records")),
            "a row is like write-block-64m or read-records-4m");
    (is_block ? cut_block : deal_records)(&part, mebibytes);
    part.data = doubles(part.count);
    MPI_Type_commit(&part.tile);

    int mode = MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    MPI_File_open(MPI_COMM_WORLD, path, mode, MPI_INFO_NULL, &part.file);
    MPI_File_set_view(part.file, 0, MPI_DOUBLE, part.tile, "native", MPI_INFO_NULL);
    move(&part, 1);
    Timing timing = time_batches(time_batch, &part, BATCH_SECONDS);

    if (part.writes) move(&part, 0);
    require(!memcmp(part.data, part.expected, part.count * sizeof(double)), "wrong data was read");
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        check_serially(((long)mebibytes << 20) / 8);
        print_timing(row, timing, (double)mebibytes * (1 << 20));
    }
    MPI_File_close(&part.file);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Type_free(&part.tile);
    free(part.expected);
    free(part.data);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    const char *folder = getenv("TMPDIR");
    snprintf(path, sizeof path, "%s/files-%d", folder ? folder : "/tmp", (int)getpid());
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, MPI_COMM_WORLD);
    for (int i = 1; i < argc; i++) measure(argv[i]);
    MPI_Finalize();
    return 0;
}
