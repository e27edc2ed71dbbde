/* Defined here, so that the linker does not take musl's. */
#include "../libm.h"

#include <errno.h>
#include <math.h>

#define FROM_GLIBC(name) __attribute__((import_module("libm"), import_name(#name)))

FROM_GLIBC(fault) enum libm_fault glibc_fault(void);

/* Python makes exceptions of errno, which musl never sets. A normal result has none to fetch. */
static double with_errno(double result)
{
    enum libm_fault fault = isnormal(result) ? LIBM_NO_FAULT : glibc_fault();
    if (fault != LIBM_NO_FAULT)
        errno = fault == LIBM_DOMAIN ? EDOM : ERANGE;
    return result;
}

#define UNARY(name)                                 \
    FROM_GLIBC(name) double glibc_##name(double x); \
    double name(double x)                           \
    {                                               \
        return with_errno(glibc_##name(x));         \
    }

#define BINARY(name)                                          \
    FROM_GLIBC(name) double glibc_##name(double x, double y); \
    double name(double x, double y)                           \
    {                                                         \
        return with_errno(glibc_##name(x, y));                \
    }

LIBM_UNARY(UNARY)
LIBM_BINARY(BINARY)
