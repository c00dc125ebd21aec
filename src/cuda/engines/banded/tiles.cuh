// The tiling that both banded kernels use. A block owns CHANNELS channels, and takes one work tile
// after another: TILE_H x TILE_W outputs, `tile_depth` planes deep. It goes through a tile plane by
// plane. One plane is in shared memory, channel by channel, while the next is on its way into
// registers.
//
// A plane is cut into strips: patches of STRIP_H x 8 outputs, STRIPS_W of them side by side. A warp
// owns 16 strips of one channel, and one MMA takes the same row of all 16. So one ldmatrix of input
// serves every pair of an output row and a tap row that reads it. In a FLAT tile, which is one long
// row, the rows of a strip lie side by side.
#pragma once
#include "cuda/device/mma.cuh"
#include "cuda/engines/banded/params.h"
#include "cuda/engines/banded/predicated.cuh"

constexpr int THREADS = WARPS * WARP;
constexpr int WARPS_PER_CHANNEL = WARPS > CHANNELS ? WARPS / CHANNELS : 1;
constexpr int CHANNELS_PER_WARP = WARPS_PER_CHANNEL * CHANNELS / WARPS;
constexpr int STEP_BYTES = 32; // of a row of input, that one MMA takes

constexpr bool WARPS_INDEPENDENT =
    WARPS_PER_CHANNEL == 1 && INPUT_ORDER == ORDER_FIRST && OUTPUT_ORDER == ORDER_FIRST;

// Waits for the threads that touch the same channels as this one.
INLINE void sync_channels()
{
    if constexpr (WARPS_INDEPENDENT)
        __syncwarp();
    else
        __syncthreads();
}

// The same, and tells whether any of them has the flag.
INLINE bool sync_channels_or(bool flag)
{
    if constexpr (!WARPS_INDEPENDENT)
        return __syncthreads_or(flag);
    __syncwarp();
    return __any_sync(ALL_LANES, flag);
}

// This warp's nth channel, counted within the block.
INLINE int warp_channel(int nth)
{
    return threadIdx.x / WARP / WARPS_PER_CHANNEL * CHANNELS_PER_WARP + nth;
}

template <class Value>
INLINE Value &shared_at(u32 offset)
{
    extern __shared__ __align__(1024) char shared_memory[];
    return *reinterpret_cast<Value *>(shared_memory + offset);
}

// Where a work tile starts in the output, and how deep it is.
struct WorkTile {
    int sample, plane, row, column, planes;
};

INLINE WorkTile locate(const BandedParams &p, u32 index)
{
    WorkTile tile;
    tile.column = take<u32>(index, p.tiles[2]) * TILE_W;
    tile.row = take<u32>(index, p.tiles[1]) * TILE_H;
    tile.plane = take<u32>(index, p.tiles[0]) * p.tile_depth;
    tile.sample = index;
    tile.planes = min(p.tile_depth, p.output_size[0] - tile.plane);
    return tile;
}

// One plane in shared memory: HEIGHT x WIDTH pixels of each channel, from the byte AT on. A thread
// moves it in items, through its registers. An item is a vector of VECTOR elements along a row or
// else two vectors along the channels, of neighbouring pixels, which the thread transposes.
template <int ORDER, int VECTOR, int HEIGHT, int WIDTH, int PITCH, int AT>
struct Plane {
    static constexpr bool ROW_VECTORS = ORDER == ORDER_FIRST && VECTOR > 1;
    static constexpr int ITEM_CHANNELS = ROW_VECTORS ? 1 : VECTOR;
    static constexpr int ITEM_COLUMNS = ROW_VECTORS ? VECTOR : 2;
    static constexpr int ITEM_VECTORS = ROW_VECTORS ? 1 : 2;
    static constexpr int CHANNEL_SETS = CHANNELS / ITEM_CHANNELS;
    static constexpr int SET_THREADS =
        THREADS / CHANNEL_SETS; // threads that move the same channels
    static constexpr int SLOTS = HEIGHT * PITCH / ITEM_COLUMNS;
    static constexpr int ITEMS = (SLOTS + SET_THREADS - 1) / SET_THREADS;
    static constexpr int CHANNEL_BYTES = (HEIGHT * PITCH + 63) / 64 * 128;
    static constexpr int SKEW =
        CHANNEL_SETS < 8 ? 128 / CHANNEL_SETS : 16; // gives each set its own banks
    static constexpr int ROW_BYTES = 2 * (FLAT ? 8 * STRIPS_W : PITCH);
    static constexpr u32 OFFSET_BIAS = 1U << 31; // keeps offsets positive, whatever the strides

    u64 base;
    u32 offsets[ITEMS][ITEM_VECTORS]; // in bytes, or 0 outside the tensor
    Elements<VECTOR> held[ITEMS][ITEM_VECTORS];

    static INLINE u32 start_of(int channel)
    {
        return AT + channel * CHANNEL_BYTES + channel / ITEM_CHANNELS * SKEW;
    }

