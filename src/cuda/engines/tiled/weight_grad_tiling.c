#include "cuda/engines/tiled/weight_grad_tiling.h"

#include "base/integers.h"

enum {
    MAX_RESIDENT_WARPS = 32,
    MIN_STAGES = 2,
    MAX_STAGES = 4,
    MAX_STRIP_ROWS = 16,
    MAX_STRIP_MMAS = 640,   /* they are unrolled */
    FEW_CHANNELS = 4,       /* would leave half of a cell empty */
    MAX_LINE_DILATION = 64, /* beyond which most of a row would lie between the taps */
};

Problem fal_tiled_swap(const Problem *problem)
{
    Problem swapped = *problem;
    swapped.in_channels = problem->out_channels;
    swapped.out_channels = problem->in_channels;
    swapped.layouts[INPUT] = problem->layouts[OUTPUT];
    swapped.layouts[OUTPUT] = problem->layouts[INPUT];
    for (int i = 0; i < AXES; i++) {
        const Axis *axis = &problem->axes[i];
        swapped.axes[i].input = axis->output;
        swapped.axes[i].output = axis->input;
        swapped.axes[i].before = axis_reach(axis) - 1 - axis->before;
    }
    return swapped;
}

void fal_tiled_slice_taps(const Problem *problem, int taps, int along[AXES])
{
    for (int i = WIDTH; i >= DEPTH; i--) {
        along[i] = (int)min64(problem->axes[i].taps, taps);
        taps /= along[i];
    }
}

/* Cells are the cheapest to read, and lines the cheapest to load unless a pixel is whole cells. */
static void choose_form(const Problem *problem, Role role, const SliceConfig *config,
                        const Slicing *slicing, SliceOperand *operand)
{
    const bool shifted = role == INPUT;
    const Axis *layer = &problem->axes[WIDTH];
    const Axis width = shifted ? *layer : (Axis){.taps = 1, .stride = 1, .dilation = 1};
    const int64_t taps = shifted ? slicing->taps[WIDTH] : 1;
    const int64_t of_group = shifted ? problem->in_channels : problem->out_channels;
    const int64_t channels = problem->groups * of_group;
    const int64_t block = shifted ? config->channels_m : config->block_n;
    const int64_t starts =
        block | (problem->groups > slicing->merged ? slicing->merged * of_group : 0);
    const int64_t bits = fal_dense_vector(&problem->layouts[role], CHANNEL) | starts | channels;
    const bool few = config->bundles * block <= FEW_CHANNELS;

    operand->tile = (Tile){.bundles = config->bundles,
                           .bundle_channels = (int)block,
                           .first_multiple = starts & -starts};
    operand->form = FORM_CELLS;
    operand->vector = (int)(bits & -bits);
    if ((operand->vector >= 4 && !few) || width.stride > 4 * taps ||
        (taps > 1 && width.dilation > MAX_LINE_DILATION))
        return;

    const bool repeats =
        shifted && problem->padding_mode != FAL_PAD_ZEROS && axis_is_padded(&width);
    const int64_t multiple = taps < width.taps ? taps * width.dilation : CELL;
    operand->lines = repeats ? (Lines){.vector = 1, .pixel = 1}
                             : fal_lines_of(problem, role, config->bundles * block >= channels,
                                            multiple, width.before);
    if (operand->lines.vector == 1 && !few)
        return;
    const bool aligned = operand->lines.pixel == 1 && operand->lines.lead == 0 &&
                         width.stride == 1 && (taps == 1 || width.dilation % CELL == 0);
    operand->form = aligned ? FORM_LINES : FORM_GATHERED;
    operand->vector = operand->lines.vector;
}

/* A warp that has all width taps of its channels can take them from the same words. */
static void share_words(const Axis *width, int channels, const Slicing *slicing, SliceOperand *a)
{
    const int taps = slicing->taps[WIDTH];
    if (a->form != FORM_GATHERED || a->lines.pixel > 1 || channels % CELL != 0 ||
        2 * slicing->fragments_m % taps != 0)
        return;
    const int64_t last = a->lines.lead % 2 + (taps - 1) * width->dilation + width->stride;
    const int64_t words = min64(last / 2 + 1, 2L * taps);
    /* Under a stride, the channels meet in the banks. */
    if (words * width->stride > 2L * taps)
        return;
    a->form = FORM_WORDS;
    a->words = (double)words / taps;
}

