/* How the depthwise engine cuts a problem into the tiles of its threads. params.h
 * has the vocabulary. */
#ifndef FAL_CUDA_ENGINES_DEPTHWISE_TILING_H
#define FAL_CUDA_ENGINES_DEPTHWISE_TILING_H

#include "cuda/engines/depthwise/params.h"
#include "cuda/runtime/gpu.h"
#include "cuda/stages/input_terms.h"

enum {
    FIELD_GROUPS,
    FIELD_TARGETS,
    FIELD_SOURCES,
    FIELD_TILE,                       /* one for each axis */
    FIELD_LOOPED = FIELD_TILE + AXES, /* a bit for each axis whose taps are a loop */
    FIELD_ROW,
    FIELD_WARPS,
    FIELD_BLOCKS, /* on a multiprocessor, which limits the registers */
    FIELD_PACKED,
    FIELD_MENDS, /* see borders.h */
};

/* A tile's positions along the row are neighbours, or a dilation apart. Or they are neighbours, and
 * each row shifts its tiles so that they are stored as aligned vectors. */
enum { ROW_PLAIN, ROW_SPACED, ROW_SHIFTED };

enum { CHUNK_BYTES = 16 }; /* the widest load */

/* The most elements that one aligned vector of a tensor can have, or 0 if they lie apart. */
typedef struct {
    int across, along; /* the channels, and the row */
} VectorWidths;

/* What all tilings of a problem have in common. */
typedef struct {
    Problem problem; /* with the axes that do nothing moved outermost */
    const Chip *chip;
    int rank, element_bytes, sum_bytes;
    bool backward, weight_grad;
    bool channels_inner;      /* neighbouring threads take neighbouring channel tiles */
    int64_t sources, targets; /* channels in a group */
    int64_t source_size[AXES], target_size[AXES];
    Role roles[ROW_FORMS];
    VectorWidths widths[ROW_FORMS];
} DepthwisePass;

typedef struct {
    AxisMap map;
    int64_t tiles;
    int fmas; /* in one window */
    int used; /* of its slots */
} AxisTiling;

typedef struct {
    Config config;
    AxisTiling axes[AXES];
    RowForm forms[ROW_FORMS];
    int tile_c; /* a tile's channels */
    int threads;
    int64_t c_tiles; /* channel tiles, over all groups */
    int64_t tiles;   /* of one channel tile */
    int64_t windows;
    int window_weights;
    int64_t digits[DIGITS];
    double mending_seconds;
} Tiling;

void fal_depthwise_pass(const Problem *problem, const Chip *chip, DepthwisePass *pass);

/* Whether the input gradient adds that of the padding along this axis, which takes tiles of 1,
 * and with a stride a loop over the taps. */
bool fal_depthwise_accumulates_borders(const DepthwisePass *pass, int axis);

AxisTiling fal_depthwise_axis(const DepthwisePass *pass, int axis, int tile, bool looped, int row);

/* Completes a tiling that has its config and its axes. */
void fal_depthwise_complete(const DepthwisePass *pass, Tiling *tiling);

Tiling fal_depthwise_tiling(const DepthwisePass *pass, const Config *config);

/* Adds the tilings that are worth an estimate. */
void fal_depthwise_search(const DepthwisePass *pass, Shortlist *shortlist);

static inline int64_t weight_chunks(const DepthwisePass *pass, const Tiling *tiling)
{
    return ((int64_t)tiling->window_weights * pass->sum_bytes + CHUNK_BYTES - 1) / CHUNK_BYTES;
}

static inline size_t packed_bytes(const DepthwisePass *pass, const Tiling *tiling)
{
    return (size_t)(tiling->windows * weight_chunks(pass, tiling) * tiling->c_tiles) * CHUNK_BYTES;
}

/* ---- The cost model -------------------------------------------------------------------------- */

/* A thread's registers: those that it cannot do without, and those of each row loaded ahead. */
typedef struct {
    int fixed, per_row, rows;
} Registers;

Registers fal_depthwise_registers(const DepthwisePass *pass, const Tiling *tiling);

/* The most that a thread may have, with this many on a multiprocessor. */
static inline int register_limit(int threads)
{
    const int share = SM_REGISTERS / threads / 8 * 8;
    return share < 255 ? share : 255;
}

typedef struct {
    double seconds;
    int ahead;           /* the rows that are loaded before their use */
    int reducer_c_tiles; /* see weight_grad.cu */
    int64_t splits, blocks;
} Estimate;

Estimate fal_depthwise_estimate(const DepthwisePass *pass, const Tiling *tiling);

#endif
