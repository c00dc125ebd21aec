/* The engine's kernels. Offsets and pitches count elements. */
#ifndef FAL_CPU_ENGINES_BF16_KERNELS_H
#define FAL_CPU_ENGINES_BF16_KERNELS_H

#include "cpu/runtime/prefetch.h"
#include "cpu/stages/dense/rect.h"

enum {
    TILE = 16,        /* the M and the N of one tile */
    STRIP = 8,        /* the rows of it that vdpbf16ps has in registers, beside a whole panel */
    SLAB = 32,        /* its K, which fills a cache line */
    PANEL = 2 * TILE, /* the N of a GEMM */
    TILE_ELEMENTS = TILE * SLAB, /* of an operand */
    MAX_GEMM_STEPS = 64,         /* no serial sum is longer */
};

/* Bounds on the sizes of some bfloat16 values, as their bits. The first leaves out zeros. */
typedef struct {
    uint16_t least, most;
} Magnitudes;

/* The offsets of one step of SLAB along K. */
typedef struct {
    int32_t a, b;
} Step;

/* C = A B, for one panel. A row of A has SLAB neighbours along K in each step. B is in the layout
 * of VNNI: a step has a tile for each half of the panel, as [pair along K][N][2]. */
typedef struct {
    const uint16_t *a, *b;
    float *c;
    const bool *blanks; /* if not NULL, whether each cache line of A is zero padding */
    int64_t a_pitch, c_pitch;
    int64_t b_half;            /* from a step's first tile to its second */
    const int32_t *first_rows; /* of the tiles along M, in A and C; they don't overlap */
    const Step *steps;
    const Step *short_steps; /* from here on, if not NULL, all of K past `short_k` is zero */
    int tile_count, step_count, columns, short_k;
    bool accumulates;
    Magnitudes of_a, of_b;
    Prefetch *prefetch; /* in the source and in the target, for each step of a strip */
} Gemm;

typedef struct {
    void (*begin)(Bf16Unit unit); /* `begin` and `end` bracket a thread's GEMMs */
    void (*end)(Bf16Unit unit);
    void (*multiply)(Bf16Unit unit, const Gemm *gemm);
    void (*add)(float *to, const float *from, int64_t vectors);
} GemmKernels;

/* Element (row, column) goes from from[row * row_stride + column * column_stride] to
 * to[row * pitch + column / SLAB * slab_pitch + column % SLAB]. */
typedef struct {
    const uint16_t *from; /* NULL for zeros */
    uint16_t *to;
    int64_t rows, columns, row_stride, column_stride, pitch, slab_pitch;
    bool padded; /* the last slab is filled up with zeros */
} Copy;

/* Interleaves rows of PANEL elements two by two into `pairs` rows of B. Rows past the last count as
 * zeros. */
typedef struct {
    const uint16_t *from;
    uint16_t *to;
    int64_t rows, pitch, pairs, half;
} Zip;

typedef struct {
    void (*copy)(const Copy *copy);
    void (*zip)(const Zip *zip);
    Magnitudes (*measure)(const uint16_t *values, int64_t slabs);

    /* A quicker Mover.store for a dense result of bfloat16, with no more than alpha and a bias
     * along the lines. */
    void (*store)(const Rect *rect, const Operands *operands);
} MoveKernels;

BF16_DECLARE(GemmKernels, fal_bf16_gemm);
BF16_DECLARE(MoveKernels, fal_bf16_move);

#endif
