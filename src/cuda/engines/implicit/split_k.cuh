// Split-K for forward.cu, where the work tiles are too few to fill the GPU. The SPLIT_K blocks of a
// cluster share one work tile, and each takes a range of its loads. Every subtile has an owner
// among them, which adds the others' accumulators in a fixed order, and then stores it.
#pragma once
#include "cuda/device/wgmma.cuh"
#include "cuda/engines/implicit/scheduler.cuh"

INLINE bool owns(int subtile)
{
    return subtile % SPLIT_K == split_rank();
}

// The accumulators of the tile's `number`-th MMA take the place of the pipeline's buffers.
INLINE u32 quad_address(int number, int quad)
{
    return shared_base() + INPUTS_AT +
           ((number * BLOCK_N / 8 + quad) * WARPGROUP + threadIdx.x % WARPGROUP) * 16;
}

// `acc` has a consumer's subtiles from `first` on, each with its phases. The producer's warps must
// meanwhile call publish_in_cluster.
template <int COUNT>
INLINE void add_splits(WgmmaAcc (&acc)[COUNT], int first)
{
    sync_threads<CONSUMERS * WARPGROUP>();
    UNROLL
    for (int i = 0; i < COUNT; i++) {
        if (owns(first + i / PHASES_IN_N))
            continue;
        UNROLL
        for (int quad = 0; quad < BLOCK_N / 8; quad++) {
            const float *own = acc[i] + 4 * quad;
            store_shared_quad(quad_address(first * PHASES_IN_N + i, quad),
                              {{__float_as_uint(own[0]), __float_as_uint(own[1]),
                                __float_as_uint(own[2]), __float_as_uint(own[3])}});
        }
    }
    publish_in_cluster();

    UNROLL
    for (int i = 0; i < COUNT; i++) {
        if (!owns(first + i / PHASES_IN_N))
            continue;
        NO_UNROLL
        for (int step = 1; step < SPLIT_K; step++) {
            const u32 theirs = address_in_block(quad_address(first * PHASES_IN_N + i, 0),
                                                (split_rank() + step) % SPLIT_K);
            UNROLL
            for (int quad = 0; quad < BLOCK_N / 8; quad++) {
                const Quad other = load_cluster_quad(theirs + quad * WARPGROUP * 16);
                UNROLL
                for (int e = 0; e < 4; e++)
                    acc[i][4 * quad + e] += __uint_as_float(other.pairs[e]);
            }
        }
    }
}
