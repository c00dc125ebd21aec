/* The host's side of forward.cu and backward.cu. */
#include "cuda/engines/norm/tiles.h"

#include "base/integers.h"

static const char *const config_names[] = {"columns", "cluster", "flatten",
                                           "samples", "tiles",   NULL};

enum { MAX_CLUSTER = 8, CLUSTER_ARCH = 90 };

FITTED(BLOCK_SECONDS, 2.2e-6);  /* for a block to start, and to reduce or get its parameters */
FITTED(BATCH_SECONDS, 0.85e-6); /* a round trip to memory, and the work on 4 items */
FITTED(CACHE_SHARE, 0.1);       /* of L2, that keeps what the first sweep has read */
FITTED(NARROW_BYTES, 32);       /* the cost of starting a piece of a pixel or of a row */
FITTED(EXPOSED_SHARE, 0.4);     /* of the start of a later wave, that other blocks don't hide */

/* Whether a second sweep, or the statistics alone, must wait for the sums of a first. */
static bool can_fuse(const Problem *problem)
{
    if (is_backward(problem))
        return has_statistics(problem) && has_role(problem, INPUT_GRAD);
    return problem->pass == FAL_MOMENTS || (has_statistics(problem) && !has_role(problem, MOMENTS));
}

static bool is_fused(const Config *config)
{
    return config->values[FIELD_CLUSTER] || config->values[FIELD_TILES];
}

/* These were the best on an H200. */
static Shape shape_of(const Problem *problem, const Access *access, bool fused)
{
    const bool addend = has_role(problem, ADDEND);
    if (fused) {
        const bool is_short = access->vector * fal_norm_bytes(access, TENSOR_X, TENSOR_X) < 8;
        const int in_flight = is_short                           ? 4
                              : is_backward(problem)             ? 2 - addend
                              : access->across || access->ragged ? 4
                                                                 : 2;
        return (Shape){in_flight, access->across ? 2 : 3, 0};
    }
    if (access->across)
        return is_backward(problem) ? (Shape){4, 2, 8} : (Shape){addend ? 4 : 8, 2, 2};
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
    const int64_t group = is_fused(&config) ? access->params.group : 1;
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
    const NormParams *params = &access->params;
    const int most = !can_fuse(problem) ? 0 : chip->arch == CLUSTER_ARCH ? MAX_CLUSTER : 1;
    const bool adds_samples =
        has_parameter_grads(problem) && params->samples > 1 && !params->shared_activation_weight;
    for (int cluster = 0; cluster <= most; cluster = cluster ? 2 * cluster : 1) {
        list_columns(access, (Config){{[FIELD_CLUSTER] = cluster}}, visit, user);
        if (adds_samples && cluster && params->samples <= most / cluster)
            list_columns(access, (Config){{[FIELD_CLUSTER] = cluster, [FIELD_SAMPLES] = 1}}, visit,
                         user);
    }
    /* Each number of tiles is the largest that leaves them as many parts. */
    const int slots = chip->multiprocessors * shape_of(problem, access, true).resident;
    if (most == MAX_CLUSTER && problem->pass != FAL_MOMENTS)
        for (int parts = slots; parts > 1; parts = slots / (slots / parts + 1))
            list_columns(access, (Config){{[FIELD_TILES] = slots / parts}}, visit, user);
    Access flat = *access;
    if (fal_norm_flatten(problem, &flat))
        list_columns(&flat, (Config){{[FIELD_FLATTEN] = 1}}, visit, user);
}

/* The time of a sweep that is a launch of its own, and moves `bytes` for each element. */
static double step_seconds(const Sweeps *at, const Step *step, double bytes)
{
    const double memory = memory_seconds(at, bytes, NARROW_BYTES);
    const double arithmetic = arithmetic_seconds(at, step, norm_elements(&at->schedule->access));
    const double loads = at->shape.in_flight * (1 + is_backward(at->problem));
    const double batches = (double)ceil_div(at->tiling.batches, step->tiling.parts.value);
    const double block = BLOCK_SECONDS + batches * BATCH_SECONDS * (4 + loads) / 8;
    const double waves = (double)ceil_div(step->blocks, at->slots);
    /* Many short blocks hide each other's starts. */
    const double latency = (step->sums ? waves : 1) * block - BLOCK_SECONDS;
    const double exposed = step->sums ? EXPOSED_SHARE * (waves - 1) : 0;
    return (1 + exposed) * BLOCK_SECONDS +
           pow(fourth(memory) + fourth(arithmetic) + fourth(latency), 0.25);
}

/* The most parts that the GPU holds at once. */
static int64_t resident_parts(const Sweeps *at)
{
    return max64(1, min64(at->slots / at->tiles, at->tiling.batches));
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
        const Step *step = add_sweep(at, true, false, max64(resident_parts(at), fewest_parts(at)));
        schedule->parts = merges ? step->tiling.parts.value : 0;
        schedule->seconds += step_seconds(at, step, traffic.first + (applies ? 0 : traffic.second));
    }
    if (merges)
        add_merge(at);
    if (applies) {
        const int64_t short_parts =
            min64(at->tiling.batches / at->shape.batches, MAX_ITEMS / at->tiles);
        const Step *step = add_sweep(at, false, true, max64(resident_parts(at), short_parts));
        const double read = norm_elements(&schedule->access) * traffic.again;
        const double again = traffic.again * (sums ? missed_share(at->chip, read, CACHE_SHARE) : 1);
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
    const Shape shape = shape_of(problem, access, is_fused(config));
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
    at.tiling.lanes_in_warp = fal_divisor(access->across ? 1 : min64(lanes, WARP));
    at.tiling.group = fal_divisor(access->params.group);
    int mergers = WARP;
    while (mergers * columns * item_channels(access) > NORM_THREADS)
        mergers /= 2;
    at.tiling.mergers = fal_divisor(mergers);

    if (is_fused(config))
        return fal_norm_schedule_fused(&at);
    schedule_apart(&at);
    return true;
}

static Source source(const Problem *problem, const Schedule *schedule, const Step *step)
{
    const bool backward = is_backward(problem);
    Access access = schedule->access;
    const Shape shape = shape_of(problem, &access, is_fused(&schedule->config));
    if (backward && !step->applies && can_fuse(problem))
        access.types[TENSOR_DX] = TYPE_NONE;
    Source source = fal_norm_source(backward ? "norm_backward" : "norm_forward", problem, &access,
                                    backward || step->applies ? NORM_TENSORS : 1);
    const Constant constants[] = {
        {"SUMS", step->sums},           {"APPLIES", step->applies},
        {"BACKWARD", backward},         {"EXCHANGE", schedule->exchange},
        {"IN_FLIGHT", shape.in_flight}, {"RESIDENT", shape.resident},
    };
    fal_source_define_all(&source, constants, COUNT_OF(constants));
    fal_norm_define_ring(&source, &access, &schedule->ring);
    return source;
}

const Family fal_tiles_family = {config_names, list, schedule, source};
