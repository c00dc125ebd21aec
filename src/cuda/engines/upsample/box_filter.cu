// A box filter (shared/upsample/rewrite.h). A block owns one tile of the output. It loads the
// inputs of that into shared memory in the order of the input's memory, and then adds up the
// windows in the order of the output's, so that both sides are coalesced whatever their layouts.
//
// Where windows overlap, along the taps of a filter, one tile spans the whole dimension.
#include "cuda/device/epilogue.cuh"
#include "cuda/engines/upsample/params.h"

// The coordinates of a tile's element that comes `flat`-th in memory. Returns whether it is one of
// those that are `left` in the tensor.
template <bool OF_INPUT>
INLINE bool locate(u32 flat, const int (&left)[5], int (&local)[5])
{
    bool inside = true;
    UNROLL
    for (int i = 0; i < 5; i++) {
        const int dim = OF_INPUT ? INPUT_ORDER(i) : OUTPUT_ORDER(i);
        local[dim] = take(flat, u32(OF_INPUT ? INPUT_EXTENT(dim) : OUTPUT_EXTENT(dim)));
        inside &= local[dim] < left[dim];
    }
    return inside && flat == 0;
}

INLINE void load_tile(const BoxFilterParams &p, u32 group, const i64 (&origin)[5], Real *tile)
{
    i64 first = group * p.group_stride;
    int left[5];
    UNROLL
    for (int dim = 0; dim < 5; dim++) {
        const i64 start = origin[dim] * STRIDE(dim) / UPSAMPLE(dim);
        first += start * p.input.strides[dim];
        left[dim] = min(p.input_sizes[dim] - start, i64(INPUT_EXTENT(dim)));
    }

    constexpr int STEPS = (INPUT_VOLUME + BOX_THREADS - 1) / BOX_THREADS;
    Real values[STEPS];
    int places[STEPS];
    UNROLL
    for (int step = 0; step < STEPS; step++) {
        int local[5];
        const bool inside =
            locate<true>(step * BOX_THREADS + threadIdx.x % BOX_THREADS, left, local);
        i64 at = first;
        int place = 0;
        UNROLL
        for (int dim = 0; dim < 5; dim++) {
            at += local[dim] * p.input.strides[dim];
            place += local[dim] * PITCH(dim);
        }
        values[step] = inside ? load_constant(p.input.data, at, INPUT_TYPE) : 0;
        places[step] = inside ? place : -1;
    }
    UNROLL
    for (int step = 0; step < STEPS; step++)
        if (places[step] >= 0)
            tile[places[step]] = values[step];
}

template <int DIM>
INLINE Real window_sum(const Real *tile, const int (&local)[5])
{
    if constexpr (DIM == 5) {
        return *tile;
    } else if constexpr (TAPS(DIM) == 1) {
        return window_sum<DIM + 1>(tile + u32(local[DIM]) / UPSAMPLE(DIM) * PITCH(DIM), local);
    } else {
        Real sum = 0;
        UNROLL
        for (int tap = 0; tap < TAPS(DIM); tap++) {
            const int at = local[DIM] * STRIDE(DIM) + tap - BEFORE(DIM);
            if (!BEFORE(DIM) || u32(at) < INPUT_EXTENT(DIM))
                sum += window_sum<DIM + 1>(tile + at * PITCH(DIM), local);
        }
        return sum;
    }
}

INLINE void store_tile(const BoxFilterParams &p, u32 group, const i64 (&origin)[5],
                       const Real *tile)
{
    int left[5];
    UNROLL
    for (int dim = 0; dim < 5; dim++)
        left[dim] = min(p.output_sizes[dim] - origin[dim], i64(OUTPUT_EXTENT(dim)));
    UNROLL
    for (int step = 0; step < (OUTPUT_VOLUME + BOX_THREADS - 1) / BOX_THREADS; step++) {
        int local[5];
        if (!locate<false>(step * BOX_THREADS + threadIdx.x % BOX_THREADS, left, local))
            continue;
        i64 index[5] = {group * p.output_sizes[0]};
        UNROLL
        for (int dim = 0; dim < 5; dim++)
            index[dim] += origin[dim] + local[dim];
        Epilogue(p.epilogue).write(index, window_sum<0>(tile, local));
    }
}

extern "C" __global__ void __launch_bounds__(BOX_THREADS)
    fal_upsample_box_filter(const __grid_constant__ BoxFilterParams p)
{
    launch_dependents();
    __shared__ Real tile[TILE_PLACES];
    u32 group = blockIdx.x;
    i64 origin[5];
    UNROLL
    for (int i = 0; i < 5; i++) {
        const int dim = OUTPUT_ORDER(i);
        origin[dim] = i64(take(group, p.tiles[dim])) * OUTPUT_EXTENT(dim);
    }
    load_tile(p, group, origin, tile);
    __syncthreads();
    store_tile(p, group, origin, tile);
}
