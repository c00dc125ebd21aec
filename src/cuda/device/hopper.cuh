// PTX wrappers for Hopper: mbarriers, clusters, register reallocation and TMA.
#pragma once
#include "cuda/device/mma.cuh"

constexpr int WARPGROUP = 4 * WARP;
constexpr int WGMMA_M = 64;

struct alignas(64) TensorMap {
    u64 opaque[16];
};

// Where TMA and wgmma keep a byte of a tile whose lines have SPAN bytes: 32, 64 or 128.
template <int SPAN>
INLINE u32 swizzled(u32 address)
{
    return address ^ (address >> 3 & (SPAN - 16));
}

// Makes this thread's writes to shared memory visible to TMA and wgmma.
INLINE void fence_proxy_async()
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Moves registers between warpgroups, each of which must call one of the two as a whole. A count of
// 0 leaves them where they are.
template <int COUNT>
INLINE void shrink_registers()
{
    if constexpr (COUNT > 0)
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT>
INLINE void grow_registers()
{
    if constexpr (COUNT > 0)
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// Waits for all threads of a cluster of BLOCKS neighbouring blocks, which a kernel asks for with
// __cluster_dims__. It must do so after setting up its barriers, and again before it ends.
template <int BLOCKS>
INLINE void sync_cluster()
{
    if constexpr (BLOCKS == 1)
        __syncthreads();
    else
        asm volatile("fence.mbarrier_init.release.cluster;\n"
                     "barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::
                         : "memory");
}

// Waits likewise, and lets the blocks read what the others have written to their shared memory.
INLINE void publish_in_cluster()
{
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// The same place in the shared memory of the cluster's block with that rank.
INLINE u32 address_in_block(u32 address, u32 rank)
{
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}

// A barrier for only THREADS of the block, in whole warps.
template <int THREADS>
INLINE void sync_threads()
{
    asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory");
}

// The same for one consumer warpgroup, while none waits in sync_threads.
INLINE void sync_consumer(int consumer)
{
    asm volatile("bar.sync %0, %1;" ::"r"(1 + consumer), "n"(WARPGROUP) : "memory");
}

struct Barrier {
    u32 address;

    INLINE void init(u32 arrivals) const
    {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                     : "memory");
    }

    INLINE void arrive() const
    {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
    }

    // One arrival for the whole warp.
    INLINE void arrive_as_warp() const
    {
        __syncwarp();
        if (lane_index() == 0)
            arrive();
    }

    // One arrival for the whole warp at this barrier in each of a cluster's BLOCKS.
    template <int BLOCKS>
    INLINE void arrive_in_cluster() const
    {
        __syncwarp();
        if (BLOCKS == 1 && lane_index() == 0)
            arrive();
        else if (lane_index() < BLOCKS)
            asm volatile("{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;\n"
                         "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(address),
                         "r"(lane_index())
                         : "memory");
    }

    // Arrives, and makes the phase also wait for `bytes` of copies.
    INLINE void arrive_expecting(u32 bytes) const
    {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address),
                     "r"(bytes)
                     : "memory");
    }

    INLINE void wait(u32 parity) const
    {
        asm volatile("{ .reg .pred done;\n"
                     "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                     "@!done bra again; }" ::"r"(address),
                     "r"(parity)
                     : "memory");
    }
};

// One thread's position in a pipeline of COUNT stages, each with a full and an empty mbarrier.
template <int COUNT, int BYTES>
struct RingBuffer {
    static constexpr int BARRIER_BYTES = 16; // for each buffer

    u32 buffers, barriers;
    u32 slot = 0;
    u32 parity = 0;

    INLINE void init(u32 fillers, u32 drainers) const
    {
        for (int i = 0; i < COUNT; i++) {
            Barrier{barriers + i * BARRIER_BYTES}.init(fillers);
            Barrier{barriers + i * BARRIER_BYTES + 8}.init(drainers);
        }
    }

    INLINE Barrier full() const
    {
        return {barriers + slot * BARRIER_BYTES};
    }

    INLINE Barrier empty() const
    {
        return {barriers + slot * BARRIER_BYTES + 8};
    }

    // Both give the buffer's address.
    INLINE u32 wait_empty() const
    {
        empty().wait(parity ^ 1);
        return buffers + slot * BYTES;
    }

