// Split-K weight gradient on mma.sync. M is (tap, channel of A), N is channel of B, and K is output
// pixels. A is the input and B the output's gradient or, with `swap`, the reverse:
//
//     dw[tap][a][b] = sum over pixels of A[a][pixel + tap] * B[b][pixel]
//
// A block owns a slice of the weight, which is its M x N tile, and one split of K. It streams tiles
// of pixels through STAGES pipeline stages in shared memory; A's tile has a halo, so all taps reuse
// it. It writes float32 partials, which stages/sum_partials.cu adds in a fixed order.
//
// A bundle is MERGED narrow groups that are multiplied as one; accumulators off the diagonal are
// dropped. A slice has BUNDLES bundles. WARPS_M x WARPS_N warps divide a bundle's accumulators, and
// WARPS_K such sets of warps divide a tile's pixels, and add up through shared memory at the end.
//
// A warp takes its pixels in strips: 16 pixels wide, the K of one MMA, and ROWS image rows high. If
// WARP_TAPS_H is above 1, the warp owns that many taps along the height. Each fragment of A then
// meets several rows of B, which stay in registers meanwhile.
#include "cuda/engines/tiled/weight_grad_operand.cuh"

using A = Operand<TileA, A_FORM, WARP_TAPS_H>;
using B = Operand<TileB, B_FORM, 1>;

constexpr int MN_THREADS = BUNDLES * WARPS_M * WARPS_N * WARP;
constexpr int THREADS = WARPS_K * MN_THREADS;
constexpr int STRIPS = PLANES * OCTETS;

using Accumulators = float[FRAGMENTS_M][WARP_TAPS_H][FRAGMENTS_N][4];

INLINE constexpr u32 blocks(int size, int block)
{
    return (size + block - 1) / block;
}

// The block's part of the weight.
struct Slice {
    int tap[3];
    int a, b; // channels, within the bundle
    int bundle;

    INLINE explicit Slice(u32 number)
    {
        tap[2] = take(number, blocks(TAPS_W, A::W::TAPS)) * A::W::TAPS;
        tap[1] = take(number, blocks(TAPS_H, A::H::TAPS)) * A::H::TAPS;
        tap[0] = take(number, blocks(TAPS_D, A::D::TAPS)) * A::D::TAPS;
        a = take(number, blocks(MERGED * A_CHANNELS, TileA::BUNDLE_CHANNELS)) *
            TileA::BUNDLE_CHANNELS;
        b = take(number, blocks(MERGED * B_CHANNELS, TileB::BUNDLE_CHANNELS)) *
            TileB::BUNDLE_CHANNELS;
        bundle = number * BUNDLES;
    }
};

// A warp's part of the block's work.
struct Warp {
    int first_m, first_n; // within the bundle
    int bundle, k;

    INLINE Warp()
    {
        u32 number = warp_index();
        first_n = take<u32>(number, WARPS_N) * FRAGMENTS_N * 8;
        first_m = take<u32>(number, WARPS_M) * FRAGMENTS_M * 16;
        bundle = take<u32>(number, BUNDLES);
        k = WARPS_K > 1 ? number : 0;
    }
};

// The number of a tile, as (sample, depth, height, width), so that moving on needs no division.
struct TileIterator {
    u32 digits[4];

    INLINE TileIterator(const TiledWeightGradParams &p, u32 number)
    {
        UNROLL
        for (int i = 3; i > 0; i--)
            digits[i] = take(number, p.tiles[i]);
        digits[0] = number;
    }

    INLINE void advance(const TiledWeightGradParams &p)
    {
        bool carry = false;
        UNROLL
        for (int i = 3; i >= 0; i--) {
            digits[i] += p.step[i] + carry;
            carry = i > 0 && digits[i] >= p.tiles[i];
            if (carry)
                digits[i] -= p.tiles[i];
        }
    }
};

template <class Axis>
INLINE void place_axis(const TiledWeightGradParams &p, const Slice &slice,
                       const TileIterator &iterator, int axis, Corner<TileA> &a, Corner<TileB> &b)
{
    using I = Index<TileA>;
    b.at[axis] = first_output<Axis>(Index<TileB>(iterator.digits[1 + axis]));
    a.at[axis] = I(b.at[axis]) * (Axis::STEP / Axis::LATTICE) + slice.tap[axis] * Axis::SPACING -
                 I(p.before[axis]);
}

