/* The entry points that pass a long double by value, which Rust cannot. */

#pragma GCC visibility push(hidden)

#define DEFAULT_CONTEXT ((void *)1)

/* Defined in long_double.rs. */
typedef void transfer(void *ctx, long double *dest, const long double *source, int pe);
extern transfer *const farside_long_double_p, *const farside_long_double_g;

void farside_shmem_ctx_longdouble_p(void *ctx, long double *dest, long double value, int pe) {
    farside_long_double_p(ctx, dest, &value, pe);
}

long double farside_shmem_ctx_longdouble_g(void *ctx, const long double *source, int pe) {
    long double value;
    farside_long_double_g(ctx, &value, source, pe);
    return value;
}

void farside_shmem_longdouble_p(long double *dest, long double value, int pe) {
    farside_shmem_ctx_longdouble_p(DEFAULT_CONTEXT, dest, value, pe);
}

long double farside_shmem_longdouble_g(const long double *source, int pe) {
    return farside_shmem_ctx_longdouble_g(DEFAULT_CONTEXT, source, pe);
}
