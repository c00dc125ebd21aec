/* Both sweeps in one kernel: its ring, its exchange and its cost. */
#include "base/integers.h"
#include "cuda/engines/norm/tiles.h"

enum {
    MAX_STAGES = 16,
    STAGGERED_RINGS = 4, /* the longest part whose start is delayed */
    MERGED_ROWS = 12,    /* the most for each merging thread, before an exchange takes two levels */
    LETTER_REALS = 4,    /* as in global_exchange.cuh */
    CLEARED_BYTES = 16,  /* by a thread of clear.cu */
};

/* From the end of the first sweep to the start of the second, with the start of the block. */
FITTED(BLOCK_SECONDS, 1.3e-6);
FITTED(ACROSS_SECONDS, 1.6e-6); /* more, where a thread has several channels */
FITTED(CLUSTER_SECONDS, 1.1e-6);
FITTED(GLOBAL_SECONDS, 1.5e-6);
FITTED(BRANCH_SECONDS, 2.3e-6);
FITTED(EXPOSED_SHARE, 0.76);  /* of all that in a later wave, that other blocks don't hide */
FITTED(SKEW_SECONDS, 8.9e-6); /* from the first block's start to the last's, in a later wave */
FITTED(CLEAR_SECONDS, 3.2e-6);

FITTED(STAGGER_SHARE, 0.5); /* of the time to read a tile, by which the next one starts later */
FITTED(STAGGERED_SECONDS, 6e-6); /* the least time to read all tiles, for which that pays */

FITTED(CACHE_SHARE, 0.33);    /* of L2, that keeps what the rings have lost */
FITTED(NARROW_BYTES, 18);     /* the cost of starting a piece of a pixel or of a row */
FITTED(MEMORY_SLOWDOWN, 1.1); /* of blocks that stay, over short ones in the order of memory */
FITTED(EMPTY_EXPONENT, 0.17); /* of the share of the GPU's slots that have a block */
FITTED(CLUSTER_FILL, 0.9);    /* the share of the GPU that large clusters can occupy */

static Ring ring_of(const Sweeps *at)
{
    const Access *access = &at->schedule->access;
    Ring ring = {.items = at->shape.in_flight, .tensors = 1 << TENSOR_X};
    if (is_backward(at->problem))
        ring.tensors |= 1 << TENSOR_Y | 1 << TENSOR_ADDEND;
    /* A matrix of three sums for each channel of each thread, the table, and a few words. */
    const int reals = NORM_THREADS * (3 * item_channels(access) + TABLE_REALS) + 16;
    const int stages = fal_norm_fitting_stages(access, &ring, at->chip, at->shape.resident,
                                               reals * (int)sum_size(at->problem));
    ring.stages = (int)max64(1, min64(stages, MAX_STAGES));
    return ring;
}

static void add_mailboxes(const Sweeps *at, NormTiling *tiling)
{
    const int64_t parts = tiling->parts.value;
    const bool is_flat = parts <= (int64_t)MERGED_ROWS * tiling->mergers.value;
    tiling->branch_parts = fal_divisor(is_flat ? 1 : (int64_t)ceil(sqrt((double)parts)));
    tiling->branches = (int)ceil_div(parts, tiling->branch_parts.value);
    const int64_t rows = parts + (is_flat ? 0 : tiling->branches);
    const int64_t letters = rows * tiling->columns.value * item_channels(&at->schedule->access);
    tiling->mailbox_counters = (int)round_up(1 + rows, SECTOR_BYTES / sizeof(uint32_t));
    tiling->mailbox_bytes = (int)(tiling->mailbox_counters * sizeof(uint32_t) +
                                  letters * LETTER_REALS * sum_size(at->problem));
    at->schedule->mailbox_bytes = at->tiles * tiling->mailbox_bytes;
}

static double stagger_seconds(const Sweeps *at, int64_t parts)
{
    const Access *access = &at->schedule->access;
    const double reading =
        norm_elements(access) * traffic_of(at->problem, access).first / at->chip->bandwidth;
    const double seconds = STAGGER_SHARE * reading / (double)at->tiles;
    const bool is_short = at->tiling.batches <= STAGGERED_RINGS * parts * at->schedule->ring.stages;
    return reading > STAGGERED_SECONDS && is_short ? seconds : 0;
}

