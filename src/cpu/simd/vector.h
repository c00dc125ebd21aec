/* Vector operations for the files named *.simd.c (see cpu/runtime/isa.h).
 *
 * A Vector has LANES values of type Real, and takes the operators + - * /, also with a Real on one
 * side. No pointer needs more than its element's alignment. This file has what the compiler maps
 * well to any instruction set. Each of those defines the rest:
 *
 *     VECTOR_REGISTERS
 *     vec_fma(a, b, c)                     a * b + c
 *     vec_load_part(p, n)                  n in [0, LANES] values, then zeros; reads no others
 *     vec_store_part(p, v, n)              AVX2 and AVX-512 have these two; the others share them
 *
 * and for float, on n in [0, LANES] values, with rounding to the nearest and on a tie to the even:
 *
 *     vec_load_float16(p, n), vec_store_float16(p, v, n), and the same for bfloat16 */
#ifndef FAL_CPU_SIMD_VECTOR_H
#define FAL_CPU_SIMD_VECTOR_H

#include "cpu/runtime/isa.h"
#include "cpu/runtime/prefetch.h"

#include <string.h>

/* For functions whose arguments must become constants, and loops whose arrays must be registers.
 * A sanitizer would take minutes to instrument all those copies, and see nothing new in them. */
#if defined(SIMD_COMPACT)
#define INLINE static inline
#define UNROLL
#elif defined(__clang__)
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("clang loop unroll(full)")
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")
#endif

#ifdef SIMD_DOUBLE
typedef double Real;
typedef int64_t LaneNumber;
#define REAL_TYPE FAL_FLOAT64
#define SIMD_NAME_REAL(name) name##_double
#else
typedef float Real;
typedef int32_t LaneNumber;
#define REAL_TYPE FAL_FLOAT32
#define SIMD_NAME_REAL(name) name##_float
#endif

#if defined(SIMD_AVX512) || defined(SIMD_MODEL)
#define VECTOR_BYTES 64
#elif defined(SIMD_AVX2)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

typedef Real Vector __attribute__((vector_size(VECTOR_BYTES)));
typedef Real VectorInMemory __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));
typedef LaneNumber LaneNumbers __attribute__((vector_size(VECTOR_BYTES)));

enum { LANES = VECTOR_BYTES / sizeof(Real) };

INLINE Vector vec_zero(void)
{
    return (Vector){0};
}

INLINE Vector vec_broadcast(Real value)
{
    return value - vec_zero(); /* a sum would lose the sign of -0 */
}

INLINE Vector vec_load(const Real *from)
{
    return *(const VectorInMemory *)from;
}

INLINE void vec_store(Real *to, Vector values)
{
    *(VectorInMemory *)to = values;
}

/* For a loaded vector with several uses. GCC would load it again as an operand of each. */
INLINE Vector vec_in_register(Vector values)
{
#if defined(SIMD_AVX2) || defined(SIMD_AVX512)
    __asm__("" : "+v"(values));
#endif
    return values;
}

/* a < b ? then : otherwise, so the latter for a NaN. */
INLINE Vector vec_if_less(Vector a, Vector b, Vector then, Vector otherwise)
{
    const LaneNumbers less = (LaneNumbers)(a < b);
    return (Vector)((less & (LaneNumbers)then) | (~less & (LaneNumbers)otherwise));
}

/* `values`, but zero where `test` is. */
INLINE Vector vec_unless_zero(Vector test, Vector values)
{
    return (Vector)((LaneNumbers)(test != vec_zero()) & (LaneNumbers)values);
}

INLINE bool vec_has_nan(Vector values)
{
    typedef uint64_t Words __attribute__((vector_size(VECTOR_BYTES)));
    const Words unordered = (Words)(values != values); /* NOLINT(misc-redundant-expression) */
    uint64_t any = 0;
    UNROLL
    for (int i = 0; i < VECTOR_BYTES / 8; i++)
        any |= unordered[i];
    return any != 0;
}

#if !defined(SIMD_AVX2) && !defined(SIMD_AVX512)
INLINE Vector vec_load_part(const Real *from, int count)
{
    Vector values = vec_zero();
    UNROLL
    for (int i = 0; i < LANES; i++)
        if (i < count)
            values[i] = from[i];
    return values;
}

INLINE void vec_store_part(Real *to, Vector values, int count)
{
    UNROLL
    for (int i = 0; i < LANES; i++)
        if (i < count)
            to[i] = values[i];
}
#endif

#if defined(SIMD_AVX512)
#include "cpu/simd/avx512.h"
#define SIMD_NAME(name) SIMD_NAME_REAL(name##_avx512)
#elif defined(SIMD_AVX2)
#include "cpu/simd/avx2.h"
#define SIMD_NAME(name) SIMD_NAME_REAL(name##_avx2)
#elif defined(SIMD_NEON)
#include "cpu/simd/neon.h"
#define SIMD_NAME(name) SIMD_NAME_REAL(name##_neon)
#else
#include "cpu/simd/plain.h"
#define SIMD_NAME(name) SIMD_NAME_REAL(name##_plain)
#endif

