/* Winograd's F(2, r) for r up to 3, nested over up to three axes. Unlike larger transforms these
 * are local: no input outside an output's window enters it, not even to cancel. With inputs d, taps
 * g and products m, the outputs are
 *
 *     y0 = m0 + (m2 + m3) / 2        y1 = m1 + (m2 - m3) / 2
 *
 *     r    m0              m1              m2                          m3
 *     3    (d0 - d2) g0    (d3 - d1) g2    (d1 + d2) (g0 + g1 + g2)    (d2 - d1) (g0 - g1 + g2)
 *     2    (d0 - d1) g0    (d2 - d1) g1    d1 (2 g0 + 2 g1)
 *     1    d0 g0           d1 g0
 *
 * The outputs are formed alike for each r. So the pieces of a long filter add into the same
 * accumulators, and a short last piece needs no zero taps, which would reach outside the window. */
#ifndef FAL_CPU_STAGES_DENSE_WINOGRAD2_H
#define FAL_CPU_STAGES_DENSE_WINOGRAD2_H

#include "cpu/runtime/isa.h"
#include "problem/problem.h"

enum { MOST_PIECE_TAPS = 3 };

/* In the notation of Lavin and Gray: B^T, G and A^T; and for the weight gradient, A and G^T. */
typedef enum { FROM_SOURCE, FROM_FILTER, TO_TARGET, FROM_TARGET, TO_FILTER } Map;

/* A loop, with its strides in the reals that are read and in those that are written. */
typedef struct {
    int64_t count, from, to;
} Loop;

/* One map of a row of windows, whose values are vectors of channels. */
typedef struct {
    Map map;
    int taps[AXES]; /* the r of each axis; zeros come first, and stand for no axis */
    int64_t from_steps[AXES], to_steps[AXES];
    Loop groups, interleaved, vectors; /* the first two run over the windows */
    int last_lanes;                    /* of the last vector that hold channels */
    double scale;                      /* a power of two */
} Sweep;

typedef struct {
    /* FROM_FILTER reads a zero as a NaN, which marks the outputs that need plain sums. The result
     * is false if TO_TARGET may have written a value that is not finite. */
    bool (*apply)(const Sweep *sweep, const void *from, void *to);
} Sweeper;

SIMD_DECLARE(Sweeper, fal_sweeper);

#endif
