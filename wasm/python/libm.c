/* Defined here, so that the linker does not take musl's. */
#include "../libm.h"

#define FROM_GLIBC(name) __attribute__((import_module("libm"), import_name(#name)))

#define UNARY(name)                                 \
    FROM_GLIBC(name) double glibc_##name(double x); \
    double name(double x)                           \
    {                                               \
        return glibc_##name(x);                     \
    }

#define BINARY(name)                                          \
    FROM_GLIBC(name) double glibc_##name(double x, double y); \
    double name(double x, double y)                           \
    {                                                         \
        return glibc_##name(x, y);                            \
    }

LIBM_UNARY(UNARY)
LIBM_BINARY(BINARY)
