#include "cuda/engines/tiled/forward_tiling.h"

#include "base/integers.h"

enum {
    MAX_THREADS = 1536,   /* of a multiprocessor, on the smallest chips */
    MAX_INSIDE_TAPS = 12, /* they are unrolled */
    MAX_REPEATS = 8,
    MAX_PACKED = 1 << 30,
};

static void lay_out_tile(const TiledPass *pass, const PassAxis axes[AXES],
                         const TiledConfig *config, TiledTiling *tiling)
{
    const Problem *problem = &pass->problem;
    const int channels = pass->merged * pass->source_channels;
    const int k_tile =
        config->k_cells ? (int)min64((int64_t)config->k_cells * CELL, channels) : channels;
    Tile *tile = &tiling->tile;
    *tile = (Tile){
        .bundles = config->bundles ? config->bundles * config->warps_n : 1,
        .bundle_channels = k_tile,
        .first_multiple = channels,
        .unfold = config->k_cells == 0,

    };
    for (int i = 0; i < AXES; i++) {
        const bool spread = axes[i].phases == 1 && (i < WIDTH || config->spread);
        tile->axes[i] =
            fal_tile_axis(&axes[i].axis, problem->padding_mode, config->outputs[i], spread);
        tiling->tiles[i] = fal_tile_count(&tile->axes[i], axes[i].axis.output);
    }

    fal_tile_lay_out(tile, problem, pass->source);
    tiling->k_tiles = (int)ceil_div(channels, k_tile);
}

/* The most elements that divide the address and the strides of a tensor whose channels and width
 * are one dense dimension, and the length of that. 0 for any other tensor. */
static int flat_vector(const Layout *layout, int channels, int64_t width)
{
    Layout flat = *layout;
    flat.strides[SPATIAL + WIDTH] = channels * width;
    const bool dense =
        layout->strides[CHANNEL] == 1 && layout->strides[SPATIAL + WIDTH] == channels;
    if (!dense)
        return 0;
    /* Like a sequence's rows, these are aligned fully or only as their pixels are. */
    return fal_dense_vector(&flat, CHANNEL) == CELL ? CELL : fal_dense_vector(layout, CHANNEL);
}

/* Chooses the vectors in which the box is stored. `block` is the number of channels in a block's
 * bundles, and `dense_rows` says that the box's neighbours along the width are the result's. */
static void choose_vectors(const TiledPass *pass, int block, bool dense_rows, ResultBox *box)
{
    const Layout *result = &pass->problem.layouts[pass->result];
    const Layout *addend = &pass->problem.layouts[ADDEND];
    const int channels = (int)pass->problem.groups * pass->result_channels;
    const int64_t width = pass->sizes[WIDTH];
    const int inner = box->channels_inner ? CHANNEL : SPATIAL + WIDTH;
    const int64_t unit = box->channels_inner ? gcd64(gcd64(box->sizes[0], block), channels)
                         : dense_rows        ? width
                                             : 1;
    box->vector = (int)gcd64(fal_dense_vector(result, inner), unit);
    box->addend_alike = fal_dense_vector(addend, inner) >= box->vector;

    const bool whole = block == channels && channels <= box->sizes[0];
    const int flat = whole && dense_rows ? flat_vector(result, channels, width) : 0;
    const int flat_addend = addend->type ? flat_vector(addend, channels, width) : flat;
    if (box->vector < CELL && flat >= box->vector && flat_addend > 0) {
        box->flat = true;
        box->vector = flat;
        box->addend_alike = flat_addend >= flat;
    }
    box->vector = (int)min64(box->vector, CELL_BYTES / pass->result_bytes);
}

/* Repeats go along the dimension that has room for most, as long as all threads have work. */
static void choose_repeats(int threads, ResultBox *box)
{
    const int *sizes = box->sizes;
    const int vectors = sizes[0] * sizes[1] * sizes[2] * sizes[3] / box->vector;
    const int most = (int)min64(MAX_REPEATS, vectors / threads);
    box->repeats = 1;
    box->repeated = 1 + DEPTH;
    for (int dim = 0; dim <= AXES; dim++) {
        const bool inner = dim == (box->channels_inner && !box->flat ? 0 : AXES);
        if (inner || (dim == 0 && box->flat))
            continue;
        for (int repeats = most; repeats > box->repeats; repeats--) {
            if (sizes[dim] % repeats == 0) {
                box->repeats = repeats;
                box->repeated = dim;
            }
        }
    }
}

/* An odd number of 16 bytes, so that 8 neighbours lie in different banks. */
static int64_t skewed(int64_t bytes)
{
    return (ceil_div(bytes, CELL_BYTES) | 1) * CELL_BYTES;
}

