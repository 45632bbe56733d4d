/* The operations that the benchmark times, each with a check of the data that it moved. */
#include "bench.h"

enum { STRIDED_COUNT = 4096, STRIDE = 4, RUN_WORDS = 4096 / 8, RUN_START = WORDS / 2 };

#define REPEAT(i) for (long i = s->done, end = s->done + n; i < end; i++)

/* Checks the target's window: `count` words from `first`, `stride` apart, have had the source
   added `times` times, word 0 is `head`, and the rest is untouched. */
static void expect_window(State *s, double head, int first, int count, int stride, double times) {
    const double *memory = s->memory;
    if (s->rank != TARGET) return;
    expect(memory[0], head);
    for (int i = 1; i < WORDS; i++) {
        int at = (i - first) / stride;
        int hit = i >= first && (i - first) % stride == 0 && at < count;
        expect(memory[i], i + (hit ? times * at : 0));
    }
}

static void head_counts_iterations(State *s) { expect_window(s, s->done, 0, 0, 1, 0); }

static void counter_counts_iterations(State *s) {
    if (s->rank == TARGET) expect(*(int64_t *)s->memory, s->done);
}

static void put_8(State *s, long n) {
    REPEAT(i) {
        double value = i + 1;
        MPI_Put(&value, 1, MPI_DOUBLE, TARGET, 0, 1, MPI_DOUBLE, s->win);
        MPI_Win_flush(TARGET, s->win);
    }
}

static void get_8(State *s, long n) {
    REPEAT(i) {
        double value;
        MPI_Get(&value, 1, MPI_DOUBLE, TARGET, i & 7, 1, MPI_DOUBLE, s->win);
        MPI_Win_flush(TARGET, s->win);
        if (value != (i & 7)) expect(value, i & 7);
    }
}

static void untouched(State *s) { expect_window(s, 0, 0, 0, 1, 0); }

static void fetch_add_8(State *s, long n) {
    REPEAT(i) {
        int64_t one = 1, old;
        MPI_Fetch_and_op(&one, &old, MPI_INT64_T, TARGET, 0, MPI_SUM, s->win);
        MPI_Win_flush(TARGET, s->win);
        if (old != i) expect(old, i);
    }
}

static void compare_swap_8(State *s, long n) {
    REPEAT(i) {
        int64_t next = i + 1, current = i, old;
        MPI_Compare_and_swap(&next, &current, &old, MPI_INT64_T, TARGET, 0, s->win);
        MPI_Win_flush(TARGET, s->win);
        if (old != i) expect(old, i);
    }
}

static void sum_8(State *s, long n) {
    const double one = 1;
    REPEAT(i) {
        MPI_Accumulate(&one, 1, MPI_DOUBLE, TARGET, 0, 1, MPI_DOUBLE, MPI_SUM, s->win);
        MPI_Win_flush(TARGET, s->win);
    }
}

static void lock_put_unlock(State *s, long n) {
    if (s->rank != ORIGIN) return;
    REPEAT(i) {
        double value = i + 1;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, s->win);
        MPI_Put(&value, 1, MPI_DOUBLE, TARGET, 0, 1, MPI_DOUBLE, s->win);
        MPI_Win_unlock(TARGET, s->win);
    }
}

/* Prepares in `result` what the window would hold at every stride'th word after one sum. */
static void prepare_put(State *s, int count, int stride) {
    for (int i = 0; i < count; i++) s->result[i] = i * stride + i;
}

static void put_1m(State *s, long n) {
    if (s->done == 0) prepare_put(s, WORDS, 1);
    REPEAT(i) {
        s->result[0] = i + 1;
        MPI_Put(s->result, WORDS, MPI_DOUBLE, TARGET, 0, WORDS, MPI_DOUBLE, s->win);
        MPI_Win_flush(TARGET, s->win);
    }
}

static void check_put_1m(State *s) { expect_window(s, s->done, 0, WORDS, 1, 1); }

static void get_1m(State *s, long n) {
    REPEAT(i) {
        s->result[WORDS - 1] = 0;
        MPI_Get(s->result, WORDS, MPI_DOUBLE, TARGET, 0, WORDS, MPI_DOUBLE, s->win);
        MPI_Win_flush(TARGET, s->win);
        expect(s->result[WORDS - 1], WORDS - 1);
    }
}

