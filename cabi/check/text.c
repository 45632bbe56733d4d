/* The functions of C's and Fortran's libraries that read or write the program's strings and streams.
   The linker leads the program's calls to each `__wrap_`. */
#include "hooks.h"

#include <printf.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define LOAD(start, len) note_range(start, len, false, CALLER)
#define STORE(start, len) note_range(start, len, true, CALLER)
/* Defines the hook of `name`. Its accesses may depend on the `result`. */
#define WRAP(Result, name, parameters, arguments, ...)                                             \
    Result __wrap_##name parameters {                                                              \
        Result result = name arguments;                                                            \
        __VA_ARGS__;                                                                               \
        return result;                                                                             \
    }

typedef const char *Text;

static size_t least(size_t one, size_t other) { return one < other ? one : other; }

/* With its terminator, if that is within the limit. */
static size_t size_within(Text text, size_t limit) { return least(strnlen(text, limit) + 1, limit); }
static size_t size_of(Text text) { return strlen(text) + 1; }

/* The bytes of each that decide their order. */
static size_t compared(Text one, Text other, size_t limit) {
    size_t at = 0;
    while (at < limit && one[at] && one[at] == other[at]) at++;
    return least(at + 1, limit);
}

#define COMPARE(limit) LOAD(one, compared(one, other, limit)), LOAD(other, compared(one, other, limit))
#define COPY(to, len) LOAD(from, len), STORE(to, len)

WRAP(size_t, strlen, (Text text), (text), LOAD(text, result + 1))
WRAP(int, strcmp, (Text one, Text other), (one, other), COMPARE(SIZE_MAX))
WRAP(int, strncmp, (Text one, Text other, size_t limit), (one, other, limit), COMPARE(limit))
WRAP(char *, strchr, (Text text, int byte), (text, byte), LOAD(text, result ? (size_t)(result - text) + 1 : size_of(text)))
WRAP(char *, memchr, (Text text, int byte, size_t len), (text, byte, len), LOAD(text, result ? (size_t)(result - text) + 1 : len))
WRAP(char *, strcpy, (char *to, Text from), (to, from), COPY(to, size_of(from)))
WRAP(char *, stpcpy, (char *to, Text from), (to, from), COPY(to, size_of(from)))
WRAP(char *, strcat, (char *to, Text from), (to, from), COPY(to + strlen(to) - strlen(from), size_of(from)))
WRAP(char *, strncpy, (char *to, Text from, size_t len), (to, from, len), LOAD(from, size_within(from, len)), STORE(to, len))
WRAP(int, puts, (Text text), (text), LOAD(text, size_of(text)))
WRAP(int, fputs, (Text text, FILE *file), (text, file), LOAD(text, size_of(text)))
WRAP(char *, fgets, (char *to, int room, FILE *file), (to, room, file), STORE(to, result ? size_of(to) : 0))
WRAP(size_t, fwrite, (Text from, size_t size, size_t count, FILE *file), (from, size, count, file), LOAD(from, size * result))
WRAP(size_t, fread, (char *to, size_t size, size_t count, FILE *file), (to, size, count, file), STORE(to, size * result))

/* A precision may cut a string anywhere, so only its first byte is noted. */
static void note_strings(Text format, va_list arguments, uintptr_t caller) {
    int types[32];
    size_t count = least(parse_printf_format(format, sizeof types / sizeof *types, types), sizeof types / sizeof *types);
    for (int *type = types; type < types + count; type++) {
        if (*type == PA_STRING) note_range(va_arg(arguments, Text), 1, false, caller);
        else if (*type == (PA_DOUBLE | PA_FLAG_LONG_DOUBLE)) va_arg(arguments, long double);
        else if (*type == PA_DOUBLE) va_arg(arguments, double);
        else va_arg(arguments, Word);
    }
}

#define FORMAT(name, parameters, call, ...)                                                        \
    int __wrap_##name parameters {                                                                 \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        note_strings(format, arguments, CALLER);                                                   \
        va_end(arguments);                                                                         \
        va_start(arguments, format);                                                               \
        int result = call;                                                                         \
        va_end(arguments);                                                                         \
        __VA_ARGS__;                                                                               \
        return result;                                                                             \
    }

FORMAT(printf, (Text format, ...), vprintf(format, arguments))
FORMAT(fprintf, (FILE *file, Text format, ...), vfprintf(file, format, arguments))
FORMAT(sprintf, (char *to, Text format, ...), vsprintf(to, format, arguments), STORE(to, result + 1))
FORMAT(snprintf, (char *to, size_t room, Text format, ...), vsnprintf(to, room, format, arguments), STORE(to, least(result + 1, room)))

/* gfortran's descriptor of an array. Strides count spans, which are bytes. */
struct array {
    char *first;
    size_t offset, element_size;
    int version;
    signed char rank, type;
    short attribute;
    ptrdiff_t span;
    struct {
        ptrdiff_t stride, lower, upper;
    } axes[];
};

/* The bytes from its first element on that have no gap. */
static size_t leading_size(const struct array *array) {
    ptrdiff_t size = array->element_size, count = 1;
    bool has_gap = array->span != size;
    for (int at = 0; at < array->rank; at++) {
        ptrdiff_t len = array->axes[at].upper - array->axes[at].lower + 1;
        if (len <= 0) return 0;
        has_gap |= array->axes[at].stride != count;
        if (!has_gap) count *= len;
    }
    return count * size;
}

/* Fortran's `print` and `write` take their items by address, each with its size. */
#define PRINT(type, start, len) INTERPOSE("libgfortran.so.5", _gfortran_transfer_##type##_write, LOAD(start, len), )
PRINT(integer, (void *)b, (int)c) PRINT(real, (void *)b, (int)c) PRINT(logical, (void *)b, (int)c)
PRINT(complex, (void *)b, 2 * (int)c) PRINT(character, (void *)b, c)
PRINT(array, ((struct array *)b)->first, leading_size((struct array *)b))
