/* The rows of messages, collectives and packing, each with a check of the data that it moved. */
#include "bench.h"

#include <stddef.h>

enum {
    IN_FLIGHT = 64,
    BLOCKS = 4096,
    INDEXED_WORDS = BLOCKS / 4 * (1 + 2 + 3 + 4),
    RECORDS = 4096
};

/* Word 0 carries the iteration's number, and is checked each time. This checks the others. */
static void expect_result(State *s, double factor) {
    for (int i = 1; i < s->words; i++) expect(s->result[i], i < s->count ? factor * (i + 1) : -1);
}

static void round_trip(State *s, long n) {
    if (s->rank != ORIGIN && s->rank != s->target) return;
    int other = s->rank == ORIGIN ? s->target : ORIGIN;
    REPEAT(i) {
        s->source[0] = i + 1;
        if (s->rank == ORIGIN) MPI_Send(s->source, s->count, MPI_DOUBLE, other, 0, MPI_COMM_WORLD);
        MPI_Recv(s->result, s->count, MPI_DOUBLE, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (s->rank != ORIGIN) MPI_Send(s->result, s->count, MPI_DOUBLE, other, 0, MPI_COMM_WORLD);
        expect(s->result[0], i + 1);
    }
}

static void check_round_trip(State *s) {
    if (s->rank == ORIGIN) expect_result(s, 1);
}

/* An iteration is one message. The target acknowledges each IN_FLIGHT of them. */
static void isend(State *s, long n) {
    if (s->rank != ORIGIN && s->rank != s->target) return;
    MPI_Request requests[IN_FLIGHT];
    for (long first = s->done, left = n; left > 0; first += IN_FLIGHT, left -= IN_FLIGHT) {
        int count = left < IN_FLIGHT ? left : IN_FLIGHT;
        for (int i = 0; i < count; i++) {
            s->source[i] = first + i;
            if (s->rank == ORIGIN)
                MPI_Isend(s->source + i, 1, MPI_DOUBLE, s->target, 0, MPI_COMM_WORLD, requests + i);
            else MPI_Irecv(s->result + i, 1, MPI_DOUBLE, ORIGIN, 0, MPI_COMM_WORLD, requests + i);
        }
        MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
        if (s->rank == ORIGIN) {
            MPI_Recv(0, 0, MPI_BYTE, s->target, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        } else {
            MPI_Send(0, 0, MPI_BYTE, ORIGIN, 1, MPI_COMM_WORLD);
            for (int i = 0; i < count; i++) expect(s->result[i], first + i);
        }
    }
}

static void barrier(State *s, long n) {
    REPEAT(i) MPI_Barrier(MPI_COMM_WORLD);
}

static void allreduce(State *s, long n) {
    REPEAT(i) {
        s->source[0] = i + 1;
        MPI_Allreduce(s->source, s->result, s->count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        expect(s->result[0], (i + 1.0) * s->size);
    }
}

static void check_allreduce(State *s) { expect_result(s, s->size); }

static void broadcast(State *s, long n) {
    double *buffer = s->rank == ORIGIN ? s->source : s->result;
    REPEAT(i) {
        s->source[0] = i + 1;
        MPI_Bcast(buffer, s->count, MPI_DOUBLE, ORIGIN, MPI_COMM_WORLD);
        expect(buffer[0], i + 1);
    }
}

static void check_broadcast(State *s) {
    if (s->rank != ORIGIN) expect_result(s, 1);
}

static void pack(State *s, long n, int count, MPI_Datatype type) {
    REPEAT(i) {
        int position = 0;
        s->source[0] = i + 1;
        MPI_Pack(s->source, count, type, s->result, s->words * 8, &position, MPI_COMM_WORLD);
        expect(position, s->count * 8);
    }
}

/* Unpacks word by word, since the packed form is the library's own affair. */
static double next_packed(State *s, int *position) {
    double word;
    MPI_Unpack(s->result, s->words * 8, position, &word, 1, MPI_DOUBLE, MPI_COMM_WORLD);
    return word;
}

/* Blocks of 1 to 4 words with gaps of 1 to 4, in an order that does not repeat. */
static void irregular_blocks(int *lengths, int *starts) {
    uint32_t random = 1;
    for (int i = 0, next = 0, turn = 0; i < BLOCKS; i++) {
        random = random * 1664525 + 1013904223;
        if (i % 4 == 0) turn = random >> 28 & 3;
        lengths[i] = 1 + (i % 4 ^ turn);
        starts[i] = next;
        next += lengths[i] + 1 + (random >> 30);
    }
}

static void pack_indexed(State *s, long n) {
    static MPI_Datatype type = MPI_DATATYPE_NULL;
    if (type == MPI_DATATYPE_NULL) {
        int lengths[BLOCKS], starts[BLOCKS];
        irregular_blocks(lengths, starts);
        MPI_Type_indexed(BLOCKS, lengths, starts, MPI_DOUBLE, &type);
        MPI_Type_commit(&type);
    }
    pack(s, n, 1, type);
}

static void check_pack_indexed(State *s) {
    int lengths[BLOCKS], starts[BLOCKS], position = 0;
    irregular_blocks(lengths, starts);
    for (int i = 0; i < BLOCKS; i++)
        for (int j = 0; j < lengths[i]; j++)
            expect(next_packed(s, &position), s->source[starts[i] + j]);
}

/* Two fields of each record in an array. */
typedef struct {
    double position[3], velocity[3], charge, mass;
} Particle;

static void pack_struct(State *s, long n) {
    static MPI_Datatype type = MPI_DATATYPE_NULL;
    if (type == MPI_DATATYPE_NULL) {
        MPI_Aint offsets[] = {offsetof(Particle, position), offsetof(Particle, charge)};
        MPI_Datatype fields, types[] = {MPI_DOUBLE, MPI_DOUBLE};
        MPI_Type_create_struct(2, (int[]){3, 1}, offsets, types, &fields);
        MPI_Type_create_resized(fields, 0, sizeof(Particle), &type);
        MPI_Type_commit(&type);
        MPI_Type_free(&fields);
    }
    pack(s, n, RECORDS, type);
}

static void check_pack_struct(State *s) {
    int position = 0;
    for (const Particle *p = (Particle *)s->source, *end = p + RECORDS; p < end; p++) {
        for (int i = 0; i < 3; i++) expect(next_packed(s, &position), p->position[i]);
        expect(next_packed(s, &position), p->charge);
    }
}

/* A row with no check of its own either checks each iteration or moves no data. */
const Row MESSAGE_ROWS[] = {
    {"round-trip", SIZED, 0, round_trip, check_round_trip},
    {"isend-8", 0, 1, isend, 0},
    {"barrier", 0, 0, barrier, 0},
    {"allreduce", SIZED, 0, allreduce, check_allreduce},
    {"broadcast", SIZED, 0, broadcast, check_broadcast},
    {"pack-indexed", 0, INDEXED_WORDS, pack_indexed, check_pack_indexed},
    {"pack-struct", 0, RECORDS * 4, pack_struct, check_pack_struct},
    {0},
};