static void expect_result(State *s, double factor) {
    for (int i = 0; i < WORDS; i++) expect(s->result[i], factor * i);
}

static void origin_has_result(State *s) {
    if (s->rank == ORIGIN) expect_result(s, 1);
}

static void sum_1m(State *s, long n) {
    REPEAT(i) {
        MPI_Accumulate(s->source, WORDS, MPI_DOUBLE, TARGET, 0, WORDS, MPI_DOUBLE, MPI_SUM, s->win);
        MPI_Win_flush(TARGET, s->win);
    }
}

static void check_sum_1m(State *s) { expect_window(s, 0, 0, WORDS, 1, s->done); }

static MPI_Datatype strided_type(void) {
    MPI_Datatype type;
    MPI_Type_vector(STRIDED_COUNT, 1, STRIDE, MPI_DOUBLE, &type);
    MPI_Type_commit(&type);
    return type;
}

static void strided_put(State *s, long n) {
    MPI_Datatype type = strided_type();
    if (s->done == 0) prepare_put(s, STRIDED_COUNT, STRIDE);
    REPEAT(i) {
        s->result[0] = i + 1;
        MPI_Put(s->result, STRIDED_COUNT, MPI_DOUBLE, TARGET, 0, 1, type, s->win);
        MPI_Win_flush(TARGET, s->win);
    }
    MPI_Type_free(&type);
}

static void check_strided_put(State *s) { expect_window(s, s->done, 0, STRIDED_COUNT, STRIDE, 1); }

static void strided_sum(State *s, long n) {
    MPI_Datatype type = strided_type();
    REPEAT(i) {
        MPI_Accumulate(s->source, STRIDED_COUNT, MPI_DOUBLE, TARGET, 0, 1, type, MPI_SUM, s->win);
        MPI_Win_flush(TARGET, s->win);
    }
    MPI_Type_free(&type);
}

static void check_strided_sum(State *s) { expect_window(s, 0, 0, STRIDED_COUNT, STRIDE, s->done); }

/* The target sums 4 KiB runs into its own window for as long as the origin does fetch-adds. */
static void fetch_add_beside_sums(State *s, long n) {
    if (s->rank == ORIGIN) {
        fetch_add_8(s, n);
        MPI_Send(0, 0, MPI_BYTE, TARGET, 0, MPI_COMM_WORLD);
    } else if (s->rank == TARGET) {
        MPI_Request stop;
        MPI_Irecv(0, 0, MPI_BYTE, ORIGIN, 0, MPI_COMM_WORLD, &stop);
        for (int stopped = 0; !stopped; s->extra++) {
            MPI_Accumulate(s->source, RUN_WORDS, MPI_DOUBLE, TARGET, RUN_START, RUN_WORDS,
                           MPI_DOUBLE, MPI_SUM, s->win);
            MPI_Win_flush(TARGET, s->win);
            MPI_Test(&stop, &stopped, MPI_STATUS_IGNORE);
        }
    }
}

static void check_beside_sums(State *s) {
    counter_counts_iterations(s);
    expect_window(s, *(double *)s->memory, RUN_START, RUN_WORDS, 1, s->extra);
}

static void pscw_put(State *s, long n) {
    if (s->rank > TARGET) return;
    int other = s->rank == ORIGIN ? TARGET : ORIGIN;
    MPI_Group world, partner;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &other, &partner);
    REPEAT(i) {
        double value = i + 1;
        if (s->rank == ORIGIN) {
            MPI_Win_start(partner, 0, s->win);
            MPI_Put(&value, 1, MPI_DOUBLE, TARGET, 0, 1, MPI_DOUBLE, s->win);
            MPI_Win_complete(s->win);
        } else {
            MPI_Win_post(partner, 0, s->win);
            MPI_Win_wait(s->win);
            expect(*(double *)s->memory, value);
        }
    }
    MPI_Group_free(&partner);
    MPI_Group_free(&world);
}

static void put_fence(State *s, long n) {
    MPI_Win_fence(MPI_MODE_NOPRECEDE, s->win);
    REPEAT(i) {
        double value = i + 1;
        if (s->rank == ORIGIN) MPI_Put(&value, 1, MPI_DOUBLE, TARGET, 0, 1, MPI_DOUBLE, s->win);
        MPI_Win_fence(i + 1 == end ? MPI_MODE_NOSUCCEED : 0, s->win);
    }
}

