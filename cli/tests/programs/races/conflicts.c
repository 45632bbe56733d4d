/* Conflicts between MPI's one-sided calls. Ranks 0 and 1 are the origins, and rank 2 the target. */
#include <mpi-ext.h>
#include <pthread.h>

#include "cases.h"
#include "mpi/test.h"

enum { TARGET = 2, INTS = 64, FLAG = 32 };

static MPI_Win win;
static int *own, data[INTS], got[INTS];
static const int zero = 0, one = 1;

#define PUT(count, at) MPI_Put(data, count, MPI_INT, TARGET, at, count, MPI_INT, win)
#define GET(count, at) MPI_Get(got, count, MPI_INT, TARGET, at, count, MPI_INT, win)
#define ADD(n, type, at) MPI_Accumulate(data, n, type, TARGET, at, n, type, MPI_SUM, win)

static void tell(int to) { MPI_Send(NULL, 0, MPI_INT, to, 0, WORLD); }
static void hear(int from) { MPI_Recv(NULL, 0, MPI_INT, from, 0, WORLD, MPI_STATUS_IGNORE); }

static int fetch(int operand, MPI_Op op) {
    int old;
    MPI_Fetch_and_op(&operand, &old, MPI_INT, TARGET, FLAG, op, win);
    MPI_Win_flush_local(TARGET, win);
    return old;
}

static MPI_Group group_of(int count, const int *ranks) {
    MPI_Group all, some;
    MPI_Win_get_group(win, &all);
    MPI_Group_incl(all, count, ranks, &some);
    MPI_Group_free(&all);
    return some;
}

/* conflict in window "grid", bytes 12 to 15 of rank 2 */
static void puts_in_one_fence(void) {
    MPI_Win_fence(0, win);
    if (rank == 0) PUT(4, 0); // !
    if (rank == 1) PUT(4, wrong ? 3 : 4); // !
    MPI_Win_fence(0, win);
}

/* conflict in window "grid", bytes 0 to 7 of rank 2 */
static void get_without_a_fence(void) {
    MPI_Win_fence(0, win);
    if (rank == 0) PUT(2, 0); // !
    if (!wrong) MPI_Win_fence(0, win);
    if (rank == 1) GET(4, 0); // !
    MPI_Win_fence(0, win);
}

/* conflict */
static void put_against_accumulate(void) {
    MPI_Win_fence(0, win);
    if (rank == 0) ADD(1, MPI_INT, 0); // !
    if (rank == 1 && wrong) PUT(1, 0); // !
    if (rank == 1 && !wrong) MPI_Fetch_and_op(data, got, MPI_INT, TARGET, 0, MPI_REPLACE, win);
    MPI_Win_fence(0, win);
}

/* conflict */
static void get_against_accumulate(void) {
    MPI_Win_fence(0, win);
    if (rank == 0) ADD(8, MPI_INT, 0); // !
    if (rank == 1 && wrong) GET(1, 5); // !
    if (rank == 1 && !wrong) MPI_Fetch_and_op(NULL, got, MPI_INT, TARGET, 5, MPI_NO_OP, win);
    MPI_Win_fence(0, win);
}

/* conflict */
static void atomic_read_against_put(void) {
    MPI_Win_fence(0, win);
    if (rank == 0) MPI_Fetch_and_op(NULL, got, MPI_INT, TARGET, 0, MPI_NO_OP, win); // !
    if (rank == 1 && wrong) PUT(1, 0); // !
    if (rank != 0 && !wrong) GET(1, 0);
    MPI_Win_fence(0, win);
}

/* mismatch of types */
static void accumulates_of_two_types(void) {
    MPI_Win_fence(0, win);
    if (rank == 0) ADD(2, MPI_INT, 0); // !
    if (rank == 1) ADD(2, wrong ? MPI_FLOAT : MPI_INT, 1); // !
    MPI_Win_fence(0, win);
}

/* mismatch of elements' boundaries */
static void accumulates_out_of_step(void) {
    MPI_Win_fence(0, win);
    if (rank == 0) ADD(4, MPI_DOUBLE, 0); // !
    if (rank == 1) ADD(4, MPI_DOUBLE, wrong ? 1 : 2); // !
    MPI_Win_fence(0, win);
}