void fal_tiled_slice(const Problem *problem, const SliceConfig *config, SliceTiling *tiling)
{
    Slicing *slicing = &tiling->slicing;
    const int *taps = slicing->taps;
    slicing->merged = (int)max64(config->channels_m / problem->in_channels, 1);
    fal_tiled_slice_taps(problem, config->taps, slicing->taps);
    choose_form(problem, INPUT, config, slicing, &tiling->a);
    choose_form(problem, OUTPUT, config, slicing, &tiling->b);

    const int channels =
        tiling->a.form == FORM_CELLS ? (int)round_up(config->channels_m, CELL) : config->channels_m;
    const int rows =
        channels * taps[DEPTH] * (config->height_in_warp ? 1 : taps[HEIGHT]) * taps[WIDTH];
    slicing->warp_taps_h = config->height_in_warp ? taps[HEIGHT] : 1;
    slicing->fragments_m = (rows - 1) / (16 * config->warps_m) + 1;
    share_words(&problem->axes[WIDTH], channels, slicing, &tiling->a);
    slicing->fragments_n = (config->block_n - 1) / (CELL * config->warps_n) + 1;
    slicing->warps = config->bundles * config->warps_m * config->warps_n * config->warps_k;
    slicing->count = ceil_div(problem->groups, (int64_t)slicing->merged * config->bundles) *
                     ceil_div(problem->in_channels, config->channels_m) *
                     ceil_div(problem->out_channels, config->block_n);
    for (int i = 0; i < AXES; i++)
        slicing->count *= ((int)problem->axes[i].taps - 1) / taps[i] + 1;
}

/* Along the width, a lattice needs tiles of cells, and pays only for wide dilation in long rows. */
static bool spreads(const Problem *problem, const SliceTiling *tiling, int axis)
{
    const Axis *width = &problem->axes[WIDTH];
    if (tiling->slicing.taps[axis] == 1)
        return false;
    return axis != WIDTH || (tiling->a.form == FORM_CELLS && tiling->b.form == FORM_CELLS &&
                             problem->layouts[INPUT].strides[CHANNEL] == 1 &&
                             problem->layouts[OUTPUT].strides[CHANNEL] == 1 &&
                             width->dilation >= 8 && width->output >= 16 * width->dilation);
}

int64_t fal_tiled_slice_lattice(const Problem *problem, const SliceTiling *tiling, int axis)
{
    const Axis *line = &problem->axes[axis];
    return spreads(problem, tiling, axis) ? line->dilation / gcd64(line->stride, line->dilation)
                                          : 1;
}

static void shape_axes(const Problem *problem, const SliceConfig *config, SliceTiling *tiling)
{
    tiling->tile_count = problem->batch;
    for (int i = 0; i < AXES; i++) {
        TileAxis *shifted = &tiling->a.tile.axes[i];
        Axis axis = problem->axes[i];
        const bool sliced = tiling->slicing.taps[i] < axis.taps;
        axis.taps = tiling->slicing.taps[i];
        *shifted = fal_tile_axis(&axis, problem->padding_mode, config->extents[i],
                                 spreads(problem, tiling, i));
        if (sliced) /* a later slice may reach the padding */
            shifted->padding_mode = problem->padding_mode;
        tiling->b.tile.axes[i] = (TileAxis){.outputs = shifted->outputs,
                                            .taps = 1,
                                            .lattice = shifted->lattice,
                                            .step = shifted->lattice,
                                            .spacing = 1,
                                            .period = 1,
                                            .shift = 1,
                                            .length = shifted->outputs,
                                            .slots = shifted->outputs};
        tiling->tiles[i] = fal_tile_count(shifted, axis.output);
        tiling->tile_count *= tiling->tiles[i];
    }
}

static bool lay_out(const Problem *problem, Role role, const Chip *chip, int threads,
                    SliceOperand *operand)
{
    Tile *tile = &operand->tile;
    int64_t bytes = 0;
    if (operand->form == FORM_CELLS) {
        fal_tile_lay_out(tile, problem, role);
        operand->cost = fal_tile_cost(tile);
        bytes = tile->bytes;
    } else {
        /* B's last fragment is read whole. */
        const Axis *width = &problem->axes[WIDTH];
        const int spare = role == OUTPUT ? -tile->bundle_channels & (CELL - 1) : 0;
        fal_lines_lay_out(&operand->lines, tile->axes,
                          tile->bundles * tile->bundle_channels + spare, threads);
        operand->cost = fal_lines_cost(&operand->lines, tile->axes,
                                       role == INPUT ? width->input : width->output);
        bytes = operand->lines.bytes;
    }
    operand->bytes = (int)round_up(min64(bytes, chip->shared_bytes), 128);
    return bytes < chip->shared_bytes;
}

