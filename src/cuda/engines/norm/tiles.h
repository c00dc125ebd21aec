/* What tiles.c, which runs the sweeps apart, shares with fused.c. */
#ifndef FAL_CUDA_ENGINES_NORM_TILES_H
#define FAL_CUDA_ENGINES_NORM_TILES_H

#include "base/integers.h"
#include "cuda/device/views.h"
#include "cuda/engines/norm/schedule.h"
#include "cuda/stages/moments.h"

#include <math.h>

/* A tile's parts are the `cluster` blocks of a cluster, which with `samples` has the tiles of all
 * samples. Or `tiles` of them share the GPU at a time, each with a global exchange. With neither,
 * the sweeps are launches of their own. */
enum { FIELD_COLUMNS, FIELD_CLUSTER, FIELD_FLATTEN, FIELD_SAMPLES, FIELD_TILES };

/* A thread adds its batches one after another. With more, float32 would lose the later ones'
 * digits: 16,000 of them left a variance wrong by 1e-4. */
enum { MAX_SERIAL_BATCHES = 512 };

FITTED(ROW_BYTES, 150); /* the cost of the ends of a ragged row */

/* The cycles of a lane for an element in one sweep. */
FITTED(FORWARD_CYCLES, 8);
FITTED(BACKWARD_CYCLES, 13);
FITTED(ACTIVATION_CYCLES, 1.37); /* for each of its instructions */

/* How a kernel spends its registers, and a block's batches in a second sweep that runs apart. */
typedef struct {
    int in_flight, resident, batches;
} Shape;

typedef struct {
    const Problem *problem;
    const Chip *chip;
    Schedule *schedule;
    NormTiling tiling; /* without its parts */
    int64_t tiles;     /* samples times blocks of channels */
    int64_t slots;     /* the blocks that the GPU holds at once */
    Shape shape;
} Sweeps;

static inline bool is_backward(const Problem *problem)
{
    return problem->pass == FAL_NORM_BACKWARD;
}

static inline int item_channels(const Access *access)
{
    return access->across ? access->vector : 1;
}

static inline int64_t fewest_parts(const Sweeps *at)
{
    return ceil_div(at->tiling.batches, MAX_SERIAL_BATCHES);
}

static inline Step *add_sweep(const Sweeps *at, bool sums, bool applies, int64_t parts)
{
    Step step = {STEP_MAIN, sums, applies, parts * at->tiles, at->tiling};
    step.tiling.parts = fal_divisor(parts);
    return add_step(at->schedule, step);
}

static inline void add_merge(const Sweeps *at)
{
    Schedule *schedule = at->schedule;
    const PartialPlanes partials = partials_of(schedule);
    add_step(schedule,
             (Step){.kind = is_backward(at->problem) ? STEP_GRAD_SUMS : STEP_MERGE_MOMENTS});
    /* The partials are written and read, which counts where a tensor has few rows. */
    const double bytes = 2 * (double)fal_partial_planes_bytes(at->problem, &partials);
    schedule->seconds += fal_merge_seconds(at->chip, &partials, schedule->access.params.group) +
                         bytes / at->chip->bandwidth;
}

/* The bytes of an element that the first sweep moves, and that the second reads again or moves. */
typedef struct {
    int first, again, second;
} Traffic;

static inline Traffic traffic_of(const Problem *problem, const Access *access)
{
    const int x = fal_norm_bytes(access, TENSOR_X, TENSOR_X);
    const int dx = fal_norm_bytes(access, TENSOR_DX, TENSOR_DX);
    const int all = fal_norm_bytes(access, TENSOR_X, TENSOR_DADDEND);
    if (!is_backward(problem))
        return (Traffic){x, problem->pass == FAL_MOMENTS ? 0 : x, all - x};
    const int last_read = access->types[TENSOR_DADDEND] ? TENSOR_Y : TENSOR_ADDEND;
    return (Traffic){all - dx, fal_norm_bytes(access, TENSOR_X, last_read), dx};
}

/* The time to move `bytes` for each element, if starting a piece of a pixel or of a row costs as
 * much as `narrow_bytes`. */
static inline double memory_seconds(const Sweeps *at, double bytes, double narrow_bytes)
{
    const Access *access = &at->schedule->access;
    const bool in_pieces =
        access->across ? at->tiling.channel_blocks.value > 1 : at->tiling.columns.value > 1;
    const double piece = (double)(access->across ? at->tiling.columns : at->tiling.lanes).value *
                         access->vector * fal_norm_bytes(access, TENSOR_X, TENSOR_X);
    const double row = (double)access->params.sizes[0] * fal_norm_bytes(access, TENSOR_X, TENSOR_X);
    const double waste = (in_pieces ? (fmax(piece, SECTOR_BYTES) + narrow_bytes) / piece : 1) +
                         (access->ragged ? ROW_BYTES / row : 0);
    return norm_elements(access) * bytes * waste / at->chip->bandwidth;
}

static inline int activation_instructions(const Problem *problem)
{
    switch (problem->activation) {
    case FAL_ACTIVATION_NONE:
        return 0;
    case FAL_ACTIVATION_RELU:
    case FAL_ACTIVATION_LEAKY_RELU:
    case FAL_ACTIVATION_PRELU:
        return 2;
    case FAL_ACTIVATION_SILU:
        return 6;
    default:
        return 12;
    }
}

static inline double arithmetic_seconds(const Sweeps *at, const Step *step, double elements)
{
    const double activation = ACTIVATION_CYCLES * activation_instructions(at->problem);
    const int sweeps = step->sums + step->applies;
    const double cycles = is_backward(at->problem)
                              ? sweeps * (BACKWARD_CYCLES + activation)
                              : sweeps * FORWARD_CYCLES + step->applies * activation;
    return elements * cycles / lane_rate(at->chip);
}

/* The share of `bytes` that L2 has lost, if it can spare `cache_share` of itself for them. */
static inline double missed_share(const Chip *chip, double bytes, double cache_share)
{
    return fmax(0, 1 - cache_share * chip->cache_bytes / fmax(bytes, 1));
}

/* False if the config does not suit the problem. */
bool fal_norm_schedule_fused(const Sweeps *at);

#endif
