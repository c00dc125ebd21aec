/* The box engine's vector code. Steps and counts are of reals. */
#ifndef FAL_CPU_ENGINES_BOX_KERNELS_H
#define FAL_CPU_ENGINES_BOX_KERNELS_H

#include "cpu/runtime/isa.h"

enum { BOX_VECTORS = 4 }; /* of a row that are scanned together, to hide the latency of a sum */

enum { BOX_SLACK = 2 };

typedef struct {
    int64_t count, taps; /* the windows along the axis, and their length */
    double weight;
} Windows;

typedef struct {
    /* Replaces each of the first `count` rows by the sum of the window that starts there. The width
     * is a multiple of BOX_VECTORS vectors. The row `core`, or NULL, is added to each. */
    void (*across_rows)(void *rows, int64_t pitch, int64_t width, Windows windows,
                        const void *core);

    /* The same within one row, which it overwrites. Both it and `sums` have BOX_SLACK vectors more
     * than the windows span. */
    void (*along_row)(void *row, void *sums, Windows windows, double core);

    /* to += factor * from, over whole vectors. */
    void (*add_scaled)(void *to, const void *from, int64_t count, double factor);

    /* The sum of weight * reals[i]. */
    double (*total)(const void *reals, int count, double weight);
} BoxKernels;

SIMD_DECLARE(BoxKernels, fal_box_kernels);

#endif
