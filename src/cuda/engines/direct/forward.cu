// The forward pass, or with BACKWARD the input gradient, of any problem. A thread owns DIRECT_TILE
// channels of one result pixel. It loops over the taps and the source channels, reads both operands
// straight from global memory, and writes through the epilogue. There is no shared memory.
#include "cuda/engines/direct/common.cuh"

// Calls visit(tap, output position) for the windows that hold a position of the padded input.
template <class Visit>
INLINE void each_window(const DirectAxis &axis, i64 padded, Visit visit)
{
    i64 output = padded + axis.before;
    i64 rest = 0;
    if (axis.stride > 1)
        rest = take(output, axis.stride);
    for (i64 tap = 0; tap < axis.taps && output >= 0; tap++) {
        if (rest == 0 && output < axis.output)
            visit(tap, output);
        output -= axis.whole_strides;
        rest -= axis.rest;
        if (rest < 0) {
            rest += axis.stride;
            output--;
        }
    }
}

// The same for a position of the upsampled input, and for its copies in the padding.
template <class Visit>
INLINE void each_reader(const DirectAxis &axis, int padding_mode, i64 position, Visit visit)
{
    const int sides = padding_mode != PAD_ZEROS;
    const i64 length = (axis.output - 1) * axis.stride + (axis.taps - 1) * axis.dilation;
    const Span<i64> covered = {-axis.before, length - axis.before};
    NO_UNROLL
    for (int side = -sides; side <= sides; side++) {
        Span<i64> span = copies_of(position, axis.input, padding_mode, side, covered);
        if (WIDE_PADDING && side != 0) // is searched for its copies
            span = side < 0 ? Span<i64>{covered.first, -1} : Span<i64>{axis.input, covered.last};
        for (i64 padded = span.first; padded <= span.last; padded++)
            if (!WIDE_PADDING || unpadded_wide(padded, axis.input, padding_mode) == position)
                each_window(axis, padded, visit);
    }
}

// Calls visit(tap, source position) for the terms of a result position along one axis. The
// position -1 stands for the padding value.
template <class Visit>
INLINE void each_term(const DirectAxis &axis, int padding_mode, i64 position, Visit visit)
{
    if constexpr (BACKWARD) {
        const int bits = upsampling_bits(axis);
        NO_UNROLL
        for (int repeat = 0; repeat <= bits; repeat++)
            each_reader(axis, padding_mode, (position << bits) + repeat, visit);
    } else {
        NO_UNROLL
        for (i64 tap = 0; tap < axis.taps; tap++) {
            const i64 source = input_position(axis, padding_mode, position, tap);
            if (source >= 0 || PADDING_FILLED)
                visit(tap, source);
        }
    }
}

struct ThreadTile {
    const DirectForwardParams &p;
    const i64 (&index)[5];
    const int channels; // of the tile that exist
    Accumulators<DIRECT_TILE> acc;

    INLINE void add_channels(const Element *source, const Element *weight, bool blank)
    {
        for (i64 left = p.source_channels; left > 0; left -= acc.BLOCK) {
            const int count = min(left, i64(acc.BLOCK));
            for (int c = 0; c < count; c++) {
                const Real value = blank ? rounded_padding_value(p.padding_value) : widen(*source);
                UNROLL
                for (int i = 0; i < DIRECT_TILE; i++)
                    if (i < channels &&
                        !(SKIPS_ZERO_TAPS && widen(weight[i * p.weight.strides[0]]) == 0))
                        acc.recent[i] += value * widen(weight[i * p.weight.strides[0]]);
                source += p.source.strides[1];
                weight += p.weight.strides[1];
            }
            acc.added(count);
        }
    }

    template <int AXIS>
    INLINE void add_from(const Element *source, const Element *weight, bool blank = false)
    {
        if constexpr (AXIS == 3)
            add_channels(source, weight, blank);
        else
            each_term(p.axes[AXIS], p.padding_mode, index[2 + AXIS], [&](i64 tap, i64 position) {
                add_from<AXIS + 1>(source + position * p.source.strides[2 + AXIS],
                                   weight + tap * p.weight.strides[2 + AXIS],
                                   PADDING_FILLED && (blank || position < 0));
            });
    }
};

extern "C" __global__ void __launch_bounds__(DIRECT_THREADS)
    fal_direct_forward(const __grid_constant__ DirectForwardParams p)
{
    const i64 threads = i64(gridDim.x) * DIRECT_THREADS;
    for (i64 item = i64(blockIdx.x) * DIRECT_THREADS + threadIdx.x; item < p.items;
         item += threads) {
        const i64 tiles = p.groups * p.tiles;
        i64 sample = item;
        const i64 inner = take(sample, p.channels_inner ? tiles : p.pixels);
        const i64 outer = take(sample, p.channels_inner ? p.pixels : tiles);
        i64 group = p.channels_inner ? inner : outer;
        i64 pixel = p.channels_inner ? outer : inner;
        const i64 channel = take(group, p.tiles) * DIRECT_TILE;
        i64 index[5] = {sample, group * p.result_channels + channel};
        UNROLL
        for (int axis = 2; axis >= 0; axis--)
            index[2 + axis] =
                take(pixel, BACKWARD ? p.axes[axis].input >> upsampling_bits(p.axes[axis])
                                     : p.axes[axis].output);

        ThreadTile tile = {p, index, int(min(p.result_channels - channel, i64(DIRECT_TILE)))};
        tile.add_from<0>(static_cast<const Element *>(p.source.data) +
                             offset(p.source.strides, {sample, group * p.source_channels}),
                         static_cast<const Element *>(p.weight.data) +
                             group * p.weight_group_stride + channel * p.weight.strides[0]);
        tile.acc.flush();

        UNROLL
        for (int i = 0; i < DIRECT_TILE; i++, index[1]++)
            if (i < tile.channels)
                Epilogue(p.epilogue).write(index, tile.acc.total[i]);
    }
}
