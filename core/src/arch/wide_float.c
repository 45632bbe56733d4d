/* Arithmetic on the two floating-point types that Rust lacks. Values pass by pointer, at any
 * alignment, and a result overwrites only its significant bytes. */

#include <float.h>
#include <string.h>

#if LDBL_MANT_DIG == 113
typedef long double binary128;
#define LONG_DOUBLE_BYTES 16
#elif LDBL_MANT_DIG == 64
typedef __float128 binary128;
#define LONG_DOUBLE_BYTES 10
#else
#error "long double is neither x87 extended nor binary128"
#endif

#define LOAD(type, name, from) type name; memcpy(&name, from, sizeof name)

#define BINARY(name, type, bytes, op)                                                              \
    void name(void *target, const void *operand) {                                                 \
        LOAD(type, a, target);                                                                     \
        LOAD(type, b, operand);                                                                    \
        a = a op b;                                                                                \
        memcpy(target, &a, bytes);                                                                 \
    }

#define CONVERT(name, to_type, bytes, from_type)                                                   \
    void name(void *to, const void *from) {                                                        \
        LOAD(from_type, value, from);                                                              \
        to_type result = (to_type)value;                                                           \
        memcpy(to, &result, bytes);                                                                \
    }

#define FAMILY(prefix, type, bytes)                                                                \
    BINARY(prefix##_add, type, bytes, +)                                                           \
    BINARY(prefix##_subtract, type, bytes, -)                                                      \
    BINARY(prefix##_multiply, type, bytes, *)                                                      \
    CONVERT(prefix##_from_double, type, bytes, double)                                             \
    /* -1, 0 or 1, or 2 if the two are unordered. */                                               \
    int prefix##_compare(const void *left, const void *right) {                                    \
        LOAD(type, a, left);                                                                       \
        LOAD(type, b, right);                                                                      \
        return a < b ? -1 : a == b ? 0 : a > b ? 1 : 2;                                            \
    }

FAMILY(farside_long_double, long double, LONG_DOUBLE_BYTES)
FAMILY(farside_binary128, binary128, 16)
CONVERT(farside_long_double_to_binary128, binary128, 16, long double)
CONVERT(farside_long_double_from_binary128, long double, LONG_DOUBLE_BYTES, binary128)
