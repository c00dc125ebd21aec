/* How the fir engine divides a problem: into tiles of a row's outputs, and blocks of taps. */
#ifndef FAL_CPU_ENGINES_FIR_TILING_H
#define FAL_CPU_ENGINES_FIR_TILING_H

#include "cpu/runtime/isa.h"
#include "cpu/runtime/spread.h"

enum {
    MAX_TILE = 1024,
    BLOCK_REACH = 1024, /* inputs that a block of taps may span; a tile's share of L1 */
    FIR_VECTORS = 8,    /* accumulators, enough to keep two FMA units busy */
    SHARING_TAPS = 2,   /* for each lane, from which on taps share their loads */
};

static inline bool shares_loads(int64_t taps, int64_t dilation, int64_t outputs, int64_t lanes)
{
    return dilation == 1 && taps >= SHARING_TAPS * lanes && outputs >= FIR_VECTORS * lanes;
}

typedef struct {
    Problem problem; /* arranged, so that the filter runs along the width */
    ItemTask *task;
    bool dots;
    int pixel;           /* neighbours along the width that padding moves together */
    int64_t tile, tiles; /* outputs in a tile, and the tiles of a row */
    Work work;
} FirTiling;

typedef struct {
    const FirTiling *tiling;
    const Operands *operands;
} FirRun;

typedef struct {
    ItemTask *filter_tile; /* of a FirRun */
} FirKernels;

SIMD_DECLARE(FirKernels, fal_fir_kernels);

#endif