/* bytes 24 to 27 */
static void interleaved_datatypes(void) {
    MPI_Datatype every;
    MPI_Type_vector(8, 1, rank == 1 && wrong ? 5 : 2, MPI_INT, &every);
    MPI_Type_commit(&every);
    MPI_Win_fence(0, win);
    if (rank < 2) MPI_Put(data, 8, MPI_INT, TARGET, rank, 1, every, win); // !
    MPI_Type_free(&every);
    MPI_Win_fence(0, win);
}

/* conflict */
static void shared_locks(void) {
    if (rank == TARGET) return;
    if (rank == 1) lag();
    MPI_Win_lock(wrong || rank == 0 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, TARGET, 0, win);
    PUT(1, 0); // !
    MPI_Win_unlock(TARGET, win);
}

/* had not been completed */
static void get_of_own_put(void) {
    if (rank != 0) return;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, win);
    PUT(1, 0); // !
    if (wrong) MPI_Win_flush_local(TARGET, win);
    else MPI_Win_flush(TARGET, win);
    GET(1, 0); // !
    MPI_Win_unlock(TARGET, win);
}

/* had not been completed */
static void put_over_own_get(void) {
    if (rank != 0) return;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, win);
    GET(1, 0); // !
    if (!wrong) MPI_Win_flush_local(TARGET, win);
    PUT(1, 0); // !
    MPI_Win_unlock(TARGET, win);
}

/* had not been completed */
static void put_before_the_wait(void) {
    if (rank != 0) return;
    MPI_Request request;
    MPI_Win_lock_all(0, win);
    MPI_Rget(got, 1, MPI_INT, TARGET, 0, 1, MPI_INT, win, &request); // !
    if (!wrong) MPI_Wait(&request, MPI_STATUS_IGNORE);
    PUT(1, 0); // !
    MPI_Win_unlock_all(win);
}

/* had not been completed */
static void message_without_a_flush(void) {
    MPI_Win_lock_all(0, win);
    if (rank == 0) {
        PUT(1, 0); // !
        if (!wrong) MPI_Win_flush(TARGET, win);
        tell(1);
        hear(1);
    } else if (rank == 1) {
        hear(0);
        GET(1, 0); // !
        tell(0);
    }
    MPI_Win_unlock_all(win);
}

/* conflict */
static void get_before_the_receive(void) {
    MPI_Win_lock_all(0, win);
    if (rank == 0) {
        PUT(1, 0); // !
        MPI_Win_flush_all(win);
        tell(1);
    } else if (rank == 1) {
        int unrelated;
        lag();
        MPI_Iprobe(0, 99, WORLD, &unrelated, MPI_STATUS_IGNORE);
        if (!wrong) MPI_Probe(0, 0, WORLD, MPI_STATUS_IGNORE);
        GET(1, 0); // !
        hear(0);
    }
    MPI_Win_unlock_all(win);
}

/* conflict */
static void standard_send_as_a_handshake(void) {
    MPI_Win_lock_all(0, win);
    if (rank == 0) {
        PUT(1, 0); // !
        MPI_Win_flush(TARGET, win);
        hear(1);
    } else if (rank == 1) {
        (wrong ? MPI_Send : MPI_Ssend)(NULL, 0, MPI_INT, 0, 0, WORLD);
        GET(1, 0); // !
    }
    MPI_Win_unlock_all(win);
}

/* had not been completed */
static void flush_after_the_barrier(void) {
    MPI_Win_lock_all(0, win);
    if (rank == 0) PUT(1, 0); // !
    MPI_Win_flush(wrong ? 1 : TARGET, win);
    MPI_Barrier(WORLD);
    if (rank == 1) GET(1, 0); // !
    MPI_Barrier(WORLD);
    MPI_Win_unlock_all(win);
}

/* conflict */
static void broadcast_the_wrong_way(void) {
    int word = 0;
    MPI_Win_lock_all(0, win);
    if (rank == 0) PUT(1, 0); // !
    MPI_Win_flush_all(win);
    MPI_Bcast(&word, 1, MPI_INT, wrong ? 1 : 0, WORLD);
    if (rank == 1) GET(1, 0); // !
    MPI_Win_unlock_all(win);
}

