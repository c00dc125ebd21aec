#include "cuda/engines/implicit/weight_grad_tiling.h"

#include "base/integers.h"

#include <stdlib.h>

enum { MIN_STAGES = 3, MAX_STAGES = 8 };

/* The stride between the pixels of a tensor's first `dims` dimensions from the width outwards, the
 * batch being the fourth. It is -1 if they are not evenly spaced, and 0 if there is one pixel. */
static int64_t pixel_stride(const Problem *problem, Role role, int dims)
{
    static const int outwards[] = {SPATIAL + WIDTH, SPATIAL + HEIGHT, SPATIAL + DEPTH, BATCH};
    int64_t shape[DIMS];
    fal_problem_shape(problem, role, shape);
    int64_t stride = 0;
    int64_t pixels = 1;
    for (int i = 0; i < dims; i++) {
        const int64_t own = problem->layouts[role].strides[outwards[i]];
        if (pixels == 1)
            stride = own;
        else if (shape[outwards[i]] > 1 && (own % pixels != 0 || own / pixels != stride))
            return -1;
        pixels *= shape[outwards[i]];
    }
    return stride;
}

static bool is_shifted(const Problem *problem, Role role)
{
    for (const Axis *axis = problem->axes; role == INPUT && axis < problem->axes + AXES; axis++)
        if (axis->taps > 1 || axis->stride > 1 || axis->before != 0 || axis->input != axis->output)
            return true;
    return false;
}

/* Whether each channel of a run is one dense line that starts on 16 bytes. */
static bool has_dense_planes(const Problem *problem, Role role, bool by_sample)
{
    if (is_shifted(problem, role) || pixel_stride(problem, role, AXES + !by_sample) != 1)
        return false;
    Problem flat = *problem;
    for (int i = 0; i < AXES; i++) {
        flat.layouts[role].strides[SPATIAL + i] = i == WIDTH;
        if (i != WIDTH)
            flat.axes[i].input = flat.axes[i].output = 1;
    }
    if (!by_sample) {
        flat.layouts[role].strides[BATCH] = 0;
        flat.batch = 1;
    }
    return fal_load_order(&flat, role) == ORDER_FIRST;
}

static int fetch_of(const Problem *problem, Role role, bool by_sample)
{
    if (fal_load_order(problem, role) != ORDER_LAST)
        return has_dense_planes(problem, role, by_sample) ? FETCH_FIRST : NO_FETCH;
    if (role == OUTPUT && problem->type == FAL_FLOAT32)
        return NO_FETCH;
    if (!is_shifted(problem, role) && pixel_stride(problem, role, AXES + !by_sample) >= 0)
        return FETCH_LAST;
    return role == OUTPUT || fal_im2col_axes(problem->axes) ? FETCH_IM2COL : NO_FETCH;
}

static bool runs_through_batch(const Problem *problem, Role role)
{
    return fal_load_order(problem, role) == ORDER_LAST || has_dense_planes(problem, role, false);
}

GradSources fal_implicit_grad_sources(const Problem *problem)
{
    const bool by_sample =
        !runs_through_batch(problem, INPUT) || !runs_through_batch(problem, OUTPUT);
    GradSources sources = {
        .a_fetch = fetch_of(problem, INPUT, by_sample),
        .b_fetch = fetch_of(problem, OUTPUT, by_sample),
        .runs = by_sample ? problem->batch : 1,
        .run_pixels = by_sample ? 1 : problem->batch,
    };
    for (int i = 0; i < AXES; i++)
        sources.run_pixels *= problem->axes[i].output;
    return sources;
}

Tiles fal_implicit_grad_run(const Problem *problem, const GradSources *sources, Role role,
                            int channels, int pixels)
{
    const Layout *layout = &problem->layouts[role];
    const int along = (role == INPUT ? sources->a_fetch : sources->b_fetch) != FETCH_FIRST;
    Tiles tiles = {.rank = 3, .swizzled = true, .floats = problem->type == FAL_FLOAT32};
    tiles.sizes[along] = sources->run_pixels;
    tiles.strides[along] = pixel_stride(problem, role, AXES + (sources->runs == 1));
    tiles.box[along] = pixels;
    tiles.sizes[!along] = role == INPUT ? problem->in_channels : problem->out_channels;
    tiles.strides[!along] = layout->strides[CHANNEL];
    tiles.box[!along] = channels;
    tiles.sizes[2] = sources->runs;
    tiles.strides[2] = sources->runs > 1 ? layout->strides[BATCH] : 0;
    tiles.box[2] = 1;
    return tiles;
}

bool fal_implicit_grad_tile(const Problem *problem, const Chip *chip, const GradSources *sources,
                            const GradConfig *config, GradTiling *tiling)
{
    tiling->block_m = config->consumers * config->subtiles * WGMMA_M;
    tiling->b_box = config->block_n <= 16 ? 16 : config->block_n <= 32 ? 32 : 64;
    tiling->b_boxes = (int)ceil_div(config->block_n, tiling->b_box);

    tiling->registers = split_registers(config->consumers);
    tiling->a_in_registers = problem->type == FAL_FLOAT32 && sources->a_fetch != FETCH_FIRST;
    const int fragments = tiling->a_in_registers * config->block_k / 2;
    if (!consumer_holds(tiling->registers, config->subtiles * (config->block_n / 2 + fragments)) ||
        (tiling->a_in_registers && (config->consumers == 1 || config->a_box != LINE_FLOATS)))
        return false;

    const bool whole =
        wgmma_fits(config->consumers, config->block_n / 2 + tiling->a_in_registers * 4);
    tiling->n = whole ? config->block_n : config->block_n / 2;
    if (!whole && tiling->n % tiling->b_box != 0)
        return false;

    const int stage_bytes = (tiling->block_m + tiling->b_boxes * tiling->b_box) * config->block_k *
                            element_bytes(problem);
    const int acc_bytes = (tiling->block_m + GROUP) * config->block_n * (int)sizeof(float);
    tiling->stages = (int)min64(chip->shared_bytes / (stage_bytes + BARRIER_BYTES), MAX_STAGES);
    tiling->barriers_at = (int)max64((int64_t)tiling->stages * stage_bytes, acc_bytes);
    tiling->shared_bytes = tiling->barriers_at + tiling->stages * BARRIER_BYTES;

    tiling->a_boxes = fal_problem_taps(problem) * ceil_div(problem->in_channels, config->a_box);
    tiling->m_tiles =
        round_up(ceil_div(tiling->a_boxes * config->a_box, tiling->block_m), config->multicast);
    tiling->n_tiles = ceil_div(problem->out_channels, config->block_n);
    tiling->run_steps = ceil_div(sources->run_pixels, config->block_k);
    tiling->steps = sources->runs * tiling->run_steps;
    return tiling->stages >= MIN_STAGES && tiling->shared_bytes <= chip->shared_bytes;
}

int64_t fal_implicit_grad_split_size(const Problem *problem)
{
    return problem->out_channels * fal_problem_taps(problem) *
           round_up(problem->in_channels, GROUP);
}

bool fal_implicit_grad_taps_inner(const Problem *problem)
{
    return fal_problem_taps(problem) > 1 && llabs(problem->layouts[WEIGHT].strides[CHANNEL]) != 1;
}
