#include "cuda/engines/tiled/tile.h"

#include "base/integers.h"
#include "cuda/device/views.h"

#include <stdlib.h>

/* A wider load saves few instructions, and would fetch more beyond the border. */
enum { MAX_ROW_VECTOR = 4 };

TileAxis fal_tile_axis(const Axis *axis, fal_padding_mode padding_mode, int outputs, bool spread)
{
    const int taps = (int)axis->taps;
    const int stride = (int)axis->stride;
    const int spacing = (int)axis->dilation;
    const int lattice = spread ? spacing / (int)gcd64(stride, spacing) : 1;
    const int step = stride * lattice;
    const int common = (int)gcd64(step, spacing);
    TileAxis tile = {
        .outputs = outputs,
        .taps = taps,
        .lattice = lattice,
        .step = step,
        .spacing = spacing,
        .period = step / common,
        .shift = spacing / common,
        .lead = (int)modulo(-axis->before, CELL),
        .padding_mode = axis_is_padded(axis) ? padding_mode : FAL_PAD_ZEROS,
    };
    if (tile.shift > outputs)
        tile.period = taps;
    tile.length = outputs + (taps - 1) / tile.period * tile.shift;
    tile.slots = (int)min64(taps, tile.period) * tile.length;
    return tile;
}

int64_t fal_tile_count(const TileAxis *axis, int64_t outputs)
{
    const int64_t span = (int64_t)axis->outputs * axis->lattice;
    return outputs / span * axis->lattice + min64(outputs % span, axis->lattice);
}

/* Whether the slots are a run of positions, of which a stride may skip a few. */
static bool is_run(const TileAxis *axis)
{
    if (axis->step == 1)
        return axis->slots == axis->length;
    return axis->spacing == 1 && axis->step <= 2 * axis->taps;
}

static void unfold(Tile *tile)
{
    TileAxis *width = &tile->axes[WIDTH];
    tile->unfolded_taps = width->taps;
    tile->unfolded_spacing = width->spacing;
    width->taps = width->spacing = width->period = width->shift = 1;
    width->length = width->slots = width->outputs;
}

/* Windows can be read in vectors if they are runs of a dense row, and all aligned alike. */
static int unfolded_vector(const Tile *tile, Layout layout, int64_t row)
{
    const TileAxis *width = &tile->axes[WIDTH];
    const int pixel = tile->width_stride;
    if (pixel > 1 && !(tile->channel_stride && pixel == tile->bundle_channels))
        return 1;
    if (pixel == 0 || tile->unfolded_spacing > 1 || width->padding_mode != FAL_PAD_ZEROS)
        return 1;
    layout.strides[CHANNEL] *= pixel == 1;
    layout.strides[SPATIAL + WIDTH] = 1;
    const int64_t bits =
        fal_dense_vector(&layout, SPATIAL + WIDTH) | (row | width->step) * pixel | MAX_ROW_VECTOR;
    return (int)(bits & -bits);
}

static void choose_load(Tile *tile, const Layout *layout, const int64_t shape[DIMS])
{
    const TileAxis *width = &tile->axes[WIDTH];
    const int64_t channels =
        gcd64(gcd64(tile->first_multiple, tile->bundle_channels), shape[CHANNEL]);
    const int64_t of_cells = gcd64(fal_dense_vector(layout, CHANNEL), channels);
    const int64_t of_rows = gcd64(fal_dense_vector(layout, SPATIAL + WIDTH),
                                  gcd64(shape[SPATIAL + WIDTH], MAX_ROW_VECTOR));
    tile->ragged = channels % CELL != 0;
    tile->load = tile->unfold ? LOAD_UNFOLDED : LOAD_ELEMENTS;
    tile->vector = 1;
    if (tile->unfold) {
        tile->vector = unfolded_vector(tile, *layout, shape[SPATIAL + WIDTH]);
    } else if (of_cells > 1) {
        tile->load = LOAD_CELLS;
        tile->vector = (int)of_cells;
    } else if (of_rows > 1 && is_run(width) && width->padding_mode == FAL_PAD_ZEROS) {
        tile->load = LOAD_ROWS;
        tile->vector = (int)of_rows;
    }
}

/* The kernel counts `pixel` elements for a position. */
static bool is_wide(const Problem *problem, const Layout *layout, int pixel)
{
    /* There is room for a tile's overhang, and for strides to be counted in bytes. */
    const int64_t most = 1 << 29;
    bool wide = false;
    for (int dim = CHANNEL; dim < DIMS; dim++)
        wide |= llabs(layout->strides[dim]) > most;
    for (int i = 0; i < AXES; i++) {
        const Axis *axis = &problem->axes[i];
        wide |= max64(axis->input, axis->output * axis->stride) + axis->before > most / pixel;
    }
    return wide;
}