static bool lay_out_box(const TiledPass *pass, const PassAxis axes[AXES], const Chip *chip,
                        const TiledConfig *config, TiledTiling *tiling)
{
    const Problem *problem = &pass->problem;
    const int bundle = pass->merged * pass->result_channels;
    const int block_n = config->warps_n * config->mmas_n * MMA_N;
    const int bundles = tiling->tile.bundles;
    ResultBox *box = &tiling->box;
    *box = (ResultBox){
        .bundle_channels = config->bundles || config->phases_in_n ? bundle : block_n,
        .channels_inner = fal_channels_inner(&problem->layouts[pass->result]),
        .element_bytes = problem->layouts[ADDEND].type ? 4 : pass->result_bytes,
    };
    box->sizes[0] = bundles * box->bundle_channels;

    /* Phases along the width fill a box together where one alone would write parts of sectors. */
    const bool together = !box->channels_inner || box->sizes[0] < 2 * CELL || bundle % CELL != 0;
    int64_t pixels = 1;
    for (int i = 0; i < AXES; i++) {
        const bool all_phases = config->phases_in_n || (i == WIDTH && together);
        box->sizes[1 + i] = config->outputs[i] * (all_phases ? axes[i].phases : 1);
        pixels *= box->sizes[1 + i];
    }
    if (pixels * box->sizes[0] > chip->shared_bytes)
        return false;
    const bool dense_rows = box->sizes[1 + WIDTH] == config->outputs[WIDTH] * axes[WIDTH].phases &&
                            tiling->tile.axes[WIDTH].lattice == 1;
    choose_vectors(pass, bundles * bundle, dense_rows, box);
    if (box->flat) {
        box->bundle_channels = bundle;
        box->sizes[0] = bundles * bundle;
    }
    choose_repeats(tiling->threads, box);

    const int element = box->element_bytes;
    const int64_t pixel = (int64_t)box->sizes[0] * element;
    box->pitches[0] = box->channels_inner ? element : (int)skewed(pixels * element);
    box->pitches[3] = !box->channels_inner ? element : (int)(box->flat ? pixel : skewed(pixel));
    box->pitches[2] = box->pitches[3] * box->sizes[3];
    box->pitches[1] = box->pitches[2] * box->sizes[2];
    box->bytes =
        box->channels_inner ? pixels * box->pitches[3] : (int64_t)box->sizes[0] * box->pitches[0];
    box->matrices = chip->arch >= 90 && element == 2 && !config->phases_in_n && !box->flat &&
                    box->bundle_channels % MMA_N == 0 &&
                    (box->channels_inner || axes[WIDTH].phases == 1);
    return true;
}

/* The registers that a thread needs for its accumulators, a step's fragments and its addresses. */
static int registers_of(const TiledConfig *config, const TiledTiling *tiling)
{
    const int acc = (int)max64(config->bundles, 1) * config->mmas_m * config->mmas_n * 4;
    const int weights = (tiling->ahead + 1) * (int)(tiling->step_bytes / WARP / 4);
    const int fragments =
        (tiling->height_inside ? config->mmas_m : 2) * (tiling->tile.bundle_cells > 1 ? 4 : 2);
    const bool through_registers = tiling->tile.load != LOAD_CELLS || tiling->normalises;
    const int loading = through_registers ? 56 + (tiling->k_tiles > 1 ? acc : 0) : 0;
    /* A stem's block that makes a single pass keeps no addresses for the next. */
    const bool single = tiling->tile.unfold && tiling->tile.bundle_cells == 1 &&
                        config->n_tiles * tiling->serial_phases == 1;
    const int addresses = single ? 12 : 22;
    return (int)round_up(max64(acc + weights + fragments + addresses, loading + 8), 8);
}

static bool share_memory(const Chip *chip, const TiledConfig *config, TiledTiling *tiling)
{
    const bool reused = config->n_tiles > 1 || tiling->serial_phases > 1;
    const int64_t box_at = reused ? round_up(tiling->tile.bytes, 128) : 0;
    const int64_t bytes = max64(tiling->tile.bytes, box_at + tiling->box.bytes);
    if (bytes > chip->shared_bytes)
        return false;
    tiling->box_at = (int)box_at;
    tiling->shared_bytes = (int)bytes;
    const int warps = warps_by_registers(registers_of(config, tiling));
    const int64_t by_memory =
        (chip->shared_bytes + BLOCK_RESERVED_BYTES) / (bytes + BLOCK_RESERVED_BYTES);
    tiling->resident = (int)min64(min64(by_memory, 16),
                                  min64((int64_t)warps * WARP, MAX_THREADS) / tiling->threads);
    return tiling->resident > 0;
}

