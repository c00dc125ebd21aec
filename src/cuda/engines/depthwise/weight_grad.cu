// The split-K weight gradient of depthwise layers and narrow groups; tiles.cuh has the tiling. A
// thread keeps the accumulators of one window's weights in registers while it takes many tiles,
// which it reads straight from global memory.
//
// A reducer is the threads that take neighbouring tiles and add up their accumulators at the end.
// Where channels lie apart it is a warp with one channel tile, and uses shuffles. Otherwise it is a
// block with REDUCER_C_TILES of them, and uses shared memory. It writes partials for
// sum_partials.cu.
#include "cuda/engines/depthwise/tiles.cuh"

constexpr int REDUCER_THREADS = CHANNELS_INNER ? THREADS : WARP;
constexpr int PEERS = REDUCER_THREADS / REDUCER_C_TILES; // that share a channel tile

using Accumulators = Real[WINDOW_WEIGHTS];

// The weights that a thread accumulates, its split of K, and its place among its peers.
struct WeightTile {
    u32 c_tile, split, peer;
    int block; // of source channels
    int taps[3];

    INLINE explicit WeightTile(const DepthwiseParams &p)
    {
        u32 reducer = blockIdx.x * (THREADS / REDUCER_THREADS) + threadIdx.x / REDUCER_THREADS;
        if (!CHANNELS_INNER) // the warps of a block then share halos
            split = take(reducer, p.splits);
        taps[2] = take(reducer, u32(X::WINDOWS));
        taps[1] = take(reducer, u32(Y::WINDOWS));
        taps[0] = take(reducer, u32(Z::WINDOWS));
        block = take(reducer, u32(SOURCE_BLOCKS));
        c_tile = CHANNELS_INNER
                     ? take(reducer, u32(C_TILES + REDUCER_C_TILES - 1) / REDUCER_C_TILES)
                     : reducer;
        if (CHANNELS_INNER)
            split = reducer;
        peer = threadIdx.x % REDUCER_THREADS;
        c_tile = c_tile * REDUCER_C_TILES + take(peer, u32(REDUCER_C_TILES));
    }

    INLINE bool exists() const
    {
        return c_tile < C_TILES && peer < PEERS;
    }
};

// Multiplies a window by a tile of the output's gradient.
struct Correlator {
    Accumulators &acc;
    Row<ROW_TARGET> rows[Z::TILE][Y::TILE];

    INLINE void load_weight(int)
    {
    }

    INLINE void multiply(int z, int y, int x, int weight, Real value)
    {
        acc[weight] += rows[z][y].at(x, weight % TILE_C) * value;
    }
};

INLINE void add_tile(const DepthwiseParams &p, const WeightTile &own, const Tile &tile,
                     Accumulators &acc)
{
    const Image target(p.target, p.target_size, tile.sample, own.c_tile * TILE_C);
    Correlator correlator = {acc};
    UNROLL
    for (int z = 0; z < Z::TILE; z++) {
        UNROLL
        for (int y = 0; y < Y::TILE; y++)
            correlator.rows[z][y].load(target, tile.first[0] + z * Z::SPACING,
                                       tile.first[1] + y * Y::SPACING, tile.first[2]);
    }

    const SourceImage source(p, tile.sample,
                             first_source_channel(own.c_tile) + own.block * SOURCES);
    const Index origin[3] = {Z::origin(tile.first[0], own.taps[0]),
                             Y::origin(tile.first[1], own.taps[1]),
                             X::origin(tile.first[2], own.taps[2])};
    Window<Correlator>{correlator, source, origin}.multiply();
}

INLINE void write_partial(const DepthwiseParams &p, const WeightTile &own, u32 number, Real sum)
{
    const WeightIndex weight(number);
    const i64 index[5] = {own.c_tile * TILE_C + weight.group * TARGETS + weight.target,
                          own.block * SOURCES + weight.source, own.taps[0] + weight.taps[0],
                          own.taps[1] + weight.taps[1], own.taps[2] + weight.taps[2]};
    const i64 place = own.split * p.split_stride + offset(p.partial_strides, index);
    static_cast<Real *>(p.partials)[place] = sum;
}

// A transposing butterfly reduction. In each step a lane keeps half of its accumulators and hands
// over the others, so lane i ends with the total of accumulator i.
INLINE void reduce_warp(const DepthwiseParams &p, const WeightTile &own, const Accumulators &acc)
{
    UNROLL
    for (int first = 0; first < WINDOW_WEIGHTS; first += WARP) {
        Real kept[WARP];
        UNROLL
        for (int i = 0; i < WARP; i++)
            kept[i] = first + i < WINDOW_WEIGHTS ? acc[first + i] : 0;
        UNROLL
        for (int half = WARP / 2; half > 0; half /= 2) {
            const bool upper = own.peer & half;
            UNROLL
            for (int i = 0; i < WARP / 2; i++) {
                if (i >= half || first + i >= WINDOW_WEIGHTS)
                    continue;
                const Real low = kept[i], high = kept[i + half];
                kept[i] =
                    (upper ? high : low) + __shfl_xor_sync(ALL_LANES, upper ? low : high, half);
            }
        }
        if (first + own.peer < WINDOW_WEIGHTS)
            write_partial(p, own, first + own.peer, kept[0]);
    }
}

INLINE void reduce_block(const DepthwiseParams &p, const WeightTile &own, const Accumulators &acc)
{
    constexpr int BATCH = 64 / sizeof(Real); // more would take room from the L1 cache
    __shared__ Real exchange[BATCH][THREADS];
    UNROLL
    for (int first = 0; first < WINDOW_WEIGHTS; first += BATCH) {
        const int count = min(BATCH, WINDOW_WEIGHTS - first);
        __syncthreads();
        UNROLL
        for (int i = 0; i < BATCH; i++)
            if (i < count)
                exchange[i][threadIdx.x] = acc[first + i];
        __syncthreads();
        NO_UNROLL
        for (int i = own.peer; i < count && own.exists(); i += PEERS) {
            Real sum = 0;
#pragma unroll 8
            for (int peer = 0; peer < PEERS; peer++)
                sum += exchange[i][peer * REDUCER_C_TILES + threadIdx.x % REDUCER_C_TILES];
            write_partial(p, own, first + i, sum);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    fal_depthwise_weight_grad(const __grid_constant__ DepthwiseParams p)
{
    launch_dependents();
    const WeightTile own(p);
    Accumulators acc = {};
    if (own.exists()) {
        NO_UNROLL
        for (u32 number = own.split * PEERS + own.peer; number < p.tiles;
             number += p.splits.value * PEERS)
            add_tile(p, own, Tile::numbered<false>(p, number), acc);
    }

    if constexpr (CHANNELS_INNER)
        reduce_block(p, own, acc);
    else if (own.exists())
        reduce_warp(p, own, acc);
}
