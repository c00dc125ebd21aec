// The tiling of forward.cu and backward.cu. A block takes one part of the items of a block of
// channels, in one sample. Its threads form `columns` x `lanes`. A column keeps its channels
// throughout, so their sums and parameters stay in registers, and the lanes share its items.
//
// A batch is IN_FLIGHT items for each lane, all loaded before the first is used. The parts take the
// batches in turn, so that together they stream through memory.
#pragma once
#include "cuda/device/reduce.cuh"
#include "cuda/engines/norm/item.cuh"

using Batch = Item[IN_FLIGHT];

// The second sweep then spares what L2 still has of the first. Across channels that gained nothing.
constexpr bool STREAMS = !ACROSS;

struct Tile {
    u32 part, sample;
    int first_channel, channels; // of the block
    int column, lane;

    // The second sweep runs backwards, where it finds the end of the first still in the caches.
    INLINE Tile(const NormParams &p, const NormTiling &tiling, bool backwards)
    {
        sample = backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
        part = take(sample, tiling.parts);
        first_channel = take(sample, tiling.channel_blocks) * width(tiling);
        channels = min(i64(width(tiling)), p.channels - first_channel);
        u32 outer = threadIdx.x;
        const u32 inner = take(outer, ACROSS ? tiling.columns : tiling.lanes);
        column = ACROSS ? inner : outer;
        lane = ACROSS ? outer : inner;
    }

    static INLINE int width(const NormTiling &tiling)
    {
        return tiling.columns.value * ITEM_CHANNELS;
    }

    // Between the sweeps, a thread stands for one of the block's channels.
    INLINE bool has_channel() const
    {
        return threadIdx.x < channels;
    }

    INLINE int channel() const
    {
        return first_channel + threadIdx.x;
    }

    INLINE i64 partial_index(const PartialPlanes &planes) const
    {
        return (sample * planes.parts + part % u32(planes.parts)) * planes.channels + channel();
    }

    template <class Visit>
    INLINE void sweep(const NormParams &p, const NormTiling &tiling, bool backwards,
                      const Visit &visit, u32 most_batches = ~0U) const
    {
        if (column * ITEM_CHANNELS >= channels || lane >= tiling.lanes.value)
            return;
        u32 count = tiling.batches + tiling.parts.value - 1 - part;
        take(count, tiling.parts);
        const u32 batch_items = IN_FLIGHT * tiling.lanes.value;
        const u32 step = tiling.parts.value * batch_items;
        u32 index = part * batch_items + lane + (backwards ? (count - 1) * step : 0);
        NO_UNROLL
        for (count = min(count, most_batches); count > 0;
             count--, index += backwards ? -step : step) {
            Batch batch;
            UNROLL
            for (int i = 0; i < IN_FLIGHT; i++)
                batch[i] = Item(p, tiling, sample, first_channel + column * ITEM_CHANNELS,
                                index + i * tiling.lanes.value);
            visit(batch);
        }
    }

    // Overlaps the first batch's trip to memory with that of the parameters, and both with the end
    // of the kernel before.
    template <int... TENSORS>
    INLINE void prefetch(const NormParams &p, const NormTiling &tiling, bool backwards) const
    {
        const auto visit = [&](const Batch &batch) {
            UNROLL
            for (const Item &item : batch)
                (Packed<TENSORS>::prefetch(p, item), ...);
        };
        sweep(p, tiling, backwards, visit, 1);
    }

    // Hands what each channel's thread has worked out to the threads of its column.
    template <class Value>
    INLINE void spread(const Value &own, Value (&values)[ITEM_CHANNELS]) const
    {
        __shared__ Value table[NORM_THREADS];
        table[threadIdx.x] = own;
        __syncthreads();
        UNROLL
        for (int i = 0; i < ITEM_CHANNELS; i++)
            values[i] = table[column * ITEM_CHANNELS + i];
    }
};

template <int TENSOR>
struct Loaded {
    Packed<TENSOR> items[IN_FLIGHT];

    INLINE Loaded(const NormParams &p, const Batch &batch, bool streamed = false)
    {
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++)
            items[i] = Packed<TENSOR>(p, batch[i], streamed);
    }

    INLINE const Packed<TENSOR> &operator[](int i) const
    {
        return items[i];
    }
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

// The block's totals for each of its channels, in shared memory.
template <class Value>
INLINE const Value *reduce_lanes(const NormTiling &tiling, const Tile &tile,
                                 Value (&values)[ITEM_CHANNELS])
{
    __shared__ Value matrix[NORM_THREADS * ITEM_CHANNELS];
    const int in_warp = ACROSS ? 1 : tiling.lanes_in_warp;
    NO_UNROLL
    for (int distance = in_warp / 2; distance > 0; distance /= 2)
        values[0] = merge(values[0], map_words(values[0], [&](u32 word, int) {
                              return __shfl_down_sync(ALL_LANES, word, distance);
                          }));
    if (tile.lane % in_warp == 0) {
        const int first = tile.lane / in_warp * Tile::width(tiling) + tile.column * ITEM_CHANNELS;
        UNROLL
        for (int i = 0; i < ITEM_CHANNELS; i++)
            if (tile.column < tiling.columns.value)
                matrix[first + i] = values[i];
    }
    reduce_rows<NORM_THREADS>(matrix, tiling.lanes.value / in_warp, Tile::width(tiling));
    return matrix;
}

// In a fused kernel, the parts of a tile are the blocks of a cluster, and read each other's totals.
class Cluster
{
    const int blocks;

    INLINE void arrive() const
    {
        asm volatile("barrier.cluster.arrive;" ::: "memory");
    }

    INLINE void wait() const
    {
        asm volatile("barrier.cluster.wait;" ::: "memory");
    }

    template <class Value>
    static INLINE Value load_from(int block, const Value *own)
    {
        u32 address = __cvta_generic_to_shared(own);
        asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
        return map_words(Value{}, [&](u32 word, int i) {
            asm volatile("ld.shared::cluster.u32 %0, [%1];" : "=r"(word) : "r"(address + 4 * i));
            return word;
        });
    }

  public:
    INLINE explicit Cluster(const NormTiling &tiling) : blocks(tiling.parts.value)
    {
    }

    // The total of this thread's channel over all parts.
    template <class Value>
    INLINE Value total(const Tile &tile, const Value *totals) const
    {
        const Value *const own = totals + min(int(threadIdx.x), tile.channels - 1);
        if constexpr (ARCH >= 90) {
            if (blocks > 1) {
                arrive();
                wait();
                Value total = {};
#pragma unroll 2
                for (int block = 0; block < blocks && tile.has_channel(); block++)
                    total = merge(total, load_from(block, own));
                __syncwarp();
                arrive();
                return total;
            }
        }
        return *own;
    }

    // A block must not end while others may still read its shared memory.
    INLINE void leave() const
    {
        if constexpr (ARCH >= 90) {
            __syncwarp();
            if (blocks > 1)
                wait();
        }
    }
};

// The values of all channels in this thread's group. A fused kernel's tiles hold whole groups.
template <class Value>
INLINE const Value *gather_group(const NormParams &p, const Tile &tile, const Value &own)
{
    __shared__ Value table[NORM_THREADS];
    table[threadIdx.x] = own;
    __syncthreads();
    return table + (tile.has_channel() ? threadIdx.x - threadIdx.x % u32(p.group) : 0);
}