/* conflict */
static void two_starts_in_one_post(void) {
    MPI_Group target = group_of(1, (int[]){TARGET});
    if (rank == TARGET)
        for (int turn = 0; turn < (wrong ? 1 : 2); turn++) {
            MPI_Group origins = group_of(wrong ? 2 : 1, (int[]){turn, 1});
            MPI_Win_post(origins, 0, win);
            MPI_Win_wait(win);
            MPI_Group_free(&origins);
        }
    else {
        MPI_Win_start(target, 0, win);
        PUT(1, 0); // !
        MPI_Win_complete(win);
    }
    MPI_Group_free(&target);
}

/* had not been completed */
static void flag_without_a_flush(void) {
    MPI_Win_lock_all(0, win);
    if (rank == 0) {
        PUT(4, 0); // !
        if (!wrong) MPI_Win_flush(TARGET, win);
        fetch(1, MPI_SUM);
    } else if (rank == 1) {
        while (fetch(0, MPI_NO_OP) == 0) {}
        GET(4, 0); // !
    }
    MPI_Barrier(WORLD);
    MPI_Win_unlock_all(win);
}

/* conflict */
static void update_outside_a_spin_lock(void) {
    MPI_Win_lock_all(0, win);
    for (int turn = 0; turn < 5 && rank != TARGET; turn++) {
        for (int holder = 1; holder;) {
            MPI_Compare_and_swap(&one, &zero, &holder, MPI_INT, TARGET, FLAG, win);
            MPI_Win_flush(TARGET, win);
        }
        PUT(1, 0);
        MPI_Win_flush(TARGET, win);
        fetch(0, MPI_REPLACE);
    }
    MPI_Barrier(WORLD);
    if (rank == 0 || (rank == 1 && wrong)) PUT(1, 0); // !
    MPI_Win_unlock_all(win);
}

/* conflict */
static void signal_without_an_answer(void) {
    MPI_Win_lock_all(0, win);
    for (int turn = 1; turn <= 2; turn++)
        if (rank == 0) {
            MPIX_Put_signal(data, 4, MPI_INT, TARGET, 0, 4, MPI_INT, FLAG, 1, MPI_SUM, win); // !
            if (!wrong) MPIX_Wait_signal(FLAG, turn, NULL, win);
        } else if (rank == TARGET && !wrong) {
            MPIX_Wait_signal(FLAG, turn, NULL, win);
            MPIX_Put_signal(NULL, 0, MPI_INT, 0, 0, 0, MPI_INT, FLAG, 1, MPI_SUM, win);
        }
    MPI_Win_unlock_all(win);
}

/* the origin buffer of 16 bytes */
static void source_changed_before_the_fence(void) {
    MPI_Win_fence(0, win);
    if (rank == 0) PUT(4, 0); // !
    data[wrong ? 3 : 4]++;
    MPI_Win_fence(0, win); // !
}

/* origin buffer */
static void operand_reused_in_a_loop(void) {
    if (rank != 0) return;
    MPI_Win_lock_all(0, win);
    for (int at = 0; at < 3; at++) {
        data[0] = at;
        ADD(1, MPI_INT, at); // !
        if (!wrong) MPI_Win_flush_local_all(win);
    }
    MPI_Win_unlock_all(win); // !
}

/* origin buffer */
static void result_overwritten(void) {
    if (rank != 0) return;
    MPI_Win_lock(MPI_LOCK_SHARED, TARGET, 0, win);
    GET(2, 0); // !
    if (!wrong) MPI_Win_flush_local(TARGET, win);
    got[1] = 7;
    MPI_Win_unlock(TARGET, win); // !
}

/* origin buffer */
static void source_changed_before_the_wait(void) {
    if (rank != 0) return;
    MPI_Request request;
    MPI_Win_lock_all(0, win);
    MPI_Rput(data, 1, MPI_INT, TARGET, 0, 1, MPI_INT, win, &request); // !
    if (wrong) data[0]++;
    MPI_Wait(&request, MPI_STATUS_IGNORE); // !
    data[0]++;
    MPI_Win_unlock_all(win);
}

