/* The host's side of forward.cu and backward.cu. */
#include "base/integers.h"
#include "cuda/device/views.h"
#include "cuda/engines/norm/schedule.h"
#include "cuda/stages/moments.h"

#include <math.h>

/* With `cluster` 0 the sweeps are launches of their own. */
enum {
    FIELD_COLUMNS,
    FIELD_CLUSTER,
    FIELD_IN_FLIGHT,
    FIELD_RESIDENT,
    FIELD_WAVES,
    FIELD_APPLY_WAVES
};
static const char *const config_names[] = {"columns", "cluster",     "in_flight", "resident",
                                           "waves",   "apply_waves", NULL};

enum { MAX_CLUSTER = 8, CLUSTER_ARCH = 90, LINE_BYTES = 128 };

FITTED(BLOCK_SECONDS, 1.5e-6);   /* for a block to start, and to reduce or get its parameters */
FITTED(CLUSTER_SECONDS, 0.7e-6); /* for the blocks of a cluster to exchange their totals */
FITTED(BATCH_SECONDS, 0.8e-6);   /* a round trip to memory, and the work on a batch */
FITTED(CACHE_SHARE, 0.5);        /* of L2, that keeps what the first sweep has read */
FITTED(NARROW_BYTES, 16);        /* the cost of starting a piece of a pixel's channels */

static bool is_backward(const Problem *problem)
{
    return problem->pass == FAL_NORM_BACKWARD;
}

/* Whether a second sweep, or the statistics alone, must wait for the sums of a first. */
static bool can_fuse(const Problem *problem)
{
    if (is_backward(problem))
        return has_statistics(problem) && has_role(problem, INPUT_GRAD);
    return problem->pass == FAL_MOMENTS || (has_statistics(problem) && !has_role(problem, MOMENTS));
}

static int item_channels(const Access *access)
{
    return access->across ? access->vector : 1;
}

static int lanes_of(const Access *access, int columns)
{
    int lanes = NORM_THREADS / columns;
    while (!access->across && lanes & (lanes - 1)) /* they are added by shuffles */
        lanes &= lanes - 1;
    return lanes;
}

static void list(const Access *access, const Problem *problem, const Chip *chip,
                 void (*visit)(void *user, const Config *config), void *user)
{
    const int64_t own = item_channels(access);
    const int64_t all = access->params.channels / own;
    const int most = !can_fuse(problem) ? 0 : chip->arch == CLUSTER_ARCH ? MAX_CLUSTER : 1;
    const int resident = access->across && own > 2 ? 2 : is_backward(problem) ? 3 : 4;
    for (int cluster = 0; cluster <= most; cluster = cluster ? 2 * cluster : 1) {
        const int64_t unit = cluster ? access->params.group / gcd64(access->params.group, own) : 1;
        for (int64_t widest = unit; widest * own <= NORM_THREADS && widest < 2 * all; widest *= 2) {
            const int64_t columns = round_up(ceil_div(all, ceil_div(all, widest)), unit);
            visit(user, &(Config){{(int)columns, cluster, 4, resident, 1, 1}});
        }
    }
}

typedef struct {
    const Problem *problem;
    const Chip *chip;
    Schedule *schedule;
    NormTiling tiling; /* without its parts */
    int64_t tiles;     /* samples times blocks of channels */
    int64_t slots;     /* the blocks that the GPU holds at once */
    int in_flight;
} Layouting;

/* The time of a launch that moves `bytes` for each element, and sweeps `sweeps` times. */
static double step_seconds(const Layouting *at, const Step *step, double bytes, int sweeps)
{
    const Access *access = &at->schedule->access;
    const NormParams *params = &access->params;
    const double elements =
        (double)params->samples * (double)params->channels * (double)params->pixels;
    const double piece = (double)at->tiling.columns.value * item_channels(access) *
                         fal_norm_bytes(access, TENSOR_X, TENSOR_X);
    const bool in_pieces = access->across && at->tiling.channel_blocks.value > 1;
    const double waste = in_pieces ? (fmax(piece, SECTOR_BYTES) + NARROW_BYTES) / piece : 1;
    const double memory = elements * bytes * waste / at->chip->bandwidth;

    const double batches = (double)ceil_div(at->tiling.batches, step->tiling.parts.value);
    const double block = BLOCK_SECONDS + (at->schedule->cluster > 1 ? CLUSTER_SECONDS : 0) +
                         sweeps * batches * BATCH_SECONDS;
    const double latency = (double)ceil_div(step->blocks, at->slots) * block;
    return pow(fourth(memory) + fourth(latency), 0.25);
}

/* The bytes of an element that the second sweep must fetch again, of `bytes` that it reads, when
 * `elements` lie between the two. */
static double missed_bytes(const Layouting *at, double elements, int bytes)
{
    const double kept = CACHE_SHARE * at->chip->cache_bytes;
    return bytes * fmax(0, 1 - kept / (elements * bytes));
}

static Step *add_sweep(const Layouting *at, bool sums, bool applies, int64_t parts)
{
    Step step = {STEP_MAIN, sums, applies, parts * at->tiles, at->tiling};
    step.tiling.parts = fal_divisor(parts);
    return add_step(at->schedule, step);
}

static int64_t parts_for(const Layouting *at, int waves)
{
    return max64(1, min64(at->slots * waves / at->tiles, at->tiling.batches));
}

static void add_merge(const Layouting *at)
{
    Schedule *schedule = at->schedule;
    const PartialPlanes partials = partials_of(schedule);
    add_step(schedule,
             (Step){.kind = is_backward(at->problem) ? STEP_GRAD_SUMS : STEP_MERGE_MOMENTS});
    schedule->seconds += fal_merge_seconds(at->chip, &partials, schedule->access.params.group);
}

