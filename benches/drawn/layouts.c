/* Elements, operations and datatypes. */
#include "drawn.h"

#include <stdlib.h>
#include <string.h>

Element draw_element(void) {
    const Element elements[] = {
        {"char", MPI_UNSIGNED_CHAR, 1, INTEGER}, {"short", MPI_SHORT, 2, INTEGER},
        {"int", MPI_INT, 4, INTEGER},            {"long", MPI_LONG, 8, INTEGER},
        {"uint64", MPI_UINT64_T, 8, INTEGER},    {"float", MPI_FLOAT, 4, REAL},
        {"double", MPI_DOUBLE, 8, REAL},         {"complex", MPI_C_DOUBLE_COMPLEX, 16, COMPLEX},
    };
    return *ONE_OF(elements);
}

MPI_Op draw_op(Element element) {
    const char *names[] = {"sum", "sum", "max", "min", "xor", "or"};
    const MPI_Op ops[] = {MPI_SUM, MPI_SUM, MPI_MAX, MPI_MIN, MPI_BXOR, MPI_BOR};
    int index = below((int[]){[INTEGER] = 6, [REAL] = 4, [COMPLEX] = 1}[element.arithmetic]);
    describe(" %s", names[index]);
    return ops[index];
}

Layout contiguous(Element element, int elements) {
    return (Layout){element, CONTIGUOUS, 1, elements, elements, element.type, elements};
}

Layout draw_scattered(Element element, int bytes, int may_mix_types) {
    const char *names[] = {"", "vector", "indexed", "subarray", "struct"};
    int elements = bytes / element.bytes;
    Layout layout = contiguous(element, elements);
    layout.pattern = 1 + below(may_mix_types ? 4 : 3);
    int longest = layout.pattern == STRUCT ? 4 : 64;
    layout.block = below(2) ? 1 : between(1, elements / 2 < longest ? elements / 2 : longest);
    if (layout.pattern == STRUCT) layout.block++;
    layout.blocks = elements / layout.block;
    layout.stride = layout.block + between(1, 2 * layout.block + 2);
    describe(" %d x %d %s, %s", layout.blocks, layout.block, element.name, names[layout.pattern]);
    return layout;
}

Layout draw_layout(Element element, int bytes, int may_mix_types) {
    int elements = bytes < element.bytes ? 1 : bytes / element.bytes;
    if (elements > 1 && below(5) < 2) return draw_scattered(element, bytes, may_mix_types);
    describe(" %d %s", elements, element.name);
    return contiguous(element, elements);
}

/* In elements. Indexed blocks are unevenly spaced, in a way that does not repeat. */
static int start_of(Layout layout, int block) {
    unsigned jitter = (block * 2654435761u >> 16) % (layout.stride - layout.block + 1);
    return block * layout.stride + (layout.pattern == INDEXED ? jitter : 0);
}

/* A struct is one element, a hole as long, and the rest of the block as bytes. */
static MPI_Datatype record(Layout layout) {
    MPI_Aint each = layout.element.bytes;
    MPI_Datatype fields, padded;
    MPI_Type_create_struct(2, (int[]){1, (layout.block - 1) * each}, (MPI_Aint[]){0, 2 * each},
                           (MPI_Datatype[]){layout.element.type, MPI_BYTE}, &fields);
    MPI_Type_create_resized(fields, 0, layout.stride * each, &padded);
    MPI_Type_free(&fields);
    return padded;
}

void commit(Layout *layout) {
    Layout it = *layout;
    MPI_Datatype old = it.element.type, *type = &layout->type;
    if (it.pattern == CONTIGUOUS) return;
    layout->count = it.pattern == STRUCT ? it.blocks : 1;
    if (it.pattern == STRUCT) *type = record(it);
    if (it.pattern == VECTOR) MPI_Type_vector(it.blocks, it.block, it.stride, old, type);
    if (it.pattern == SUBARRAY)
        MPI_Type_create_subarray(2, (int[]){it.blocks, it.stride}, (int[]){it.blocks, it.block},
                                 (int[]){0, 0}, MPI_ORDER_C, old, type);
    if (it.pattern == INDEXED) {
        int *starts = (int *)filled(it.blocks * sizeof(int), 0);
        for (int block = 0; block < it.blocks; block++) starts[block] = start_of(it, block);
        MPI_Type_create_indexed_block(it.blocks, it.block, starts, old, type);
        free(starts);
    }
    MPI_Type_commit(type);
}

void discard(Layout *layout) {
    if (layout->pattern != CONTIGUOUS) MPI_Type_free(&layout->type);
}

int bytes_of(Layout layout) { return layout.blocks * layout.block * layout.element.bytes; }

size_t span_of(Layout layout) {
    return (size_t)layout.blocks * layout.stride * layout.element.bytes;
}

int holds(Layout layout, const char *memory, int inside, int outside) {
    size_t each = layout.element.bytes;
    char *expected = filled(span_of(layout), outside);
    for (int block = 0; block < layout.blocks; block++) {
        char *start = expected + start_of(layout, block) * each;
        memset(start, inside, (layout.block + (layout.pattern == STRUCT)) * each);
        if (layout.pattern == STRUCT) memset(start + each, outside, each);
    }
    int are_equal = !memcmp(memory, expected, span_of(layout));
    free(expected);
    return are_equal;
}