/* bytes 0x */
static void puts_in_a_dynamic_window(void) {
    static int attached[2];
    MPI_Win dynamic;
    MPI_Aint at = (MPI_Aint)attached;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &dynamic); // !
    MPI_Win_attach(dynamic, attached, sizeof attached);
    MPI_Bcast(&at, 1, MPI_AINT, TARGET, WORLD);
    MPI_Win_fence(0, dynamic);
    at += wrong ? 0 : rank * sizeof(int);
    if (rank < 2) MPI_Put(data, 1, MPI_INT, TARGET, at, 1, MPI_INT, dynamic); // !
    MPI_Win_fence(0, dynamic);
    MPI_Win_free(&dynamic);
}

static void *put_and_flush(void *at) {
    for (int turn = 0; turn < 50; turn++) {
        PUT(1, *(int *)at);
        MPI_Win_flush(TARGET, win);
    }
    return NULL;
}

/* conflict */
static void threads_of_two_ranks(void) {
    if (rank == TARGET) return;
    pthread_t other;
    int places[] = {2 * rank, wrong ? 1 : 2 * rank + 1};
    MPI_Win_lock_all(0, win);
    CHECK_EQ(pthread_create(&other, NULL, put_and_flush, &places[1]), 0);
    put_and_flush(&places[0]);
    CHECK_EQ(pthread_join(other, NULL), 0);
    MPI_Win_unlock_all(win);
}

/* a read of its source */
static void get_and_put_of_one_variable(void) {
    MPI_Win_fence(0, win);
    if (rank == 0) GET(1, 0); // !
    if (!wrong) MPI_Win_fence(0, win);
    if (rank == 0) MPI_Put(got, 1, MPI_INT, TARGET, 1, 1, MPI_INT, win); // !
    MPI_Win_fence(0, win);
}

/* a send by MPI_Send */
static void result_sent_before_the_flush(void) {
    MPI_Win_lock_all(0, win);
    if (rank == 0) GET(1, 0); // !
    if (!wrong) MPI_Win_flush_local(TARGET, win);
    if (rank == 0) MPI_Send(got, 1, MPI_INT, 1, 0, WORLD); // !
    if (rank == 1) MPI_Recv(got, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Win_unlock_all(win);
}

/* bytes 4 to 7 of the origin buffer of 8 bytes */
static void two_gets_into_one_buffer(void) {
    MPI_Win_fence(0, win);
    if (rank == 0) GET(2, 0); // !
    if (rank == 0) MPI_Get(got + 2 - wrong, 1, MPI_INT, 1, 0, 1, MPI_INT, win); // !
    MPI_Win_fence(0, win);
}

/* a receive by MPI_Recv */
static void receive_against_put(void) {
    MPI_Win_fence(0, win);
    if (rank == 0) PUT(1, 0); // !
    if (rank == 1) MPI_Send(&one, 1, MPI_INT, TARGET, 0, WORLD);
    if (rank == TARGET) MPI_Recv(own + !wrong, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE); // !
    MPI_Win_fence(0, win);
}

/* conflict in window "grid", bytes 0 to 3 of rank 2 */
static void get_before_the_partition_arrives(void) {
    MPI_Request request;
    MPI_Win_lock_all(0, win);
    if (rank == 0) MPI_Psend_init(data, 1, 1, MPI_INT, 1, 0, WORLD, MPI_INFO_NULL, &request);
    if (rank == 1) MPI_Precv_init(data, 1, 1, MPI_INT, 0, 0, WORLD, MPI_INFO_NULL, &request);
    if (rank != TARGET) MPI_Start(&request);
    if (rank == 0) lag(), PUT(1, 0); // !
    MPI_Win_flush(TARGET, win);
    if (rank == 0 && !wrong) MPI_Pready(0, request);
    if (rank != TARGET && !wrong) MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank == 1) GET(1, 0); // !
    MPI_Win_unlock_all(win);
    MPI_Barrier(WORLD);
    if (rank == 0 && wrong) MPI_Pready(0, request);
    if (rank != TARGET) MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_Request_free(&request);
}

/* a load by MPI_Pack */
static void result_packed_before_the_fence(void) {
    int position = 0;
    MPI_Win_fence(0, win);
    if (rank == 0) GET(1, 0); // !
    MPI_Pack(got + !wrong, 1, MPI_INT, data, sizeof data, &position, WORLD); // !
    MPI_Win_fence(0, win);
}

