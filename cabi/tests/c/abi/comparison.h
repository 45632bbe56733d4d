/* The opening of the generated program that compares two headers. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>

#include "check.h"

#define SAME(ours, theirs)                                                                         \
    CHECK(ours == theirs && __builtin_types_compatible_p(typeof(ours), typeof(theirs)))
