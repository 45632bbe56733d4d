/* Constructing, decoding, counting and misusing datatypes. */
#include <limits.h>
#include <wchar.h>

#include "test.h"

#define INTS(...) ((int[]){__VA_ARGS__})
#define AINTS(...) ((MPI_Aint[]){__VA_ARGS__})
#define COUNTS(...) ((MPI_Count[]){__VA_ARGS__})

static void has_shape(MPI_Datatype type, MPI_Count bytes, MPI_Count lower, MPI_Count extent) {
    MPI_Count actual[3];
    MPI_Type_size_c(type, &actual[0]);
    MPI_Type_get_extent_c(type, &actual[1], &actual[2]);
    CHECK_EQ(actual[0], bytes);
    CHECK_EQ(actual[1], lower);
    CHECK_EQ(actual[2], extent);
}

/* Checks the combiner and "integers|addresses|large counts|", then frees the type. */
static void decodes_as(MPI_Datatype type, int combiner, const char *expected) {
    MPI_Count lengths[4], counts[16];
    int actual, integers[16];
    MPI_Aint addresses[16];
    MPI_Datatype types[2];
    MPI_Type_get_envelope_c(type, &lengths[0], &lengths[1], &lengths[2], &lengths[3], &actual);
    MPI_Type_get_contents_c(type, 16, 16, 16, 2, integers, addresses, counts, types);
    CHECK_EQ(actual, combiner);
    CHECK(types[0] == MPI_INT);
    char text[256], *end = text;
    for (int list = 0; list < 3; list++) {
        for (int i = 0; i < lengths[list]; i++) {
            long value = list == 0 ? integers[i] : list == 1 ? addresses[i] : counts[i];
            end += sprintf(end, i ? " %ld" : "%ld", value);
        }
        end += sprintf(end, "|");
    }
    if (strcmp(text, expected)) fprintf(stderr, "got %s, not %s\n", text, expected);
    CHECK(!strcmp(text, expected));
    MPI_Type_free(&type);
}

