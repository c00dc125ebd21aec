/* What a tiling of forward.cu costs, in cycles of one multiprocessor. */
#include "base/integers.h"
#include "cuda/engines/halo/forward_tiling.h"

FITTED(STAGE_CYCLES, 55);     /* the tensor cores idle at the end of a stage */
FITTED(TILE_CYCLES, 100);     /* and at the start of a work tile */
FITTED(FETCH_CYCLES, 1500);   /* the latency of a stage's loads */
FITTED(TRANSPOSE_CYCLES, 40); /* a producer warp transposes four 8x8 matrices */

/* An input norm. Each of the producer's warps is alone with its stalls, which no other hides. */
FITTED(NORM_ROUND_CYCLES, 98);         /* to load, place and store 8 elements */
FITTED(NORM_INSTRUCTION_CYCLES, 0.78); /* for an instruction that normalises them */
FITTED(NORM_SPECIAL, 13);              /* instructions that a special function is worth */
FITTED(NORM_STAGE_CYCLES, 430);        /* for a stage's barriers and terms */
FITTED(NORM_INTERFERENCE, 0.19);       /* the share of all that by which it delays the MMAs */

/* A warp's epilogue for 16 bytes of each thread: channels last, channels first, or element-wise. */
FITTED(LAST_VECTOR_CYCLES, 25);
FITTED(FIRST_VECTOR_CYCLES, 45);
FITTED(ANY_VECTOR_CYCLES, 200);

/* For the vector's moments, which no other consumer hides. They take twice as long in a thread that
 * keeps them in MOMENTS_REGISTERS. */
FITTED(MOMENTS_VECTOR_CYCLES, 32);
FITTED(MOMENTS_REGISTERS, 64);

/* What channels-first stores cost L2, relative to channels-last ones. */
FITTED(PATCH_STORES, 9);         /* divided by the patches side by side, which make one request */
FITTED(SINGLE_PATCH_STORES, 13); /* one patch does not even fill a sector */
FITTED(FLOAT_STORES, 2);         /* float32 leaves one sector at a time */
FITTED(UNALIGNED_STORES, 1.5);   /* a further factor for unaligned rows, in the epilogue too */
FITTED(SCATTERED_STORES, 14);    /* 16-bit elements, one by one */

FITTED(PACK_TRAFFIC, 4); /* packing takes as long as moving the packed bytes this often */

FITTED(PIPELINE_LOSS, 0.058); /* less than OVERLAP_LOSS, since it is charged at several levels */

static double pipelined(double a, double b)
{
    return overlapped_with_loss(a, b, PIPELINE_LOSS);
}

static double normalising_cycles(const Forward *pass, const ForwardTiling *tiling)
{
    const int64_t rounds = ceil_div(fetched_bytes(tiling), (int64_t)TRANSPOSERS * SCRATCH_BYTES);
    const double instructions =
        VECTOR * fal_input_norm_instructions(pass->input_activation, NORM_SPECIAL);
    return (double)rounds * (NORM_ROUND_CYCLES + instructions * NORM_INSTRUCTION_CYCLES) +
           NORM_STAGE_CYCLES;
}

