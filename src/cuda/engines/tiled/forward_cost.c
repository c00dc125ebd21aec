/* The time of forward.cu. A block loads, multiplies and stores in turn, so a multiprocessor is
 * bound either by its busiest unit or by the latency of its few blocks. The coefficients are fitted
 * to an H200. */
#include "base/integers.h"
#include "cuda/engines/tiled/forward_tiling.h"

#include <math.h>

/* The cycles that a block asks of the units of its multiprocessor. */
typedef struct {
    double tensor, shared, issue;
    double cache; /* L2 */
} Work;

FITTED(ISSUE_CYCLES, 0.18);     /* of one instruction */
FITTED(WARP_INSTRUCTIONS, 150); /* to find a work tile and its place in the result */
FITTED(WEIGHT_CYCLES, 1.9);     /* for 128 bytes from L1 */
FITTED(HALF_STEP, 0.58);        /* the cost of an m16n8k8 MMA, relative to m16n8k16 */
FITTED(BYTE_CYCLES, 0.022);     /* from or to L2 */
FITTED(RUN_CYCLES, 1.3);        /* more for each run of sectors */
FITTED(PARTIAL_CYCLES, 2.8);    /* for writing a part of a sector */
FITTED(FETCH_CYCLES, 1500);     /* from asking for memory to having it */
FITTED(BLOCK_CYCLES, 500);      /* from the end of a block to the first load of the next */
FITTED(BOX_CYCLES, 230);        /* for the barriers around a box */
FITTED(MISS_CYCLES, 24);        /* for a step whose weights have left L1 */
FITTED(FILLING_WARPS, 5.1);     /* fewer keep no unit busy */
FITTED(PACK_CYCLES, 0.0046);    /* of the chip, for a byte */
FITTED(PACK_LAUNCH, 0.4);       /* the share of a launch that packing takes */
FITTED(INTERFERENCE, 0.034);    /* of the other units' work, that delays the tensor cores */
FITTED(EXPOSED_WAITS, 0.03);    /* the same of a block's waits */
FITTED(HOPPER_MMA_CYCLES, 1.8);
FITTED(OWN_L1_BYTES, 24e3);         /* of L1, that can never be shared memory */
FITTED(VECTOR_INSTRUCTIONS, 7);     /* to move a vector of the box to the result */
FITTED(PLACE_INSTRUCTIONS, 35);     /* to find where a thread's vectors go */
FITTED(MOMENTS_CYCLES, 0.031);      /* for each result, which nothing overlaps */
FITTED(NORM_CELL_INSTRUCTIONS, 14); /* to find a cell, beside those of its input norm */
FITTED(NORM_ISSUE_CYCLES, 0.36);    /* of one of those */
FITTED(NORM_SPECIAL, 2.8);          /* instructions that a special function is worth */
FITTED(NORM_CYCLES, 1560);          /* for the terms of an input norm, and its barrier */
FITTED(BORDER_PASSES, 3); /* border accumulation takes as long as moving its workspace so often */

static Work load_work(const TiledTiling *tiling)
{
    const TileCost cost = fal_tile_cost(&tiling->tile);
    return (Work){0, cost.cycles, cost.instructions * ISSUE_CYCLES,
                  (cost.bytes * BYTE_CYCLES + cost.runs * RUN_CYCLES) * tiling->depth_share};
}

/* Whether the weights outgrow what the resident blocks leave of L1. */
static bool weights_miss(const Chip *chip, const TiledTiling *tiling)
{
    return (double)tiling->packed >
           chip->shared_bytes + OWN_L1_BYTES - tiling->resident * tiling->shared_bytes;
}

