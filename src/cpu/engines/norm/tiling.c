#include "cpu/engines/norm/tiling.h"

#include "cpu/runtime/cpu.h"

#include <stdlib.h>
#include <string.h>

enum {
    ITEMS_PER_THREAD = 8, /* so that the last one keeps the others waiting only briefly */
    CACHE_SHARE = 8,      /* a block of x takes this fraction of L2, beside up to four others */
    PIXEL_BLOCK_BYTES = 16 << 10, /* the same for L1 */
    PREFETCHED_BYTES = 2 << 20,   /* the largest region that waits in L3 beside the current one */
    MIN_PIXEL_SETS = 16,          /* over which loading the channels' weights is spread */
    FEW_PIXELS = 4,               /* in a row, which would leave most lanes idle */
    MIN_TILE = 2048,              /* elements, over which finding a tile is spread */
    ALIGNED_KEYS = 16,            /* whole vectors in every instruction set */
};

/* Of a core that streams from memory, and that evaluates an exponential or a sine with AVX2. */
static const double BYTE_SECONDS = 1 / 20e9;
static const double TRANSCENDENTAL_SECONDS = 0.4e-9;
static const double SUM_SECONDS = 1e-9; /* for a partial sum in the workspace */
static const double SPLIT_COST = 1.1;   /* the second round finds nothing in L2 */

static const Role IMAGES[] = {INPUT, OUTPUT, ADDEND, INPUT_GRAD, ADDEND_GRAD};

/* The problem has merged the spatial axes, and the batch may nest around them too. */
static void merge_positions(const Problem *problem, Tiling *tiling)
{
    int outer = INNER; /* the outermost axis of several pixels, if there is one */
    for (int a = AXES - 1; a >= 0; a--) {
        tiling->sizes[1 + a] = problem->axes[a].input;
        outer = problem->axes[a].input > 1 ? 1 + a : outer;
    }
    const int64_t size = tiling->sizes[outer];
    bool nests = true;
    for (int i = 0; i < COUNT_OF(IMAGES); i++) {
        const int64_t *strides = problem->layouts[IMAGES[i]].strides;
        nests = nests && (size == 1 || strides[BATCH] == strides[SPATIAL + outer - 1] * size);
    }
    tiling->sizes[0] = nests ? 1 : problem->batch;
    tiling->sizes[outer] *= nests ? problem->batch : 1;
    for (int i = 0; i < COUNT_OF(IMAGES); i++) {
        const int64_t *strides = problem->layouts[IMAGES[i]].strides;
        View *view = &tiling->views[IMAGES[i]];
        for (int a = 0; a < AXES; a++)
            view->strides[1 + a] = strides[SPATIAL + a];
        view->strides[size == 1 ? outer : 0] = strides[BATCH];
    }
}

static bool has_channels_innermost(const Problem *problem, const Tiling *tiling, Role role)
{
    const int64_t channel = llabs(problem->layouts[role].strides[CHANNEL]);
    const int64_t pixel = llabs(tiling->views[role].strides[INNER]);
    return tiling->channels > 1 && channel != 0 && (channel < pixel || pixel == 0);
}

static void choose_lanes(const Problem *problem, Tiling *tiling)
{
    const bool few_pixels = tiling->sizes[INNER] <= FEW_PIXELS && tiling->channels >= ALIGNED_KEYS;
    tiling->channel_lanes = few_pixels || has_channels_innermost(problem, tiling, INPUT);
    tiling->interleaved = tiling->channel_lanes;

    for (int i = 0; i < COUNT_OF(IMAGES); i++) {
        const Layout *layout = &problem->layouts[IMAGES[i]];
        View *view = &tiling->views[IMAGES[i]];
        if (!layout->type)
            continue;
        const bool innermost = has_channels_innermost(problem, tiling, IMAGES[i]);
        const int64_t step =
            tiling->channel_lanes ? layout->strides[CHANNEL] : view->strides[INNER];
        view->transposed = innermost != tiling->channel_lanes;
        view->staged = layout->type != sum_type(problem) || step != 1;
        tiling->interleaved |= innermost;
        tiling->transposes |= view->transposed;
        tiling->buffered |= view->staged;
    }
}

