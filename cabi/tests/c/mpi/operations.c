/* Predefined operations against C's own arithmetic, and the program's own operations. */
#include "test.h"

#define REDUCES(type, datatype, op, left, right, expected)                                         \
    do {                                                                                           \
        type input = left, inout = right;                                                          \
        MPI_Reduce_local(&input, &inout, 1, datatype, op);                                         \
        CHECK(inout == (type)(expected));                                                          \
    } while (0)

static void predefined(void) {
    REDUCES(char, MPI_CHAR, MPI_MAX, -1, 1, (char)-1 > 1 ? -1 : 1);
    REDUCES(unsigned long, MPI_UNSIGNED_LONG, MPI_MIN, -1, 7, 7);
    REDUCES(_Bool, MPI_C_BOOL, MPI_LXOR, 1, 1, 0);
    REDUCES(int, MPI_LOGICAL, MPI_LAND, -1, 2, 1);
    REDUCES(long double, MPI_LONG_DOUBLE, MPI_SUM, 0x1p-63L, 1, 1 + 0x1p-63L);
    REDUCES(long double _Complex, MPI_C_LONG_DOUBLE_COMPLEX, MPI_PROD, 1 + 2i, 3 + 4i, -5 + 10i);

    struct { long double value; int index; } input[] = {{2, 1}, {1, 0}}, inout[] = {{2, 5}, {3, 6}};
    MPI_Reduce_local(input, inout, 2, MPI_LONG_DOUBLE_INT, MPI_MAXLOC);
    CHECK(inout[0].index == 1 && inout[1].value == 3 && inout[1].index == 6);
}

static MPI_Datatype last_type;

/* Appends decimal digits, which is not commutative. It asks for its datatype's size. */
static void append(void *input, void *inout, int *count, MPI_Datatype *type) {
    int bytes;
    MPI_Type_size(last_type = *type, &bytes);
    for (int i = 0; i < *count * bytes / (int)sizeof(int); i++) {
        int shift = 10;
        while (shift <= ((int *)inout)[i]) shift *= 10;
        ((int *)inout)[i] += shift * ((int *)input)[i];
    }
}

static void append_c(void *input, void *inout, MPI_Count *count, MPI_Datatype *type) {
    append(input, inout, &(int){*count}, type);
}

static void user_defined(void) {
    MPI_Op op;
    MPI_Datatype two;
    MPI_Request request;
    int commutative, digits[] = {rank + 1, 9}, result[] = {3, 4};
    MPI_Type_contiguous(2, MPI_INT, &two);
    MPI_Type_commit(&two);
    MPI_Op_create_c(append_c, 0, &op);
    MPI_Op_commutative(op, &commutative);
    MPI_Reduce_local((int[]){1, 2}, result, 1, two, op);
    CHECK(!commutative && last_type == two && result[0] == 13 && result[1] == 24);
    MPI_Op_free(&op);

    /* Rank 1 joins only when rank 0 has freed both handles. */
    MPI_Op_create(append, 0, &op);
    if (rank == 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Iallreduce(digits, result, 1, two, op, WORLD, &request);
    MPI_Type_free(&two);
    MPI_Op_free(&op);
    if (rank == 0) MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(result[0] == 12 && result[1] == 99);
}

int main(void) {
    start();
    predefined();
    user_defined();
    return_errors();
    double input = 1, inout = 2;
    FAILS(MPI_Reduce_local(&input, &inout, 1, MPI_DOUBLE, MPI_BAND), MPI_ERR_OP);
    FAILS(MPI_Reduce_local(&input, &inout, 1, MPI_DOUBLE, MPI_REPLACE), MPI_ERR_OP);
    FAILS(MPI_Reduce_local(MPI_IN_PLACE, &inout, 1, MPI_DOUBLE, MPI_SUM), MPI_ERR_BUFFER);
    FAILS(MPI_Op_free(&(MPI_Op){MPI_SUM}), MPI_ERR_OP);
    CHECK(inout == 2);
    return MPI_Finalize();
}