/* a store by MPI_Reduce_local */
static void reduction_against_get(void) {
    MPI_Win_fence(0, win);
    if (rank == 0) GET(1, 0); // !
    MPI_Reduce_local(data, own + !wrong, 1, MPI_INT, MPI_SUM); // !
    MPI_Win_fence(0, win);
}

static MPI_File scratch_file(void) {
    MPI_File file;
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    CHECK_EQ(MPI_File_open(WORLD, "checkpoint", mode, MPI_INFO_NULL, &file), MPI_SUCCESS);
    return file;
}

/* a load by MPI_File_write_at_all */
static void checkpoint_before_the_fence(void) {
    MPI_File file = scratch_file();
    MPI_Win_fence(0, win);
    if (rank == 0) PUT(1, 0); // !
    if (!wrong) MPI_Win_fence(0, win);
    MPI_File_write_at_all(file, rank * sizeof data, own, INTS, MPI_INT, MPI_STATUS_IGNORE); // !
    MPI_Win_fence(0, win);
    MPI_File_close(&file);
}

/* a store by MPI_File_read_at */
static void short_read_against_get(void) {
    MPI_File file = scratch_file();
    MPI_File_set_size(file, 2 * sizeof(int));
    MPI_Win_fence(0, win);
    if (rank == 0) GET(1, 2 - wrong); // !
    MPI_File_read_at(file, 0, own, INTS, MPI_INT, MPI_STATUS_IGNORE); // !
    MPI_Win_fence(0, win);
    MPI_File_close(&file);
}

/* changed or was freed */
static void source_freed_before_the_fence(void) {
    /* So large that it is unmapped. */
    int *source = calloc(64 << 20, 1);
    MPI_Win_fence(0, win);
    if (rank == 0) MPI_Put(source, INTS, MPI_INT, TARGET, 0, INTS, MPI_INT, win); // !
    if (wrong) free(source), source = NULL;
    MPI_Win_fence(0, win); // !
    free(source);
}

static void make_window(void) {
    MPI_Win_allocate(sizeof data, sizeof(int), MPI_INFO_NULL, WORLD, &own, &win);
    MPI_Win_set_name(win, "grid");
    memset(own, 0, sizeof data);
    MPI_Barrier(WORLD);
}

static void free_window(void) { MPI_Win_free(&win); }

int main(int argc, char **argv) {
    const struct Case cases[] = {
        CASE(puts_in_one_fence),
        CASE(get_without_a_fence),
        CASE(put_against_accumulate),
        CASE(get_against_accumulate),
        CASE(atomic_read_against_put),
        CASE(accumulates_of_two_types),
        CASE(accumulates_out_of_step),
        CASE(interleaved_datatypes),
        CASE(shared_locks),
        CASE(get_of_own_put),
        CASE(put_over_own_get),
        CASE(put_before_the_wait),
        CASE(message_without_a_flush),
        CASE(get_before_the_receive),
        CASE(standard_send_as_a_handshake),
        CASE(flush_after_the_barrier),
        CASE(broadcast_the_wrong_way),
        CASE(two_starts_in_one_post),
        CASE(flag_without_a_flush),
        CASE(update_outside_a_spin_lock),
        CASE(signal_without_an_answer),
        CASE(source_changed_before_the_fence),
        CASE(operand_reused_in_a_loop),
        CASE(result_overwritten),
        CASE(source_changed_before_the_wait),
        CASE(puts_in_a_dynamic_window),
        CASE(threads_of_two_ranks),
        CASE(get_and_put_of_one_variable),
        CASE(result_sent_before_the_flush),
        CASE(two_gets_into_one_buffer),
        CASE(receive_against_put),
        CASE(get_before_the_partition_arrives),
        CASE(result_packed_before_the_fence),
        CASE(reduction_against_get),
        CASE(checkpoint_before_the_fence),
        CASE(short_read_against_get),
        CASE(source_freed_before_the_fence),
    };
    start();
    run_cases(cases, LENGTH(cases), argv[1], make_window, free_window);
    return MPI_Finalize();
}