static double exchange_seconds(const Schedule *schedule, const NormTiling *tiling)
{
    return BLOCK_SECONDS + (schedule->access.across ? ACROSS_SECONDS : 0) +
           (schedule->cluster > 1 ? CLUSTER_SECONDS : 0) +
           (schedule->exchange == EXCHANGE_GLOBAL ? GLOBAL_SECONDS : 0) +
           (tiling->branch_parts.value > 1 ? BRANCH_SECONDS : 0);
}

/* The time to move the bytes, if the GPU works on that many tiles at once. */
static double traffic_seconds(const Sweeps *at, const Step *step, int64_t tiles_at_once)
{
    const Access *access = &at->schedule->access;
    const Traffic traffic = traffic_of(at->problem, access);
    const double held = (double)at->schedule->ring.stages * step->tiling.parts.value;
    const double again = traffic.again * fmax(0, 1 - held / at->tiling.batches);
    const double elements = norm_elements(access) * (double)tiles_at_once / (double)at->tiles;
    const double missed = again * missed_share(at->chip, elements * again, CACHE_SHARE);
    return MEMORY_SLOWDOWN *
           memory_seconds(at, traffic.first + missed + traffic.second, NARROW_BYTES);
}

static double fused_seconds(const Sweeps *at, const Step *step)
{
    const double fill = at->schedule->cluster > 2 ? CLUSTER_FILL : 1;
    const double parts = step->tiling.parts.value;
    const double slots = (double)at->slots;
    const int64_t at_once = min64(max64(1, (int64_t)(fill * slots / parts)), at->tiles);
    const double waves = (double)ceil_div(at->tiles, at_once);

    const double memory = traffic_seconds(at, step, at_once);
    const double turns =
        ceil((double)step->blocks / (at->chip->multiprocessors * (waves > 1 ? 1 : fill)));
    const int64_t batches = ceil_div(at->tiling.batches, step->tiling.parts.value);
    const int64_t batch = (int64_t)NORM_THREADS * at->shape.in_flight * at->schedule->access.vector;
    const double elements = turns * at->chip->multiprocessors * (double)(batches * batch);
    const double arithmetic = arithmetic_seconds(at, step, elements);
    const double work = pow(fourth(memory) + fourth(arithmetic), 0.25) *
                        pow(waves * slots / (double)step->blocks, EMPTY_EXPONENT);
    const double exchange = exchange_seconds(at->schedule, &step->tiling);
    return exchange + work +
           (waves - 1) * (EXPOSED_SHARE * exchange + SKEW_SECONDS * parts / slots);
}

bool fal_norm_schedule_fused(const Sweeps *at)
{
    const Problem *problem = at->problem;
    Schedule *schedule = at->schedule;
    const NormParams *params = &schedule->access.params;
    const int32_t *values = schedule->config.values;
    const int64_t samples = values[FIELD_SAMPLES] ? params->samples : 1;
    const bool is_global = values[FIELD_TILES] > 0;
    const int64_t parts = is_global ? min64(at->slots / values[FIELD_TILES], at->tiling.batches)
                                    : values[FIELD_CLUSTER];
    if (parts > at->tiling.batches || parts < fewest_parts(at) || (is_global && parts < 2) ||
        at->tiles > MAX_ITEMS / parts)
        return false;
    schedule->ring = ring_of(at);
    schedule->exchange = is_global ? EXCHANGE_GLOBAL : EXCHANGE_CLUSTER;
    schedule->cluster = (int)(values[FIELD_CLUSTER] * samples);

    Step *clear = is_global ? add_step(schedule, (Step){.kind = STEP_CLEAR}) : NULL;
    Step *step = add_sweep(at, true, problem->pass != FAL_MOMENTS, parts);
    step->tiling.cluster_samples = fal_divisor(samples);
    step->tiling.first_wave = (unsigned)at->slots;
    step->tiling.stagger_nanoseconds = (unsigned)(1e9 * stagger_seconds(at, parts));
    if (clear) {
        add_mailboxes(at, &step->tiling);
        clear->blocks = ceil_div(schedule->mailbox_bytes, (int64_t)CLEARED_BYTES * NORM_THREADS);
        schedule->seconds += CLEAR_SECONDS;
    }
    schedule->seconds += fused_seconds(at, step);
    if (has_parameter_grads(problem) &&
        (params->samples > samples || params->shared_activation_weight)) {
        schedule->parts = 1;
        add_merge(at);
    }
    return true;
}