/* The bytes of an element that the first sweep moves, and that the second reads again or moves. */
typedef struct {
    int first, again, second;
} Traffic;

static Traffic traffic_of(const Problem *problem, const Access *access)
{
    const int x = fal_norm_bytes(access, TENSOR_X, TENSOR_X);
    const int dx = fal_norm_bytes(access, TENSOR_DX, TENSOR_DX);
    const int all = fal_norm_bytes(access, TENSOR_X, TENSOR_DADDEND);
    if (!is_backward(problem))
        return (Traffic){x, problem->pass == FAL_MOMENTS ? 0 : x, all - x};
    const int last_read = access->types[TENSOR_DADDEND] ? TENSOR_Y : TENSOR_ADDEND;
    return (Traffic){all - dx, fal_norm_bytes(access, TENSOR_X, last_read), dx};
}

static void schedule_fused(const Layouting *at)
{
    const Problem *problem = at->problem;
    Schedule *schedule = at->schedule;
    const NormParams *params = &schedule->access.params;
    const Step *step = add_sweep(at, true, problem->pass != FAL_MOMENTS, schedule->cluster);
    const Traffic traffic = traffic_of(problem, &schedule->access);
    const double held = (double)params->samples * (double)params->channels *
                        (double)params->pixels * fmin(1, (double)at->slots / (double)step->blocks);
    schedule->seconds += step_seconds(
        at, step, traffic.first + traffic.second + missed_bytes(at, held, traffic.again),
        1 + step->applies);
    if (has_parameter_grads(problem) && (params->samples > 1 || params->shared_activation_weight)) {
        schedule->parts = 1;
        add_merge(at);
    }
}

static void schedule_apart(const Layouting *at, const Config *config)
{
    const Problem *problem = at->problem;
    Schedule *schedule = at->schedule;
    const NormParams *params = &schedule->access.params;
    const Traffic traffic = traffic_of(problem, &schedule->access);
    const bool sums = is_backward(problem) || can_fuse(problem);
    const bool applies = is_backward(problem) ? can_fuse(problem) : problem->pass != FAL_MOMENTS;
    const bool merges =
        is_backward(problem) ? applies || has_parameter_grads(problem) : has_statistics(problem);
    if (sums) {
        const Step *step = add_sweep(at, true, false, parts_for(at, config->values[FIELD_WAVES]));
        schedule->parts = merges ? step->tiling.parts.value : 0;
        schedule->seconds +=
            step_seconds(at, step, traffic.first + (applies ? 0 : traffic.second), 1);
    }
    if (merges)
        add_merge(at);
    if (applies) {
        const Step *step =
            add_sweep(at, false, true, parts_for(at, config->values[FIELD_APPLY_WAVES]));
        const double elements =
            (double)params->samples * (double)params->channels * (double)params->pixels;
        const double again = sums ? missed_bytes(at, elements, traffic.again) : traffic.again;
        schedule->seconds += step_seconds(at, step, again + traffic.second, 1);
    }
}

static bool schedule(const Problem *problem, const Chip *chip, const Config *config,
                     Schedule *schedule)
{
    const Access *access = &schedule->access;
    const int columns = config->values[FIELD_COLUMNS];
    const int lanes = lanes_of(access, columns);
    const int64_t channel_blocks =
        ceil_div(access->params.channels, (int64_t)columns * item_channels(access));
    Layouting at = {
        .problem = problem,
        .chip = chip,
        .schedule = schedule,
        .tiles = access->params.samples * channel_blocks,
        .slots = (int64_t)chip->multiprocessors * config->values[FIELD_RESIDENT],
        .in_flight = config->values[FIELD_IN_FLIGHT],
    };
    const int64_t items = fal_norm_items(access, &at.tiling);
    if (items > MAX_ITEMS || access->params.channels > MAX_ITEMS ||
        at.tiles > MAX_ITEMS / MAX_CLUSTER)
        return false;
    at.tiling.items = (unsigned)items;
    at.tiling.batches = (unsigned)ceil_div(items, (int64_t)lanes * at.in_flight);
    at.tiling.channel_blocks = fal_divisor(channel_blocks);
    at.tiling.columns = fal_divisor(columns);
    at.tiling.lanes = fal_divisor(lanes);
    at.tiling.lanes_in_warp = (int)min64(lanes, WARP);

    schedule->cluster = config->values[FIELD_CLUSTER];
    if (schedule->cluster)
        schedule_fused(&at);
    else
        schedule_apart(&at, config);
    return true;
}

static Source source(const Problem *problem, const Config *config, const Schedule *schedule,
                     const Step *step)
{
    const bool backward = is_backward(problem);
    Access access = schedule->access;
    if (backward && !step->applies && can_fuse(problem))
        access.types[TENSOR_DX] = TYPE_NONE;
    Source source = fal_norm_source(backward ? "norm_backward" : "norm_forward", problem, &access,
                                    backward || step->applies ? NORM_TENSORS : 1);
    const Constant constants[] = {
        {"SUMS", step->sums},
        {"APPLIES", step->applies},
        {"FUSED", schedule->cluster > 0},
        {"IN_FLIGHT", config->values[FIELD_IN_FLIGHT]},
        {"RESIDENT", config->values[FIELD_RESIDENT]},
    };
    fal_source_define_all(&source, constants, COUNT_OF(constants));
    return source;
}

const Family fal_tiles_family = {config_names, list, schedule, source};
