// What the kernels that make staging copies share.
#pragma once
#include "cuda/device/vector.cuh"
#include "cuda/stages/staging_params.h"

constexpr int VECTOR = 16 / ELEMENT_BYTES;

// Pixels are numbered through all samples.
INLINE const Element *source_at(const StageParams &p, u32 channel, u32 pixel)
{
    i64 index[5] = {0, channel};
    UNROLL
    for (int axis = 2; axis >= 0; axis--)
        index[2 + axis] = take(pixel, p.sizes[axis]);
    index[0] = pixel;
    return static_cast<const Element *>(p.source.data) + offset(p.source.strides, index);
}

// Calls copy(p, first channel, first pixel) for this warp's part.
template <class Copy>
INLINE void stage(const StageParams &p, Copy copy)
{
    launch_dependents();
    u32 warp = blockIdx.x * STAGE_WARPS + threadIdx.x / WARP;
    const u32 channel = take(warp, p.blocks) * STAGE_CHANNELS;
    copy(p, channel, warp * STAGE_PIXELS);
    // The main kernel waits only for this one, which so must outlast those that it overlaps.
    if (blockIdx.x == gridDim.x - 1)
        grid_dependency_wait();
}