/* Of the depth taps of all tiles, the share that reads more than padding. */
static double share_inside(const Axis *axis, const TiledTiling *tiling)
{
    const TileAxis *depth = &tiling->tile.axes[DEPTH];
    const int64_t pitch = (int64_t)depth->outputs * depth->step;
    int64_t inside = 0;
    for (int64_t tap = 0; tap < depth->taps; tap++) {
        const int64_t start = tap * depth->spacing - axis->before;
        const int64_t first = ceil_div(max64(0, depth->step - pitch - start), pitch);
        const int64_t end = ceil_div(max64(0, axis->input - start), pitch);
        inside += max64(0, min64(end, tiling->tiles[DEPTH]) - first);
    }
    return (double)inside / (double)(depth->taps * tiling->tiles[DEPTH]);
}

/* They are read from a box of rounded results, 8 channels at a time. */
static bool gives_moments(const TiledTiling *tiling)
{
    const ResultBox *box = &tiling->box;
    return box->element_bytes == 2 && !box->flat && box->sizes[0] % CELL == 0 &&
           tiling->serial_phases == 1;
}

bool fal_tiled_forward_tile(const TiledPass *pass, const PassAxis axes[AXES], const Chip *chip,
                            const TiledConfig *config, TiledTiling *tiling)
{
    const int32_t *outputs = config->outputs;
    const int strips = outputs[DEPTH] * outputs[HEIGHT] * outputs[WIDTH] / config->mmas_m;
    tiling->warps_m = (int)ceil_div(strips, WARP_STRIPS);
    tiling->threads = config->warps_n * tiling->warps_m * WARP;
    tiling->normalises = has_input_norm(&pass->problem);
    lay_out_tile(pass, axes, config, tiling);
    if (tiling->tile.bytes > chip->shared_bytes || !lay_out_box(pass, axes, chip, config, tiling))
        return false;

    const Tile *tile = &tiling->tile;
    const int width_taps = tile->unfold ? 1 : axes[WIDTH].pack.total;
    tiling->taps = axes[DEPTH].pack.total * axes[HEIGHT].pack.total * width_taps;
    tiling->serial_phases =
        config->phases_in_n ? 1 : axes[DEPTH].phases * axes[HEIGHT].phases * axes[WIDTH].phases;
    tiling->height_inside = (config->phases_in_n || axes[HEIGHT].phases == 1) &&
                            tile->axes[HEIGHT].taps > 1 &&
                            tile->axes[HEIGHT].taps <= MAX_INSIDE_TAPS;
    const TileAxis *depth = &tile->axes[DEPTH];
    tiling->trims = depth->taps > 1 && depth->lattice == 1 &&
                    depth->padding_mode == FAL_PAD_ZEROS &&
                    (config->phases_in_n || axes[DEPTH].phases == 1) &&
                    axes[DEPTH].axis.before > (int64_t)(depth->outputs - 1) * depth->step;
    tiling->depth_share = tiling->trims ? share_inside(&axes[DEPTH].axis, tiling) : 1;
    const int step_words = config->mmas_n * (tile->bundle_cells > 1 ? 2 : 1);
    tiling->ahead = step_words <= 2 ? 3 : step_words <= 4 ? 2 : 1;
    tiling->step_bytes = (int64_t)step_words * WARP * 4;
    if ((config->moments && !gives_moments(tiling)) || !share_memory(chip, config, tiling))
        return false;

    const int64_t block_n = (int64_t)config->n_tiles * config->warps_n * config->mmas_n * MMA_N;
    tiling->n_blocks = (int)ceil_div((int64_t)pass->merged * pass->result_channels, block_n);
    tiling->bundle_blocks = (int)ceil_div(pass->bundles, tile->bundles);
    tiling->set_bytes = tiling->step_bytes * tiling->taps * tiling->k_tiles *
                        max64(config->bundles, 1) * ceil_div(tile->bundle_cells, 2);
    const double blocks = (double)tiling->n_blocks * tiling->bundle_blocks;
    const double packed = blocks * config->n_tiles * config->warps_n * (double)tiling->set_bytes;
    double work_tiles = blocks * (double)pass->problem.batch;
    for (int i = 0; i < AXES; i++)
        work_tiles *= (double)tiling->tiles[i];
    if (work_tiles > INT32_MAX || packed > MAX_PACKED)
        return false;
    tiling->work_tiles = (int64_t)work_tiles;
    tiling->packed_words = (int64_t)packed / 4;
    tiling->packed = (size_t)packed + (size_t)(tiling->ahead * tiling->step_bytes);
    return true;
}