static void find_sets(const Problem *problem, Tiling *tiling)
{
    const fal_norm_kind norm = problem->norm;
    const bool moments = problem->pass == FAL_MOMENTS;
    const bool by_sample = moments ? !problem->batch_moments : norm == FAL_NORM_GROUP;
    if (is_per_pixel(problem))
        tiling->kind = SETS_PIXELS;
    else if (moments || (norm != FAL_NORM_NONE && !problem->frozen))
        tiling->kind = SETS_CHANNELS;
    tiling->channels = problem->groups * problem->in_channels;
    tiling->set_channels = by_sample && !moments ? problem->in_channels : 1;
    tiling->samples = by_sample ? problem->batch : 1;
    tiling->positions = problem->batch / tiling->samples;
    for (int a = 0; a < AXES; a++)
        tiling->positions *= problem->axes[a].input;
    tiling->keys = (int)sizeof(Reals) / real_bytes(problem->type);
}

static GradSource grad_source(const Problem *problem, const Tiling *tiling)
{
    if (tiling->kind == SETS_GIVEN || !has_role(problem, INPUT_GRAD))
        return GRAD_FINAL;
    const bool exact =
        !problem->activation || problem->layouts[ADDEND_GRAD].type == sum_type(problem);
    if (tiling->kind == SETS_CHANNELS && exact)
        return GRAD_REREAD;
    return problem->layouts[INPUT_GRAD].type == sum_type(problem) ? GRAD_KEPT : GRAD_REPEATED;
}

static bool takes_whole_pixels(const Problem *problem, const Tiling *tiling)
{
    const bool in_a_row =
        tiling->channel_lanes && !tiling->transposes && tiling->channels <= tiling->keys;
    return tiling->kind == SETS_PIXELS && in_a_row && !problem->activation &&
           problem->norm != FAL_NORM_L2 && has_role(problem, INPUT_GRAD) &&
           !has_role(problem, ADDEND_GRAD);
}

/* With channels innermost, a narrow block would use only a part of each cache line and page. */
static void choose_blocks(const Problem *problem, const Cpu *cpu, Tiling *tiling)
{
    const int64_t bytes = (int64_t)sum_size(problem);
    const int64_t width = tiling->set_channels;
    int64_t most = tiling->keys;
    if (!tiling->interleaved) {
        const int64_t in_l2 = cpu->cache_bytes / CACHE_SHARE / bytes / tiling->positions;
        most = min64(most, max64(in_l2, MIN_TILE / tiling->sizes[INNER]));
    }
    const int64_t sets = set_count(tiling);
    const int64_t most_sets = max64(most / width, 1);
    int64_t block_sets = ceil_div(sets, ceil_div(sets, most_sets));
    if (tiling->interleaved)
        block_sets = min64(round_up(block_sets, ALIGNED_KEYS), most_sets);
    tiling->block_channels = tiling->kind == SETS_PIXELS ? tiling->channels : block_sets * width;
    tiling->blocks = ceil_div(tiling->channels, tiling->block_channels);

    const int64_t in_cache = PIXEL_BLOCK_BYTES / bytes / tiling->channels;
    const bool in_l1 = tiling->channel_lanes && !tiling->whole_pixels;
    const int64_t pixels = in_l1 ? max64(in_cache, MIN_PIXEL_SETS) : tiling->keys;
    tiling->pixel_sets = min64(pixels, tiling->keys);
}

/* Whether the positions of a set have sums in common. */
static bool sums_over_positions(const Problem *problem, const Tiling *tiling)
{
    if (problem->pass == FAL_NORM_BACKWARD)
        return tiling->kind == SETS_CHANNELS && tiling->grad_source != GRAD_FINAL;
    const bool given = problem->pass == FAL_NORM_FORWARD && has_role(problem, MOMENTS);
    return tiling->kind == SETS_CHANNELS && !given;
}

static void choose_items(const Problem *problem, Tiling *tiling)
{
    const int64_t items = (int64_t)problem->threads * ITEMS_PER_THREAD;
    const int64_t wanted = ceil_div(items, tiling->blocks);
    tiling->sample_ranges = min64(tiling->samples, wanted);
    tiling->parts = 1;
    if (tiling->split || !sums_over_positions(problem, tiling))
        tiling->parts = min64(ceil_div(wanted, tiling->sample_ranges), tiling->positions);
}

static int64_t next_region(const Problem *problem, const Tiling *tiling)
{
    const int64_t bytes = (int64_t)sum_size(problem);
    const View *x = &tiling->views[INPUT];
    if (x->staged || tiling->split)
        return 0;
    if (tiling->kind == SETS_PIXELS)
        return min64(tiling->pixel_sets, tiling->sizes[INNER]) * x->strides[INNER] * bytes;
    const bool fits = tiling->block_channels * tiling->positions <= PREFETCHED_BYTES / bytes;
    if (!fits || tiling->channel_lanes || !sums_over_positions(problem, tiling))
        return 0;
    return tiling->block_channels * problem->layouts[INPUT].strides[CHANNEL] * bytes;
}

