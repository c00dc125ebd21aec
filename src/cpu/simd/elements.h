/* Moves elements of any type between a tensor and dense arrays of float or double. */
#ifndef FAL_CPU_SIMD_ELEMENTS_H
#define FAL_CPU_SIMD_ELEMENTS_H

#include "faltung.h"

/* The elements data[offset], data[offset + stride], and so on. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): only a few exist at a time */
typedef struct {
    void *data;
    fal_type type;
    int64_t offset, stride;
    int count;
} Strip;

/* Both are exact. Reals are floats, or doubles for float64. */
void fal_load_reals(const Strip *strip, void *values);
void fal_load_doubles(const Strip *strip, double *values);

/* Exact too, for a strip of float32 or float64. */
void fal_store_reals(const Strip *strip, const void *values);

/* Rounds once, to the nearest and on a tie to the even. Too large a value becomes infinite. */
void fal_store_doubles(const Strip *strip, const double *values);

#endif