/* Both forms of a constructor, with LENGTHS and OFFSETS standing for their array types. */
#define BOTH_FORMS(call, combiner, narrow, wide, ...)                                              \
    do {                                                                                           \
        MPI_Datatype type;                                                                         \
        {                                                                                          \
            typedef int LENGTHS[] __attribute__((unused));                                         \
            typedef MPI_Aint OFFSETS[] __attribute__((unused));                                    \
            MPI_Type_##call(__VA_ARGS__, &type);                                                   \
            decodes_as(type, MPI_COMBINER_##combiner, narrow);                                     \
        }                                                                                          \
        {                                                                                          \
            typedef MPI_Count LENGTHS[] __attribute__((unused));                                   \
            typedef MPI_Count OFFSETS[] __attribute__((unused));                                   \
            MPI_Type_##call##_c(__VA_ARGS__, &type);                                               \
            decodes_as(type, MPI_COMBINER_##combiner, wide);                                       \
        }                                                                                          \
    } while (0)

static void decoding(void) {
    BOTH_FORMS(contiguous, CONTIGUOUS, "3|||", "||3|", 3, MPI_INT);
    BOTH_FORMS(vector, VECTOR, "3 2 -5|||", "||3 2 -5|", 3, 2, -5, MPI_INT);
    BOTH_FORMS(create_hvector, HVECTOR, "3 2|9||", "||3 2 9|", 3, 2, 9, MPI_INT);
    BOTH_FORMS(indexed, INDEXED, "2 1 3 8 4|||", "||2 1 3 8 4|", 2, (LENGTHS){1, 3},
               (LENGTHS){8, 4}, MPI_INT);
    BOTH_FORMS(create_hindexed, HINDEXED, "2 1 3|8 4||", "||2 1 3 8 4|", 2, (LENGTHS){1, 3},
               (OFFSETS){8, 4}, MPI_INT);
    BOTH_FORMS(create_indexed_block, INDEXED_BLOCK, "2 3 8 4|||", "||2 3 8 4|", 2, 3,
               (LENGTHS){8, 4}, MPI_INT);
    BOTH_FORMS(create_hindexed_block, HINDEXED_BLOCK, "2 3|8 4||", "||2 3 8 4|", 2, 3,
               (OFFSETS){8, 4}, MPI_INT);
    BOTH_FORMS(create_struct, STRUCT, "2 1 3|8 4||", "||2 1 3 8 4|", 2, (LENGTHS){1, 3},
               (OFFSETS){8, 4}, (MPI_Datatype[]){MPI_INT, MPI_CHAR});
    BOTH_FORMS(create_resized, RESIZED, "|-4 9||", "||-4 9|", MPI_INT, -4, 9);
    BOTH_FORMS(create_subarray, SUBARRAY, "1 9 4 2 12|||", "1 12||9 4 2|", 1, (LENGTHS){9},
               (LENGTHS){4}, (LENGTHS){2}, MPI_ORDER_C, MPI_INT);
    BOTH_FORMS(create_darray, DARRAY, "3 2 1 9 18 4 3 15|||", "3 2 1 18 4 3 15||9|", 3, 2, 1,
               (LENGTHS){9}, INTS(MPI_DISTRIBUTE_CYCLIC), INTS(4), INTS(3), MPI_ORDER_FORTRAN,
               MPI_INT);
}

/* Freeing the outermost type drops the whole chain, whose handles are long gone. */
static void deep_nesting(void) {
    MPI_Datatype type, next;
    MPI_Type_contiguous(3, MPI_INT, &type);
    for (int level = 0; level < 100000; level++) {
        MPI_Type_dup(type, &next);
        MPI_Type_free(&type);
        type = next;
    }
    MPI_Type_get_contents(type, 0, 0, 1, NULL, NULL, &next);
    MPI_Type_free(&type);
    has_shape(next, 12, 0, 12);
    MPI_Type_free(&next);
}

#define IS_LIKE(handle, type) has_shape(handle, sizeof(type), 0, sizeof(type))
#define IS_PAIR_OF(handle, type)                                                                   \
    has_shape(handle, sizeof(type) + sizeof(int), 0, sizeof(struct { type value; int index; }))

static void predefined(void) {
    IS_LIKE(MPI_LONG, long);
    IS_LIKE(MPI_WCHAR, wchar_t);
    IS_LIKE(MPI_C_BOOL, _Bool);
    IS_LIKE(MPI_C_LONG_DOUBLE_COMPLEX, long double _Complex);
    IS_PAIR_OF(MPI_SHORT_INT, short);
    IS_PAIR_OF(MPI_LONG_INT, long);
    IS_PAIR_OF(MPI_LONG_DOUBLE_INT, long double);

    char name[MPI_MAX_OBJECT_NAME];
    int len;
    MPI_Type_get_name(MPI_C_FLOAT_COMPLEX, name, &len);
    CHECK(!strcmp(name, "MPI_C_COMPLEX"));
    MPI_Type_get_name(MPI_LONG_LONG, name, &len);
    CHECK(!strcmp(name, "MPI_LONG_LONG_INT"));

    MPI_Datatype type, again;
    MPI_Type_get_value_index(MPI_DOUBLE, MPI_INT, &type);
    CHECK(type == MPI_DOUBLE_INT);
    MPI_Type_match_size(MPI_TYPECLASS_COMPLEX, 16, &type);
    CHECK(type == MPI_COMPLEX16);
    MPI_Type_create_f90_integer(10, &type);
    has_shape(type, 8, 0, 8);
    MPI_Type_create_f90_real(7, MPI_UNDEFINED, &type);
    MPI_Type_create_f90_real(7, MPI_UNDEFINED, &again);
    CHECK(type == again);
    has_shape(type, 8, 0, 8);
}

static void counting(void) {
    MPI_Status status = {0};
    MPI_Datatype huge;
    MPI_Count wide;
    int narrow;
    MPI_Status_set_elements(&status, MPI_DOUBLE_INT, 3);
    MPI_Get_count(&status, MPI_BYTE, &narrow);
    CHECK_EQ(narrow, 20);
    MPI_Get_count(&status, MPI_DOUBLE_INT, &narrow);
    CHECK_EQ(narrow, MPI_UNDEFINED);
    MPI_Get_elements(&status, MPI_DOUBLE_INT, &narrow);
    CHECK_EQ(narrow, 3);

    MPI_Type_contiguous_c(1L << 33, MPI_INT, &huge);
    MPI_Type_size(huge, &narrow);
    CHECK_EQ(narrow, MPI_UNDEFINED);
    MPI_Status_set_elements_c(&status, huge, 1L << 34);
    MPI_Get_count(&status, huge, &narrow);
    MPI_Get_elements_c(&status, huge, &wide);
    CHECK(narrow == 2 && wide == 1L << 34);
    MPI_Type_free(&huge);
}

static void misuse(void) {
    MPI_Datatype type = MPI_INT;
    int n;
    FAILS(MPI_Type_free(&type), MPI_ERR_TYPE);
    FAILS(MPI_Type_contiguous(-1, MPI_INT, &type), MPI_ERR_COUNT);
    FAILS(MPI_Type_contiguous(1, MPI_DATATYPE_NULL, &type), MPI_ERR_TYPE);
    FAILS(MPI_Type_contiguous_c(LONG_MAX, MPI_INT, &type), MPI_ERR_ARG);
    FAILS(MPI_Type_indexed(1, INTS(-1), INTS(0), MPI_INT, &type), MPI_ERR_ARG);
    FAILS(MPI_Type_create_hindexed(1, NULL, AINTS(0), MPI_INT, &type), MPI_ERR_ARG);
    FAILS(MPI_Type_create_subarray_c(1, COUNTS(4), COUNTS(3), COUNTS(2), MPI_ORDER_C, MPI_INT,
                                     &type), MPI_ERR_ARG);
    FAILS(MPI_Type_create_f90_real(99, 1, &type), MPI_ERR_ARG);
    FAILS(MPI_Type_get_contents(MPI_INT, 0, 0, 0, NULL, NULL, NULL), MPI_ERR_TYPE);
    CHECK(type == MPI_INT);

    MPI_Type_contiguous_c(1, MPI_INT, &type);
    FAILS(MPI_Type_get_envelope(type, &n, &n, &n, &n), MPI_ERR_TYPE);
    FAILS(MPI_Type_get_contents_c(type, 0, 0, 0, 0, NULL, NULL, NULL, NULL), MPI_ERR_ARG);
    FAILS(MPI_Send(&n, 1, type, MPI_PROC_NULL, 0, WORLD), MPI_ERR_TYPE);
    MPI_Type_free(&type);
}

int main(void) {
    start();
    decoding();
    deep_nesting();
    predefined();
    counting();
    return_errors();
    misuse();
    return MPI_Finalize();
}
