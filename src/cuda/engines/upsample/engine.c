/* The upsample engine on the GPU: the host side of its resampling. */
#include "shared/upsample/engine.h"

#include "base/error.h"
#include "base/integers.h"
#include "cuda/device/views.h"
#include "cuda/engines/upsample/params.h"
#include "cuda/runtime/kernel.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MAX_INPUTS = MAX_SUMMED_TAPS, /* of a tile: in float64 and padded, at most 48 KiB */
    MAX_OUTPUTS = 2 * MAX_INPUTS,
    MAX_EXACT = 8, /* a longer dimension gets a power of two, so that sizes share their kernels */
};

/* The share of a copy's bandwidth that the kernel is taken to reach. */
static const double EFFICIENCY = 0.6;

/* A tile in the input or in the output. */
typedef struct {
    int order[DIMS]; /* the dimensions in memory, innermost first */
    int extents[DIMS];
} Side;

typedef struct {
    Side input, output;
} Tile;

typedef struct {
    Upsample upsample;
    Kernel *kernel;
    ResampleParams params;
    Grid grid;
} State;

static void sort_dims(const Layout *layout, int order[DIMS])
{
    for (int dim = 0; dim < DIMS; dim++) {
        int place = dim;
        for (; place > 0 && llabs(layout->strides[order[place - 1]]) > llabs(layout->strides[dim]);
             place--)
            order[place] = order[place - 1];
        order[place] = dim;
    }
}

static int volume_of(const Side *side)
{
    int volume = 1;
    for (int dim = 0; dim < DIMS; dim++)
        volume *= side->extents[dim];
    return volume;
}

static void set_extent(const Resampling *resampling, int dim, int64_t extent, Tile *tile)
{
    const Axis axis = resampled_axis(resampling, dim);
    const bool whole =
        axis.taps > axis.stride || (extent >= axis.output && axis.output <= MAX_EXACT);
    tile->output.extents[dim] = (int)(whole ? axis.output : extent);
    tile->input.extents[dim] =
        (int)(whole ? axis.input : extent * axis.stride / repeats_along(resampling, dim));
}

/* Gives the elements that lie together in memory, and returns the dimension that ends them, or -1
 * if the tile is the whole tensor. */
static int find_run(const Resampling *resampling, const Tile *tile, const Side *side, int *run)
{
    *run = 1;
    for (int i = 0; i < DIMS; i++) {
        const int dim = side->order[i];
        *run *= side->extents[dim];
        if (tile->output.extents[dim] < resampled_axis(resampling, dim).output)
            return dim;
    }
    return -1;
}

/* Doubles the shorter of the two sides' runs, for as long as the tile fits. */
static Tile choose_tile(const Resampling *resampling)
{
    Tile tile;
    sort_dims(&resampling->problem.layouts[INPUT], tile.input.order);
    sort_dims(&resampling->problem.layouts[OUTPUT], tile.output.order);
    for (int dim = 0; dim < DIMS; dim++)
        set_extent(resampling, dim, repeats_along(resampling, dim), &tile);
    for (;;) {
        int read = 0;
        int written = 0;
        const int read_dim = find_run(resampling, &tile, &tile.input, &read);
        const int written_dim = find_run(resampling, &tile, &tile.output, &written);
        const int dim = read < written ? read_dim : written_dim;
        if (dim < 0)
            return tile;
        Tile larger = tile;
        set_extent(resampling, dim, (int64_t)2 * tile.output.extents[dim], &larger);
        if (volume_of(&larger.input) > MAX_INPUTS || volume_of(&larger.output) > MAX_OUTPUTS)
            return tile;
        tile = larger;
    }
}

static int64_t tiles_along(const Resampling *resampling, const Tile *tile, int dim)
{
    return ceil_div(resampled_axis(resampling, dim).output, tile->output.extents[dim]);
}

static int64_t count_tiles(const Resampling *resampling, const Tile *tile)
{
    int64_t count = resampling->groups;
    for (int dim = 0; dim < DIMS; dim++)
        count *= tiles_along(resampling, tile, dim);
    return count;
}

static double seconds_of(const Resampling *resampling, const Device *device)
{
    const Tile tile = choose_tile(resampling);
    if (count_tiles(resampling, &tile) > MAX_BLOCKS)
        return INFINITY;
    const Chip *chip = chip_of(device);
    const double bytes = (double)resampling->groups * fal_problem_bytes(&resampling->problem);
    return chip->launch_seconds + bytes / chip->bandwidth / EFFICIENCY;
}

static void propose(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    fal_upsample_propose(problem, device, seconds_of, shortlist);
}

/* Shared memory has the input's order. An odd pitch along the output's innermost dimension keeps
 * the windows of a warp in different banks. Returns the tile's size. */
