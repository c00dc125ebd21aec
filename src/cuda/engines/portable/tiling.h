/* What the two portable kernels share: their configs, the limits on those, and their costs. */
#ifndef FAL_CUDA_ENGINES_PORTABLE_TILING_H
#define FAL_CUDA_ENGINES_PORTABLE_TILING_H

#include "cuda/engines/portable/tile.h"

typedef union {
    Config config;
    struct {
        int32_t unit; /* such as UNIT_FMA */
        int32_t block_n;
        int32_t warps;    /* of a block */
        int32_t mmas_m;   /* a warp's fragments of 16 rows */
        int32_t resident; /* blocks that share a multiprocessor */
        int32_t block_c;  /* channels of a tile */
        int32_t taps;     /* of a tap block */
        int32_t box[PIXEL_DIMS];
        union {
            int32_t phases_in_n;   /* forward: the axes, from the width on, with phases in N */
            int32_t split_k_waves; /* weight gradient: how often its splits fill the GPU */
        };
    };
} PortableConfig;

#define PORTABLE_CONFIG_NAMES                                                                      \
    "unit", "block_n", "warps", "mmas_m", "resident", "block_c", "taps", "samples", "depth",       \
        "height", "width"

enum {
    MAX_BLOCK_N = 256,
    MAX_MMAS_M = 8,
    MAX_RESIDENT = 4,
    OTHER_REGISTERS = 52,     /* of a thread, for addresses and counters */
    MAX_STEPS = 32,           /* of a stage: they are unrolled, and its K must be short */
    MAX_PROMOTIONS = 1 << 13, /* stages that float32 may add up serially */
};

static inline int block_m_of(const PortableConfig *config)
{
    return config->warps * config->mmas_m * FRAGMENT_M;
}

/* All that follows from a config. */
typedef struct {
    const OperandA *operand;
    const Chip *chip;
    PortableConfig config;
    BoxTile tile;
    bool split_float32, round_to_tf32; /* what becomes of float32 operands: see device/tf32.cuh */
    bool promotes;  /* each stage has accumulators of its own, as add_stage says */
    int steps;      /* of a stage */
    int quad_pitch; /* in quads */
    int panel_bytes, stage_bytes, stages, shared_bytes;
    int spare_registers; /* of a thread */
} PortableTiling;

/* The units that a problem may use on a chip, as a mask. */
int fal_portable_units(const Problem *problem, const Chip *chip);

/* Checks a config that may come from anywhere, and fills all up to `round_to_tf32`. */
bool fal_portable_begin(const OperandA *operand, const Chip *chip, const PortableConfig *config,
                        PortableTiling *tiling);

/* The longest K that one accumulator may take without promotion. */
int64_t fal_portable_serial_k(const PortableTiling *tiling, fal_type result);

/* Fills the rest, from `promotes`, `steps` and `quad_pitch`. There are two panels if they pass
 * through so many `held_registers`, and otherwise one in each stage. False if it does not fit. */
bool fal_portable_fit(PortableTiling *tiling, int held_registers);

Source fal_portable_source(const char *name, const PortableTiling *tiling);

/* A thread's part of load.cuh's ThreadMap. */
typedef struct {
    int positions, items;
} ThreadItems;

ThreadItems fal_portable_thread_items(const PortableConfig *config, int positions, int channels,
                                      int lanes);

/* Calls `visit` with the config's `block_n` and `resident` at each value that is worth trying. */
void fal_portable_each_block_n(PortableConfig config, int64_t size_n,
                               void (*visit)(const void *, const PortableConfig *),
                               const void *user);

#endif
