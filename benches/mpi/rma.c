/* The one-sided rows, each with a check of the data that it moved. */
#include "bench.h"

enum { STRIDED_COUNT = 4096, STRIDE = 4, RUN_WORDS = 4096 / 8, RUN_START = FEWEST_WORDS / 2 };

/* `count` words of a window from `first`, `stride` apart. */
typedef struct {
    int first, count, stride;
} Span;

/* Checks the target's window but for word 0. The span holds `kept` times what it started with and
   `added` times the source, and the rest is untouched. */
static void expect_tail(State *s, Span span, double kept, double added) {
    const double *memory = s->memory;
    int next = span.first, at = 0;
    for (int i = 0; s->rank == s->target && i < s->words; i++) {
        int hit = i == next && at < span.count;
        if (hit) next += span.stride, at++;
        if (i > 0) expect(memory[i], hit ? kept * i + added * at : i);
    }
}

/* Every row that writes leaves the number of its iterations in word 0. */
static void expect_written(State *s, int stride, double kept, double added) {
    if (s->rank == s->target) expect(*(double *)s->memory, s->done);
    expect_tail(s, (Span){0, s->count, stride}, kept, added);
}

static void check_put(State *s) { expect_written(s, 1, 0, 1); }
static void check_sum(State *s) { expect_written(s, 1, 1, s->done); }
static void check_strided_put(State *s) { expect_written(s, STRIDE, 0, 1); }
static void check_strided_sum(State *s) { expect_written(s, STRIDE, 1, s->done); }

static void check_counter(State *s) {
    if (s->rank == s->target) expect(*(int64_t *)s->memory, s->done);
}

static void put(State *s, long n) {
    REPEAT(i) {
        s->source[0] = i + 1;
        MPI_Put(s->source, s->count, MPI_DOUBLE, s->target, 0, s->count, MPI_DOUBLE, s->win);
        MPI_Win_flush(s->target, s->win);
    }
}

static void get(State *s, long n) {
    double *last = s->result + s->count - 1, wanted = s->count - 1;
    REPEAT(i) {
        *last = -1;
        MPI_Get(s->result, s->count, MPI_DOUBLE, s->target, 0, s->count, MPI_DOUBLE, s->win);
        MPI_Win_flush(s->target, s->win);
        expect(*last, wanted);
    }
}

static void check_get(State *s) {
    for (int i = 0; s->rank == ORIGIN && i < s->words; i++)
        expect(s->result[i], i < s->count ? i : -1);
}

static void sum(State *s, long n) {
    REPEAT(i) {
        MPI_Accumulate(s->source, s->count, MPI_DOUBLE, s->target, 0, s->count, MPI_DOUBLE, MPI_SUM,
                       s->win);
        MPI_Win_flush(s->target, s->win);
    }
}

static void fetch_add(State *s, long n) {
    REPEAT(i) {
        int64_t one = 1, old;
        MPI_Fetch_and_op(&one, &old, MPI_INT64_T, s->target, 0, MPI_SUM, s->win);
        MPI_Win_flush(s->target, s->win);
        if (old != i) wrong_data(old, i);
    }
}

static void compare_swap(State *s, long n) {
    REPEAT(i) {
        int64_t next = i + 1, current = i, old;
        MPI_Compare_and_swap(&next, &current, &old, MPI_INT64_T, s->target, 0, s->win);
        MPI_Win_flush(s->target, s->win);
        if (old != i) wrong_data(old, i);
    }
}

static void lock_put_unlock(State *s, long n) {
    REPEAT(i) {
        double value = i + 1;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, s->target, 0, s->win);
        MPI_Put(&value, 1, MPI_DOUBLE, s->target, 0, 1, MPI_DOUBLE, s->win);
        MPI_Win_unlock(s->target, s->win);
    }
}

static MPI_Datatype strided_type(void) {
    static MPI_Datatype type = MPI_DATATYPE_NULL;
    if (type == MPI_DATATYPE_NULL) {
        MPI_Type_vector(STRIDED_COUNT, 1, STRIDE, MPI_DOUBLE, &type);
        MPI_Type_commit(&type);
    }
    return type;
}

