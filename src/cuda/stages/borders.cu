// Border accumulation: turns the gradient of the padded input into that of the input. A thread adds
// up the copies of RUN channels of one pixel in a fixed order, and applies the epilogue. With
// VECTORS, those channels are one aligned vector of both tensors.
#include "cuda/device/epilogue.cuh"
#include "cuda/device/padding.cuh"
#include "cuda/device/vector.cuh"
#include "cuda/stages/borders_params.h"

using Index = Choose<WIDE, i64, int>::Type;

struct alignas(VECTORS ? 16 : sizeof(Real)) Run {
    Real values[RUN];
};

// Only the first `channels` of the run exist.
template <int AXIS>
INLINE void collect(const BorderParams &p, const i64 (&index)[5], const Real *from, int channels,
                    Run &sums)
{
    if constexpr (AXIS == 3) {
        Run terms = {};
        if constexpr (VECTORS)
            terms = *reinterpret_cast<const Run *>(from);
        UNROLL
        for (int i = 0; i < RUN * !VECTORS; i++)
            if (i < channels)
                terms.values[i] = from[i * p.padded.strides[1]];
        UNROLL
        for (int i = 0; i < RUN; i++)
            sums.values[i] += terms.values[i];
    } else if constexpr (!(PADDED_AXES >> AXIS & 1)) {
        from += index[2 + AXIS] * p.padded.strides[2 + AXIS];
        collect<AXIS + 1>(p, index, from, channels, sums);
    } else {
        const Index position = index[2 + AXIS], size = p.sizes[2 + AXIS];
        const Span<Index> padded = {Index(-p.before[AXIS]), Index(p.last[AXIS])};
        // Most positions are too far from both ends to have a copy.
        const Index border = max(-padded.first, padded.last + 1 - size);
        const int sides = position <= border || position >= size - 1 - border;
        NO_UNROLL
        for (int side = -sides; side <= sides; side++) {
            const Span<Index> copies = copies_of(position, size, PADDING, side, padded);
            NO_UNROLL
            for (Index at = copies.first; at <= copies.last; at++)
                collect<AXIS + 1>(p, index, from + (at - padded.first) * p.padded.strides[2 + AXIS],
                                  channels, sums);
        }
    }
}

extern "C" __global__ void __launch_bounds__(BORDER_THREADS)
    fal_borders(const __grid_constant__ BorderParams p)
{
    const Epilogue epilogue(p.epilogue);
    const View &out = p.epilogue.out, &addend = p.epilogue.addend;
    for (i64 item = i64(blockIdx.x) * BORDER_THREADS + threadIdx.x; item < p.count;
         item += i64(gridDim.x) * BORDER_THREADS) {
        i64 index[5];
        if constexpr (WIDE)
            unravel(item, p.sizes, CHANNELS_INNER, index);
        else
            unravel(u32(item), p.divisors, CHANNELS_INNER, index);
        index[1] *= RUN;
        const int channels = VECTORS ? RUN : min(p.channels - index[1], i64(RUN));
        const Real *plane = static_cast<const Real *>(p.padded.data) +
                            offset(p.padded.strides, {index[0], index[1]});
        Run run = {};
        collect<0>(p, index, plane, channels, run);

        const i64 to = offset(out.strides, index), added = offset(addend.strides, index);
        UNROLL
        for (int i = 0; i < RUN; i++) {
            if (i >= channels)
                break;
            run.values[i] = epilogue.apply(run.values[i], epilogue.terms(index[1] + i),
                                           epilogue.addend_at(added + i * addend.strides[1]));
            if constexpr (!VECTORS)
                epilogue.store_at(to + i * out.strides[1], run.values[i]);
        }
        if constexpr (VECTORS)
            Vector<RUN>(run.values).store(static_cast<Element *>(out.data) + to, true);
    }
}
