/* The upsample engine on the GPU: the host side of its box filter. */
#include "shared/upsample/engine.h"

#include "base/error.h"
#include "base/integers.h"
#include "cuda/device/views.h"
#include "cuda/engines/upsample/params.h"
#include "cuda/runtime/kernel.h"

#include <stdlib.h>

enum {
    MAX_INPUTS = MAX_SUMMED_TAPS, /* of a tile: in float64 and padded, at most 48 KiB */
    MAX_OUTPUTS = 2 * MAX_INPUTS,
    MAX_EXACT = 8, /* a longer dimension gets a power of two, so that sizes share their kernels */
};

/* The filter reaches about this share of a copy's bandwidth. */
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
    BoxFilterParams params;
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

static void set_extent(const BoxFilter *box, int dim, int64_t extent, Tile *tile)
{
    const Axis axis = box_axis(box, dim);
    const bool whole =
        axis.taps > axis.stride || (extent >= axis.output && axis.output <= MAX_EXACT);
    tile->output.extents[dim] = (int)(whole ? axis.output : extent);
    tile->input.extents[dim] =
        (int)(whole ? axis.input : extent * axis.stride / box_upsample(box, dim));
}

/* Gives the elements that lie together in memory, and returns the dimension that ends them, or -1
 * if the tile is the whole tensor. */
static int find_run(const BoxFilter *box, const Tile *tile, const Side *side, int *run)
{
    *run = 1;
    for (int i = 0; i < DIMS; i++) {
        const int dim = side->order[i];
        *run *= side->extents[dim];
        if (tile->output.extents[dim] < box_axis(box, dim).output)
            return dim;
    }
    return -1;
}

/* Doubles the shorter of the two sides' runs, for as long as the tile fits. */
static Tile choose_tile(const BoxFilter *box)
{
    Tile tile;
    sort_dims(&box->problem.layouts[INPUT], tile.input.order);
    sort_dims(&box->problem.layouts[OUTPUT], tile.output.order);
    for (int dim = 0; dim < DIMS; dim++)
        set_extent(box, dim, box_upsample(box, dim), &tile);
    for (;;) {
        int read = 0;
        int written = 0;
        const int read_dim = find_run(box, &tile, &tile.input, &read);
        const int written_dim = find_run(box, &tile, &tile.output, &written);
        const int dim = read < written ? read_dim : written_dim;
        if (dim < 0)
            return tile;
        Tile larger = tile;
        set_extent(box, dim, (int64_t)2 * tile.output.extents[dim], &larger);
        if (volume_of(&larger.input) > MAX_INPUTS || volume_of(&larger.output) > MAX_OUTPUTS)
            return tile;
        tile = larger;
    }
}

static int64_t tiles_along(const BoxFilter *box, const Tile *tile, int dim)
{
    return ceil_div(box_axis(box, dim).output, tile->output.extents[dim]);
}

static int64_t count_tiles(const BoxFilter *box, const Tile *tile)
{
    int64_t count = box->groups;
    for (int dim = 0; dim < DIMS; dim++)
        count *= tiles_along(box, tile, dim);
    return count;
}

static void propose(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    const Rewrite rewrite = fal_upsample_rewrite(problem);
    if (!fal_upsample_fits(&rewrite, shortlist))
        return;
    const Tile tile = choose_tile(&rewrite.box);
    if (count_tiles(&rewrite.box, &tile) > MAX_BLOCKS)
        return;
    const Chip *chip = chip_of(device);
    const double bytes = (double)rewrite.box.groups * fal_problem_bytes(&rewrite.box.problem);
    fal_upsample_propose(&rewrite, chip->launch_seconds + bytes / chip->bandwidth / EFFICIENCY,
                         device, shortlist);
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

static Source source_of(const BoxFilter *box, const Tile *tile)
{
    int pitches[DIMS];
    int taps[DIMS];
    int strides[DIMS];
    int before[DIMS];
    int upsample[DIMS];
    for (int dim = 0; dim < DIMS; dim++) {
        const Axis axis = box_axis(box, dim);
        taps[dim] = (int)axis.taps;
        strides[dim] = (int)axis.stride;
        before[dim] = (int)axis.before;
        upsample[dim] = box_upsample(box, dim);
    }
    Source source = {.name = "upsample_box_filter"};
    const Constant constants[] = {{"TYPE", box->problem.type},
                                  {"INPUT_TYPE", box->problem.layouts[INPUT].type},
                                  {"INPUT_VOLUME", volume_of(&tile->input)},
                                  {"OUTPUT_VOLUME", volume_of(&tile->output)},
                                  {"TILE_PLACES", lay_out(tile, pitches)}};
    fal_source_define_all(&source, constants, COUNT_OF(constants));
    fal_source_define_epilogue(&source, &box->problem);
    fal_source_define_list(&source, "INPUT_ORDER", tile->input.order, DIMS);
    fal_source_define_list(&source, "INPUT_EXTENT", tile->input.extents, DIMS);
    fal_source_define_list(&source, "OUTPUT_ORDER", tile->output.order, DIMS);
    fal_source_define_list(&source, "OUTPUT_EXTENT", tile->output.extents, DIMS);
    fal_source_define_list(&source, "PITCH", pitches, DIMS);
    fal_source_define_list(&source, "TAPS", taps, DIMS);
    fal_source_define_list(&source, "STRIDE", strides, DIMS);
    fal_source_define_list(&source, "BEFORE", before, DIMS);
    fal_source_define_list(&source, "UPSAMPLE", upsample, DIMS);
    return source;
}

static fal_status run_box(const Prepared *plan, const Operands *operands)
{
    const State *state = plan->state;
    const Problem *problem = &state->upsample.rewrite.box.problem;
    BoxFilterParams params = state->params;
    params.epilogue = fal_epilogue_params(problem, operands);
    params.input = fal_view(problem, operands, INPUT);
    return fal_kernel_launch(state->kernel, state->grid, (void *[]){&params}, operands->stream);
}

static fal_status prepare(const Prepared *plan)
{
    State *state = plan->state;
    TRY(fal_upsample_prepare(plan, run_box));
    const BoxFilter *box = &state->upsample.rewrite.box;
    const Tile tile = choose_tile(box);
    state->params.group_stride = box->group_stride;
    for (int dim = 0; dim < DIMS; dim++) {
        state->params.input_sizes[dim] = box_axis(box, dim).input;
        state->params.output_sizes[dim] = box_axis(box, dim).output;
        state->params.tiles[dim] = fal_divisor(tiles_along(box, &tile, dim));
    }
    state->grid = (Grid){count_tiles(box, &tile), BOX_THREADS};
    const Source source = source_of(box, &tile);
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
