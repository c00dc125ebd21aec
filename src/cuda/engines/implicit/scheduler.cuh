// The tile scheduler of forward.cu, and its iterator over K. The constants come from
// forward_tiling.c.
//
// M numbers the output pixels of the whole batch. A subtile is 64 of them, the M of one `wgmma`.
#pragma once
#include "cuda/device/hopper.cuh"
#include "cuda/engines/implicit/forward_params.h"

using Params = ImplicitForwardParams;

constexpr int BLOCK_M = SUBTILES * WGMMA_M;
constexpr int CLUSTER = MULTICAST == MULTICAST_NONE ? 1 : 2; // blocks that share loads

// A block takes every `tile_step`-th work tile. With SPLIT_K above 1, that is just one.
INLINE int first_tile()
{
    return blockIdx.x / (CLUSTER * SPLIT_K);
}

INLINE int tile_step()
{
    return gridDim.x / (CLUSTER * SPLIT_K);
}

INLINE int split_rank()
{
    return blockIdx.x % SPLIT_K;
}

struct Pixel {
    int sample, at[3];

    INLINE Pixel(const Params &p, u32 number)
    {
        u32 rest = take(number, p.pitch);
        sample = number;
        at[2] = take(rest, p.axes[2].pixels);
        at[1] = take(rest, p.axes[1].pixels);
        at[0] = rest;
    }
};

// One phase of one output tile. `rank` is the block's within its cluster.
struct WorkTile {
    int channel, m; // the first of each
    int phase[3];

    INLINE WorkTile(const Params &p, u32 index, int rank)
    {
        const int n_block = take(index, p.n_blocks);
        u32 tile_phases = take(index, p.tile_phases);
        channel = (MULTICAST == MULTICAST_INPUT ? n_block * CLUSTER + rank : n_block) * BLOCK_N;
        m = (MULTICAST == MULTICAST_WEIGHTS ? index * CLUSTER + rank : index) * BLOCK_M;

        // Phases differ in their numbers of taps, so rotate them between waves to balance the
        // blocks.
        u32 wave = index * p.tile_phases.value;
        take(wave, p.wave);
        tile_phases += wave * p.skew;
        UNROLL
        for (int axis = 2; axis >= 0; axis--)
            phase[axis] = take(tile_phases, p.axes[axis].tile_phases);
    }
};

// Iterates over a work tile's loads: for each BLOCK_K source channels, each tap. Width taps that
// slide over one load count as one.
class KIterator
{
    const Params &p;
    TapRun runs[3];
    int at[3] = {};

    // Skips the taps at which the pixels from `low` to `high` read only padding.
    INLINE void trim(int index, int low, int high)
    {
        const ImplicitAxis &axis = p.axes[index];
        TapRun &run = runs[index];
        NO_UNROLL
        while (run.count > 0 && high * axis.stride + run.offset < axis.before)
            run = {run.tap + axis.tap_step, run.offset + axis.offset_step, run.count - 1};
        const int room = axis.source + axis.before - low * axis.stride - run.offset;
        NO_UNROLL
        while (run.count > 0 && (run.count - 1) * axis.offset_step >= room)
            run.count--;
    }

  public:
    int k_block = 0;
    int left;

    INLINE KIterator(const Params &p, const WorkTile &work) : p(p)
    {
        UNROLL
        for (int axis = 0; axis < 3; axis++)
            runs[axis] = p.axes[axis].runs[work.phase[axis]];
        if constexpr (TRIMS) {
            constexpr int SPAN = MULTICAST == MULTICAST_WEIGHTS ? CLUSTER * BLOCK_M : BLOCK_M;
            const int start = work.m - u32(work.m) % SPAN;
            const Pixel first(p, start);
            const Pixel last(p, min(start + SPAN, p.pixels) - 1);
            if (first.sample == last.sample) {
                trim(0, first.at[0], last.at[0]);
                if (first.at[0] == last.at[0])
                    trim(1, first.at[1], last.at[1]);
            }
        }
        left = p.k_blocks * runs[0].count * runs[1].count * runs[2].count;
        if (SPLIT_K > 1 && left > 0) {
            u32 first = split_rank() * left / SPLIT_K;
            left = (split_rank() + 1) * left / SPLIT_K - first;
            UNROLL
            for (int axis = 2; axis >= 0; axis--)
                at[axis] = take<u32>(first, runs[axis].count);
            k_block = first;
        }
    }

    INLINE int offset(int axis) const
    {
        return runs[axis].offset + at[axis] * p.axes[axis].offset_step;
    }

    // The current tap's index in the filter.
    INLINE int tap() const
    {
        int tap = 0;
        UNROLL
        for (int axis = 0; axis < 3; axis++)
            tap = tap * p.axes[axis].taps + runs[axis].tap + at[axis] * p.axes[axis].tap_step;
        return tap;
    }

    INLINE void advance()
    {
        left--;
        bool carry = true;
        UNROLL
        for (int axis = 2; axis >= 0; axis--) {
            at[axis] += carry;
            carry = at[axis] == runs[axis].count;
            at[axis] = carry ? 0 : at[axis];
        }
        k_block += carry;
    }
};