    INLINE u32 wait_full() const
    {
        full().wait(parity);
        return buffers + slot * BYTES;
    }

    INLINE void advance()
    {
        if (++slot == COUNT) {
            slot = 0;
            parity ^= 1;
        }
    }
};

INLINE void tma_load_bytes(u32 to, const void *from, u32 bytes, Barrier done)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1], %2, [%3];" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(done.address)
                 : "memory");
}

INLINE void prefetch(const TensorMap &map)
{
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// With BLOCKS above 1, a load is multicast: it lands at the same address in each block of the
// cluster, and signals each one's barrier.
#define COPY(kind, coordinates, offsets, ...)                                                      \
    if constexpr (BLOCKS == 1)                                                                     \
        COPY_AS(kind, "", coordinates, offsets, __VA_ARGS__);                                      \
    else                                                                                           \
        COPY_AS(kind, ".multicast::cluster", coordinates, offsets ", %3", __VA_ARGS__)
#define COPY_AS(kind, multicast, coordinates, rest, ...)                                           \
    asm volatile("cp.async.bulk.tensor." kind ".mbarrier::complete_tx::bytes" multicast            \
                 " [%0], [%1, {" coordinates "}], [%2]" rest ";" ::"r"(to),                        \
                 "l"(&map), "r"(done.address), "h"(u16((1 << BLOCKS) - 1)), __VA_ARGS__            \
                 : "memory")
#define LOAD ".shared::cluster.global"

// Copies the box at these coordinates, innermost first, with zeros for what lies outside the array.
// The innermost must fall on 16 bytes, or the copy faults.
template <int BLOCKS = 1, int RANK>
INLINE void tma_load_tile(u32 to, const TensorMap &map, const int (&at)[RANK], Barrier done)
{
    static_assert(RANK >= 3);
    if constexpr (RANK == 3) {
        COPY("3d" LOAD, "%4, %5, %6", "", "r"(at[0]), "r"(at[1]), "r"(at[2]));
    } else if constexpr (RANK == 4) {
        COPY("4d" LOAD, "%4, %5, %6, %7", "", "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]));
    } else {
        COPY("5d" LOAD, "%4, %5, %6, %7, %8", "", "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]),
             "r"(at[4]));
    }
}

struct Corner {
    int sample, channel, z, y, x;
};

// Copies a box of one plane. It arrives as [row][column][channel] if ORDER is channels last, and
// otherwise as [row][channel][column].
template <int ORDER>
INLINE void tma_load_box(u32 to, const TensorMap &map, Corner corner, Barrier done)
{
    const int inner = ORDER == ORDER_LAST ? corner.channel : corner.x;
    const int middle = ORDER == ORDER_LAST ? corner.x : corner.channel;
    tma_load_tile(to, map, {inner, middle, corner.y, corner.z, corner.sample}, done);
}

// A tap's distance from the corner of its window: its index times the dilation.
struct Tap {
    int z, y, x;
};

// Loads one tap of consecutive output pixels, as [pixel][channel]. `c` is the corner of the first
// one's window: its index times the stride, less the padding. AXES is what fal_im2col_axes gave.
template <int AXES, int BLOCKS = 1>
INLINE void tma_load_im2col(u32 to, const TensorMap &map, Corner c, Tap tap, Barrier done)
{
    if constexpr (AXES == 1) {
        COPY("3d" LOAD ".im2col", "%4, %5, %6", ", {%7}", "r"(c.channel), "r"(c.x), "r"(c.sample),
             "h"(u16(tap.x)));
    } else if constexpr (AXES == 2) {
        COPY("4d" LOAD ".im2col", "%4, %5, %6, %7", ", {%8, %9}", "r"(c.channel), "r"(c.x),
             "r"(c.y), "r"(c.sample), "h"(u16(tap.x)), "h"(u16(tap.y)));
    } else {
        COPY("5d" LOAD ".im2col", "%4, %5, %6, %7, %8", ", {%9, %10, %11}", "r"(c.channel),
             "r"(c.x), "r"(c.y), "r"(c.z), "r"(c.sample), "h"(u16(tap.x)), "h"(u16(tap.y)),
             "h"(u16(tap.z)));
    }
}

#undef COPY
#undef COPY_AS
#undef LOAD
