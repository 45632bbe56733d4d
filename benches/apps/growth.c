/* growth NAME-COUNT...: what one call costs, on two ranks, while so many objects exist. */
#include "../mpi/timing.h"

#include <mpi.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD

static int rank, count, *values;
static MPI_Request *requests;

static void round_trips(int trips) {
    while (trips--)
        for (int turn = 0; turn < 2; turn++)
            if (turn == rank) MPI_Send(NULL, 0, MPI_INT, 1 - rank, 0, WORLD);
            else MPI_Recv(NULL, 0, MPI_INT, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
}

/* Each of these returns the seconds for one call or object. */
static double barriers(void) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    for (int i = 0; rank == 0 && i < count; i++) MPI_Ibarrier(comm, &requests[i]);
    round_trips(20);
    double start = now();
    round_trips(200);
    double seconds = (now() - start) / 200;
    for (int i = 0; rank == 1 && i < count; i++) MPI_Ibarrier(comm, &requests[i]);
    for (int i = 0; i < count; i++) MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    MPI_Comm_free(&comm);
    return seconds;
}

static double attributes(void) {
    void *value;
    for (int i = 0; i < count; i++)
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &values[i], NULL);
    double start = now();
    for (int i = 0; i < count; i++) MPI_Comm_set_attr(WORLD, values[i], values);
    for (int i = 0, found; i < count; i++) MPI_Comm_get_attr(WORLD, values[i], &value, &found);
    for (int i = 0; i < count; i++) MPI_Comm_delete_attr(WORLD, values[i]);
    double seconds = (now() - start) / count;
    for (int i = 0; i < count; i++) MPI_Comm_free_keyval(&values[i]);
    return seconds;
}

/* One receive completes before each call. */
static double complete_singly(int is_test) {
    MPI_Status status;
    for (int i = 0; i < count; i++) MPI_Irecv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF, &requests[i]);
    double start = now();
    for (int i = 0, done = 0; i < count; i++, done = 0) {
        MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF);
        if (!is_test) MPI_Waitany(count, requests, values, &status);
        while (is_test && !done) MPI_Testsome(count, requests, &done, values, &status);
    }
    return (now() - start) / count;
}

static double waitany(void) { return complete_singly(0); }

static double testsome(void) { return complete_singly(1); }

static double regions(void) {
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    double start = now();
    for (int i = 0; i < count; i++) MPI_Win_attach(win, &values[i], sizeof *values);
    for (int i = 0; i < count; i++) MPI_Win_detach(win, &values[i]);
    double seconds = (now() - start) / count;
    MPI_Win_free(&win);
    return seconds;
}

static double unexpected(void) {
    double start = now();
    for (int i = 0; rank == 1 && i < count; i++)
        MPI_Isend(&values[i], 1, MPI_INT, 0, 1, WORLD, &requests[i]);
    round_trips(1);
    for (int i = 0; i < count; i++)
        if (rank == 0) MPI_Recv(&values[i], 1, MPI_INT, 1, 1, WORLD, MPI_STATUS_IGNORE);
        else MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    return (now() - start) / count;
}

int main(int argc, char **argv) {
    const struct {
        const char *name;
        double (*run)(void);
    } rows[] = {{"barriers", barriers}, {"attributes", attributes}, {"waitany", waitany},
                {"testsome", testsome}, {"regions", regions},       {"unexpected", unexpected}};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    for (char **name = argv + 1; *name; name++)
        for (size_t row = 0; row < sizeof rows / sizeof *rows; row++) {
            size_t len = strlen(rows[row].name);
            if (strncmp(*name, rows[row].name, len) || (*name)[len] != '-') continue;
            count = atoi(*name + len + 1);
            values = calloc(count, sizeof *values), requests = calloc(count, sizeof *requests);
            double times[FEWEST_BATCHES];
            for (int batch = 0; batch < FEWEST_BATCHES; batch++)
                MPI_Barrier(WORLD), times[batch] = rows[row].run();
            if (rank == 0) print_timing(*name, summarise(times, FEWEST_BATCHES), 0);
            free(values), free(requests);
        }
    return MPI_Finalize();
}
