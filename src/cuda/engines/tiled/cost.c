/* What both passes' cost models share: a tile's load, and an MMA. Counts are a warp's. */
#include "cuda/engines/tiled/lines.h"

#include <math.h>

/* LOAD_CELLS: for each cp.async, and for each cell. */
FITTED(COPY_INSTRUCTIONS, 12);
FITTED(COPY_CYCLES, 2);
FITTED(COPIED_CELL_CYCLES, 4);

/* LOAD_ROWS: for each cell, and for each patch of `vector` cells. */
FITTED(TRANSPOSE_INSTRUCTIONS, 20);
FITTED(TRANSPOSE_CYCLES, 8);
FITTED(PATCH_INSTRUCTIONS, 90);
FITTED(PATCH_CYCLES, 16);

/* LOAD_ELEMENTS, for each cell. The cycles are those of channels last, and of channels first. */
FITTED(GATHER_INSTRUCTIONS, 65);
FITTED(GATHER_LAST_CYCLES, 40);
FITTED(GATHER_FIRST_CYCLES, 20);

/* LOAD_UNFOLDED: for each slot, each load and each cell. */
FITTED(SLOT_INSTRUCTIONS, 30);
FITTED(ELEMENT_INSTRUCTIONS, 5);
FITTED(ELEMENT_CYCLES, 2);
FITTED(UNFOLDED_CELL_CYCLES, 4);

/* Lines: for each copy, each run of copies, and each element of a copy. */
FITTED(LINE_INSTRUCTIONS, 5);
FITTED(RUN_INSTRUCTIONS, 28);
FITTED(LINE_ELEMENT_CYCLES, 0.75);
FITTED(RAGGED_SECTORS, 0.75); /* that a row wastes unless it is whole sectors */

/* From Hopper on, mma.sync stays below the tensor cores' peak. */
double fal_tiled_mma_cycles(const Chip *chip, double on_hopper)
{
    enum { MMA_FMAS = 16 * 8 * 16 };
    return fmax(MMA_FMAS / chip->rates.tensor_16_bit, on_hopper);
}

double fal_lines_copy_cycles(int vector)
{
    return COPY_CYCLES + vector * LINE_ELEMENT_CYCLES;
}

/* Adds what one row of the tile takes from global memory. */
static void add_row(const Tile *tile, TileCost *cost)
{
    const TileAxis *width = &tile->axes[WIDTH];
    const double channels = (double)tile->bundles * tile->bundle_channels;
    const double pixels = (double)width->slots * tile->unfolded_taps;
    const int segments = width->slots / width->length;
    const double span = (width->length - 1.0) * width->step + 1 +
                        (segments - 1.0) * width->spacing +
                        (tile->unfolded_taps - 1.0) * tile->unfolded_spacing;
    if (tile->channel_stride) {
        const double apart = pixels * (channels * ELEMENT_BYTES +
                                       (tile->vector * ELEMENT_BYTES < CELL_BYTES || tile->cells % 2
                                            ? SECTOR_BYTES - CELL_BYTES
                                            : 0));
        const double together = span * tile->width_stride * ELEMENT_BYTES;
        const bool joined = tile->width_stride && together <= apart;
        cost->bytes += joined ? together + SECTOR_BYTES : apart;
        cost->runs += joined ? 1 : pixels;
    } else {
        /* A row wastes half a sector on average, and another if it starts within one. */
        const double together = span * ELEMENT_BYTES + SECTOR_BYTES * (0.5 + (width->lead != 0));
        const double apart =
            width->step > SECTOR_BYTES / ELEMENT_BYTES || tile->width_stride != 1
                ? pixels * SECTOR_BYTES
                : segments * (width->length * width->step * ELEMENT_BYTES + SECTOR_BYTES);
        const bool joined = tile->width_stride == 1 && together <= apart;
        cost->bytes += channels * (joined ? together : apart);
        cost->runs += channels * (joined ? 1 : segments);
    }
}

TileCost fal_tile_cost(const Tile *tile)
{
    const double rows = (double)tile->axes[DEPTH].slots * tile->axes[HEIGHT].slots;
    const double slots = rows * tile->axes[WIDTH].slots / WARP;
    const double cells = slots * tile->cells;
    const double elements = slots * tile->unfolded_taps * tile->bundle_channels / tile->vector;
    TileCost cost = {0};
    add_row(tile, &cost);
    cost.bytes *= rows;
    cost.runs *= rows;
    switch (tile->load) {
    case LOAD_CELLS:
        cost.instructions = cells * COPY_INSTRUCTIONS * CELL / tile->vector;
        cost.cycles = cells * (COPIED_CELL_CYCLES + COPY_CYCLES * CELL / tile->vector);
        break;
    case LOAD_ROWS:
        cost.instructions = cells * (TRANSPOSE_INSTRUCTIONS + PATCH_INSTRUCTIONS / tile->vector);
        cost.cycles = cells * (TRANSPOSE_CYCLES + PATCH_CYCLES / tile->vector);
        break;
    case LOAD_ELEMENTS:
        cost.instructions = cells * GATHER_INSTRUCTIONS;
        cost.cycles = cells * (tile->channel_stride ? GATHER_LAST_CYCLES : GATHER_FIRST_CYCLES);
        break;
    default:
        cost.instructions = slots * SLOT_INSTRUCTIONS + elements * ELEMENT_INSTRUCTIONS;
        cost.cycles = cells * UNFOLDED_CELL_CYCLES + elements * ELEMENT_CYCLES;
        break;
    }
    return cost;
}

TileCost fal_lines_cost(const Lines *lines, const TileAxis axes[AXES], int64_t width)
{
    const double rows = (double)axes[DEPTH].slots * axes[HEIGHT].slots * lines->count;
    const double copies = rows * lines->vectors / WARP;
    const int span = lines->vectors * lines->vector;
    const bool whole_rows = span >= width * lines->pixel;
    const bool ragged =
        lines->lead > 0 || lines->vector < CELL || span % (SECTOR_BYTES / ELEMENT_BYTES);
    const double row_bytes = whole_rows
                                 ? (double)(width * lines->pixel * ELEMENT_BYTES)
                                 : span * ELEMENT_BYTES + ragged * SECTOR_BYTES * RAGGED_SECTORS;
    return (TileCost){
        .instructions = copies * (LINE_INSTRUCTIONS + RUN_INSTRUCTIONS / lines->run),
        .cycles = copies * fal_lines_copy_cycles(lines->vector),
        .bytes =
            rows * (row_bytes + !whole_rows * SECTOR_BYTES), /* a short run costs a request too */
    };
}
