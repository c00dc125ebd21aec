// The tiling of forward.cu and backward.cu. A block takes one part of the items of a block of
// channels, in one sample. Its threads form `columns` x `lanes`. A column keeps its channels
// throughout, so their sums and parameters stay in registers, and the lanes share its items.
//
// A batch is IN_FLIGHT items for each lane, which are loaded together. The parts take the
// batches in turn, so that together they stream through memory.
#pragma once
#include "cuda/engines/norm/item.cuh"

constexpr bool FUSED = EXCHANGE != EXCHANGE_NONE;

struct Batch {
    u32 number; // within its part
    u32 stage;  // its place in the ring
    Item items[IN_FLIGHT];
};

// The second sweep then spares what L2 still has of the first. Across channels, that gained nothing
// in a launch of its own.
constexpr bool STREAMS = !ACROSS || FUSED;

template <int... TENSORS>
INLINE void prefetch_batch(const NormParams &p, const Batch &batch)
{
    UNROLL
    for (const Item &item : batch.items)
        (Packed<TENSORS>::prefetch(p, item), ...);
}

INLINE Real *shared_table()
{
    __shared__ Real table[NORM_THREADS * TABLE_REALS];
    return table;
}

// The values of all threads, until the next call.
template <class Value>
INLINE const Value *share(const Value &own)
{
    static_assert(sizeof(Value) <= TABLE_REALS * sizeof(Real));
    Value *const table = reinterpret_cast<Value *>(shared_table());
    if constexpr (SUMS)
        __syncthreads();
    table[threadIdx.x] = own;
    __syncthreads();
    return table;
}

struct Tile {
    u32 part, sample;
    int first_channel, channels; // of the block
    int column, lane;

    // The second sweep runs backwards, where it finds the end of the first still in the caches.
    INLINE Tile(const NormParams &p, const NormTiling &tiling, bool backwards)
    {
        sample = backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
        part = take(sample, tiling.parts);
        const u32 in_cluster =
            EXCHANGE == EXCHANGE_CLUSTER ? take(sample, tiling.cluster_samples) : 0;
        first_channel = take(sample, tiling.channel_blocks) * width(tiling);
        sample += in_cluster;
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

    // Among the blocks that exchange their sums.
    INLINE u32 rank(const NormTiling &tiling) const
    {
        return part + (tiling.cluster_samples.value > 1 ? sample * tiling.parts.value : 0);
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

    // That of this thread's channel.
    INLINE i64 set(const NormParams &p, const NormTiling &tiling) const
    {
        u32 group = channel(), groups = p.channels;
        take(group, tiling.group);
        take(groups, tiling.group);
        return i64(sample) * groups + group;
    }

    static INLINE u32 place_in_group(const NormTiling &tiling)
    {
        u32 index = threadIdx.x;
        return take(index, tiling.group);
    }

    INLINE i64 partial_index(const PartialPlanes &planes) const
    {
        return (sample * planes.parts + part % u32(planes.parts)) * planes.channels + channel();
    }

    INLINE u32 part_batches(const NormTiling &tiling) const
    {
        u32 count = tiling.batches + tiling.parts.value - 1 - part;
        take(count, tiling.parts);
        return count;
    }

    // How many of them this thread has a share in.
    INLINE u32 batches(const NormTiling &tiling) const
    {
        return column * ITEM_CHANNELS < channels && lane < tiling.lanes.value ? part_batches(tiling)
                                                                              : 0;
    }

    INLINE Batch batch(const NormParams &p, const NormTiling &tiling, u32 number,
                       u32 stage = 0) const
    {
        const u32 batch_items = IN_FLIGHT * tiling.lanes.value;
        const u32 first = number * (tiling.parts.value * batch_items) + (part * batch_items + lane);
        Batch batch = {number, stage};
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++)
            batch.items[i] = Item(p, tiling, sample, first_channel + column * ITEM_CHANNELS,
                                  first + i * tiling.lanes.value);
        return batch;
    }

    // Visits a batch, through a copy of the code without masks if it needs none.
    template <class Visit>
    INLINE void visit_batch(const NormParams &p, const NormTiling &tiling, u32 number, u32 stage,
                            const Visit &visit) const
    {
        Batch whole = batch(p, tiling, number, stage);
        bool is_whole = RAGGED;
        UNROLL
        for (Item &item : whole.items) {
            is_whole &= item.is_inner;
            item.mask = FULL_MASK;
        }
        if (is_whole)
            visit(whole);
        else
            visit(batch(p, tiling, RAGGED ? opaque(int(number)) : number, stage));
    }

    // Asks L2 for the batches that a sweep begins with. That overlaps their trip to memory with
    // that of the parameters, and both with the end of the kernel before.
    template <int... TENSORS>
    INLINE void prefetch(const NormParams &p, const NormTiling &tiling, bool backwards,
                         u32 most = 1) const
    {
        const u32 count = batches(tiling);
        NO_UNROLL
        for (u32 i = 0; i < min(count, most); i++)
            prefetch_batch<TENSORS...>(p, batch(p, tiling, backwards ? count - 1 - i : i));
    }

    // Hands what each channel's thread has worked out to the threads of its column.
    template <class Value>
    INLINE void spread(const Value &own, Value (&values)[ITEM_CHANNELS]) const
    {
        if constexpr (BACKWARD && !SUMS) // it comes twice
            __syncthreads();
        const Value *const table = share(own);
        UNROLL
        for (int i = 0; i < ITEM_CHANNELS; i++)
            values[i] = table[column * ITEM_CHANNELS + i];
    }
};

// The values of all channels in this thread's group. A fused kernel's tiles hold whole groups.
template <class Value>
INLINE const Value *gather_group(const NormTiling &tiling, const Tile &tile, const Value &own)
{
    return share(own) + (tile.has_channel() ? threadIdx.x - tile.place_in_group(tiling) : 0);
}
