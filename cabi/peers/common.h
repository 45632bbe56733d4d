/* What MPICH's and Open MPI's libraries have beyond the standard ABI: the functions that MPI 3
 * removed. The including file defines OURS, Datatype, LB and UB. */
#include <stdint.h>
#include <stdlib.h>

/* Defines a function under its profiling name and its plain one. */
#define ENTRY(name, ...)                                                                           \
    int name(__VA_ARGS__) __attribute__((alias("P" #name)));                                       \
    int P##name(__VA_ARGS__)

int OURS(MPI_Type_create_resized)(Datatype, intptr_t, intptr_t, Datatype *);
int OURS(MPI_Type_create_struct)(int, const int *, const intptr_t *, const Datatype *, Datatype *);
int OURS(MPI_Type_free)(Datatype *);
int OURS(MPI_Type_get_extent)(Datatype, intptr_t *, intptr_t *);

ENTRY(MPI_Type_extent, Datatype type, intptr_t *extent) {
    intptr_t lower;
    return OURS(MPI_Type_get_extent)(type, &lower, extent);
}

ENTRY(MPI_Type_lb, Datatype type, intptr_t *lower) {
    intptr_t extent;
    return OURS(MPI_Type_get_extent)(type, lower, &extent);
}

ENTRY(MPI_Type_ub, Datatype type, intptr_t *upper) {
    intptr_t lower;
    int error = OURS(MPI_Type_get_extent)(type, &lower, upper);
    if (!error) *upper += lower;
    return error;
}

/* MPI_LB and MPI_UB are no datatypes of ours: a struct is made without them, and then resized. */
ENTRY(MPI_Type_create_struct, int count, const int *lengths, const intptr_t *places,
      const Datatype *types, Datatype *made) {
    int markers = 0;
    for (int at = 0; types && lengths && places && at < count; at++)
        markers += types[at] == LB || types[at] == UB;
    /* Without the memory, the markers are reported as invalid datatypes. */
    intptr_t *kept_places =
        markers ? malloc(count * (sizeof *places + sizeof *types + sizeof *lengths)) : NULL;
    if (!kept_places) return OURS(MPI_Type_create_struct)(count, lengths, places, types, made);

    Datatype *kept_types = (Datatype *)(kept_places + count);
    int *kept_lengths = (int *)(kept_types + count), kept = 0;
    intptr_t lower = INTPTR_MAX, upper = INTPTR_MIN;
    for (int at = 0; at < count; at++) {
        if (types[at] == LB) {
            if (lengths[at] && places[at] < lower) lower = places[at];
        } else if (types[at] == UB) {
            if (lengths[at] && places[at] > upper) upper = places[at];
        } else {
            kept_lengths[kept] = lengths[at];
            kept_places[kept] = places[at];
            kept_types[kept++] = types[at];
        }
    }
    Datatype data;
    int error = OURS(MPI_Type_create_struct)(kept, kept_lengths, kept_places, kept_types, &data);
    free(kept_places);
    if (error) return error;
    intptr_t data_lower, data_extent;
    OURS(MPI_Type_get_extent)(data, &data_lower, &data_extent);
    if (lower == INTPTR_MAX) lower = data_lower;
    if (upper == INTPTR_MIN) upper = data_lower + data_extent;
    error = OURS(MPI_Type_create_resized)(data, lower, upper - lower, made);
    OURS(MPI_Type_free)(&data);
    return error;
}

#define ALIAS(name, target) extern __typeof__(target) name __attribute__((alias(#target)))

ALIAS(MPI_Type_struct, PMPI_Type_create_struct);
ALIAS(PMPI_Type_struct, PMPI_Type_create_struct);

/* MPI_COMM_DUP_FN and its like. It ignores the handle, whose kind varies. */
static int duplicate(intptr_t object, int key, void *state, void *value, void **copy, int *flag) {
    *copy = value;
    *flag = 1;
    return 0;
}

/* Farside takes no buffer in a GPU's memory. */
ENTRY(MPIX_Query_cuda_support, void) { return 0; }