#ifndef SIMD_AVX512
/* Lane i of the result is lane order[i], counting those of a and then those of b. */
INLINE Vector vec_shuffle(Vector a, Vector b, LaneNumbers order)
{
#if defined(__clang__)
    Vector result = {0};
    UNROLL
    for (int i = 0; i < LANES; i++)
        result[i] = (order[i] < LANES ? a : b)[order[i] % LANES];
    return result;
#else
    return __builtin_shuffle(a, b, order);
#endif
}
#endif

#ifndef SIMD_AVX2 /* which has its own, since few of its instructions cross the middle */
INLINE LaneNumbers lane_numbers(void)
{
    static const union {
        LaneNumber all[16];
        LaneNumbers first;
    } numbers = {{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}};
    return numbers.first;
}

/* The two halves of a0 b0 a1 b1 ... */
INLINE Vector vec_zip_low(Vector a, Vector b)
{
    return vec_shuffle(a, b, (lane_numbers() >> 1) + (lane_numbers() & 1) * LANES);
}

INLINE Vector vec_zip_high(Vector a, Vector b)
{
    return vec_shuffle(a, b, (lane_numbers() >> 1) + (lane_numbers() & 1) * LANES + LANES / 2);
}

/* The even or the odd lanes of a, and then those of b. */
INLINE Vector vec_even(Vector a, Vector b)
{
    return vec_shuffle(a, b, lane_numbers() * 2);
}

INLINE Vector vec_odd(Vector a, Vector b)
{
    return vec_shuffle(a, b, lane_numbers() * 2 + 1);
}

/* Exchanges lane j of rows[i] with lane i of rows[j]. */
INLINE void vec_transpose(Vector rows[LANES])
{
    UNROLL
    for (int round = 0; round < __builtin_ctz(LANES); round++) {
        Vector zipped[LANES];
        UNROLL
        for (int64_t i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = vec_zip_low(rows[i], rows[i + LANES / 2]);
            zipped[2 * i + 1] = vec_zip_high(rows[i], rows[i + LANES / 2]);
        }
        UNROLL
        for (int i = 0; i < LANES; i++)
            rows[i] = zipped[i];
    }
}
#endif

/* These two move `count` neighbouring elements of a tensor, from data[offset] on. Its type is
 * REAL_TYPE, or for float a 16-bit type. */
INLINE Vector vec_load_as(fal_type type, const void *data, int64_t offset, int count)
{
#ifndef SIMD_DOUBLE
    if (type == FAL_FLOAT16)
        return vec_load_float16((const uint16_t *)data + offset, count);
    if (type == FAL_BFLOAT16)
        return vec_load_bfloat16((const uint16_t *)data + offset, count);
#endif
    (void)type;
    const Real *from = (const Real *)data + offset;
    return count == LANES ? vec_load(from) : vec_load_part(from, count);
}

INLINE void vec_store_as(fal_type type, void *data, int64_t offset, Vector values, int count)
{
#ifndef SIMD_DOUBLE
    if (type == FAL_FLOAT16) {
        vec_store_float16((uint16_t *)data + offset, values, count);
        return;
    }
    if (type == FAL_BFLOAT16) {
        vec_store_bfloat16((uint16_t *)data + offset, values, count);
        return;
    }
#endif
    (void)type;
    if (count == LANES)
        vec_store((Real *)data + offset, values);
    else
        vec_store_part((Real *)data + offset, values, count);
}

/* Calls function(type, ...) with that as a constant, so that each type gets loops of its own. */
#define WITH_CONSTANT_TYPE(function, type, ...)                                                    \
    (REAL_TYPE == FAL_FLOAT64 || (type) == REAL_TYPE ? function(REAL_TYPE, __VA_ARGS__)            \
     : (type) == FAL_FLOAT16                         ? function(FAL_FLOAT16, __VA_ARGS__)          \
                                                     : function(FAL_BFLOAT16, __VA_ARGS__))

typedef union {
    Real reals[LANES];
    uint16_t bits16[LANES];
} Elements;

/* The same for elements that lie `stride` apart. */
static inline Vector vec_gather_as(fal_type type, const void *data, int64_t offset, int64_t stride,
                                   int count)
{
    Elements dense = {0};
    for (int i = 0; i < count; i++) {
        if (type == REAL_TYPE)
            dense.reals[i] = ((const Real *)data)[offset + i * stride];
        else
            dense.bits16[i] = ((const uint16_t *)data)[offset + i * stride];
    }
    return vec_load_as(type, &dense, 0, LANES);
}

static inline void vec_scatter_as(fal_type type, void *data, int64_t offset, int64_t stride,
                                  Vector values, int count)
{
    Elements dense;
    vec_store_as(type, &dense, 0, values, LANES);
    for (int i = 0; i < count; i++) {
        if (type == REAL_TYPE)
            ((Real *)data)[offset + i * stride] = dense.reals[i];
        else
            ((uint16_t *)data)[offset + i * stride] = dense.bits16[i];
    }
}

#endif
