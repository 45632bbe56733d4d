/* Seeded random views, each written and read in one of the forms, against a model of the file. */
#include "test.h"

enum { LEN = 60000, OLD = 0xee, NOBODY = -1 };
enum { ALONE, TOGETHER, NONBLOCKING, SPLIT, FORMS };

static unsigned long seed;
static int owner[LEN], lens[LEN], starts[LEN];
static unsigned char ours[2 * LEN + 1], found[2 * LEN];

static int below(int limit) {
    seed = seed * 6364136223846793005 + 1442695040888963407;
    return (seed >> 33) % limit;
}

static unsigned char value(int offset, int trial) { return (offset * 7 + trial) % 199; }

/* Deals blocks of the file to the ranks and to nobody: at random, or evenly and in turn. */
static void deal(void) {
    static const int LONGEST[] = {1, 8, 70, 300, 9000};
    int longest = LONGEST[below(LENGTH(LONGEST))], is_even = below(2), turns = size + below(2);
    for (int at = 0, turn = 0; at < LEN; turn++) {
        int len = is_even ? longest : 1 + below(longest),
            who = is_even ? turn % turns : below(turns);
        for (; len > 0 && at < LEN; len--) owner[at++] = who < size ? who : NOBODY;
    }
}

/* Sets a view of one rank's blocks, and returns their bytes. */
static int view_blocks_of(MPI_File file, int who) {
    int blocks = 0, bytes = 0;
    for (int at = 0; at < LEN; at++) {
        if (owner[at] != who) continue;
        if (at == 0 || owner[at - 1] != who) starts[blocks] = at, lens[blocks++] = 0;
        lens[blocks - 1]++, bytes++;
    }
    MPI_Datatype tile;
    MPI_Type_indexed(blocks, lens, starts, MPI_BYTE, &tile);
    MPI_Type_commit(&tile);
    MPI_File_set_view(file, 0, MPI_BYTE, tile, "native", MPI_INFO_NULL);
    MPI_Type_free(&tile);
    return bytes;
}

/* Moves so many bytes, which lie `step` apart in memory, and returns how many were moved. */
static int move(MPI_File file, int writes, void *data, int bytes, int step) {
    MPI_Datatype type;
    MPI_Request request;
    MPI_Status status;
    MPI_Type_create_resized(MPI_BYTE, 0, step, &type);
    MPI_Type_commit(&type);
    switch (below(FORMS) * 2 + writes) {
    case ALONE * 2: MPI_File_read(file, data, bytes, type, &status); break;
    case ALONE * 2 + 1: MPI_File_write(file, data, bytes, type, &status); break;
    case TOGETHER * 2: MPI_File_read_all(file, data, bytes, type, &status); break;
    case TOGETHER * 2 + 1: MPI_File_write_all(file, data, bytes, type, &status); break;
    case NONBLOCKING * 2:
        MPI_File_iread_at_all(file, 0, data, bytes, type, &request);
        MPI_Wait(&request, &status);
        break;
    case NONBLOCKING * 2 + 1:
        MPI_File_iwrite_at_all(file, 0, data, bytes, type, &request);
        MPI_Wait(&request, &status);
        break;
    case SPLIT * 2:
        MPI_File_read_all_begin(file, data, bytes, type);
        MPI_File_read_all_end(file, data, &status);
        break;
    default:
        MPI_File_write_all_begin(file, data, bytes, type);
        MPI_File_write_all_end(file, data, &status);
    }
    MPI_Type_free(&type);
    return count_of(&status, MPI_BYTE);
}

