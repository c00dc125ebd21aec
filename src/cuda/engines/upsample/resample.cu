// A resampling (shared/upsample/rewrite.h). A block owns one tile of the output. It loads the
// inputs of that into shared memory in the order of the input's memory, and then adds up the
// windows in the order of the output's, so that both sides are coalesced whatever their layouts.
//
// Where windows overlap, along the taps of a filter, one tile spans the whole dimension.
#include "cuda/device/epilogue.cuh"
#include "cuda/engines/upsample/params.h"

// A thread's elements of the input's or the output's tile. The block's threads form a box, which
// steps through the tile. So a thread works out one address, and its others lie at fixed distances.
template <bool OF_INPUT>
struct Walk {
    static constexpr int STEPS = OF_INPUT ? INPUT_STEPS : OUTPUT_STEPS;

    int first[5]; // in the tile
    int left[5];  // from there to the end of the tile or of the tensor
    bool idle;

    static constexpr INLINE int extent(int dim)
    {
        return OF_INPUT ? INPUT_EXTENT(dim) : OUTPUT_EXTENT(dim);
    }

    static constexpr INLINE int threads(int dim)
    {
        return OF_INPUT ? INPUT_THREADS(dim) : OUTPUT_THREADS(dim);
    }

    INLINE Walk(const i64 (&sizes)[5], const i64 (&origin)[5])
    {
        u32 thread = threadIdx.x;
        UNROLL
        for (int i = 0; i < 5; i++) {
            const int dim = OF_INPUT ? INPUT_ORDER(i) : OUTPUT_ORDER(i);
            first[dim] = take(thread, u32(threads(dim)));
            left[dim] = int(min(sizes[dim] - origin[dim], i64(extent(dim)))) - first[dim];
        }
        idle = thread > 0;
    }

    // Gives the distances from the first element, and whether there is an element.
    INLINE bool at(int step, int (&distance)[5]) const
    {
        bool exists = !idle;
        UNROLL
        for (int dim = 4; dim >= 0; dim--) {
            distance[dim] = take(step, (extent(dim) - 1) / threads(dim) + 1) * threads(dim);
            exists &= distance[dim] < left[dim];
        }
        return exists;
    }
};

INLINE i64 offset_of(const View &view, const int (&at)[5])
{
    return offset(view.strides, {at[0], at[1], at[2], at[3], at[4]});
}

INLINE int place_of(const int (&at)[5])
{
    return at[0] * PITCH(0) + at[1] * PITCH(1) + at[2] * PITCH(2) + at[3] * PITCH(3) +
           at[4] * PITCH(4);
}

INLINE void load_tile(const ResampleParams &p, u32 group, const i64 (&origin)[5], Real *tile)
{
    using Input = Choose<INPUT_TYPE == TYPE, Element, Real>::Type;
    i64 start[5];
    UNROLL
    for (int dim = 0; dim < 5; dim++)
        start[dim] = u64(origin[dim]) * STRIDE(dim) / UPSAMPLE(dim);
    const Walk<true> walk(p.input_sizes, start);
    const Input *input = opaque(static_cast<const Input *>(p.input.data) + group * p.group_stride +
                                offset(p.input.strides, start) + offset_of(p.input, walk.first));
    Input values[walk.STEPS];
    int distance[5];
    UNROLL
    for (int step = 0; step < walk.STEPS; step++)
        values[step] = walk.at(step, distance) ? input[offset_of(p.input, distance)] : 0;
    UNROLL
    for (int step = 0; step < walk.STEPS; step++)
        if (walk.at(step, distance))
            tile[place_of(walk.first) + place_of(distance)] = widen(values[step]);
}

// The sum of the window of the output at `first + distance`, along the dimensions from DIM on.
template <int DIM>
INLINE Real window_sum(const Real *tile, const int (&first)[5], const int (&distance)[5])
{
    if constexpr (DIM == 5) {
        return *tile;
    } else {
        const int start = u32(first[DIM] + distance[DIM]) * STRIDE(DIM) / UPSAMPLE(DIM);
        Real sum = -0.0;
        UNROLL
        for (int at = -BEFORE(DIM); at < TAPS(DIM) - BEFORE(DIM); at++)
            if (!BEFORE(DIM) || u32(start + at) < INPUT_EXTENT(DIM))
                sum += window_sum<DIM + 1>(tile + (start + at) * PITCH(DIM), first, distance);
        return sum;
    }
}

INLINE void store_tile(const ResampleParams &p, u32 group, const i64 (&origin)[5], const Real *tile)
{
    const Walk<false> walk(p.output_sizes, origin);
    i64 first[5] = {group * p.output_sizes[0]};
    UNROLL
    for (int dim = 0; dim < 5; dim++)
        first[dim] += origin[dim] + walk.first[dim];

    // The thread's own views start at its first element.
    using Output = Choose<RESULT_TYPE == TYPE, Element, Real>::Type;
    EpilogueParams own = p.epilogue;
    const auto advance = [&](View &view) {
        view.data = opaque(static_cast<Output *>(view.data) + offset(view.strides, first));
    };
    advance(own.out);
    if constexpr (HAS_ADDEND)
        advance(own.addend);

    UNROLL
    for (int step = 0; step < walk.STEPS; step++) {
        int at[5];
        if (walk.at(step, at))
            Epilogue(own).write({at[0], at[1], at[2], at[3], at[4]},
                                window_sum<0>(tile, walk.first, at));
    }
}

extern "C" __global__ void __launch_bounds__(RESAMPLE_THREADS)
    fal_upsample_resample(const __grid_constant__ ResampleParams p)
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