/* Any 8 neighbouring slots of a cell, and the 8 cells that neighbouring threads write, should lie
 * in different banks. [cell][slot] does that with no waste, but asynchronous copies run at half
 * speed if they scatter a pixel, so theirs is [slot][cell]. */
static void choose_pitches(Tile *tile)
{
    const int64_t slots =
        (int64_t)tile->axes[DEPTH].slots * tile->axes[HEIGHT].slots * tile->axes[WIDTH].slots;
    const int cells = tile->cells;
    if (tile->load != LOAD_CELLS) {
        const int skew = cells % 2 ? cells : cells == 2 ? 4 : cells == 4 ? 2 : 1;
        const int64_t plane = slots + modulo(skew - slots, 8);
        tile->slot_pitch = CELL_BYTES;
        tile->cell_pitch = (int)min64(plane * CELL_BYTES, INT32_MAX);
        tile->bytes = plane * cells * CELL_BYTES;
    } else {
        tile->slot_pitch = (cells | 1) * CELL_BYTES;
        tile->cell_pitch = CELL_BYTES;
        tile->bytes = slots * tile->slot_pitch;
    }
}

void fal_tile_lay_out(Tile *tile, const Problem *problem, Role role)
{
    const Layout *layout = &problem->layouts[role];
    int64_t shape[DIMS];
    fal_problem_shape(problem, role, shape);
    tile->unfolded_taps = tile->unfolded_spacing = 1;
    if (tile->unfold)
        unfold(tile);
    tile->wide = is_wide(problem, layout, tile->unfold ? tile->bundle_channels : 1);

    /* These two don't depend on the image's size where the layout is a usual one. */
    const int64_t width_stride = layout->strides[SPATIAL + WIDTH];
    const bool usual = width_stride == 1 || (width_stride == shape[CHANNEL] && !tile->wide);
    tile->width_stride = usual ? (int)width_stride : 0;
    tile->channel_stride = layout->strides[CHANNEL] == 1;
    choose_load(tile, layout, shape);

    tile->bundle_cells = (int)ceil_div((int64_t)tile->bundle_channels * tile->unfolded_taps, CELL);
    tile->cells = tile->bundles * tile->bundle_cells;
    choose_pitches(tile);
}

static void define_axis(Source *source, const char *name, const TileAxis *axis)
{
    fal_source_print(source,
                     "struct %s { static constexpr int OUTPUTS = %d, TAPS = %d, LATTICE = %d, "
                     "STEP = %d, SPACING = %d, PERIOD = %d, SHIFT = %d, LENGTH = %d, SLOTS = %d, "
                     "PADDING = %d; };\n",
                     name, axis->outputs, axis->taps, axis->lattice, axis->step, axis->spacing,
                     axis->period, axis->shift, axis->length, axis->slots, axis->padding_mode);
}

void fal_tile_define(Source *source, const char *name, const Tile *tile)
{
    const int pixel = tile->load == LOAD_CELLS ? 0 : tile->width_stride;
    const int lead = (int)((int64_t)tile->axes[WIDTH].lead * pixel % tile->vector);
    fal_source_print(source, "struct %s {\n", name);
    define_axis(source, "D", &tile->axes[DEPTH]);
    define_axis(source, "H", &tile->axes[HEIGHT]);
    define_axis(source, "W", &tile->axes[WIDTH]);
    fal_source_print(source,
                     "static constexpr int LOAD = %d, VECTOR = %d, LEAD = %d, RAGGED = %d, "
                     "WIDE = %d, UNFOLDED_TAPS = %d, UNFOLDED_SPACING = %d, CHANNEL_STRIDE = %d, "
                     "WIDTH_STRIDE = %d, BUNDLE_CHANNELS = %d, BUNDLE_CELLS = %d, CELLS = %d, "
                     "CELL_PITCH = %d, SLOT_PITCH = %d, BYTES = %d;\n};\n",
                     tile->load, tile->vector, lead, tile->ragged, tile->wide, tile->unfolded_taps,
                     tile->unfolded_spacing, tile->channel_stride, tile->width_stride,
                     tile->bundle_channels, tile->bundle_cells, tile->cells, tile->cell_pitch,
                     tile->slot_pitch, (int)tile->bytes);
}

TileTensor fal_tile_tensor(const Problem *problem, const Operands *operands, Role role)
{
    const View view = fal_view(problem, operands, role);
    int64_t shape[DIMS];
    fal_problem_shape(problem, role, shape);
    TileTensor tensor = {.data = view.data};
    for (int dim = 0; dim < DIMS; dim++) {
        tensor.sizes[dim] = shape[dim];
        tensor.pitches[dim] = view.strides[dim] * ELEMENT_BYTES;
    }
    return tensor;
}