INLINE void load_stage(const TiledWeightGradParams &p, const Slice &slice,
                       const TileIterator &iterator, u32 stage)
{
    Corner<TileA> a = {iterator.digits[0], slice.bundle * MERGED * A_CHANNELS + slice.a};
    Corner<TileB> b = {iterator.digits[0], slice.bundle * MERGED * B_CHANNELS + slice.b};
    place_axis<A::D>(p, slice, iterator, 0, a, b);
    place_axis<A::H>(p, slice, iterator, 1, a, b);
    place_axis<A::W>(p, slice, iterator, 2, a, b);
    // Copies start before anything waits for a load.
    if constexpr (A::asynchronous())
        A::load<THREADS>(stage, p.a, a);
    B::load<THREADS>(stage + A_BYTES, p.b, b);
    if constexpr (!A::asynchronous())
        A::load<THREADS>(stage, p.a, a);
}

// Where this lane finds its fragments, from the start of a strip.
struct Fragments {
    A::Fragment16 a[FRAGMENTS_M];
    u32 b;

    INLINE explicit Fragments(const Warp &warp)
        : b(A_BYTES + B::find_eight(warp.bundle, warp.first_n))
    {
        UNROLL
        for (int m = 0; m < FRAGMENTS_M; m++)
            a[m].find(warp.bundle, warp.first_m, m);
    }
};

INLINE void multiply_strip(const Fragments &fragments, u32 a_strip, u32 b_strip, Accumulators &acc)
{
    using H = A::H;
    constexpr int PHASES = WARP_TAPS_H < H::PERIOD ? WARP_TAPS_H : H::PERIOD;
    Duo b[ROWS][FRAGMENTS_N];
    UNROLL
    for (int y = 0; y < ROWS + (WARP_TAPS_H - 1) / H::PERIOD * H::SHIFT; y++) {
        UNROLL
        for (int n = 0; n < FRAGMENTS_N; n++)
            if (y < ROWS)
                b[y][n] = B::read_eight(b_strip + fragments.b + B::offset(8 * n, 0, y, 0));
        UNROLL
        for (int phase = 0; phase < PHASES; phase++) {
            if (y >= ROWS + (WARP_TAPS_H - 1 - phase) / H::PERIOD * H::SHIFT)
                continue;
            UNROLL
            for (int m = 0; m < FRAGMENTS_M; m++) {
                const Quad a =
                    fragments.a[m].read(a_strip + A::offset(0, 0, tap_slot<H>(phase) + y, 0), m);
                UNROLL
                for (int tap = phase; tap < WARP_TAPS_H; tap += H::PERIOD) {
                    const int row = y - tap / H::PERIOD * H::SHIFT;
                    UNROLL
                    for (int n = 0; n < FRAGMENTS_N; n++)
                        if (row >= 0 && row < ROWS)
                            mma_sync(acc[m][tap][n], a, b[row][n]);
                }
            }
        }
    }
}

INLINE void multiply_stage(const Warp &warp, const Fragments &fragments, u32 stage,
                           Accumulators &acc)
{
#pragma unroll STRIPS_UNROLLED
    for (u32 round = 0; round < blocks(STRIPS, WARPS_K); round++) {
        const u32 strip = round * WARPS_K + warp.k;
        if (STRIPS % WARPS_K != 0 && strip >= STRIPS)
            break;
        const int z = PLANES > 1 ? strip / OCTETS : 0;
        const int x = (strip - z * OCTETS) * 8;
        multiply_strip(fragments, stage + A::offset(0, z, 0, x), stage + B::offset(0, z, 0, x),
                       acc);
    }
}

INLINE void main_loop(const TiledWeightGradParams &p, const Slice &slice, const Warp &warp,
                      TileIterator &iterator, int count, Accumulators &acc)
{
    const Fragments fragments(warp);
    const auto next = [](u32 stage) {
        return stage == (STAGES - 1) * STAGE_BYTES ? 0 : stage + STAGE_BYTES;
    };
    u32 filled = 0; // the stage after it is the oldest
    NO_UNROLL
    for (int tile = 1 - STAGES; tile < count; tile++, filled = next(filled)) {
        cp_async_wait<STAGES - 2>();
        __syncthreads();
        if (tile + STAGES - 1 < count) {
            load_stage(p, slice, iterator, shared_base() + filled);
            iterator.advance(p);
        }
        cp_async_commit();
        if (tile >= 0)
            multiply_stage(warp, fragments, shared_base() + next(filled), acc);
    }
}

// The warps with k == 0 add the accumulators of the others to their own.
INLINE void reduce_over_warps_k(const Warp &warp, Accumulators &acc)
{
    constexpr int QUADS = FRAGMENTS_M * WARP_TAPS_H * FRAGMENTS_N,
                  PITCH = MN_THREADS * sizeof(Quad);
    const auto quad = [&](int i) -> float(&)[4] {
        return acc[i / FRAGMENTS_N / WARP_TAPS_H][i / FRAGMENTS_N % WARP_TAPS_H][i % FRAGMENTS_N];
    };
    const u32 place = shared_base() + threadIdx.x % MN_THREADS * sizeof(Quad);
    __syncthreads();
    if (warp.k > 0) {
        UNROLL
        for (int i = 0; i < QUADS; i++) {
            Quad bits;
            UNROLL
            for (int j = 0; j < 4; j++)
                bits.pairs[j] = __float_as_uint(quad(i)[j]);
            store_shared_quad(place + ((warp.k - 1) * QUADS + i) * PITCH, bits);
        }
    }
    __syncthreads();
    NO_UNROLL
    for (int other = 0; warp.k == 0 && other < WARPS_K - 1; other++) {
        UNROLL
        for (int i = 0; i < QUADS; i++) {
            const Quad bits = load_shared_quad(place + (other * QUADS + i) * PITCH);
            UNROLL
            for (int j = 0; j < 4; j++)
                quad(i)[j] += __uint_as_float(bits.pairs[j]);
        }
    }
}

