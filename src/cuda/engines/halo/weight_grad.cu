// Split-K weight gradient of a dense convolution with stride 1, on `wgmma`. K is pixels, 16 of a
// row for each MMA. A is the input and B the output's gradient. The taps are shifts of the two:
//
//  - M is (depth tap, width tap, channel of A). A goes through registers, so a warp can read it at
//    any shift. A warp's 16 rows of M are a slice: 16 channels at one depth and one width tap.
//  - N is (height tap, channel of B). B is read from shared memory, through a descriptor that spans
//    TAPS_H image rows of B_BLOCK channels.
//
// Neither operand is transposed in shared memory, whatever its layout. One producer thread loads a
// tile of TILE_H x TILE_W pixels of both into each stage, for CONSUMERS warpgroups. A block owns
// A_BLOCK by B_BLOCK channels at PLANES depth taps, and one split of the pixel tiles. It writes
// float32 partials, which stages/sum_partials.cu adds in a fixed order.
//
// In 1D, the rows of a tile are RUNS consecutive runs of the signal, each with boxes of its own.
#include "cuda/device/wgmma.cuh"
#include "cuda/engines/halo/params.h"

constexpr int SLICES = PLANES * TAPS_W * A_BLOCK / 16;
constexpr int MMAS_N = TAPS_H * B_BLOCK / WGMMA_N; // that the height taps are divided into
constexpr int STEPS = TILE_H * TILE_W / 16;        // of a tile
constexpr int B_AT = PLANES * A_PLANE_BYTES;
constexpr int A_ROW = A_COLUMNS * A_BLOCK * 2, B_ROW = TILE_W * B_BLOCK * 2; // bytes

// The tensor cores truncate as they add, so the accumulators are flushed to the partials after this
// many tiles.
constexpr int TILES_PER_RUN = 2048 / STEPS;

using Stages = RingBuffer<STAGES, STAGE_BYTES>;

struct WorkTile {
    int plane, a_channel, b_channel; // the first of each
    int split;

    INLINE explicit WorkTile(const HaloWeightGradParams &p)
    {
        u32 index = blockIdx.x;
        plane = take<u32>(index, TAPS_D / PLANES) * PLANES;
        a_channel = take<u32>(index, p.a_blocks) * A_BLOCK;
        b_channel = take<u32>(index, p.b_blocks) * B_BLOCK;
        split = index;
    }
};

// The splits interleave, so that blocks that run at the same time share their borders in L2.
INLINE void produce(const HaloWeightGradParams &p, const TensorMap &a, const TensorMap &b,
                    Stages stages)
{
    constexpr int BYTES = PLANES * TILE_H * A_ROW + RUNS * B_ROWS * B_ROW;
    const WorkTile work(p);
    NO_UNROLL
    for (u32 tile = work.split; tile < p.tile_count; tile += p.splits) {
        u32 rest = tile;
        const int x = take<u32>(rest, p.tiles[2]) * RUNS * TILE_W;
        const int y = take<u32>(rest, p.tiles[1]) * (TILE_H / RUNS);
        const int z = take<u32>(rest, p.tiles[0]);
        const int sample = rest;

        const u32 stage = stages.wait_empty();
        stages.full().arrive_expecting(BYTES);
        UNROLL
        for (int run = 0; run < RUNS; run++) {
            const int left = x + run * TILE_W;
            UNROLL
            for (int plane = 0; plane < PLANES; plane++) {
                const int a_z = z + p.start[0] + (work.plane + plane) * p.depth_dilation;
                tma_load_box<A_ORDER>(stage + plane * A_PLANE_BYTES + run * A_ROW, a,
                                      {sample, work.a_channel, a_z, y, left + p.start[2] - A_LEAD},
                                      stages.full());
            }
            tma_load_box<B_ORDER>(stage + B_AT + run * B_ROW, b,
                                  {sample, work.b_channel, z, y + p.start[1], left}, stages.full());
        }
        stages.advance();
    }
}

// A warp's 16 rows of A. Warps past the last slice still issue MMAs, since `wgmma` needs the whole
// warpgroup, but load and store nothing.
struct Slice {
    int channel, tap, plane;
    bool exists;

    INLINE explicit Slice(int warp)
        : channel(warp % (A_BLOCK / 16) * 16), tap(warp / (A_BLOCK / 16) % TAPS_W),
          plane(warp / (A_BLOCK / 16) / TAPS_W), exists(warp < SLICES)
    {
    }

    INLINE int shift() const
    {
        return A_LEAD + tap * DILATION_W;
    }

    // The swizzle repeats after 8 pixels, so all steps share a few addresses.
    INLINE Quad load_last(u32 tile, int y, int x) const
    {
        constexpr int PIXEL = A_BLOCK * 2;
        const int lane = lane_index();
        const int step = y * A_COLUMNS + x;
        const int pixel = step % 8 + shift() + lane / 16 * 8 + lane % 8;
        const u32 own = swizzled<PIXEL>(pixel * PIXEL + (channel + lane / 8 % 2 * 8) * 2);
        return ldmatrix_x4_trans(tile + own + step / 8 * 8 * PIXEL);
    }