/* What a thread needs so as not to spill. */
static int count_registers(const SliceTiling *tiling)
{
    const Slicing *slicing = &tiling->slicing;
    const TileAxis *height = &tiling->a.tile.axes[HEIGHT];
    const int acc = 4 * slicing->fragments_m * slicing->warp_taps_h * slicing->fragments_n;
    const int addresses = slicing->fragments_m * (tiling->a.form == FORM_GATHERED ? 2 : 1);
    const int live_rows = (slicing->warp_taps_h - 1) / height->period * height->shift + 1;
    const int multiplying = 2 * slicing->fragments_n * (int)min64(live_rows, tiling->rows) + 12;
    const int loading = tiling->a.vector == 1 || tiling->b.vector == 1 ? 48 : 20;
    return (int)round_up(acc + addresses + max64(multiplying, loading) + 20, 8);
}

/* As many blocks on a multiprocessor as fit with two stages, and then as many stages as fit. */
static bool share_multiprocessor(const Chip *chip, const SliceConfig *config, SliceTiling *tiling)
{
    const Slicing *slicing = &tiling->slicing;
    const int registers = count_registers(tiling);
    const int stage = tiling->a.bytes + tiling->b.bytes;
    const int exchange = (slicing->warps - slicing->warps / config->warps_k) * WARP * 16 *
                         slicing->fragments_m * slicing->warp_taps_h * slicing->fragments_n;
    const int all = chip->shared_bytes + BLOCK_RESERVED_BYTES;
    const int warps = warps_by_registers(registers);
    const int64_t least = max64((int64_t)MIN_STAGES * stage, exchange) + BLOCK_RESERVED_BYTES;
    tiling->resident = (int)min64(min64(warps, MAX_RESIDENT_WARPS) / slicing->warps, all / least);
    if (tiling->resident == 0 || registers > 256)
        return false;
    const bool copies = tiling->a.vector > 1 || tiling->b.vector > 1;
    const int fitting = (all / tiling->resident - BLOCK_RESERVED_BYTES) / stage;
    tiling->stages = copies ? (int)min64(fitting, MAX_STAGES) : MIN_STAGES;
    tiling->shared_bytes = (int)max64((int64_t)tiling->stages * stage, exchange);
    return true;
}

/* The MMAs that may go into one accumulator. Each loses up to a few last bits, always towards zero.
 * So many stay well within the result's bound, even if all terms have one sign. */
static int most_steps(const Problem *problem)
{
    const fal_type type = problem->layouts[WEIGHT].type;
    return type == FAL_FLOAT32 ? 128 : type == FAL_FLOAT16 ? 2048 : 8192;
}

bool fal_tiled_slice_tile(const Problem *problem, const Chip *chip, const SliceConfig *config,
                          SliceTiling *tiling)
{
    const Slicing *slicing = &tiling->slicing;
    int half[AXES] = {config->extents[DEPTH], config->extents[HEIGHT], config->extents[WIDTH] / 8};
    tiling->halved = half[WIDTH] % 2 == 0 ? WIDTH : half[DEPTH] % 2 == 0 ? DEPTH : HEIGHT;
    half[tiling->halved] /= 2;
    tiling->rows = half[HEIGHT];
    tiling->warp_strips = (half[DEPTH] * half[WIDTH] - 1) / config->warps_k + 1;
    tiling->run_tiles = most_steps(problem) / (tiling->warp_strips * tiling->rows);
    const int mmas =
        tiling->rows * slicing->fragments_m * slicing->warp_taps_h * slicing->fragments_n;
    if (tiling->rows > MAX_STRIP_ROWS || mmas > MAX_STRIP_MMAS || tiling->run_tiles == 0)
        return false;

    shape_axes(problem, config, tiling);
    return tiling->tile_count <= INT32_MAX / 2 &&
           lay_out(problem, INPUT, chip, slicing->warps * WARP, &tiling->a) &&
           lay_out(problem, OUTPUT, chip, slicing->warps * WARP, &tiling->b) &&
           share_multiprocessor(chip, config, tiling);
}
