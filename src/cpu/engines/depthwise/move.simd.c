/* Moves pixels between tensors and tiles, converting their type. Where the lanes are neighbours in
 * the tensor that is a copy, and where the pixels are, a transposition in registers. */
#include "cpu/engines/depthwise/kernels.h"

#include "base/integers.h"
#include "cpu/stages/vector_epilogue.h"

INLINE int lanes_in(const Tile *tile, int64_t block)
{
    return (int)min64(LANES, tile->lanes - block * LANES);
}

INLINE Real *vector_at(const Tile *tile, int64_t pixel, int64_t block)
{
    return (Real *)tile->data + pixel * tile->step + block * tile->block;
}

/* One block of a tile, and where its lanes are in the tensor. Spare lanes repeat the last. */
typedef struct {
    Real *reals;
    int64_t step, count;
    int lanes;
    int64_t offsets[LANES];
} Block;

INLINE void find_block(Block *block, const Tile *tile, const Pixels *pixels, int64_t index)
{
    block->reals = vector_at(tile, 0, index);
    block->step = tile->step;
    block->count = tile->count;
    block->lanes = lanes_in(tile, index);
    for (int i = 0; i < LANES; i++) {
        const int64_t lane = index * LANES + min64(i, block->lanes - 1);
        block->offsets[i] = pixels->offset + (pixels->lane_offsets ? pixels->lane_offsets[lane]
                                                                   : lane * pixels->lane_step);
    }
}

INLINE void load_neighbours(fal_type type, Tile tile, Pixels pixels)
{
    const int64_t whole = tile.lanes / LANES;
    const int rest = (int)(tile.lanes % LANES);
    for (int64_t i = 0; i < tile.count; i++) {
        int64_t offset = pixels.offset + i * pixels.step;
        Real *to = vector_at(&tile, i, 0);
        for (int64_t block = 0; block < whole; block++, offset += LANES, to += tile.block)
            vec_store(to, vec_load_as(type, pixels.data, offset, LANES));
        if (rest > 0)
            vec_store(to, vec_load_as(type, pixels.data, offset, rest));
    }
}

INLINE void store_neighbours(fal_type type, Tile tile, Pixels pixels)
{
    const int64_t whole = tile.lanes / LANES;
    const int rest = (int)(tile.lanes % LANES);
    for (int64_t i = 0; i < tile.count; i++) {
        int64_t offset = pixels.offset + i * pixels.step;
        const Real *from = vector_at(&tile, i, 0);
        for (int64_t block = 0; block < whole; block++, offset += LANES, from += tile.block)
            vec_store_as(type, pixels.data, offset, vec_load(from), LANES);
        if (rest > 0)
            vec_store_as(type, pixels.data, offset, vec_load(from), rest);
    }
}

/* These two move `count` pixels from `first` on, at most LANES. */
INLINE void load_square(fal_type type, const Block *block, const void *data, int64_t first,
                        int count)
{
    const int64_t step = block->step;
    Real *to = block->reals + first * step;
    Vector square[LANES];
    UNROLL
    for (int lane = 0; lane < LANES; lane++)
        square[lane] = vec_load_as(type, data, block->offsets[lane] + first, count);
    vec_transpose(square);
    UNROLL
    for (int i = 0; i < LANES; i++)
        if (i < count)
            vec_store(to + i * step, square[i]);
}

INLINE void store_square(fal_type type, const Block *block, void *data, int64_t first, int count)
{
    const int lanes = block->lanes;
    Vector square[LANES];
    UNROLL
    for (int i = 0; i < LANES; i++)
        square[i] = i < count ? vec_load(block->reals + (first + i) * block->step) : vec_zero();
    vec_transpose(square);
    UNROLL
    for (int lane = 0; lane < LANES; lane++)
        if (lane < lanes)
            vec_store_as(type, data, block->offsets[lane] + first, square[lane], count);
}

INLINE void load_transposed(fal_type type, const Block *block, const void *data)
{
    int64_t done = 0;
    for (; done + LANES <= block->count; done += LANES)
        load_square(type, block, data, done, LANES);
    if (done < block->count)
        load_square(type, block, data, done, (int)(block->count % LANES));
}

INLINE void store_transposed(fal_type type, const Block *block, void *data)
{
    int64_t done = 0;
    for (; done + LANES <= block->count; done += LANES)
        store_square(type, block, data, done, LANES);
    if (done < block->count)
        store_square(type, block, data, done, (int)(block->count % LANES));
}

/* Succeeds if one vector's worth of the tensor, from lane 0 on, holds all the lanes. */
INLINE bool load_permuted(fal_type type, const Block *block, Pixels pixels)
{
    const int64_t start = block->offsets[0];
    LaneNumbers order = {0};
    int64_t last = 0;
    for (int lane = 0; lane < LANES; lane++) {
        const int64_t distance = block->offsets[lane] - start;
        if (distance < 0 || distance >= LANES)
            return false;
        order[lane] = (int)distance;
        last = max64(last, distance);
    }
    const Tile tile = {.data = block->reals, .step = block->step, .count = block->count};
    for (int64_t i = 0; i < tile.count; i++) {
        const Vector near = vec_load_as(type, pixels.data, start + i * pixels.step, (int)last + 1);
        vec_store(vector_at(&tile, i, 0), vec_shuffle(near, near, order));
    }
    return true;
}

