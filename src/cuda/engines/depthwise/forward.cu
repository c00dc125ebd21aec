// The forward pass and the input gradient of depthwise layers and narrow groups; tiles.cuh has the
// tiling. A thread keeps the accumulators of one tile in registers, reads its windows and weights
// straight from global memory, and stores the results in vectors after the epilogue. The L1 cache
// serves the halos that neighbours share, so there is no shared memory and no barrier.
#include "cuda/device/epilogue.cuh"
#include "cuda/engines/depthwise/tiles.cuh"

using Accumulators = Real[Z::TILE][Y::TILE][X::TILE][TILE_C];

// Multiplies a window by its weights.
struct Filter {
    static constexpr int PER_CHUNK = 16 / sizeof(Real);
    static constexpr int CHUNKS = (WINDOW_WEIGHTS + PER_CHUNK - 1) / PER_CHUNK;
    using Chunk = Choose<TYPE == TYPE_FLOAT64, double2, float4>::Type;

    Accumulators &acc;
    const void *first;
    Real weights[CHUNKS * PER_CHUNK];

    static INLINE i64 offset_of(int group, int target, int source, const int (&taps)[3])
    {
        constexpr i64 strides[] = WEIGHT_STRIDES;
        return group * strides[0] + target * strides[1] + source * strides[2] +
               taps[0] * strides[3] + taps[1] * strides[4] + taps[2] * strides[5];
    }

    INLINE Filter(Accumulators &acc, const void *all, u32 c_tile, int block, const int (&taps)[3])
        : acc(acc)
    {
        const int window =
            ((block * Z::WINDOWS + taps[0]) * Y::WINDOWS + taps[1]) * X::WINDOWS + taps[2];
        if constexpr (PACKED)
            first = static_cast<const Chunk *>(all) + (window * CHUNKS * C_TILES + c_tile);
        else
            first = static_cast<const Element *>(all) +
                    offset_of(c_tile / C_TILES_PER_GROUP * GROUPS,
                              c_tile % C_TILES_PER_GROUP * TARGETS, block * SOURCES, taps);
    }

    INLINE void load_weight(int weight)
    {
        constexpr bool IN_ORDER = Z::PHASES * Y::PHASES == 1;
        if constexpr (!PACKED) {
            const WeightIndex place(weight);
            weights[weight] = load_constant(
                first, offset_of(place.group, place.target, place.source, place.taps));
        } else if (weight % PER_CHUNK == 0 || (!IN_ORDER && weight % ROW_WEIGHTS == 0)) {
            const Chunk chunk =
                __ldg(static_cast<const Chunk *>(first) + weight / PER_CHUNK * C_TILES);
            UNROLL
            for (int i = 0; i < PER_CHUNK; i++)
                weights[weight / PER_CHUNK * PER_CHUNK + i] = (&chunk.x)[i];
        }
    }

    INLINE void multiply(int z, int y, int x, int weight, Real value)
    {
        if (!SKIPS_ZERO_TAPS || weights[weight] != 0)
            acc[z][y][x][weight % TILE_C] += weights[weight] * value;
    }
};

// Calls visit(first tap, origin) for the windows of a tile along one axis.
template <int AXIS, class Visit>
INLINE void each_window(const DepthwiseParams &p, Index position, Visit visit)
{
    using A = Along<AXIS>;
    const Index sources = p.source_size[AXIS];
    const auto visit_unless_empty = [&](int tap, Index origin) {
        const Index low = origin + A::LOW;
        if (Segment<ROW_SOURCE>::MODE != PAD_ZEROS || PADDING_FILLED ||
            (low < sources && low + (A::SLOTS - 1) * A::UNIT >= 0))
            visit(tap, origin);
    };

    if constexpr (A::DYNAMIC || A::ACCUMULATES_BORDERS) {
        const Span<Index> covered = {-A::START - (A::TAPS - 1) * A::DILATION,
                                     (sources - 1) * A::DIVISOR - A::START};
        NO_UNROLL
        for (int side = -int(A::ACCUMULATES_BORDERS); side <= int(A::ACCUMULATES_BORDERS); side++) {
            Span<Index> copies = {position, position};
            if (A::ACCUMULATES_BORDERS)
                copies = copies_of(position, Index(p.target_size[AXIS]), PADDING, side, covered);
            NO_UNROLL
            for (Index copy = copies.first; copy <= copies.last; copy++) {
                if constexpr (!A::DYNAMIC)
                    visit(0, copy);
                NO_UNROLL
                for (int tap = 0; tap < A::TAPS * A::DYNAMIC; tap++)
                    if (const Index sum = copy + A::START + tap * A::DILATION;
                        sum % A::DIVISOR == 0)
                        visit_unless_empty(tap, sum / A::DIVISOR);
            }
        }
    } else if constexpr (A::WINDOWS > 1) {
        NO_UNROLL
        for (int tap = 0; tap < A::TAPS; tap++)
            visit_unless_empty(tap, A::origin(position, tap));
    } else {
        visit(0, A::origin(position, 0));
    }
}

