// How the parts of a tile get each other's sums, between the sweeps of a fused kernel.
//
// An exchange starts to fill the ring when it is made. Its `totals` runs the first sweep, through a
// function that gives each channel's thread the sum of a part, and leaves the ring ready for the
// second.
#pragma once
#include "cuda/engines/norm/global_exchange.cuh"

// The parts are the blocks of a cluster, and read each other's shared memory.
class ClusterExchange
{
    const int blocks;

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

    template <class Value>
    static INLINE Value merge_blocks(const NormTiling &tiling, int first, int count,
                                     const Value *sums)
    {
        return merge_rows<Value, 1>(tiling, count, [&](int block, int channel) {
            return load_from(first + block, sums + channel);
        });
    }

  public:
    INLINE ClusterExchange(const NormParams &p, const NormTiling &tiling, const Tile &tile)
        : blocks(FUSED && ARCH >= 90 ? tiling.parts.value * tiling.cluster_samples.value : 1)
    {
        if constexpr (FUSED)
            fill_ring<FORWARDS>(p, tiling, tile);
    }

    template <class Value, class Sum>
    INLINE Totals<Value> totals(const NormParams &, const NormTiling &tiling, const Tile &tile,
                                const Sum &sum) const
    {
        const Value own = sum(tile);
        Totals<Value> totals = {own, own};
        if constexpr (ARCH >= 90) {
            if (blocks == 1)
                return totals;
            Value *const sums = shared_matrix<Value>();
            __syncthreads();
            sums[threadIdx.x] = own;
            asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
            const int parts = tiling.parts.value, rank = tile.rank(tiling);
            if (parts > 1)
                totals.of_cluster = totals.of_tile =
                    merge_blocks(tiling, rank - tile.part, parts, sums);
            if (BACKWARD && rank == 0 && blocks > parts)
                totals.of_cluster = merge_blocks(tiling, 0, blocks, sums);
            __syncwarp();
            asm volatile("barrier.cluster.arrive;" ::: "memory");
        }
        return totals;
    }

    // A block must not end while others may still read its shared memory.
    INLINE void leave() const
    {
        if constexpr (ARCH >= 90) {
            __syncwarp();
            if (blocks > 1)
                asm volatile("barrier.cluster.wait;" ::: "memory");
        }
    }
};

// Tiles that start together would all read, and then all wait and all write. So the first ones
// start one after the other.
INLINE void stagger(const NormTiling &tiling)
{
    u32 number = blockIdx.x;
    take(number, tiling.parts);
    if (FUSED && tiling.stagger_nanoseconds && blockIdx.x < tiling.first_wave)
        __nanosleep(number * tiling.stagger_nanoseconds);
}

using Exchange = Choose<EXCHANGE == EXCHANGE_GLOBAL, GlobalExchange, ClusterExchange>::Type;
