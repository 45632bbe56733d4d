/* A benchmark whose operations are drawn from a seed, so that no library can be tuned to them. */
#ifndef DRAWN_H
#define DRAWN_H

#include <mpi.h>
#include <stddef.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))
#define ONE_OF(array) (&(array)[below(COUNT_OF(array))])

/* One kind of operation. It keeps what it has drawn in its own file. */
typedef struct {
    /* Draws, describes, and returns the class that the figure counts in. It makes no MPI call. */
    const char *(*draw)(void);
    void (*set_up)(void);
    void (*run)(long iterations);
    /* Checks the data and frees. */
    void (*tear_down)(void);
} Family;

extern const Family ONE_SIDED, MESSAGES, COLLECTIVES, CONSTRUCTORS;
extern int rank, size;

/* Every rank draws the same numbers. */
int below(int limit);
/* Evenly spread over the logarithms. */
int between(int least, int most);
/* Adds to the description of the draw. */
void describe(const char *format, ...) __attribute__((format(printf, 1, 2)));
void require(int holds, const char *what);
/* Touched heap memory, with every byte set to `fill`. */
char *filled(size_t bytes, int fill);
/* The world, or half of the time a duplicate, which `release` frees. */
MPI_Comm draw_communicator(void);
void release(MPI_Comm comm);

typedef enum { INTEGER, REAL, COMPLEX } Arithmetic;
typedef struct {
    const char *name;
    MPI_Datatype type;
    int bytes;
    Arithmetic arithmetic;
} Element;

typedef enum { CONTIGUOUS, VECTOR, INDEXED, SUBARRAY, STRUCT } Pattern;
/* Where the elements of a buffer lie. */
typedef struct {
    Element element;
    Pattern pattern;
    int blocks, block, stride; /* the last two in elements */
    /* Set by `commit`. */
    MPI_Datatype type;
    int count;
} Layout;

Element draw_element(void);
/* An operation for which any bytes that `filled` gives are ordinary operands. */
MPI_Op draw_op(Element element);
/* About so many bytes. */
Layout draw_layout(Element element, int bytes, int may_mix_types);
/* The same with gaps, for at least two elements. */
Layout draw_scattered(Element element, int bytes, int may_mix_types);
Layout contiguous(Element element, int elements);
void commit(Layout *layout);
void discard(Layout *layout);
int bytes_of(Layout layout);
size_t span_of(Layout layout);
/* Whether the layout's bytes are `inside`, and the other bytes of its span `outside`. */
int holds(Layout layout, const char *memory, int inside, int outside);

#endif
