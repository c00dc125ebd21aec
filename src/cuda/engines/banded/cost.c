/* Divides a banded tiling's work among blocks, by a model of its time. Cycles are one
 * multiprocessor's, and the constants were fitted on an H100. */
#include "base/integers.h"
#include "cuda/engines/banded/tiling.h"

#include <math.h>

enum {
    MAX_CHAIN = 4096, /* MMAs into one accumulator; they truncate, and more would drift too far */
    MAX_COUNT = 1 << 30, /* of work tiles or blocks */
    MAX_WAVES = 3,
    ENOUGH_TILES = 16, /* for each block that the chip holds, to keep them evenly busy */
    LINE = 64,         /* the elements that L1 handles in a cycle */
};

FITTED(MMA_CYCLES, 1.85);          /* for one m16n8k16 */
FITTED(HALF_STEP, 0.58);           /* the share of that for one m16n8k8 */
FITTED(MOVE_CYCLES, 1.25);         /* for a line, or a warp's access to shared memory */
FITTED(L2_ELEMENTS_PER_CYCLE, 16); /* a multiprocessor's share of L2's bandwidth */
FITTED(PARTIAL_WRITE, 5);          /* what the unwritten part of a sector costs, against a read */
FITTED(COPY_SHARE, 0.92);          /* of a copy's time for the same bytes */
FITTED(EXPOSED_MOVES, 0.6);        /* the share that a block cannot overlap with its own work */
FITTED(LATENCY_CYCLES, 1000);      /* the least for a plane: a load from memory */
FITTED(TILE_CYCLES, 1800);         /* until a work tile's first plane has arrived */
FITTED(BLOCK_CYCLES, 2400);        /* to start and to end a block */
FITTED(SPLIT_K_SECONDS, 4.3e-6);   /* the fixed cost of adding up the partials */

/* The cycles that one plane of one block keeps each part of the chip busy. */
typedef struct {
    double tensor, shared, moves, cache, memory;
} Usage;

/* Adds the traffic of a plane, of which only the pixels inside the tensor come from memory. Rows
 * without vectors take two passes, for their even and their odd columns. */
static void add_moves(Usage *usage, const Access *access, const BandedConfig *config,
                      const Plane *plane, double pixels, double waste_cost)
{
    const int run = access->order == ORDER_LAST ? config->channels : plane->width;
    const double elements = config->channels * pixels;
    const int passes = access->order == ORDER_FIRST && plane->vector == 1 ? 2 : 1;
    const double lines = fmax(passes * elements / fmin(run, LINE), config->warps * plane->accesses);
    const double waste = (double)(SECTOR - gcd64(access->spacing, run)) / run;
    usage->moves +=
        MOVE_CYCLES * (lines + (double)config->channels * plane->height * plane->pitch / LINE);
    usage->cache += elements * (1 + waste * waste_cost) / L2_ELEMENTS_PER_CYCLE;
}

/* The positions of an axis of `size` that the average tile with its border covers. */
static double covered(int64_t size, int64_t tiles, int border)
{
    return fmin((double)size, (double)(size + (tiles - 1) * border) / (double)tiles);
}

static Usage usage_of(const BandedPass *pass, const Chip *chip, const BandedConfig *config,
                      const BandedTiling *t)
{
    const Axis *axes = pass->axes;
    const double tasks = config->warps * t->channels_per_warp;
    const double bands = t->taps[DEPTH] * t->taps[HEIGHT];
    const double input_rows = config->strip_h + t->input.height - t->output.height;
    const double inputs =
        covered(axes[HEIGHT].input, t->tiles[HEIGHT], t->input.height - t->output.height) *
        covered(axes[WIDTH].input, t->tiles[WIDTH], t->input.width - t->output.width);
    const double outputs = covered(axes[HEIGHT].output, t->tiles[HEIGHT], 0) *
                           covered(axes[WIDTH].output, t->tiles[WIDTH], 0);
    const double channels = (double)pass->channels / (double)t->channel_blocks;
    const double steps = t->span / 16.0;
    Usage usage = {
        .tensor = tasks * bands * (steps + (t->span % 16 ? HALF_STEP - 0.5 : 0)) * config->strip_h *
                  MMA_CYCLES,
        .shared = tasks * (steps * (4 * input_rows * t->input.conflicts +
                                    (pass->weight_grad ? 0 : 2 * bands)) +
                           2 * config->strip_h * t->output.conflicts),
        .memory = COPY_SHARE * 2 * (2 + pass->has_addend) * channels * outputs /
                  config->height_parts * chip->multiprocessors * chip->clock / chip->bandwidth,
    };
    add_moves(&usage, &pass->input, config, &t->input, inputs, 1);
    add_moves(&usage, &pass->output, config, &t->output, outputs,
              pass->weight_grad ? 1 : PARTIAL_WRITE);
    if (pass->has_addend)
        add_moves(&usage, &pass->output, config, &t->output, outputs, 1);
    return usage;
}

