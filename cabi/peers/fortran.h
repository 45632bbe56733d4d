/* What MPICH's and Open MPI's Fortran libraries have beyond our own bindings: the procedures of
 * their modules, and those that MPI 3 removed, whose addresses are default integers. It follows
 * common.h. The including file defines FORTRAN_LB and FORTRAN_UB. */

/* The generated assembly gives these their modules' names. */
#pragma GCC visibility push(hidden)

int are_equal(const int *left, const int *right) { return *left == *right; }
int are_unequal(const int *left, const int *right) { return *left != *right; }

#define SIZE_IS(bytes)                                                                             \
    void size_is_##bytes(void *variable, int *size, int *ierror) {                                 \
        *size = bytes;                                                                             \
        if (ierror) *ierror = 0;                                                                   \
    }

SIZE_IS(1) SIZE_IS(2) SIZE_IS(4) SIZE_IS(8) SIZE_IS(16) SIZE_IS(32)

#pragma GCC visibility pop

/* Defines a procedure in each spelling. */
#define PROCEDURE(lower, upper, ...)                                                               \
    void lower##_(__VA_ARGS__);                                                                    \
    ALIAS(lower, lower##_), SAME(lower##__, lower##_), SAME(upper, lower##_),                      \
        SAME(p##lower, lower##_), SAME(p##lower##_, lower##_), SAME(p##lower##__, lower##_),       \
        SAME(P##upper, lower##_);                                                                  \
    void lower##_(__VA_ARGS__)
#define SAME(name, target) name __attribute__((alias(#target)))

int OURS(MPI_Type_c2f)(Datatype);
int OURS(MPI_Type_create_hindexed)(int, const int *, const intptr_t *, Datatype, Datatype *);
int OURS(MPI_Type_create_hvector)(int, int, intptr_t, Datatype, Datatype *);
Datatype OURS(MPI_Type_f2c)(int);

static Datatype in_c(int type) {
    return type == FORTRAN_LB ? LB : type == FORTRAN_UB ? UB : OURS(MPI_Type_f2c)(type);
}

/* These two give null without memory, which the callee reports. */
static intptr_t *widened(int count, const int *narrow) {
    intptr_t *wide = count > 0 ? malloc(count * sizeof *wide) : NULL;
    for (int at = 0; wide && at < count; at++) wide[at] = narrow[at];
    return wide;
}

static Datatype *all_in_c(int count, const int *types) {
    Datatype *all = count > 0 ? malloc(count * sizeof *all) : NULL;
    for (int at = 0; all && at < count; at++) all[at] = in_c(types[at]);
    return all;
}

static int make_struct(int count, const int *lengths, const intptr_t *places, const int *types,
                       int *made) {
    Datatype *all = all_in_c(count, types), type;
    int error = PMPI_Type_create_struct(count, lengths, places, all, &type);
    free(all);
    if (!error) *made = OURS(MPI_Type_c2f)(type);
    return error;
}

PROCEDURE(mpi_type_create_struct, MPI_TYPE_CREATE_STRUCT, int *count, int *lengths,
          intptr_t *places, int *types, int *made, int *ierror) {
    *ierror = make_struct(*count, lengths, places, types, made);
}

PROCEDURE(mpi_type_struct, MPI_TYPE_STRUCT, int *count, int *lengths, int *places, int *types,
          int *made, int *ierror) {
    intptr_t *wide = widened(*count, places);
    *ierror = make_struct(*count, lengths, wide, types, made);
    free(wide);
}

PROCEDURE(mpi_type_hindexed, MPI_TYPE_HINDEXED, int *count, int *lengths, int *places, int *old,
          int *made, int *ierror) {
    intptr_t *wide = widened(*count, places);
    Datatype type;
    *ierror = OURS(MPI_Type_create_hindexed)(*count, lengths, wide, in_c(*old), &type);
    free(wide);
    if (!*ierror) *made = OURS(MPI_Type_c2f)(type);
}

PROCEDURE(mpi_type_hvector, MPI_TYPE_HVECTOR, int *count, int *length, int *stride, int *old,
          int *made, int *ierror) {
    Datatype type;
    *ierror = OURS(MPI_Type_create_hvector)(*count, *length, *stride, in_c(*old), &type);
    if (!*ierror) *made = OURS(MPI_Type_c2f)(type);
}

#define BOUND(lower, upper, in_c_too)                                                              \
    PROCEDURE(lower, upper, int *type, int *bytes, int *ierror) {                                  \
        intptr_t wide = 0;                                                                         \
        *ierror = in_c_too(in_c(*type), &wide);                                                    \
        *bytes = wide;                                                                             \
    }

BOUND(mpi_type_extent, MPI_TYPE_EXTENT, PMPI_Type_extent)
BOUND(mpi_type_lb, MPI_TYPE_LB, PMPI_Type_lb)
BOUND(mpi_type_ub, MPI_TYPE_UB, PMPI_Type_ub)

/* It keeps the low 32 bits, so only the difference of two near addresses means anything. */
PROCEDURE(mpi_address, MPI_ADDRESS, void *location, int *address, int *ierror) {
    *address = (intptr_t)location;
    *ierror = 0;
}

void mpi_conversion_fn_null_(void), __mpi_f08_callbacks_MOD_mpi_conversion_fn_null(void);

/* Takes a pair of addresses for each sentinel, in the order of `Sentinel` in src/mpi/fortran. */
void OURS(sentinels)(void *const addresses[][2]);