static void run_trial(MPI_File file, int trial) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "cb_buffer_size", (char *[]){"4096", "20000", "1m"}[below(3)]);
    MPI_Info_set(info, "cb_nodes", (char *[]){"1", "2", "9"}[below(3)]);
    MPI_File_set_info(file, info);
    MPI_Info_free(&info);
    MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL);
    MPI_File_write_at_all(file, 0, memset(found, OLD, LEN), rank ? 0 : LEN, MPI_BYTE,
                          MPI_STATUS_IGNORE);

    /* Sometimes two ranks write the same bytes, so as many others must stay as they were. */
    deal();
    int twins = size > 1 && below(4) == 0, step = 1 + below(2);
    int who = twins && rank == 1 ? 0 : rank, bytes = view_blocks_of(file, who);
    for (int at = 0, i = 0; at < LEN; at++)
        if (owner[at] == who) ours[step * i++] = value(at, trial);
    CHECK_EQ(move(file, 1, ours, bytes, step), bytes);
    CHECK_EQ(contents(found, 2 * LEN), LEN);
    for (int at = 0; at < LEN; at++)
        CHECK_EQ(found[at],
                 owner[at] == NOBODY || (twins && owner[at] == 1) ? OLD : value(at, trial));

    /* Sometimes all ranks read the same bytes, or the file ends early. */
    int end = below(2) ? LEN : below(LEN), expected = 0;
    who = below(3) ? rank : 0, step = 1 + below(2);
    MPI_File_set_size(file, end);
    int read = move(file, 0, memset(ours, 0xff, sizeof ours), view_blocks_of(file, who), step);
    for (int at = 0; at < end; at++)
        if (owner[at] == who) CHECK_EQ(ours[step * expected++], found[at]);
    CHECK_EQ(read, expected);
    CHECK_EQ(ours[step * expected], 0xff);
}

/* Ranks begin nonblocking calls on one file without waiting for each other. */
static void calls_in_flight(MPI_File file) {
    enum { CALLS = 4, EACH = 100 };
    int data[CALLS * EACH], token = 0;
    MPI_Request requests[CALLS];
    for (int i = 0; i < LENGTH(data); i++) data[i] = i * size + rank;
    view_every(file, MPI_INT, rank, size);
    if (rank > 0) MPI_Recv(&token, 1, MPI_INT, rank - 1, 0, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < CALLS; i++)
        MPI_File_iwrite_all(file, data + i * EACH, EACH, MPI_INT, requests + i);
    if (rank + 1 < size) MPI_Send(&token, 1, MPI_INT, rank + 1, 0, WORLD);
    MPI_Waitall(CALLS, requests, MPI_STATUSES_IGNORE);
    contents(owner, sizeof owner);
    for (int i = 0; i < LENGTH(data) * size; i++) CHECK_EQ(owner[i], i);
}

/* A filetype that goes backwards, tiles that do, and blocks that are a gigabyte apart. */
static void odd_views(MPI_File file) {
    int data[40], back[40];
    MPI_Datatype tile;
    MPI_Type_create_indexed_block(2, 1, (int[]){1, 0}, MPI_INT, &tile);
    MPI_Type_commit(&tile);
    MPI_File_set_errhandler(file, MPI_ERRORS_RETURN);
    FAILS(MPI_File_set_view(file, 0, MPI_INT, tile, "native", MPI_INFO_NULL), MPI_ERR_IO);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    MPI_Type_free(&tile);

    for (int i = 0; i < 40; i++) data[i] = 40 * rank + 39 - i;
    view_every(file, MPI_INT, data[0], -1);
    MPI_File_write_all(file, data, 40, MPI_INT, MPI_STATUS_IGNORE);
    contents(owner, sizeof owner);
    for (int i = 0; i < 40 * size; i++) CHECK_EQ(owner[i], i);

    view_every(file, MPI_INT, rank, 1 << 28);
    MPI_File_write_at_all(file, 0, data, 40, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_read_at_all(file, 0, back, 40, MPI_INT, MPI_STATUS_IGNORE);
    CHECK(!memcmp(data, back, sizeof data));
}

int main(void) {
    start();
    MPI_File file = create(MPI_INFO_NULL);
    for (int trial = 0; trial < (getenv("FULL_MATRIX") ? 1000 : 50); trial++) {
        seed = trial * 64 + size;
        run_trial(file, trial);
    }
    MPI_File_set_size(file, 0);
    calls_in_flight(file);
    odd_views(file);
    MPI_File_close(&file);
    MPI_Finalize();
}