// A thread stores two neighbouring partials at once, unless a group may end between them.
constexpr int TOGETHER = B_CHANNELS % 2 == 0 ? 2 : 1;

struct alignas(TOGETHER * sizeof(float)) Partial {
    float values[TOGETHER];
};

// Calls visit(accumulators, place) for those of the thread's accumulators that belong to a weight.
template <class Visit>
INLINE void visit_partials(const TiledWeightGradParams &p, const Slice &slice, const Warp &warp,
                           float *partials, Accumulators &acc, Visit visit)
{
    const int lane = opaque(lane_index());
    const int pitch = int(p.b.sizes[1]);
    const int bundle_start = (slice.bundle + warp.bundle) * MERGED * B_CHANNELS;
    const int b = slice.b + warp.first_n + lane % 4 * 2;
    UNROLL
    for (int i = 0; i < 2 * FRAGMENTS_M; i++) {
        const int number = warp.first_m + 8 * i + lane / 4;
        const Row row = A::row(number);
        const u32 a = slice.a + row.channel;
        const int d = slice.tap[0] + row.tap[0];
        const int h = slice.tap[1] + row.tap[1];
        const int w = slice.tap[2] + row.tap[2];
        const int group_start = MERGED > 1 ? a / A_CHANNELS * B_CHANNELS : 0;
        if (number >= A::ROW_COUNT || row.channel >= TileA::BUNDLE_CHANNELS ||
            a >= MERGED * A_CHANNELS || d >= TAPS_D || w >= TAPS_W ||
            bundle_start + group_start >= pitch)
            continue;
        const int line = ((d * TAPS_H + h) * TAPS_W + w) * A_CHANNELS + a % A_CHANNELS;
        UNROLL
        for (int tap = 0; tap < WARP_TAPS_H; tap++) {
            float *place =
                partials + i64(line + tap * TAPS_W * A_CHANNELS) * pitch + bundle_start + b;
            UNROLL
            for (int j = 0; j < 2 * FRAGMENTS_N; j += TOGETHER) {
                const int n = j / 2 * 8 + j % 2;
                if (h + tap < TAPS_H && u32(b + n - group_start) < B_CHANNELS)
                    visit(&acc[i / 2][tap][j / 2][i % 2 * 2 + j % 2],
                          *reinterpret_cast<Partial *>(place + n));
            }
        }
    }
}

INLINE void write_partials(const TiledWeightGradParams &p, const Slice &slice, const Warp &warp,
                           u32 split, bool again, Accumulators &acc)
{
    float *partials = p.partials + i64(split) * p.split_stride;
    if (again)
        visit_partials(p, slice, warp, partials, acc, [](float *mine, const Partial &place) {
            const Partial earlier = place;
            UNROLL
            for (int i = 0; i < TOGETHER; i++)
                mine[i] += earlier.values[i];
        });
    visit_partials(p, slice, warp, partials, acc, [](const float *mine, Partial &place) {
        Partial partial;
        UNROLL
        for (int i = 0; i < TOGETHER; i++)
            partial.values[i] = mine[i];
        place = partial;
    });
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    fal_tiled_weight_grad(const __grid_constant__ TiledWeightGradParams p)
{
    launch_dependents();
    // Neighbouring blocks read the same tiles, and then their neighbours, at about the same time.
    u32 split = blockIdx.x;
    const Slice slice(take<u32>(split, p.slices));
    const Warp warp;
    const int count = u32(p.tile_count - split + p.splits - 1) / u32(p.splits);
    TileIterator iterator(p, split);

    // Tensor cores truncate as they add. So after `run_tiles` tiles the accumulators are added to
    // the partials with ordinary additions, and start again from zero.
    NO_UNROLL
    for (int done = 0; done < count; done += p.run_tiles) {
        Accumulators acc = {};
        main_loop(p, slice, warp, iterator, min(p.run_tiles, count - done), acc);
        if constexpr (WARPS_K > 1)
            reduce_over_warps_k(warp, acc);
        if (warp.k == 0)
            write_partials(p, slice, warp, split, done > 0, acc);
    }
}