static bool prefetches_output(const Problem *problem, const Cpu *cpu, const Tiling *tiling)
{
    const Layout *x = &problem->layouts[INPUT];
    const Layout *y = &problem->layouts[OUTPUT];
    const int64_t positions = tiling->kind == SETS_PIXELS ? tiling->pixel_sets : tiling->positions;
    const int64_t most = cpu->cache_bytes / 4 / (int64_t)sum_size(problem);
    return problem->pass == FAL_NORM_FORWARD && tiling->next_region && x->type == y->type &&
           memcmp(x->strides, y->strides, sizeof x->strides) == 0 &&
           tiling->block_channels * positions <= most;
}

static double streaming_seconds(const Problem *problem, const Tiling *tiling)
{
    const fal_activation activation = problem->activation;
    const bool cheap =
        activation <= FAL_ACTIVATION_LEAKY_RELU || activation == FAL_ACTIVATION_PRELU;
    double each = cheap ? 0 : TRANSCENDENTAL_SECONDS;
    for (int i = 0; i < COUNT_OF(IMAGES); i++)
        each += has_role(problem, IMAGES[i]) ? (double)sum_size(problem) * BYTE_SECONDS : 0;
    return each * (double)tiling->samples * (double)tiling->positions * (double)tiling->channels;
}

static double estimate(const Problem *problem, Tiling *tiling)
{
    const double seconds = streaming_seconds(problem, tiling);
    const int rounds = tiling->split && problem->pass != FAL_MOMENTS ? 2 : 1;
    tiling->work = (Work){tiling->sample_ranges * tiling->blocks * tiling->parts,
                          rounds > 1 ? seconds * SPLIT_COST / 2 : seconds};
    tiling->merge_work = (Work){tiling->samples * tiling->blocks,
                                (double)tiling->split_bytes / sizeof(double) * SUM_SECONDS};

    const int64_t chunks = ceil_div(tiling->channels, tiling->keys);
    const bool serial =
        problem->shared_activation_weight && has_role(problem, ACTIVATION_WEIGHT_GRAD);
    tiling->grad_work.items = serial ? 1 : chunks;
    if (tiling->partial_grads)
        tiling->grad_work.seconds = (double)tiling->grad_bytes / sizeof(double) * SUM_SECONDS;
    else if (has_parameter_grads(problem)) /* each chunk needs the statistics of whole pixels */
        tiling->grad_work.seconds = seconds * (tiling->kind == SETS_PIXELS ? (double)chunks : 1);

    return rounds * fal_cpu_spread_seconds(problem->threads, tiling->work) +
           fal_cpu_spread_seconds(problem->threads, tiling->merge_work) +
           fal_cpu_spread_seconds(problem->threads, tiling->grad_work);
}

bool fal_norm_tiling(const Problem *problem, const Device *device, Candidate *candidate,
                     Tiling *tiling)
{
    const int32_t *config = candidate->config.values;
    *tiling = (Tiling){.split = config[SPLIT], .partial_grads = config[PARTIAL_GRADS]};
    find_sets(problem, tiling);
    tiling->grad_source = grad_source(problem, tiling);
    merge_positions(problem, tiling);
    choose_lanes(problem, tiling);
    tiling->whole_pixels = takes_whole_pixels(problem, tiling);
    choose_blocks(problem, (const Cpu *)device, tiling);
    choose_items(problem, tiling);
    tiling->next_region = next_region(problem, tiling);
    tiling->prefetches_output = prefetches_output(problem, (const Cpu *)device, tiling);
    if (tiling->split && (tiling->parts == 1 || !sums_over_positions(problem, tiling)))
        return false;
    if (tiling->partial_grads && !has_parameter_grads(problem))
        return false;

    /* There are several parts or ranges only where the blocks are few, so nothing overflows but
     * for a vast number of channels. */
    const size_t row = (size_t)tiling->parts * sizeof(double);
    if (tiling->split)
        tiling->split_bytes = row * 2 * (size_t)(tiling->samples * set_count(tiling));
    if (tiling->partial_grads && __builtin_mul_overflow(row * SUMS * (size_t)tiling->sample_ranges,
                                                        tiling->channels, &tiling->grad_bytes))
        return false;
    candidate->workspace = tiling->split_bytes + tiling->grad_bytes;
    candidate->seconds = estimate(problem, tiling);
    return true;
}
