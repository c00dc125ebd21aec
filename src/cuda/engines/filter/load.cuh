// The tiling of the filter kernel, and how a block fills its shared memory.
//
// A chunk is 16 bytes of Real along a row. A thread computes ROWS chunks, which lie below each
// other or, if FLAT, a block's row of chunks apart. The taps come in stages that fit shared memory,
// and within a stage in units that fit the registers. Along a row, a position is one of the PIXEL
// interleaved elements of a pixel, so taps are that far apart.
#pragma once
#include "cuda/device/padding.cuh"
#include "cuda/device/vector.cuh"
#include "cuda/engines/filter/params.h"

constexpr int CHUNK = 16 / sizeof(Real);

struct alignas(16) Chunk {
    Real at[CHUNK];
};

__device__ constexpr int spacing(int axis)
{
    return axis == 2 ? PIXEL : 1;
}

// The outputs of a block along an axis, and the inputs that one stage of their taps meets.
__device__ constexpr int tile(int axis)
{
    return threads(axis) * (axis == 2 ? CHUNK : 1) * (axis == (FLAT ? 2 : 1) ? ROWS : 1);
}

__device__ constexpr int extent(int axis)
{
    return tile(axis) + (stage(axis) - 1) * spacing(axis);
}

// A row starts LEAD elements early, where the input is aligned.
constexpr int PITCH = (LEAD + extent(2) + CHUNK - 1) / CHUNK;
constexpr int TILE_ROWS = extent(0) * extent(1);
constexpr int TILE_CHUNKS = TILE_ROWS * PITCH;
constexpr int STAGE_TAPS = stage(0) * stage(1) * stage(2);

constexpr i64 BLANK = i64(1) << 62;

struct Shared {
    Chunk chunks[TILE_CHUNKS];
    i64 rows[TILE_ROWS]; // where each starts in the image, or BLANK
    Real weights[STAGE_TAPS];
};

struct Loader {
    // A thread has this many loads in flight at the most.
    static constexpr int MOST_LOADS = 10;
    static constexpr int LOADS = (TILE_CHUNKS + FILTER_THREADS - 1) / FILTER_THREADS;
    static constexpr int BATCHES = (LOADS + MOST_LOADS - 1) / MOST_LOADS;
    static constexpr int BATCH = (LOADS + BATCHES - 1) / BATCHES;

    const FilterParams &p;
    Shared &shared;
    const Element *image; // one channel of one sample
    int origin[3];        // the input position of shared memory's first element

    // Moves a position to the one that it repeats, and tells whether there is one.
    INLINE bool find(int axis, int &position) const
    {
        const int size = p.axes[axis].input;
        if (padded(axis)) {
            const int step = spacing(axis), within = (position % step + step) % step;
            const int pixel = (position - within) / step;
            position =
                within + step * (WIDE_PADDING ? unpadded_wide(pixel, size / step, PADDING_MODE)
                                              : unpadded(pixel, size / step, PADDING_MODE));
        }
        return u32(position) < u32(size);
    }

    INLINE void list_rows() const
    {
        NO_UNROLL
        for (u32 row = threadIdx.x; row < TILE_ROWS; row += FILTER_THREADS) {
            int z = origin[0] + row / extent(1);
            int y = origin[1] + row % extent(1);
            const bool present = find(0, z) & find(1, y);
            shared.rows[row] = present ? z * p.input.strides[2] + y * p.input.strides[3] : BLANK;
        }
    }

    INLINE bool find_row(u32 row, const Element *&data) const
    {
        data = image + shared.rows[row];
        return shared.rows[row] != BLANK;
    }

    INLINE Real or_blank(Real value, bool present) const
    {
        return present || !PADDING_FILLED ? value : rounded_padding_value(p.padding_value);
    }

    INLINE Real load_element(const Element *row, int x, bool present) const
    {
        const Vector<1> element(row + x * p.input.strides[4], present);
        return or_blank(element_of(element.word(0), false), present);
    }

    // It is blank unless it lies wholly within a row of the input.
    INLINE Chunk load_chunk(u32 number) const
    {
        const Element *row;
        const int x = origin[2] + number % PITCH * CHUNK;
        const bool present = find_row(min(number / PITCH, TILE_ROWS - 1U), row) &
                             (number < TILE_CHUNKS) & (x >= 0) & (x + CHUNK <= p.axes[2].input);
        Chunk chunk;
        if constexpr (LOADS_VECTORS) {
            const Vector<CHUNK> vector(row + x, present);
            UNROLL
            for (int i = 0; i < CHUNK; i++)
                chunk.at[i] = or_blank(element_of(vector.word(i), i & 1), present);
        } else {
            UNROLL
            for (int i = 0; i < CHUNK; i++)
                chunk.at[i] = load_element(row, x + i, present);
        }
        return chunk;
    }

    INLINE void load_chunks() const
    {
        NO_UNROLL
        for (u32 first = threadIdx.x; first < TILE_CHUNKS; first += BATCH * FILTER_THREADS) {
            Chunk chunks[BATCH];
            UNROLL
            for (int i = 0; i < BATCH; i++)
                chunks[i] = load_chunk(first + i * FILTER_THREADS);
            UNROLL
            for (int i = 0; i < BATCH; i++)
                if (first + i * FILTER_THREADS < TILE_CHUNKS)
                    shared.chunks[first + i * FILTER_THREADS] = chunks[i];
        }
    }

    // Fills in, by single elements, what windows read of the chunks at a row's two ends.
    INLINE void load_ends() const
    {
        const FilterAxis &axis = p.axes[2];
        const int end =
            min(axis.output + (taps(2) - 1) * PIXEL - axis.before - origin[2], PITCH * CHUNK);
        const int left = min(max((CHUNK - 1 - origin[2]) & -CHUNK, LEAD), end);
        const int right = min(max((axis.input - origin[2]) & -CHUNK, left), end);
        const u32 columns = left - LEAD + end - right;
        if (columns == 0)
            return;
        __syncthreads();
        NO_UNROLL
        for (u32 number = threadIdx.x; number < TILE_ROWS * columns; number += FILTER_THREADS) {
            u32 row = number;
            int column = LEAD + take(row, columns);
            column += column < left ? 0 : right - left;
            const Element *data;
            int x = origin[2] + column;
            const bool present = find_row(row, data) & find(2, x);
            shared.chunks[row * PITCH + column / CHUNK].at[column % CHUNK] =
                load_element(data, x, present);
        }
    }
};

// A stage that passes the filter's end gets some weights twice, which nothing reads.
INLINE void load_weights(Shared &shared, const View &weight, u32 channel, const int (&first)[3])
{
    for (u32 number = threadIdx.x; number < STAGE_TAPS; number += FILTER_THREADS) {
        i64 index[5] = {channel};
        u32 rest = number;
        UNROLL
        for (int axis = 2; axis >= 0; axis--)
            index[2 + axis] = min(first[axis] + int(take(rest, u32(stage(axis)))), taps(axis) - 1);
        shared.weights[number] = load_constant(weight.data, offset(weight.strides, index));
    }
}
