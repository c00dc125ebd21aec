// Merges the sums of a tile's channels in a fixed order: Moments, or GradSums. All other warps of
// the block wait for this, so it takes shuffles and few barriers.
#pragma once
#include "cuda/engines/norm/tile.cuh"

// What an exchange gives each channel's thread.
template <class Value>
struct Totals {
    Value of_tile;
    Value of_cluster; // for the first block: of the tiles of all samples, if its cluster has those
};

// Applies a function to each 32-bit word of a value.
template <class Value, class Map>
INLINE Value map_words(Value value, const Map &map)
{
    u32 words[sizeof(Value) / sizeof(u32)];
    memcpy(words, &value, sizeof value);
    UNROLL
    for (int i = 0; i < sizeof(Value) / sizeof(u32); i++)
        words[i] = map(words[i], i);
    memcpy(&value, words, sizeof value);
    return value;
}

// Gives the first of each `count` neighbouring threads the total of them.
template <class Value>
INLINE Value merge_in_warp(Value value, int count)
{
    NO_UNROLL
    for (int distance = 1; distance < count; distance *= 2)
        value = merge(value, map_words(value, [&](u32 word, int) {
                          return __shfl_down_sync(ALL_LANES, word, distance);
                      }));
    return value;
}

// What a thread fetches at once, to merge them.
template <class Value, int COUNT>
struct Fetched {
    Value values[COUNT] = {};

    INLINE Value total()
    {
        UNROLL
        for (int step = 1; step < COUNT; step *= 2) {
            UNROLL
            for (int i = 0; i < COUNT; i += 2 * step)
                values[i] = merge(values[i], values[i + step]);
        }
        return values[0];
    }
};

// Gives each channel's thread the total of a matrix's rows, with `mergers` threads at work on each
// channel. `fetch(row, channel)` gives the total of ROWS rows that are that many apart.
template <class Value, int ROWS, class Fetch>
INLINE Value merge_rows(const NormTiling &tiling, int rows, const Fetch &fetch)
{
    const int width = Tile::width(tiling), mergers = tiling.mergers.value;
    u32 channel = threadIdx.x;
    const int first = take(channel, tiling.mergers);
    Value total = {};
    if (threadIdx.x / WARP * WARP < width * mergers) {
        if (channel < width && first < rows) {
            total = fetch(first, channel);
            NO_UNROLL
            for (int row = first + ROWS * mergers; row < rows; row += ROWS * mergers)
                total = merge(total, fetch(row, channel));
        }
        total = merge_in_warp(total, min(mergers, rows));
    }
    if (width == 1 || mergers == 1)
        return total;
    return share(total)[min(int(threadIdx.x), width - 1) * mergers];
}

template <class Value>
INLINE Value *shared_matrix()
{
    __shared__ Value matrix[NORM_THREADS * ITEM_CHANNELS];
    return matrix;
}

// Gives each channel's thread the total of the block's lanes.
template <class Value>
INLINE Value reduce_lanes(const NormTiling &tiling, const Tile &tile,
                          Value (&values)[ITEM_CHANNELS])
{
    constexpr int ROWS = ACROSS ? 2 : 1;
    Value *const matrix = shared_matrix<Value>();
    const int width = Tile::width(tiling);
    u32 own_row = tile.lane, rows = tiling.lanes.value;
    bool writes = tile.column < tiling.columns.value;
    if constexpr (!ACROSS) {
        values[0] = merge_in_warp(values[0], tiling.lanes_in_warp.value);
        writes &= take(own_row, tiling.lanes_in_warp) == 0;
        take(rows, tiling.lanes_in_warp);
    }
    UNROLL
    for (int i = 0; i < ITEM_CHANNELS; i++)
        if (writes)
            matrix[own_row * width + tile.column * ITEM_CHANNELS + i] = values[i];
    __syncthreads();
    return merge_rows<Value, ROWS>(tiling, rows, [&](u32 row, int channel) {
        Fetched<Value, ROWS> fetched;
        UNROLL
        for (int i = 0; i < ROWS; i++, row += tiling.mergers.value)
            if (row < rows)
                fetched.values[i] = matrix[row * width + channel];
        return fetched.total();
    });
}
