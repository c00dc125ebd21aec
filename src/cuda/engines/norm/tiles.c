/* The host's side of forward.cu and backward.cu. */
#include "base/integers.h"
#include "cuda/device/views.h"
#include "cuda/engines/norm/schedule.h"
#include "cuda/stages/moments.h"

#include <math.h>

/* With `cluster` 0 the sweeps are launches of their own. */
enum { FIELD_COLUMNS, FIELD_CLUSTER, FIELD_FLATTEN };
static const char *const config_names[] = {"columns", "cluster", "flatten", NULL};

enum { MAX_CLUSTER = 8, CLUSTER_ARCH = 90 };

FITTED(BLOCK_SECONDS, 2.2e-6);   /* for a block to start, and to reduce or get its parameters */
FITTED(CLUSTER_SECONDS, 1.2e-6); /* for the blocks of a cluster to exchange their totals */
FITTED(BATCH_SECONDS, 0.85e-6);  /* a round trip to memory, and the work on 4 items */
FITTED(CACHE_SHARE, 0.4);        /* of L2, that keeps what the first sweep has read */
FITTED(APART_SHARE, 0.25);       /* of that, if the second sweep is a launch of its own */
FITTED(NARROW_BYTES, 32);        /* the cost of starting a piece of a pixel or of a row */
FITTED(ROW_BYTES, 150);          /* the same for the ends of a ragged row */
FITTED(FUSED_SLOWDOWN, 1.08);    /* of blocks that stay, over short ones in the order of memory */
FITTED(EXPOSED_SHARE, 0.4);      /* of the start of a later wave, that other blocks don't hide */
FITTED(CLUSTER_FILL, 0.9);       /* the share of the GPU that large clusters can occupy */

/* How a kernel spends its registers, and the batches of a block in the second sweep. These were the
 * best on an H200. */
typedef struct {
    int in_flight, resident, batches;
} Shape;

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

static Shape shape_of(const Problem *problem, const Access *access)
{
    if (access->across)
        return is_backward(problem) ? (Shape){4, 2, 8}
                                    : (Shape){has_role(problem, ADDEND) ? 4 : 8, 2, 2};
    return is_backward(problem) ? (Shape){access->vector > 2 ? 2 : 4, 4, 8} : (Shape){4, 4, 2};
}

static int lanes_of(const Access *access, int columns)
{
    int lanes = NORM_THREADS / columns;
    while (!access->across && lanes & (lanes - 1)) /* they are added by shuffles */
        lanes &= lanes - 1;
    return lanes;
}

static void list_columns(const Access *access, Config config, ConfigVisitor *visit, void *user)
{
    const int64_t own = item_channels(access);
    const int64_t all = access->params.channels / own;
    const int64_t group = config.values[FIELD_CLUSTER] ? access->params.group : 1;
    const int64_t unit = group / gcd64(group, own);
    for (int64_t widest = unit; widest * own <= NORM_THREADS && widest < 2 * all; widest *= 2) {
        config.values[FIELD_COLUMNS] =
            (int32_t)round_up(ceil_div(all, ceil_div(all, widest)), unit);
        visit(user, &config);
    }
}

static void list(const Access *access, const Problem *problem, const Chip *chip,
                 ConfigVisitor *visit, void *user)
{
    const int most = !can_fuse(problem) ? 0 : chip->arch == CLUSTER_ARCH ? MAX_CLUSTER : 1;
    for (int cluster = 0; cluster <= most; cluster = cluster ? 2 * cluster : 1)
        list_columns(access, (Config){{[FIELD_CLUSTER] = cluster}}, visit, user);
    Access flat = *access;
    if (fal_norm_flatten(problem, &flat))
        list_columns(&flat, (Config){{[FIELD_FLATTEN] = 1}}, visit, user);
}

typedef struct {
    const Problem *problem;
    const Chip *chip;
    Schedule *schedule;
    NormTiling tiling; /* without its parts */
    int64_t tiles;     /* samples times blocks of channels */
    int64_t slots;     /* the blocks that the GPU holds at once */
    Shape shape;
} Sweeps;

/* The time of a launch that moves `bytes` for each element. */
static double step_seconds(const Sweeps *at, const Step *step, double bytes)
{
    const Access *access = &at->schedule->access;
    const int cluster = at->schedule->cluster;
    const bool in_pieces =
        access->across ? at->tiling.channel_blocks.value > 1 : at->tiling.columns.value > 1;
    const double piece = (double)(access->across ? at->tiling.columns : at->tiling.lanes).value *
                         access->vector * fal_norm_bytes(access, TENSOR_X, TENSOR_X);
    const double row = (double)access->params.sizes[0] * fal_norm_bytes(access, TENSOR_X, TENSOR_X);
    const double waste = (in_pieces ? (fmax(piece, SECTOR_BYTES) + NARROW_BYTES) / piece : 1) +
                         (access->ragged ? ROW_BYTES / row : 0);
    const double memory = norm_elements(access) * bytes * waste * (cluster ? FUSED_SLOWDOWN : 1) /
                          at->chip->bandwidth;

    const double fixed = BLOCK_SECONDS + (cluster > 1 ? CLUSTER_SECONDS : 0);
    const double loads = at->shape.in_flight * (1 + is_backward(at->problem));
    const double batches = (double)ceil_div(at->tiling.batches, step->tiling.parts.value);
    const double block =
        fixed + (step->sums + step->applies) * batches * BATCH_SECONDS * (4 + loads) / 8;
    const double waves =
        ceil((double)step->blocks / (double)at->slots / (cluster > 2 ? CLUSTER_FILL : 1));
    /* Many short blocks hide each other's starts. */
    const double latency = (step->sums ? waves : 1) * block - fixed;
    const double exposed = step->sums ? EXPOSED_SHARE * (waves - 1) : 0;
    return (1 + exposed) * fixed + pow(fourth(memory) + fourth(latency), 0.25);
}

