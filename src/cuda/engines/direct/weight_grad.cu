// The weight gradient of any problem. A warp owns one work tile, which is one tap of DIRECT_TILE
// output channels by DIRECT_TILE input channels, and one split of K, the output pixels. Its lanes
// take every 32nd pixel straight from global memory, and a shuffle reduction adds them up. It
// writes the result through the epilogue, or partials for sum_partials.cu.
#include "cuda/engines/direct/common.cuh"

constexpr int TILE = DIRECT_TILE;

struct WorkTile {
    i64 tap[3];
    i64 group, out_channel, in_channel; // the tile's first, within the group
    i64 split;
    int outs, ins; // the channels of the tile that exist

    INLINE WorkTile(const DirectWeightGradParams &p, i64 index)
    {
        split = index / p.work_tiles;
        group = index % p.work_tiles;
        UNROLL
        for (int axis = 2; axis >= 0; axis--)
            tap[axis] = take(group, p.axes[axis].taps);
        in_channel = take(group, p.in_tiles) * TILE;
        out_channel = take(group, p.out_tiles) * TILE;
        ins = min(p.in_channels - in_channel, i64(TILE));
        outs = min(p.out_channels - out_channel, i64(TILE));
    }
};

INLINE void add_position(const DirectWeightGradParams &p, const WorkTile &tile,
                         const i64 (&output)[5], Accumulators<TILE * TILE> &acc)
{
    i64 input[5] = {output[0], tile.group * p.in_channels + tile.in_channel};
    bool inside = true;
    UNROLL
    for (int axis = 0; axis < 3; axis++) {
        input[2 + axis] =
            input_position(p.axes[axis], p.padding_mode, output[2 + axis], tile.tap[axis]);
        inside &= input[2 + axis] >= 0;
    }
    if (!inside && !PADDING_FILLED)
        return;

    const i64 input_at = offset(p.input.strides, input);
    const i64 output_at = offset(p.output.strides, output);
    Real x[TILE];
    Real dy[TILE];
    UNROLL
    for (int i = 0; i < TILE; i++) {
        if (PADDING_FILLED && !inside)
            x[i] = rounded_padding_value(p.padding_value);
        else
            x[i] = i < tile.ins ? load(p.input.data, input_at + i * p.input.strides[1]) : 0;
        dy[i] = i < tile.outs ? load(p.output.data, output_at + i * p.output.strides[1]) : 0;
    }
    UNROLL
    for (int i = 0; i < TILE * TILE; i++)
        acc.recent[i] += dy[i / TILE] * x[i % TILE];
    acc.added(1);
}

// Moves on by p.step, carrying from digit to digit, which needs no division.
INLINE void advance(const DirectWeightGradParams &p, i64 (&output)[5])
{
    bool carry = false;
    UNROLL
    for (int axis = 2; axis >= 0; axis--) {
        output[2 + axis] += p.step[1 + axis] + carry;
        carry = output[2 + axis] >= p.axes[axis].output;
        if (carry)
            output[2 + axis] -= p.axes[axis].output;
    }
    output[0] += p.step[0] + carry;
}

// Adds up the lanes. Lane i gets sum i.
INLINE Real reduce_warp(Accumulators<TILE * TILE> &acc, int lane)
{
    Real mine = 0;
    acc.flush();
    UNROLL
    for (int i = 0; i < TILE * TILE; i++) {
        Real sum = acc.total[i];
        UNROLL
        for (int distance = WARP / 2; distance > 0; distance /= 2)
            sum += __shfl_xor_sync(ALL_LANES, sum, distance);
        if (lane == i)
            mine = sum;
    }
    return mine;
}

INLINE void write_sum(const DirectWeightGradParams &p, const WorkTile &tile, int lane, Real sum)
{
    if (lane / TILE >= tile.outs || lane % TILE >= tile.ins)
        return;
    const i64 index[5] = {tile.group * p.out_channels + tile.out_channel + lane / TILE,
                          tile.in_channel + lane % TILE, tile.tap[0], tile.tap[1], tile.tap[2]};
    if (!p.partials) {
        Epilogue(p.epilogue).write(index, sum);
        return;
    }
    const i64 tap = (tile.tap[0] * p.axes[1].taps + tile.tap[1]) * p.axes[2].taps + tile.tap[2];
    const i64 weight = (index[0] * p.in_channels + index[1]) * p.taps + tap;
    static_cast<Real *>(p.partials)[tile.split * p.weights + weight] = sum;
}

extern "C" __global__ void __launch_bounds__(DIRECT_THREADS)
    fal_direct_weight_grad(const __grid_constant__ DirectWeightGradParams p)
{
    constexpr int WARPS = DIRECT_THREADS / WARP;
    const int lane = threadIdx.x % WARP;
    for (i64 index = i64(blockIdx.x) * WARPS + threadIdx.x / WARP; index < p.work_tiles * p.splits;
         index += i64(gridDim.x) * WARPS) {
        const WorkTile tile(p, index);
        i64 output[5] = {tile.split * WARP + lane, tile.group * p.out_channels + tile.out_channel};
        UNROLL
        for (int axis = 2; axis >= 0; axis--)
            output[2 + axis] = take(output[0], p.axes[axis].output);

        Accumulators<TILE * TILE> acc;
        for (; output[0] < p.batch; advance(p, output))
            add_position(p, tile, output, acc);
        write_sum(p, tile, lane, reduce_warp(acc, lane));
    }
}
