// The split-K depthwise weight gradient on mma.sync; tiles.cuh has the tiling. For each row of
// taps, M is a strip's input columns, N is its 8 output columns, and K is the strips and their
// rows. Both operands come from shared memory by ldmatrix. A tap's gradient is the sum of one
// diagonal of the accumulators. Each warp writes those as float32 partials, for sum_partials.cu.
//
// The accumulators of a large filter exceed the registers, so a block takes only a part of it:
// TAPS_H of its FILTER_H height taps.
#include "cuda/engines/banded/tiles.cuh"

constexpr int MMA_STEPS = SPAN / 16;
constexpr int PARTS_H = (FILTER_H + TAPS_H - 1) / TAPS_H;

using Matrix = float[MMA_STEPS][4];
using Matrices = Matrix[TAPS_D][TAPS_H];
using Outputs = Duo[TAPS_D][STRIP_H]; // the last planes of the output's gradient, the newest first

INLINE void load_outputs(Outputs &outputs, int channel)
{
    const u32 strips = shared_base() + Output::strip_at(channel, lane_index() % 16);
    UNROLL
    for (int row = 0; row < STRIP_H; row++) {
        UNROLL
        for (int d = TAPS_D - 1; d > 0; d--)
            outputs[d][row] = outputs[d - 1][row];
        outputs[0][row] = ldmatrix_x2_trans(strips + row * Output::ROW_BYTES);
    }
}

INLINE void multiply(Matrices &acc, const Outputs &outputs, int channel)
{
    const int lane = lane_index();
    const u32 strips =
        shared_base() + Input::strip_at(channel, lane % 8 + lane / 16 * 8) + lane / 8 % 2 * 16;
    UNROLL
    for (int from = 0; from < STRIP_H + (TAPS_H - 1) * DILATION_H; from++) {
        UNROLL
        for (int step = 0; step < MMA_STEPS; step++) {
            const Quad inputs =
                ldmatrix_x4_trans(strips + from * Input::ROW_BYTES + step * STEP_BYTES);
            UNROLL
            for (int h = 0; h < TAPS_H; h++) {
                const int row = from - h * DILATION_H;
                UNROLL
                for (int d = 0; d < TAPS_D; d++)
                    if (row >= 0 && row < STRIP_H)
                        mma_sync(acc[d][h][step], inputs, outputs[d][row]);
            }
        }
    }
}

// The sum of the diagonal at the distance 8 * eighth + lane / 4. A shuffle rotates each column
// upwards by its own index, which makes rows of the diagonals.
INLINE float diagonal(const Matrix &matrix, int eighth)
{
    const int lane = lane_index();
    float sum = 0;
    UNROLL
    for (int i = 0; i < 2; i++) {
        const auto entry = [&](int e) {
            return e < 2 * MMA_STEPS ? matrix[e / 2][e % 2 * 2 + i] : 0;
        };
        const int column = lane % 4 * 2 + i;
        sum += __shfl_sync(ALL_LANES, lane / 4 < column ? entry(eighth + 1) : entry(eighth),
                           (lane + 4 * column) % WARP);
    }
    sum += __shfl_xor_sync(ALL_LANES, sum, 1);
    return sum + __shfl_xor_sync(ALL_LANES, sum, 2);
}

// The width tap by which an output reads the input `distance` columns further on, or -1.
INLINE int tap_at(int distance)
{
    const u32 along = distance - LEAD;
    return along < TAPS_W * DILATION_W && along % DILATION_W == 0 ? along / DILATION_W : -1;
}

INLINE void write_partials(float *filter, bool present, const Matrices &acc, int first_h)
{
    UNROLL
    for (int eighth = 0; 8 * eighth <= LEAD + (TAPS_W - 1) * DILATION_W; eighth++) {
        const int w = tap_at(8 * eighth + lane_index() / 4);
        UNROLL
        for (int band = 0; band < TAPS_D * TAPS_H; band++) {
            const float sum = diagonal(acc[band / TAPS_H][band % TAPS_H], eighth);
            const int d = band / TAPS_H;
            const int h = first_h + band % TAPS_H;
            if (present && lane_index() % 4 == 0 && w >= 0 && h < FILTER_H)
                filter[(d * FILTER_H + h) * TAPS_W + w] = sum;
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    fal_banded_weight_grad(const __grid_constant__ BandedParams p)
{
    launch_dependents();
    u32 worker = blockIdx.x;
    const int first_channel = take<u32>(worker, p.channel_blocks) * CHANNELS;
    const int first_h = take<u32>(worker, PARTS_H) * TAPS_H;

    Matrices acc[CHANNELS_PER_WARP] = {};
    for (int index = worker; index < p.work_tiles; index += p.workers) {
        const WorkTile tile = locate(p, index);
        Input input;
        Output output;
        const int from = tile.plane - p.before[0];
        input.seek(p, p.input, p.input_size, tile.sample, from,
                   tile.row + first_h * DILATION_H - p.before[1], tile.column - p.before[2] - LEAD);
        output.seek(p, p.output, p.output_size, tile.sample, tile.plane, tile.row, tile.column);
        const int planes = tile.planes + TAPS_D - 1;
        const auto fetch = [&](int plane) {
            input.load_global(p.input, u32(from + plane) < p.input_size[0] && plane < planes);
            output.load_global(p.output, plane < tile.planes);
        };

        Outputs outputs[CHANNELS_PER_WARP] = {};
        fetch(0);
        NO_UNROLL
        for (int plane = 0; plane < planes; plane++) {
            input.store_shared();
            output.store_shared();
            fetch(plane + 1);
            sync_channels();
            UNROLL
            for (int nth = 0; nth < CHANNELS_PER_WARP; nth++) {
                load_outputs(outputs[nth], warp_channel(nth));
                multiply(acc[nth], outputs[nth], warp_channel(nth));
            }
            sync_channels();
        }
    }

    const i64 split = i64(worker) * WARPS_PER_CHANNEL + threadIdx.x / WARP % WARPS_PER_CHANNEL;
    UNROLL
    for (int nth = 0; nth < CHANNELS_PER_WARP; nth++) {
        const int channel = first_channel + warp_channel(nth);
        const i64 filter = split * p.channels + channel;
        write_partials(p.partials + filter * (TAPS_D * FILTER_H * TAPS_W), channel < p.channels,
                       acc[nth], first_h);
    }
}