/* The bytes of an element that the second sweep must fetch again, of `bytes` that it reads, when
 * `elements` lie between the two. */
static double missed_bytes(const Sweeps *at, double elements, int bytes)
{
    const double kept =
        CACHE_SHARE * (at->schedule->cluster ? 1 : APART_SHARE) * at->chip->cache_bytes;
    return bytes * fmax(0, 1 - kept / (elements * bytes));
}

static Step *add_sweep(const Sweeps *at, bool sums, bool applies, int64_t parts)
{
    Step step = {STEP_MAIN, sums, applies, parts * at->tiles, at->tiling};
    step.tiling.parts = fal_divisor(parts);
    return add_step(at->schedule, step);
}

/* The most parts that the GPU holds at once. */
static int64_t resident_parts(const Sweeps *at)
{
    return max64(1, min64(at->slots / at->tiles, at->tiling.batches));
}

static void add_merge(const Sweeps *at)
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

static void schedule_fused(const Sweeps *at)
{
    const Problem *problem = at->problem;
    Schedule *schedule = at->schedule;
    const NormParams *params = &schedule->access.params;
    const Step *step = add_sweep(at, true, problem->pass != FAL_MOMENTS, schedule->cluster);
    const Traffic traffic = traffic_of(problem, &schedule->access);
    const double held =
        norm_elements(&schedule->access) * fmin(1, (double)at->slots / (double)step->blocks);
    schedule->seconds += step_seconds(
        at, step, traffic.first + traffic.second + missed_bytes(at, held, traffic.again));
    if (has_parameter_grads(problem) && (params->samples > 1 || params->shared_activation_weight)) {
        schedule->parts = 1;
        add_merge(at);
    }
}

static void schedule_apart(const Sweeps *at)
{
    const Problem *problem = at->problem;
    Schedule *schedule = at->schedule;
    const NormParams *params = &schedule->access.params;
    const Traffic traffic = traffic_of(problem, &schedule->access);
    const bool sums = is_backward(problem) || can_fuse(problem);
    const bool applies = is_backward(problem) ? can_fuse(problem) : problem->pass != FAL_MOMENTS;
    const bool merges = is_backward(problem) ? applies || has_parameter_grads(problem)
                                             : has_statistics(problem) && !params->moments_are_sets;
    if (sums) {
        const Step *step = add_sweep(at, true, false, resident_parts(at));
        schedule->parts = merges ? step->tiling.parts.value : 0;
        schedule->seconds += step_seconds(at, step, traffic.first + (applies ? 0 : traffic.second));
    }
    if (merges)
        add_merge(at);
    if (applies) {
        const int64_t short_parts =
            min64(at->tiling.batches / at->shape.batches, MAX_ITEMS / at->tiles);
        const Step *step = add_sweep(at, false, true, max64(resident_parts(at), short_parts));
        const double elements = norm_elements(&schedule->access);
        const double again = sums ? missed_bytes(at, elements, traffic.again) : traffic.again;
        schedule->seconds += step_seconds(at, step, again + traffic.second);
    }
}

static bool schedule(const Problem *problem, const Chip *chip, Schedule *schedule)
{
    const Config *config = &schedule->config;
    const Access *access = &schedule->access;
    if (config->values[FIELD_FLATTEN])
        fal_norm_flatten(problem, &schedule->access);
    const int columns = config->values[FIELD_COLUMNS];
    const int lanes = lanes_of(access, columns);
    const int64_t channel_blocks =
        ceil_div(access->params.channels, (int64_t)columns * item_channels(access));
    const Shape shape = shape_of(problem, access);
    Sweeps at = {
        .problem = problem,
        .chip = chip,
        .schedule = schedule,
        .tiles = access->params.samples * channel_blocks,
        .slots = (int64_t)chip->multiprocessors * shape.resident,
        .shape = shape,
    };
    const int64_t items = fal_norm_items(access, &at.tiling);
    if (items > MAX_ITEMS || access->params.channels > MAX_ITEMS ||
        at.tiles > MAX_ITEMS / MAX_CLUSTER)
        return false;
    at.tiling.items = (unsigned)items;
    at.tiling.batches = (unsigned)ceil_div(items, (int64_t)lanes * shape.in_flight);
    at.tiling.channel_blocks = fal_divisor(channel_blocks);
    at.tiling.columns = fal_divisor(columns);
    at.tiling.lanes = fal_divisor(lanes);
    at.tiling.lanes_in_warp = (int)min64(lanes, WARP);

    schedule->cluster = config->values[FIELD_CLUSTER];
    if (schedule->cluster)
        schedule_fused(&at);
    else
        schedule_apart(&at);
    return true;
}

static Source source(const Problem *problem, const Schedule *schedule, const Step *step)
{
    const bool backward = is_backward(problem);
    Access access = schedule->access;
    const Shape shape = shape_of(problem, &access);
    if (backward && !step->applies && can_fuse(problem))
        access.types[TENSOR_DX] = TYPE_NONE;
    Source source = fal_norm_source(backward ? "norm_backward" : "norm_forward", problem, &access,
                                    backward || step->applies ? NORM_TENSORS : 1);
    const Constant constants[] = {
        {"SUMS", step->sums},
        {"APPLIES", step->applies},
        {"FUSED", schedule->cluster > 0},
        {"IN_FLIGHT", shape.in_flight},
        {"RESIDENT", shape.resident},
    };
    fal_source_define_all(&source, constants, COUNT_OF(constants));
    return source;
}

const Family fal_tiles_family = {config_names, list, schedule, source};
