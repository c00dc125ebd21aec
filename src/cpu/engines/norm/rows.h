/* What the norm engine's kernels share: access to a tile's rows, and sums across lanes. */
#ifndef FAL_CPU_ENGINES_NORM_ROWS_H
#define FAL_CPU_ENGINES_NORM_ROWS_H

#include "cpu/engines/norm/kernels.h"
#include "cpu/simd/vector.h"

enum {
    KEYS = sizeof(Reals) / sizeof(Real),
    LINE_LANES = LINE_BYTES / sizeof(Real),
    PIVOT_SHARE = 16
};

/* How many of a set's first elements give the pivot. See moments.simd.c. */
INLINE int pivot_length(int length)
{
    return (int)min64(length, round_up(ceil_div(length, PIVOT_SHARE), LANES));
}

INLINE int lanes_from(int first, int end)
{
    return (int)min64(end - first, LANES);
}

INLINE Vector load(const Real *from, int count)
{
    return vec_load_as(REAL_TYPE, from, 0, count);
}

INLINE Real *row_of(Plane plane, int row)
{
    return (Real *)plane.data + row * plane.pitch;
}

INLINE void prefetch(Plane plane, int row, int i)
{
    prefetch_line(row_of(plane, row) + i, plane.ahead);
}

INLINE Real add_lanes(Vector values)
{
    typedef Real Quarter __attribute__((vector_size(16)));
    union {
        Vector whole;
        Quarter parts[VECTOR_BYTES / 16];
    } split = {values};
    Quarter sum = split.parts[0];
    UNROLL
    for (int i = 1; i < VECTOR_BYTES / 16; i++)
        sum += split.parts[i];
#ifdef SIMD_DOUBLE
    return sum[0] + sum[1];
#else
    sum += (Quarter){sum[2], sum[3], sum[2], sum[3]};
    return sum[0] + sum[1];
#endif
}

/* The first `count` lanes, and then zeros. */
INLINE Vector first_of(Vector values, int count)
{
    static const LaneNumber window[32] = {-1, -1, -1, -1, -1, -1, -1, -1,
                                          -1, -1, -1, -1, -1, -1, -1, -1};
    LaneNumbers mask;
    memcpy(&mask, window + 16 - count, sizeof mask);
    return count == LANES ? values : (Vector)((LaneNumbers)values & mask);
}

INLINE Vector deviation(const Real *x, Vector pivot, int count)
{
    return first_of(load(x, count) - pivot, count);
}

/* Lane i of the result is the sum of the lanes of square[i], which is overwritten. */
INLINE Vector add_lanes_of_each(Vector square[LANES])
{
    vec_transpose(square);
    UNROLL
    for (int half = LANES / 2; half > 0; half /= 2) {
        UNROLL
        for (int i = 0; i < LANES / 2; i++)
            if (i < half)
                square[i] += square[half + i];
    }
    return square[0];
}

typedef struct {
    Vector of[SUMS];
} Terms;

static inline void add_lane_terms(const Terms *terms, int lanes, Sums sums, int key)
{
    for (int s = 0; s < SUMS; s++) {
        if (!sums.of[s])
            continue;
        double *restrict to = sums.of[s] + key;
        int i = 0;
        for (; i + LANES <= lanes; i += LANES)
            for (int lane = 0; lane < LANES; lane++)
                to[i + lane] += ((const Real *)&terms[i / LANES].of[s])[lane];
        for (; i < lanes; i++)
            to[i] += terms[i / LANES].of[s][i % LANES];
    }
}

#endif