/* The time in which each of a multiprocessor's blocks does one plane. Its steps follow each other,
 * and those of different blocks overlap, though never perfectly. */
static double plane_cycles(const Usage *usage, double blocks)
{
    const double alone =
        fmax(LATENCY_CYCLES, fmax(usage->tensor, usage->shared)) + EXPOSED_MOVES * usage->moves;
    return sqrt(sqrt(fourth(alone) + fourth(blocks * usage->tensor) +
                     fourth(blocks * (usage->shared + usage->moves)) +
                     fourth(blocks * usage->cache) + fourth(blocks * usage->memory)));
}

/* The time of a grid whose blocks each take `work_tiles` tiles of `planes` planes. */
static double grid_cycles(const Usage *usage, const Chip *chip, int resident, int64_t blocks,
                          int64_t work_tiles, int64_t planes)
{
    const int64_t room = (int64_t)chip->multiprocessors * resident;
    const int64_t waves = blocks / room;
    const int64_t rest = ceil_div(blocks % room, chip->multiprocessors);
    const double plane = (double)waves * plane_cycles(usage, resident) +
                         (rest ? plane_cycles(usage, (double)rest) : 0);
    return (double)(work_tiles * planes) * plane +
           (double)(waves + (rest > 0)) * (BLOCK_CYCLES + (double)work_tiles * TILE_CYCLES);
}

bool fal_banded_schedule(const BandedPass *pass, const Chip *chip, const BandedConfig *config,
                         BandedTiling *t)
{
    const Usage usage = usage_of(pass, chip, config, t);
    const int64_t depth = pass->axes[DEPTH].output;
    const int64_t filter_blocks = t->channel_blocks * config->height_parts;
    const int64_t room = (int64_t)chip->multiprocessors * t->resident;
    const int64_t tiles = pass->batch * t->tiles[HEIGHT] * t->tiles[WIDTH];
    double best = INFINITY;
    for (int64_t cuts = 1; cuts <= depth && cuts * tiles <= MAX_COUNT; cuts += 1 + cuts / 8) {
        const int64_t tile_depth = ceil_div(depth, cuts);
        const int64_t work_tiles = tiles * ceil_div(depth, tile_depth);
        const int64_t most =
            pass->weight_grad ? MAX_CHAIN / (tile_depth * config->strip_h) : work_tiles;
        for (int waves = 1; waves <= MAX_WAVES && most > 0; waves++) {
            const int64_t each =
                min64(ceil_div(work_tiles, max64(1, waves * room / filter_blocks)), most);
            const int64_t workers = ceil_div(work_tiles, each);
            const double cycles = grid_cycles(&usage, chip, t->resident, workers * filter_blocks,
                                              each, tile_depth + t->taps[DEPTH] - 1);
            if (cycles < best && workers * filter_blocks <= MAX_COUNT) {
                best = cycles;
                t->tile_depth = tile_depth;
                t->work_tiles = work_tiles;
                t->workers = workers;
            }
        }
        if (most > 0 && work_tiles > ENOUGH_TILES * room / filter_blocks)
            break;
    }
    if (isinf(best))
        return false;

    t->tiles[DEPTH] = ceil_div(depth, t->tile_depth);
    t->seconds = chip->launch_seconds + best / chip->clock;
    if (pass->weight_grad) {
        const int64_t taps = pass->axes[DEPTH].taps * pass->axes[HEIGHT].taps * t->taps[WIDTH];
        t->workspace =
            (size_t)(t->workers * t->warps_per_channel * pass->channels * taps) * sizeof(float);
        t->seconds += SPLIT_K_SECONDS + 2 * (double)t->workspace / chip->bandwidth;
    }
    return true;
}
