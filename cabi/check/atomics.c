/* The hooks for atomics, which have to perform them. Each orders threads whatever its memory order. */
#include "hooks.h"

static char fences;

void __tsan_atomic_thread_fence(int order) {
    release((Word)&fences);
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    acquire((Word)&fences);
}

void __tsan_atomic_signal_fence(int order) {}

#define UPDATE(bits, T, name, new)                                                                 \
    T __tsan_atomic##bits##_##name(volatile T *at, T operand, int order) {                         \
        note_flag(at, sizeof *at, true, CALLER);                                                   \
        T old = *at;                                                                               \
        for (T found; (found = __sync_val_compare_and_swap(at, old, new)) != old;) old = found;    \
        note_flag(at, sizeof *at, false, CALLER);                                                  \
        return old;                                                                                \
    }

#define COMPARE(bits, T, name, Result, Expected, expected_value, result)                           \
    Result __tsan_atomic##bits##_compare_exchange_##name(volatile T *at, Expected expected, T new, \
                                                         int order, int failure_order) {           \
        note_flag(at, sizeof *at, true, CALLER);                                                   \
        T wanted = expected_value, old = __sync_val_compare_and_swap(at, wanted, new);             \
        note_flag(at, sizeof *at, false, CALLER);                                                  \
        return result;                                                                             \
    }

#define ATOMICS(bits, T, load)                                                                     \
    T __tsan_atomic##bits##_load(volatile T *at, int order) {                                      \
        T value = load;                                                                            \
        note_flag(at, sizeof *at, false, CALLER);                                                  \
        return value;                                                                              \
    }                                                                                              \
    UPDATE(bits, T, store, operand)                                                                \
    UPDATE(bits, T, exchange, operand)                                                             \
    UPDATE(bits, T, fetch_add, old + operand)                                                      \
    UPDATE(bits, T, fetch_sub, old - operand)                                                      \
    UPDATE(bits, T, fetch_and, old & operand)                                                      \
    UPDATE(bits, T, fetch_or, old | operand)                                                       \
    UPDATE(bits, T, fetch_xor, old ^ operand)                                                      \
    UPDATE(bits, T, fetch_nand, ~(old & operand))                                                  \
    COMPARE(bits, T, val, T, T, expected, old)                                                     \
    COMPARE(bits, T, strong, int, T *, *expected, old == wanted || (*expected = old, 0))           \
    COMPARE(bits, T, weak, int, T *, *expected, old == wanted || (*expected = old, 0))

#define LOAD __atomic_load_n(at, __ATOMIC_SEQ_CST)
ATOMICS(8, uint8_t, LOAD)
ATOMICS(16, uint16_t, LOAD)
ATOMICS(32, uint32_t, LOAD)
ATOMICS(64, uint64_t, LOAD)
ATOMICS(128, __uint128_t, __sync_val_compare_and_swap(at, 0, 0))