/* Every rank adds to the next one's window. */
static void sum_fence(State *s, long n) {
    const double one = 1;
    int next = (s->rank + 1) % s->size;
    MPI_Win_fence(MPI_MODE_NOPRECEDE, s->win);
    REPEAT(i) {
        MPI_Accumulate(&one, 1, MPI_DOUBLE, next, 0, 1, MPI_DOUBLE, MPI_SUM, s->win);
        MPI_Win_fence(i + 1 == end ? MPI_MODE_NOSUCCEED : 0, s->win);
    }
}

static void check_sum_fence(State *s) { expect(*(double *)s->memory, s->done); }

static void round_trip(State *s, long n, int words) {
    REPEAT(i) {
        if (s->rank == ORIGIN) {
            s->source[0] = i + 1;
            MPI_Send(s->source, words, MPI_DOUBLE, TARGET, 0, MPI_COMM_WORLD);
            MPI_Recv(s->result, words, MPI_DOUBLE, TARGET, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            expect(s->result[0], i + 1);
            s->result[0] = 0;
        } else if (s->rank == TARGET) {
            MPI_Recv(s->result, words, MPI_DOUBLE, ORIGIN, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            MPI_Send(s->result, words, MPI_DOUBLE, ORIGIN, 0, MPI_COMM_WORLD);
        }
    }
}

static void round_trip_8(State *s, long n) { round_trip(s, n, 1); }

static void round_trip_1m(State *s, long n) { round_trip(s, n, WORDS); }

static void barrier(State *s, long n) {
    REPEAT(i) MPI_Barrier(MPI_COMM_WORLD);
}

static void allreduce_8(State *s, long n) {
    REPEAT(i) {
        double value = i, total;
        MPI_Allreduce(&value, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        expect(total, value * s->size);
    }
}

static void allreduce_1m(State *s, long n) {
    REPEAT(i) MPI_Allreduce(s->source, s->result, WORDS, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

static void check_allreduce_1m(State *s) { expect_result(s, s->size); }

static void broadcast_1m(State *s, long n) {
    double *buffer = s->rank == ORIGIN ? s->source : s->result;
    REPEAT(i) MPI_Bcast(buffer, WORDS, MPI_DOUBLE, ORIGIN, MPI_COMM_WORLD);
}

static void check_broadcast_1m(State *s) {
    if (s->rank != ORIGIN) expect_result(s, 1);
}

/* A row with no check of its own either checks each iteration or moves no data. */
const Row ROWS[] = {
    {"put-8", ONE_SIDED, put_8, head_counts_iterations},
    {"get-8", ONE_SIDED, get_8, untouched},
    {"fetch-add-8", ONE_SIDED, fetch_add_8, counter_counts_iterations},
    {"compare-swap-8", ONE_SIDED, compare_swap_8, counter_counts_iterations},
    {"sum-8", ONE_SIDED, sum_8, head_counts_iterations},
    {"lock-put-unlock", OWN_EPOCHS, lock_put_unlock, head_counts_iterations},
    {"put-1m", ONE_SIDED, put_1m, check_put_1m},
    {"get-1m", ONE_SIDED, get_1m, origin_has_result},
    {"sum-1m", ONE_SIDED, sum_1m, check_sum_1m},
    {"strided-put", ONE_SIDED, strided_put, check_strided_put},
    {"strided-sum", ONE_SIDED, strided_sum, check_strided_sum},
    {"fetch-add-beside-sums", LOCK_ALL, fetch_add_beside_sums, check_beside_sums},
    {"pscw-put", OWN_EPOCHS, pscw_put, head_counts_iterations},
    {"put-fence", OWN_EPOCHS, put_fence, head_counts_iterations},
    {"sum-fence", OWN_EPOCHS, sum_fence, check_sum_fence},
    {"round-trip-8", NO_WINDOW, round_trip_8, 0},
    {"round-trip-1m", NO_WINDOW, round_trip_1m, origin_has_result},
    {"barrier", NO_WINDOW, barrier, 0},
    {"allreduce-8", NO_WINDOW, allreduce_8, 0},
    {"allreduce-1m", NO_WINDOW, allreduce_1m, check_allreduce_1m},
    {"broadcast-1m", NO_WINDOW, broadcast_1m, check_broadcast_1m},
};
const int ROW_COUNT = sizeof ROWS / sizeof *ROWS;