    // The first row of one of this warp's 16 strips.
    static INLINE u32 strip_at(int channel, int strip)
    {
        strip += threadIdx.x / WARP % WARPS_PER_CHANNEL * 16;
        return start_of(channel) + strip / STRIPS_W * STRIP_H * ROW_BYTES + strip % STRIPS_W * 16;
    }

    static INLINE int own_channel()
    {
        return (ORDER == ORDER_LAST ? threadIdx.x % CHANNEL_SETS : threadIdx.x / SET_THREADS) *
               ITEM_CHANNELS;
    }

    static INLINE u32 slot_of(int item)
    {
        return item * SET_THREADS +
               (ORDER == ORDER_LAST ? threadIdx.x / CHANNEL_SETS : threadIdx.x % SET_THREADS);
    }

    static INLINE bool has(int item)
    {
        return (item + 1) * SET_THREADS <= SLOTS || slot_of(item) < SLOTS;
    }

    static INLINE u32 place_of(int item, int channel)
    {
        return start_of(own_channel()) + channel * CHANNEL_BYTES + slot_of(item) * ITEM_COLUMNS * 2;
    }

    // Computes the global offsets of this thread's items, for a tile that starts at this plane.
    INLINE void seek(const BandedParams &p, const View &view, const int (&size)[3], int sample,
                     int plane, int top, int left)
    {
        const int channel = blockIdx.x % p.channel_blocks * CHANNELS + own_channel();
        const u32 first = opaque(slot_of(0));
        base = u64(view.data) + 2 * offset(view.strides, {sample, channel, plane, top, left}) -
               OFFSET_BIAS;
        UNROLL
        for (int item = 0; item < ITEMS; item++) {
            const u32 row = (first + item * SET_THREADS) / (PITCH / ITEM_COLUMNS);
            UNROLL
            for (int vector = 0; vector < ITEM_VECTORS; vector++) {
                const u32 column =
                    (first + item * SET_THREADS) * ITEM_COLUMNS - row * PITCH + vector;
                const bool inside = channel < p.channels & has(item) & column < WIDTH &
                                    top + row < u32(size[1]) & left + column < u32(size[2]);
                const u32 at = row * u32(view.strides[3]) + column * u32(view.strides[4]);
                offsets[item][vector] = opaque(inside ? OFFSET_BIAS + 2 * at : 0);
            }
        }
    }

    // The next plane, from global memory into registers. If it is not present, it is all zeros.
    INLINE void load_global(const View &view, bool present)
    {
        UNROLL
        for (int item = 0; item < ITEMS; item++) {
            UNROLL
            for (int vector = 0; vector < ITEM_VECTORS; vector++)
                held[item][vector] = load_above<VECTOR>(present - 1, base, offsets[item][vector]);
        }
        base += 2 * view.strides[2];
    }

    // From the registers into shared memory.
    INLINE void store_shared() const
    {
        UNROLL
        for (int item = 0; item < ITEMS; item++) {
            if (!has(item))
                continue;
            if constexpr (ROW_VECTORS) {
                shared_at<Elements<VECTOR>>(place_of(item, 0)) = held[item][0];
            } else {
                UNROLL
                for (int c = 0; c < ITEM_CHANNELS; c++)
                    shared_at<u32>(place_of(item, c)) =
                        pick_pair(held[item][0].words[c / 2], held[item][1].words[c / 2], c % 2);
            }
        }
    }

    // From shared memory into the next plane of global memory, if that is present.
    INLINE void store_global(const View &view, bool present)
    {
        UNROLL
        for (int item = 0; item < ITEMS; item++) {
            if (!has(item))
                continue;
            Elements<VECTOR> vectors[ITEM_VECTORS];
            if constexpr (ROW_VECTORS) {
                vectors[0] = shared_at<Elements<VECTOR>>(place_of(item, 0));
            } else {
                UNROLL
                for (int c = 0; c < ITEM_CHANNELS; c += 2) {
                    const u32 even = shared_at<u32>(place_of(item, c));
                    const u32 odd = ITEM_CHANNELS > 1 ? shared_at<u32>(place_of(item, c + 1)) : 0;
                    vectors[0].words[c / 2] = pick_pair(even, odd, 0);
                    vectors[1].words[c / 2] = pick_pair(even, odd, 1);
                }
            }
            UNROLL
            for (int vector = 0; vector < ITEM_VECTORS; vector++)
                store_above(present - 1, base, offsets[item][vector], vectors[vector]);
        }
        base += 2 * view.strides[2];
    }
};

// The input starts LEAD columns before the first window, where a vector starts.
using Input = Plane<INPUT_ORDER, INPUT_VECTOR, TILE_H + (TAPS_H - 1) * DILATION_H,
                    TILE_W + LEAD + (TAPS_W - 1) * DILATION_W, INPUT_PITCH, 0>;
using Output = Plane<OUTPUT_ORDER, OUTPUT_VECTOR, TILE_H, TILE_W, OUTPUT_PITCH, OUTPUT_AT>;