/* Of one N tile. */
static Work multiply_work(const Chip *chip, const TiledConfig *config, const TiledTiling *tiling)
{
    const TileAxis *height = &tiling->tile.axes[HEIGHT];
    double fragments = config->mmas_m; /* of A, that a step loads */
    if (tiling->height_inside && height->shift < config->mmas_m && height->outputs > 1) {
        const double segments = (double)min64(height->period, height->taps);
        fragments =
            (segments * fragments + (height->taps - segments) * height->shift) / height->taps;
    }
    const int cells = tiling->tile.bundle_cells;
    const int pairs = cells / 2;
    const double steps = pairs + cells % 2;
    const double taps = (double)tiling->taps * tiling->k_tiles * (double)max64(config->bundles, 1) *
                        tiling->depth_share * tiling->threads / WARP;
    const double mmas = config->mmas_m * config->mmas_n;
    const double weights = (double)tiling->step_bytes / 128;
    return (Work){
        .tensor = taps * mmas * (pairs + HALF_STEP * (cells % 2)) *
                  fal_tiled_mma_cycles(chip, HOPPER_MMA_CYCLES),
        .shared = taps * (fragments * 2 * cells + steps * weights * WEIGHT_CYCLES),
        .issue = taps * (steps * (mmas + fragments + weights / 4 + 1) + 2) * ISSUE_CYCLES,
        .cache =
            weights_miss(chip, tiling) * (double)tiling->set_bytes * config->warps_n * BYTE_CYCLES,
    };
}

/* What writing the whole result asks of L2. */
static double write_cycles(const TiledPass *pass, const TiledTiling *tiling)
{
    const ResultBox *box = &tiling->box;
    const int64_t channels = pass->problem.groups * pass->result_channels;
    const int64_t size = pass->result_bytes;
    const int64_t pixels = min64(box->sizes[3], pass->sizes[WIDTH]);
    const bool spread = tiling->tile.axes[WIDTH].lattice > 1;
    int64_t line = box->channels_inner ? channels : pass->sizes[WIDTH];
    int64_t run = box->channels_inner ? min64(box->sizes[0], channels) : spread ? 1 : pixels;
    if (box->channels_inner && run == channels && !spread) {
        line *= pass->sizes[WIDTH];
        run *= pixels;
    }
    const bool has_adjacent_rows =
        tiling->tile.axes[HEIGHT].lattice == 1 && tiling->serial_phases == 1;
    if (!box->channels_inner && run == line && !spread && has_adjacent_rows) {
        line *= pass->sizes[HEIGHT];
        run *= min64(box->sizes[2], pass->sizes[HEIGHT]);
    }
    /* A warp's store ends within a sector unless the runs and lines are whole sectors. */
    const double unit = (double)gcd64(gcd64(run, line) * size, SECTOR_BYTES);
    const double piece = (double)(min64(run, (int64_t)WARP * box->vector) * size);
    const double partial = fmin(2 * (1 - unit / SECTOR_BYTES), piece / unit);
    double bytes = (double)size * (double)channels * (double)pass->problem.batch;
    for (int i = 0; i < AXES; i++)
        bytes *= (double)pass->sizes[i];
    return bytes *
           (BYTE_CYCLES + RUN_CYCLES / (double)(run * size) + partial * PARTIAL_CYCLES / piece);
}

/* Of one of a block's `epilogues`. */
static Work store_work(const TiledPass *pass, const TiledConfig *config, const TiledTiling *tiling,
                       double epilogues)
{
    const ResultBox *box = &tiling->box;
    const double pairs = (double)max64(config->bundles, 1) * config->mmas_m * config->mmas_n * 2 *
                         tiling->threads / WARP;
    const double stores = pairs * (box->matrices                                          ? 0.25
                                   : box->channels_inner && box->bundle_channels % 2 == 0 ? 1
                                                                                          : 2);
    const double width = config->phases_in_n ? box->sizes[3] : config->outputs[WIDTH];
    const double vectors =
        width * box->sizes[0] * box->sizes[1] * box->sizes[2] / box->vector / WARP;
    return (Work){
        .shared = fmax(pairs, stores) + vectors * (2 + box->vector),
        .issue = (pairs * 2 + stores * 2 +
                  vectors * (VECTOR_INSTRUCTIONS + PLACE_INSTRUCTIONS / box->repeats)) *
                 ISSUE_CYCLES,
        .cache = write_cycles(pass, tiling) / (double)tiling->work_tiles / epilogues,
    };
}