INLINE void load_scattered(fal_type type, const Block *block, Pixels pixels)
{
    for (int64_t i = 0; i < block->count; i++) {
        Elements dense;
        for (int lane = 0; lane < LANES; lane++) {
            const int64_t offset = block->offsets[lane] + i * pixels.step;
            if (type == REAL_TYPE)
                dense.reals[lane] = ((const Real *)pixels.data)[offset];
            else
                dense.bits16[lane] = ((const uint16_t *)pixels.data)[offset];
        }
        vec_store(block->reals + i * block->step, vec_load_as(type, &dense, 0, LANES));
    }
}

INLINE void load_as(fal_type type, const Tile *tile, const Pixels *pixels)
{
    if (!pixels->lane_offsets && pixels->lane_step == 1) {
        load_neighbours(type, *tile, *pixels);
        return;
    }
    const bool in_place = pixels->lane_offsets || pixels->lane_step == 0;
    for (int64_t index = 0; index * LANES < tile->lanes; index++) {
        Block block;
        find_block(&block, tile, pixels, index);
        if (in_place && load_permuted(type, &block, *pixels))
            continue;
        if (pixels->step == 1)
            load_transposed(type, &block, pixels->data);
        else
            load_scattered(type, &block, *pixels);
    }
}

INLINE void store_as(fal_type type, const Tile *tile, const Pixels *pixels)
{
    if (pixels->lane_step == 1 || tile->lanes == 1) {
        store_neighbours(type, *tile, *pixels);
        return;
    }
    for (int64_t index = 0; index * LANES < tile->lanes; index++) {
        Block block;
        find_block(&block, tile, pixels, index);
        if (pixels->step == 1) {
            store_transposed(type, &block, pixels->data);
            continue;
        }
        for (int64_t i = 0; i < block.count; i++)
            vec_scatter_as(type, pixels->data, block.offsets[0] + i * pixels->step,
                           pixels->lane_step, vec_load(block.reals + i * block.step), block.lanes);
    }
}

static void load(const Tile *tile, const Pixels *pixels)
{
    WITH_CONSTANT_TYPE(load_as, pixels->type, tile, pixels);
}

static void store(const Tile *tile, const Pixels *pixels)
{
    WITH_CONSTANT_TYPE(store_as, pixels->type, tile, pixels);
}

static void fill(const Tile *given, double value)
{
    const Tile tile = *given;
    for (int64_t block = 0; block * LANES < tile.lanes; block++)
        for (int64_t i = 0; i < tile.count; i++)
            vec_store(vector_at(&tile, i, block), vec_broadcast((Real)value));
}

static void epilogue(const Tile *given, const void *addend, fal_activation activation,
                     const Tile *weights, const Operands *operands)
{
    const Tile tile = *given;
    Epilogue second_half = make_epilogue(operands, activation);
    second_half.has_addend = addend;
    second_half.alpha = 1;
    for (int64_t block = 0; block * LANES < tile.lanes; block++) {
        EpilogueInputs inputs = {0};
        if (has_activation_weight(&second_half))
            inputs.activation_weight = vec_load(vector_at(weights, 0, block));
        for (int64_t i = 0; i < tile.count; i++) {
            const int64_t offset = i * tile.step + block * tile.block;
            Real *place = (Real *)tile.data + offset;
            inputs.addend = addend ? vec_load((const Real *)addend + offset) : vec_zero();
            vec_store(place, vec_epilogue(&second_half, vec_load(place), &inputs));
        }
    }
}

static void deal(const Tile *tile)
{
    for (int64_t block = 0; block * LANES < tile->lanes; block += 2) {
        const bool alone = (block + 1) * LANES >= tile->lanes;
        for (int64_t i = 0; i < tile->count; i++) {
            const Vector first = vec_load(vector_at(tile, i, block));
            const Vector second = alone ? vec_zero() : vec_load(vector_at(tile, i, block + 1));
            vec_store(vector_at(tile, i, block), vec_even(first, second));
            vec_store(vector_at(tile, i, block + 1), vec_odd(first, second));
        }
    }
}

static void flush(void *acc, double *totals, int64_t count, int lanes)
{
    const Real *reals = acc;
    if (lanes == LANES) {
        for (int64_t i = 0; i < count * LANES; i++)
            totals[i] += reals[i];
    } else {
        for (int64_t i = 0; i < count; i++)
            for (int lane = 0; lane < lanes; lane++)
                totals[i * LANES + lane] += reals[i * LANES + lane];
    }
    memset(acc, 0, (size_t)count * sizeof(Vector));
}

static void scale(void *reals, const double *totals, int64_t count, double factor)
{
    for (int64_t i = 0; i < count * LANES; i++)
        ((Real *)reals)[i] = (Real)(factor * totals[i]);
}

const DepthwiseMoves SIMD_NAME(fal_depthwise_moves) = {load, fill,  store, epilogue,
                                                       deal, flush, scale};