static void strided_put(State *s, long n) {
    MPI_Datatype type = strided_type();
    REPEAT(i) {
        s->source[0] = i + 1;
        MPI_Put(s->source, s->count, MPI_DOUBLE, s->target, 0, 1, type, s->win);
        MPI_Win_flush(s->target, s->win);
    }
}

static void strided_sum(State *s, long n) {
    MPI_Datatype type = strided_type();
    REPEAT(i) {
        MPI_Accumulate(s->source, s->count, MPI_DOUBLE, s->target, 0, 1, type, MPI_SUM, s->win);
        MPI_Win_flush(s->target, s->win);
    }
}

/* The target sums 4 KiB runs into its own window for as long as the origin does fetch-adds. */
static void fetch_add_beside_sums(State *s, long n) {
    if (s->rank == ORIGIN) {
        fetch_add(s, n);
        MPI_Send(0, 0, MPI_BYTE, s->target, 0, MPI_COMM_WORLD);
    } else if (s->rank == s->target) {
        MPI_Request stop;
        MPI_Irecv(0, 0, MPI_BYTE, ORIGIN, 0, MPI_COMM_WORLD, &stop);
        for (int stopped = 0; !stopped; s->extra++) {
            MPI_Accumulate(s->source, RUN_WORDS, MPI_DOUBLE, s->target, RUN_START, RUN_WORDS,
                           MPI_DOUBLE, MPI_SUM, s->win);
            MPI_Win_flush(s->target, s->win);
            MPI_Test(&stop, &stopped, MPI_STATUS_IGNORE);
        }
    }
}

static void check_beside_sums(State *s) {
    check_counter(s);
    expect_tail(s, (Span){RUN_START, RUN_WORDS, 1}, 1, s->extra);
}

static void pscw_put(State *s, long n) {
    if (s->rank != ORIGIN && s->rank != s->target) return;
    int other = s->rank == ORIGIN ? s->target : ORIGIN;
    MPI_Group world, partner;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &other, &partner);
    REPEAT(i) {
        double value = i + 1;
        if (s->rank == ORIGIN) {
            MPI_Win_start(partner, 0, s->win);
            MPI_Put(&value, 1, MPI_DOUBLE, s->target, 0, 1, MPI_DOUBLE, s->win);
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
        if (s->rank == ORIGIN) MPI_Put(&value, 1, MPI_DOUBLE, s->target, 0, 1, MPI_DOUBLE, s->win);
        MPI_Win_fence(i + 1 == end ? MPI_MODE_NOSUCCEED : 0, s->win);
    }
}

/* Every rank adds to the next one's window. */
static void sum_fence(State *s, long n) {
    int next = (s->rank + 1) % s->size;
    MPI_Win_fence(MPI_MODE_NOPRECEDE, s->win);
    REPEAT(i) {
        MPI_Accumulate(s->source, 1, MPI_DOUBLE, next, 0, 1, MPI_DOUBLE, MPI_SUM, s->win);
        MPI_Win_fence(i + 1 == end ? MPI_MODE_NOSUCCEED : 0, s->win);
    }
}

static void check_sum_fence(State *s) { expect(*(double *)s->memory, s->done); }

enum { FLUSHED = WINDOW | LOCK_ALL | ONE_SIDED };

const Row RMA_ROWS[] = {
    {"put", FLUSHED | SIZED, 0, put, check_put},
    {"get", FLUSHED | SIZED, 0, get, check_get},
    {"sum", FLUSHED | SIZED, 0, sum, check_sum},
    {"fetch-add-8", FLUSHED, 1, fetch_add, check_counter},
    {"compare-swap-8", FLUSHED, 1, compare_swap, check_counter},
    {"lock-put-unlock", WINDOW | ONE_SIDED, 1, lock_put_unlock, check_put},
    {"strided-put", FLUSHED, STRIDED_COUNT, strided_put, check_strided_put},
    {"strided-sum", FLUSHED, STRIDED_COUNT, strided_sum, check_strided_sum},
    {"fetch-add-beside-sums", WINDOW | LOCK_ALL, 1, fetch_add_beside_sums, check_beside_sums},
    {"pscw-put", WINDOW, 1, pscw_put, check_put},
    {"put-fence", WINDOW, 1, put_fence, check_put},
    {"sum-fence", WINDOW, 1, sum_fence, check_sum_fence},
    {0},
};