static int lay_out(const Tile *tile, int pitches[DIMS])
{
    int first = 0;
    while (first < DIMS - 1 && tile->output.extents[tile->output.order[first]] == 1)
        first++;
    int places = 1;
    for (int i = 0; i < DIMS; i++) {
        const int dim = tile->input.order[i];
        pitches[dim] = places | (dim == tile->output.order[first]);
        places = pitches[dim] * tile->input.extents[dim];
    }
    return places;
}

/* Lays the block's threads over the tile, innermost dimension first, but `late` ones last. Defines
 * NAME_ORDER, NAME_EXTENT, NAME_THREADS and NAME_STEPS. */
static void define_side(Source *source, const char *name, const Side *side, const int late[DIMS])
{
    int threads[DIMS];
    int steps = 1;
    for (int i = 0, left = RESAMPLE_THREADS; i < 2 * DIMS; i++) {
        const int dim = side->order[i % DIMS];
        if (late[dim] != i / DIMS)
            continue;
        threads[dim] = (int)min64(side->extents[dim], left);
        left /= threads[dim];
        steps *= (int)ceil_div(side->extents[dim], threads[dim]);
    }
    const struct {
        const char *suffix;
        const int *values;
    } lists[] = {{"ORDER", side->order}, {"EXTENT", side->extents}, {"THREADS", threads}};
    for (int i = 0; i < COUNT_OF(lists); i++) {
        char whole[32];
        snprintf(whole, sizeof whole, "%s_%s", name, lists[i].suffix);
        fal_source_define_list(source, whole, lists[i].values, DIMS);
    }
    fal_source_print(source, "constexpr int %s_STEPS = %d;\n", name, steps);
}

static Source source_of(const Resampling *resampling, const Tile *tile)
{
    int pitches[DIMS];
    int taps[DIMS];
    int strides[DIMS];
    int before[DIMS];
    int upsample[DIMS];
    for (int dim = 0; dim < DIMS; dim++) {
        const Axis axis = resampled_axis(resampling, dim);
        taps[dim] = (int)axis.taps;
        strides[dim] = (int)axis.stride;
        before[dim] = (int)axis.before;
        upsample[dim] = repeats_along(resampling, dim);
    }
    Source source = {.name = "upsample_resample"};
    const Constant constants[] = {{"TYPE", resampling->problem.type},
                                  {"INPUT_TYPE", resampling->problem.layouts[INPUT].type},
                                  {"TILE_PLACES", lay_out(tile, pitches)}};
    fal_source_define_all(&source, constants, COUNT_OF(constants));
    fal_source_define_epilogue(&source, &resampling->problem);
    define_side(&source, "INPUT", &tile->input, (int[DIMS]){0});
    /* A thread that has all taps of a filter knows at compile time which windows hang over. */
    define_side(&source, "OUTPUT", &tile->output, before);
    fal_source_define_list(&source, "PITCH", pitches, DIMS);
    fal_source_define_list(&source, "TAPS", taps, DIMS);
    fal_source_define_list(&source, "STRIDE", strides, DIMS);
    fal_source_define_list(&source, "BEFORE", before, DIMS);
    fal_source_define_list(&source, "UPSAMPLE", upsample, DIMS);
    return source;
}

static fal_status resample(const Prepared *plan, const Operands *operands)
{
    const State *state = plan->state;
    const Problem *problem = &state->upsample.rewrite.resampling.problem;
    ResampleParams params = state->params;
    params.epilogue = fal_epilogue_params(problem, operands);
    params.input = fal_view(problem, operands, INPUT);
    return fal_kernel_launch(state->kernel, state->grid, (void *[]){&params}, operands->stream);
}

static fal_status prepare(const Prepared *plan)
{
    State *state = plan->state;
    TRY(fal_upsample_prepare(plan, resample));
    const Resampling *resampling = &state->upsample.rewrite.resampling;
    const Tile tile = choose_tile(resampling);
    state->params.group_stride = resampling->group_stride;
    for (int dim = 0; dim < DIMS; dim++) {
        state->params.input_sizes[dim] = resampled_axis(resampling, dim).input;
        state->params.output_sizes[dim] = resampled_axis(resampling, dim).output;
        state->params.tiles[dim] = fal_divisor(tiles_along(resampling, &tile, dim));
    }
    state->grid = (Grid){count_tiles(resampling, &tile), RESAMPLE_THREADS};
    const Source source = source_of(resampling, &tile);
    return fal_kernels_acquire(plan->device, 1, &source, &state->kernel);
}

static void release(const Prepared *plan)
{
    fal_upsample_release(plan);
    fal_kernels_release(plan->device, 1, &((State *)plan->state)->kernel);
}

static const Implementation implementation = {
    .can = {.features = UPSAMPLE_FEATURES},
    .state_size = sizeof(State),
    .check_limits = fal_upsample_check_limits,
    .propose = propose,
    .config_names = fal_upsample_config_names,
    .prepare = prepare,
    .release = release,
    .pack = fal_upsample_pack,
    .run = fal_upsample_run,
};

const Engine fal_gpu_upsample = {
    .name = "upsample",
    .passes = {&implementation, &implementation, &implementation},
};