INLINE void add_windows(const DepthwiseParams &p, const Tile &tile, Accumulators &acc)
{
    NO_UNROLL
    for (int block = 0; block < SOURCE_BLOCKS; block++) {
        const SourceImage source(p, tile.sample,
                                 first_source_channel(tile.c_tile) + block * SOURCES);
        each_window<0>(p, tile.first[0], [&](int tap_z, Index z) {
            each_window<1>(p, tile.first[1], [&](int tap_y, Index y) {
                each_window<2>(p, tile.first[2], [&](int tap_x, Index x) {
                    Filter filter(acc, p.weights, tile.c_tile, block, {tap_z, tap_y, tap_x});
                    Window<Filter>{filter, source, {z, y, x}}.multiply();
                });
            });
        });
    }
}

// Calls visit(accumulators of a row, its depth, its height).
template <class Visit>
INLINE void each_row(const Tile &tile, Accumulators &acc, Visit visit)
{
    UNROLL
    for (int z = 0; z < Z::TILE; z++) {
        UNROLL
        for (int y = 0; y < Y::TILE; y++)
            visit(acc[z][y], tile.first[0] + z * Z::SPACING, tile.first[1] + y * Y::SPACING);
    }
}

// All of the addend is read before the first store, which it might alias.
INLINE void store_results(const DepthwiseParams &p, const Tile &tile, const Image &out,
                          Accumulators &acc)
{
    using RowAccumulators = Real[X::TILE][TILE_C];
    const Epilogue epilogue(p.epilogue);
    const u32 first = tile.c_tile * TILE_C;
    const Image addend(p.epilogue.addend, p.target_size, tile.sample, first);

    each_row(tile, acc, [&](RowAccumulators &values, Index z, Index y) {
        Row<ROW_ADDEND> row;
        if constexpr (HAS_ADDEND)
            row.load(addend, z, y, tile.first[2]);
        UNROLL
        for (int i = 0; i < X::TILE * TILE_C; i++) {
            const int channel = i % TILE_C;
            Real &value = values[i / TILE_C][channel];
            value = epilogue.apply(value, epilogue.terms(first + channel),
                                   HAS_ADDEND ? row.at(i / TILE_C, channel) : 0);
        }
    });
    each_row(tile, acc, [&](RowAccumulators &values, Index z, Index y) {
        Row<ROW_TARGET>::store({out, z, y, tile.first[2]}, values);
    });
}

INLINE void prefetch_l2(const char *address, u32 bytes)
{
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
}

// Blocks go through a dense source in order, so each can prefetch a later one's part.
INLINE void prefetch(const DepthwiseParams &p)
{
    const i64 first = i64(blockIdx.x + p.prefetch_lead) * p.prefetch_bytes;
    if (threadIdx.x == 0 && first + p.prefetch_bytes < p.prefetch_end)
        prefetch_l2(static_cast<const char *>(p.source.data) + first, p.prefetch_bytes);
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    fal_depthwise_forward(const __grid_constant__ DepthwiseParams p)
{
    if constexpr (ARCH >= 90)
        prefetch(p);
    const u32 number = blockIdx.x * THREADS + threadIdx.x;
    if (number >= p.tiles)
        return;
    Tile tile = Tile::numbered<true>(p, number);
    UNROLL
    for (int axis = 0; axis < 3 * BORDERS_ONLY; axis++) {
        const Border &border = p.borders[axis];
        tile.first[axis] += border.inset + (tile.first[axis] < border.low ? 0 : border.gap);
    }
    const Image out(p.epilogue.out, p.target_size, tile.sample, tile.c_tile * TILE_C);
    if constexpr (SHIFTED) {
        const Segment<ROW_TARGET> row(out, tile.first[0], tile.first[1], 0);
        tile.first[2] -= u64(row.address(0, 0)) / sizeof(Element) % Row<ROW_TARGET>::WIDTH;
    }

    Accumulators acc = {};
    add_windows(p, tile, acc);
    store_results(p, tile, out, acc);
}