    // With an odd shift, each pair of pixels straddles two words.
    template <bool ODD>
    INLINE Quad load_first(u32 tile, int y, int x) const
    {
        const int lane = lane_index();
        const u32 first = tile + ((y * A_BLOCK + channel + lane / 4) * A_COLUMNS + x +
                                  (shift() & ~1) + lane % 4 * 2) *
                                     2;
        Quad quad;
        UNROLL
        for (int i = 0; i < 4; i++) {
            const u32 word = first + (i % 2 * 8 * A_COLUMNS + i / 2 * 8) * 2;
            quad.pairs[i] = load_shared_word(word);
            if constexpr (ODD)
                quad.pairs[i] = pick_pair(quad.pairs[i], load_shared_word(word + 4), 1, 0);
        }
        return quad;
    }

    template <bool ODD>
    INLINE void load_steps(Quad (&quads)[BATCH], u32 tile, int first) const
    {
        UNROLL
        for (int i = 0; i < BATCH; i++) {
            const int y = (first + i) * 16 / TILE_W;
            const int x = (first + i) * 16 % TILE_W;
            quads[i] = A_ORDER == ORDER_LAST ? load_last(tile, y, x) : load_first<ODD>(tile, y, x);
        }
    }

    // Loads BATCH steps of a tile, from step `first` on.
    INLINE void load(Quad (&quads)[BATCH], u32 stage, int first) const
    {
        if (SLICES % 4 != 0 && !exists)
            return;
        if (A_ORDER == ORDER_FIRST && shift() % 2 != 0)
            load_steps<true>(quads, stage + plane * A_PLANE_BYTES, first);
        else
            load_steps<false>(quads, stage + plane * A_PLANE_BYTES, first);
    }
};

// While one warpgroup loads a batch of A, the others keep the tensor cores busy.
INLINE void mma_stage(WgmmaAcc (&acc)[MMAS_N], const Slice &slice, u32 stage)
{
    constexpr bool LAST = B_ORDER == ORDER_LAST;
    constexpr int LINE = 2 * (LAST ? B_BLOCK : TILE_W); // bytes
    const Descriptor b =
        Descriptor::of(stage + B_AT, LAST ? DILATION_H * B_ROW : 16, 8 * LINE, LINE);
    Quad a[BATCH] = {};
    UNROLL
    for (int first = 0; first < STEPS; first += BATCH) {
        slice.load(a, stage, first);
        pin(a);
        wgmma_and_wait(acc, [&] {
            UNROLL
            for (int i = 0; i < BATCH * MMAS_N; i++) {
                const int pixel = (first + i / MMAS_N) * 16;
                const int y = pixel / TILE_W + i % MMAS_N * DILATION_H;
                wgmma<LAST>(acc[i % MMAS_N], a[i / MMAS_N],
                            b.at(y * B_ROW + pixel % TILE_W * (LAST ? LINE : 2)));
            }
        });
        pin(a);
    }
}

template <bool ADD>
INLINE void write_partials(const HaloWeightGradParams &p, const WorkTile &work, const Slice &slice,
                           WgmmaAcc (&acc)[MMAS_N])
{
    const int lane = lane_index();
    const i64 b_channels = opaque(p.b_blocks * B_BLOCK);
    const i64 row = i64((work.plane + slice.plane) * TAPS_W + slice.tap) * p.a_blocks * A_BLOCK +
                    work.a_channel + slice.channel + lane / 4;
    float *corner = p.partials + work.split * p.split_stride + row * TAPS_H * b_channels +
                    work.b_channel + lane % 4 * 2;
    UNROLL
    for (int i = 0; i < MMAS_N * WGMMA_N / 2; i += 2) {
        const int column = i / 4 * 8;
        const float *pair = &acc[i / (WGMMA_N / 2)][i % (WGMMA_N / 2)];
        float2 *to = reinterpret_cast<float2 *>(
            corner + (i / 2 % 2 * 8 * TAPS_H + column / B_BLOCK) * b_channels + column % B_BLOCK);
        *to = ADD ? float2{to->x + pair[0], to->y + pair[1]} : float2{pair[0], pair[1]};
    }
}

INLINE void consume(const HaloWeightGradParams &p, Stages stages, int warp)
{
    const WorkTile work(p);
    const Slice slice(warp);
    const int tiles = (p.tile_count - work.split - 1) / p.splits + 1;
    NO_UNROLL
    for (int done = 0; done < tiles; done += TILES_PER_RUN) {
        WgmmaAcc acc[MMAS_N] = {};
        NO_UNROLL
        for (int left = min(tiles - done, TILES_PER_RUN); left > 0; left--) {
            mma_stage(acc, slice, stages.wait_full());
            stages.empty().arrive_as_warp();
            stages.advance();
        }
        if (slice.exists && done == 0)
            write_partials<false>(p, work, slice, acc);
        else if (slice.exists)
            write_partials<true>(p, work, slice, acc);
    }
}

extern "C" __global__ void __launch_bounds__((CONSUMERS + 1) * WARPGROUP, 1)
    fal_halo_weight_grad(const __grid_constant__ HaloWeightGradParams p,
                         const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b)
{
    launch_dependents();
    grid_dependency_wait();
    const Stages stages = {shared_base(), shared_base() + STAGES * STAGE_BYTES};
    if (threadIdx.x == 0) {
        stages.init(1, CONSUMERS * 4);
        fence_proxy_async();
    }
    __syncthreads();

    const int warp = warp_index();
    if (warp < CONSUMERS * 4) {
        grow_registers<CONSUMER_REGISTERS>();
        consume(p, stages, warp);
    } else {
        shrink_registers<PRODUCER_REGISTERS>();
        if (threadIdx.x == CONSUMERS * WARPGROUP)
            produce(p, a, b, stages);
    }
}