/* The moments take 64 pixels at a time. */
static double box_results(const TiledTiling *tiling)
{
    const int *sizes = tiling->box.sizes;
    return (double)(sizes[0] * round_up((int64_t)sizes[1] * sizes[2] * sizes[3], 64));
}

/* Of one K tile. A warp reads and writes 512 bytes at a time, and each thread reads its terms. */
static Work norm_work(const TiledPass *pass, const TiledTiling *tiling)
{
    const TileAxis *axes = tiling->tile.axes;
    const double cells = (double)axes[DEPTH].slots * axes[HEIGHT].slots * axes[WIDTH].slots *
                         tiling->tile.cells / WARP;
    const double instructions =
        CELL * fal_input_norm_instructions(pass->problem.input_activation, NORM_SPECIAL) +
        NORM_CELL_INSTRUCTIONS;
    return (Work){.shared = 8 * cells + tiling->threads,
                  .issue = cells * instructions * NORM_ISSUE_CYCLES};
}

static void add(Work *sum, Work work, double times)
{
    sum->tensor += times * work.tensor;
    sum->shared += times * work.shared;
    sum->issue += times * work.issue;
    sum->cache += times * work.cache;
}

/* A little more than the larger, as units never overlap fully. */
static double overlapped(double a, double b)
{
    return sqrt(sqrt(fourth(a) + fourth(b)));
}

static double cycles_of(Work work)
{
    return overlapped(overlapped(work.tensor, work.shared), overlapped(work.issue, work.cache));
}

double fal_tiled_forward_seconds(const TiledPass *pass, const Chip *chip, const TiledConfig *config,
                                 const TiledTiling *tiling)
{
    const Tile *tile = &tiling->tile;
    const double warps = (double)tiling->threads / WARP;
    const double epilogues = (double)config->n_tiles * tiling->serial_phases;
    const double loads = tiling->k_tiles > 1 ? epilogues * tiling->k_tiles : 1;
    Work load = load_work(tiling);
    if (tiling->normalises)
        add(&load, norm_work(pass, tiling), 1);
    const Work multiply = multiply_work(chip, config, tiling);
    const Work store = store_work(pass, config, tiling, epilogues);
    Work all = {.issue = warps * WARP_INSTRUCTIONS * ISSUE_CYCLES};
    add(&all, load, loads);
    add(&all, multiply, config->n_tiles);
    add(&all, store, epilogues);

    /* A thread holds 128 bytes of vectors at a time, or 64 of single elements. */
    const double held = tiling->threads * (tile->vector > 1 ? 128.0 : 64.0);
    const double fetches = tile->load == LOAD_CELLS ? 1 : ceil((double)tile->bytes / held);
    const double steps =
        (double)config->n_tiles * (double)tiling->set_bytes / (double)tiling->step_bytes;
    const double waits =
        BLOCK_CYCLES + loads * (fetches * FETCH_CYCLES + tiling->normalises * NORM_CYCLES) +
        epilogues * BOX_CYCLES + weights_miss(chip, tiling) * steps * MISS_CYCLES / tiling->ahead;
    const double life =
        waits + fmax(1, FILLING_WARPS / warps) *
                    (loads * cycles_of(load) + config->n_tiles * cycles_of(multiply) +
                     epilogues * cycles_of(store));

    const double each = (double)ceil_div(tiling->work_tiles, chip->multiprocessors);
    const double waves = fmax(1, each / tiling->resident);
    const double per_byte = chip->clock / chip->bandwidth;
    const double memory = fal_problem_bytes(&pass->problem) * per_byte;
    const double moments =
        config->moments * each * epilogues * MOMENTS_CYCLES * box_results(tiling);
    const double side = moments + BORDER_PASSES * (double)pass->workspace * per_byte +
                        (double)tiling->packed * PACK_CYCLES +
                        (1 + PACK_LAUNCH + pass->padded) * chip->launch_seconds * chip->clock;
    const double delays =
        INTERFERENCE * each * (all.shared + all.issue + all.cache) + EXPOSED_WAITS * waves * waits;
    return (overlapped(overlapped(each * cycles_of(all), waves * life), memory) + delays + side) /
           chip->clock;
}