/* A stage takes as long as the busiest of the tensor cores, shared memory and its loading. */
static double stage_cycles(const Forward *pass, const ForwardConfig *config,
                           const ForwardTiling *tiling)
{
    const double mmas = (double)(pass->axes[HEIGHT].taps * pass->axes[WIDTH].taps) *
                        config->block_k * pass->element / WGMMA_K_BYTES * config->patches *
                        config->consumers;
    const double fetched = fetched_bytes(tiling) + (config->resident ? 0 : tiling->weight_bytes);
    const int64_t transposed = tiling->boxes
                                   ? round_up(tiling->box_lead + tiling->columns, VECTOR) *
                                         tiling->rows * config->block_k * pass->element
                                   : 0;
    const double shared = mmas * (operand_bytes(WGMMA_M) + operand_bytes(tiling->n)) + fetched +
                          2.0 * (double)transposed + 2.0 * pass->normalises * fetched_bytes(tiling);
    const double multiplying =
        pipelined(mmas * wgmma_cycles(tiling->n), shared / SHARED_BYTES_PER_CYCLE);

    const int ahead = (tiling->boxes && config->resident ? tiling->boxes : tiling->stages) - 1;
    const double weights = config->resident ? 0 : tiling->weight_bytes / L2_BYTES_PER_CYCLE;
    const double fetching =
        pipelined(tiling->copies * fetch_cycles(&tiling->box) + weights, FETCH_CYCLES / ahead);
    if (pass->normalises) { /* a stage is free again only after all three steps */
        const double normalising = normalising_cycles(pass, tiling);
        const double round_trip = (FETCH_CYCLES + normalising + multiplying) / tiling->stages;
        return pipelined(pipelined(multiplying + NORM_INTERFERENCE * normalising, normalising),
                         pipelined(fetching, round_trip)) +
               STAGE_CYCLES;
    }
    const double transposing =
        (double)transposed / (TRANSPOSERS * SCRATCH_BYTES) * TRANSPOSE_CYCLES;
    return pipelined(multiplying, pipelined(fetching, transposing)) + STAGE_CYCLES;
}

/* What L2 takes to accept one plane of a tile. */
static double store_cycles(const Forward *pass, const ForwardConfig *config)
{
    const double vectors = (double)WGMMA_M / MAX_ALIGNMENT * pass->element * config->consumers *
                           config->patches * config->block_n;
    if (config->block_n == NARROW_N && pass->element == HALF_BYTES)
        return vectors * SCATTERED_STORES * (double)pass->out_channels / NARROW_N;
    if (pass->output_order == ORDER_ANY && pass->element == HALF_BYTES)
        return vectors * SCATTERED_STORES;
    const int64_t wide = min64(config->patches, config->patches_w);
    const double first = pass->element > HALF_BYTES ? FLOAT_STORES
                         : wide == 1                ? SINGLE_PATCH_STORES
                                                    : PATCH_STORES / (double)wide;
    return vectors * (pass->output_order == ORDER_LAST ? 1
                      : pass->output_width == VECTOR   ? first
                                                       : UNALIGNED_STORES * first);
}

double fal_halo_forward_seconds(const Forward *pass, const Chip *chip, const ForwardConfig *config,
                                const ForwardTiling *tiling)
{
    const Axis *depth = &pass->axes[DEPTH];
    const int64_t planes = min64(tiling->slab + depth->taps - 1, depth->input);
    const double vectors = (double)WGMMA_M / WARPGROUP * config->patches * config->block_n *
                           pass->element / MAX_ALIGNMENT;
    const double vector_cycles = pass->output_order == ORDER_LAST    ? LAST_VECTOR_CYCLES
                                 : pass->output_order == ORDER_FIRST ? FIRST_VECTOR_CYCLES
                                                                     : ANY_VECTOR_CYCLES;
    const double working =
        (double)(planes * tiling->k_blocks) * stage_cycles(pass, config, tiling) +
        (double)tiling->slab * vectors *
            (vector_cycles * (pass->output_width < VECTOR ? UNALIGNED_STORES : 1) +
             pass->moments * config->consumers * MOMENTS_VECTOR_CYCLES *
                 (1 + tiling->moment_registers / MOMENTS_REGISTERS));
    const double work =
        pipelined(working, (double)tiling->slab * store_cycles(pass, config)) + TILE_CYCLES;
    const double computing =
        (double)ceil_div(tiling->work_tiles, tiling->grid) * work / chip->clock;
    const double packing =
        chip->launch_seconds + PACK_TRAFFIC * (double)tiling->packed / chip->bandwidth;
    return packing + chip->launch_seconds + pipelined(computing, pass->bytes / chip->bandwidth);
}
