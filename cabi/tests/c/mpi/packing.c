/* MPI_Pack and external32. */
#include <wchar.h>

#include "test.h"

/* One item has exactly these portable bytes, and comes back from them unchanged. */
#define PORTABLE(type, datatype, value, bytes)                                                     \
    do {                                                                                           \
        type item = value, back = 0;                                                               \
        char packed[sizeof bytes - 1];                                                             \
        MPI_Aint len, position = 0;                                                                \
        MPI_Pack_external_size("external32", 1, datatype, &len);                                   \
        CHECK_EQ(len, sizeof packed);                                                              \
        MPI_Pack_external("external32", &item, 1, datatype, packed, len, &position);               \
        CHECK(position == len && !memcmp(packed, bytes, len));                                     \
        position = 0;                                                                              \
        MPI_Unpack_external("external32", packed, len, &position, &back, 1, datatype);             \
        CHECK(position == len && back == item);                                                    \
    } while (0)

static void portable_bytes(void) {
    PORTABLE(short, MPI_SHORT, 0x0102, "\1\2");
    PORTABLE(long, MPI_LONG, -2, "\xff\xff\xff\xfe");
    PORTABLE(unsigned long, MPI_UNSIGNED_LONG, 0xfffffffe, "\xff\xff\xff\xfe");
    PORTABLE(int64_t, MPI_INT64_T, 1, "\0\0\0\0\0\0\0\1");
    PORTABLE(wchar_t, MPI_WCHAR, 0xfeff, "\xfe\xff");
    PORTABLE(float _Complex, MPI_C_FLOAT_COMPLEX, 1.0f - 2.0fi, "\x3f\x80\0\0\xc0\0\0\0");
    PORTABLE(long double, MPI_LONG_DOUBLE, -1.5L, "\xbf\xff\x80\0\0\0\0\0\0\0\0\0\0\0\0\0");
}

enum { RECORDS = 3, PAIRS = 500 };

static struct record {
    char letter;
    struct { long value; int index; } pairs[PAIRS];
} records[RECORDS], copies[RECORDS];

/* From MPI_BOTTOM, through both forms, and into zeroed memory whose padding must stay zero. */
static void round_trips(void) {
    for (int r = 0; r < RECORDS; r++) {
        records[r].letter = 'a' + r;
        for (int i = 0; i < PAIRS; i++) {
            records[r].pairs[i].value = -i * r;
            records[r].pairs[i].index = i;
        }
    }
    MPI_Datatype record, absolute;
    MPI_Aint address, offsets[] = {0, __builtin_offsetof(struct record, pairs)};
    MPI_Type_create_struct(2, (int[]){1, PAIRS}, offsets, (MPI_Datatype[]){MPI_CHAR, MPI_LONG_INT},
                           &record);
    MPI_Get_address(records, &address);
    MPI_Type_create_hindexed_block(1, RECORDS, &address, record, &absolute);
    MPI_Type_commit(&record);
    MPI_Type_commit(&absolute);

    static char packed[sizeof records];
    int len, end = 1, position = 1;
    MPI_Pack_size(1, absolute, WORLD, &len);
    MPI_Pack(MPI_BOTTOM, 1, absolute, packed, sizeof packed, &end, WORLD);
    CHECK(len == RECORDS * (1 + 12 * PAIRS) && end == 1 + len);
    MPI_Unpack(packed, end, &position, copies, RECORDS, record, WORLD);
    CHECK(position == end && !memcmp(copies, records, sizeof records));

    MPI_Aint written = 0, read = 0;
    memset(copies, 0, sizeof copies);
    MPI_Pack_external("external32", MPI_BOTTOM, 1, absolute, packed, sizeof packed, &written);
    CHECK_EQ(written, RECORDS * (1 + 8 * PAIRS));
    MPI_Unpack_external("external32", packed, written, &read, copies, RECORDS, record);
    CHECK(read == written && !memcmp(copies, records, sizeof records));
    MPI_Type_free(&record);
    MPI_Type_free(&absolute);
}

static void misuse(void) {
    int items[2] = {1, 2}, packed[2] = {0, 0}, position = 1;
    MPI_Aint len;
    FAILS(MPI_Pack(items, 2, MPI_INT, packed, 8, &position, WORLD), MPI_ERR_TRUNCATE);
    FAILS(MPI_Unpack(packed, 8, &position, items, 2, MPI_INT, WORLD), MPI_ERR_TRUNCATE);
    FAILS(MPI_Pack(NULL, 1, MPI_INT, packed, 8, &position, WORLD), MPI_ERR_BUFFER);
    FAILS(MPI_Pack(items, 1, MPI_INT, NULL, 8, &position, WORLD), MPI_ERR_BUFFER);
    FAILS(MPI_Pack_external_size("native", 1, MPI_INT, &len), MPI_ERR_UNSUPPORTED_DATAREP);
    CHECK(position == 1 && packed[0] == 0 && items[0] == 1);
    FAILS(MPI_Pack(NULL, 0, MPI_INT, NULL, 0, &position, WORLD), MPI_SUCCESS);
}

int main(void) {
    start();
    portable_bytes();
    round_trips();
    return_errors();
    misuse();
    return MPI_Finalize();
}
