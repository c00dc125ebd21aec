// The forward pass or the input gradient on mma.sync; pass.h describes both as one GEMM. M is
// output pixels, N is result channels, and K is (tap, source channel).
//
// A block owns one work tile: a box of output pixels, for N_TILES tiles of N in turn. For each K
// tile it loads the source's tile S, halo included, into shared memory (load.cuh), where all taps
// reuse it. If there is one K tile, it is loaded once for all N tiles. WARPS_M x WARPS_N warps each
// own MMAS_M x MMAS_N accumulator fragments for each of BUNDLES bundles, and read their weights
// from global memory (mma.cuh). Results are staged in shared memory and leave by vectors
// (store.cuh).
//
// There is no pipeline within a block. Blocks are small instead, so that one's loads overlap
// another's MMAs.
#include "cuda/engines/tiled/moments.cuh"
#include "cuda/engines/tiled/normalise.cuh"

using I = Index<S>;

// Phases that are not in N are computed one after the other.
constexpr int SERIAL_D = PHASES_IN_N ? 1 : PHASES_D;
constexpr int SERIAL_H = PHASES_IN_N ? 1 : PHASES_H;
constexpr int SERIAL_W = PHASES_IN_N ? 1 : PHASES_W;
constexpr int SERIAL_PHASES = SERIAL_D * SERIAL_H * SERIAL_W;

struct WorkTile {
    Corner<S> corner;
    I outputs[3];             // the first along each axis
    u32 pixel_tile;           // counted over the whole batch
    int first_set;            // of packed weights
    int channel, channel_end; // of the result
};

template <class A>
INLINE void place_along(WorkTile &work, const TiledForwardParams &p, int axis, u32 &index)
{
    work.outputs[axis] = first_output<A>(I(take(index, p.tiles[axis])));
    work.corner.at[axis] = work.outputs[axis] * (A::STEP / A::LATTICE) - I(p.before[axis]);
}

// Neighbouring blocks read the same tile, or the same pixels of other bundles.
INLINE WorkTile work_tile_of(const TiledForwardParams &p, u32 index)
{
    constexpr int BLOCK_BUNDLES = SHARED_BUNDLE ? 1 : WARPS_N * BUNDLES;
    WorkTile work;
    const int n_block = take(index, p.n_blocks);
    const int bundle_block = take(index, p.bundle_blocks), bundle = bundle_block * BLOCK_BUNDLES;
    work.pixel_tile = index;
    place_along<S::W>(work, p, 2, index);
    place_along<S::H>(work, p, 1, index);
    place_along<S::D>(work, p, 0, index);
    work.corner.sample = index;
    work.corner.channel = bundle * p.source_channels;
    work.corner.channel_end = (bundle + BLOCK_BUNDLES) * p.source_channels;
    work.first_set = (bundle_block * p.n_blocks.value + n_block) * N_TILES * WARPS_N;
    work.channel = bundle * p.result_channels + n_block * N_TILES * BOX_C;
    work.channel_end = min((bundle + BLOCK_BUNDLES) * p.result_channels, p.channels);
    return work;
}

template <class A, int COUNT>
INLINE TapRange taps_of(const PhaseRanges &ranges, int phase)
{
    return COUNT == 1 ? TapRange{0, A::TAPS} : TapRange{ranges.first[phase], ranges.count[phase]};
}

INLINE void load_k_tile(const TiledForwardParams &p, u32 tile, Corner<S> corner, int k_tile)
{
    corner.channel += k_tile * S::BUNDLE_CHANNELS;
    load_tile<S, THREADS>(tile, p.source, corner, threadIdx.x);
    if constexpr (S::LOAD == LOAD_CELLS) {
        cp_async_commit();
        cp_async_wait();
    }
    __syncthreads();
    if constexpr (HAS_INPUT_NORM) {
        normalise_tile<S, THREADS>(tile, {p.source, corner}, p.input_norm);
        __syncthreads();
    }
}

// The depth taps at which the tile reads more than padding.
INLINE TapRange depth_taps_inside(const TiledForwardParams &p, const WorkTile &work)
{
    using D = S::D;
    TapRange taps = {};
    UNROLL
    for (int tap = 0; tap < D::TAPS; tap++) {
        const I first = work.corner.at[0] + tap * D::SPACING;
        const bool early = first + (D::OUTPUTS - 1) * D::STEP < 0;
        taps.first += early;
        taps.count += !early && first < I(p.source.sizes[2]);
    }
    return taps;
}

INLINE Coord phase_of(u32 phase)
{
    return {int(phase / SERIAL_W / SERIAL_H), int(phase / SERIAL_W % SERIAL_H),
            int(phase % SERIAL_W)};
}

// The main loop over all K tiles, for the taps of one phase. `address` is that of multiply_tile.
template <bool CONFINED>
INLINE void main_loop(const TiledForwardParams &p, const WorkTile &work, u32 tile, u32 address,
                      u32 phase, WeightStream &weights, Accumulators &acc)
{
    const Coord along = phase_of(phase);
    TapRange taps[3] = {taps_of<S::D, SERIAL_D>(p.ranges[0], along.z),
                        taps_of<S::H, SERIAL_H>(p.ranges[1], along.y),
                        taps_of<S::W, SERIAL_W>(p.ranges[2], along.x)};
    int before = 0, after = 0; // steps of the weights
    if constexpr (TRIMS) {
        const int steps = taps[1].count * taps[2].count * TAP_STEPS;
        taps[0] = depth_taps_inside(p, work);
        before = taps[0].first * steps;
        after = (S::D::TAPS - taps[0].count) * steps - before;
    }
    NO_UNROLL
    for (int k_tile = 0; k_tile < (MANY_K_TILES ? p.k_tiles : 1); k_tile++) {
        weights.skip(before);
        if constexpr (MANY_K_TILES) {
            __syncthreads();
            load_k_tile(p, tile, work.corner, k_tile);
        }
        multiply_tile<CONFINED>(acc, address, taps, weights);
        weights.skip(after);
    }
}

// Whether the phase must be repeated with confined MMAs. Loading K tiles again takes all warps.
INLINE bool met_non_finite(const Accumulators &acc)
{
    NonFiniteProbe probe;
    UNROLL
    for (int i = 0; i < BUNDLES * MMAS_M; i++)
        probe.add(acc[i / MMAS_M][i % MMAS_M][0]);
    return MANY_K_TILES ? __syncthreads_or(probe.found()) : __any_sync(ALL_LANES, probe.found());
}

COLD void multiply_confined(const TiledForwardParams &p, u32 tile, u32 address, u32 phase,
                            const void *first_weights, Accumulators &acc)
{
    WeightStream weights(first_weights);
    main_loop<true>(p, work_tile_of(p, blockIdx.x), tile, address, phase, weights, acc);
}

INLINE void store_box(const TiledForwardParams &p, u32 box, const WorkTile &work, Channels channels,
                      const int (&phases)[3])
{
    constexpr int PHASES[3] = {PHASES_D, PHASES_H, PHASES_W};
    constexpr int SIZES[3] = {BOX_D, BOX_H, BOX_W};
    constexpr int STEPS[4] = {1, S::D::LATTICE * PHASES_D / BOX_PHASES_D,
                              S::H::LATTICE * PHASES_H / BOX_PHASES_H,
                              S::W::LATTICE * PHASES_W / BOX_PHASES_W};
    i64 index[5] = {work.corner.sample, channels.first};
    int counts[4] = {channels.count};
    UNROLL
    for (int axis = 0; axis < 3; axis++) {
        const I first = work.outputs[axis] * PHASES[axis] + phases[axis];
        const int step = STEPS[1 + axis];
        index[2 + axis] = first;
        counts[1 + axis] = min(I(SIZES[axis]), (I(p.sizes[axis]) - first + step - 1) / step);
    }
    if constexpr (HAS_MOMENTS) {
        // Where the batch counts as one sample, it has a part for every tile.
        const u32 sample = work.pixel_tile < p.moments.parts ? 0 : work.corner.sample;
        const u32 part = work.pixel_tile - sample * p.moments.parts;
        write_moments(p.moments, box, {sample, part, channels.first}, counts);
    }
    copy_box_out(p.epilogue, box, index, {STEPS[0], STEPS[1], STEPS[2], STEPS[3]}, counts);
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    fal_tiled_forward(const __grid_constant__ TiledForwardParams p)
{
    if constexpr (HAS_MOMENTS)
        launch_dependents();
    const WorkTile work = work_tile_of(p, blockIdx.x);
    const int warp = threadIdx.x / WARP;
    const int warp_n = WARPS_N > 1 ? warp / WARPS_M : 0, first_strip = warp % WARPS_M * 16;
    const u32 tile = opaque(shared_base()), box = tile + BOX_AT;
    const Coord pixel = first_pixel_of(first_strip + lane_index() % 16);
    const int first_cell = SHARED_BUNDLE ? 0 : warp_n * BUNDLES * S::BUNDLE_CELLS;
    const u32 address = tile + cell_offset<S>(first_cell, pixel.z, pixel.y, pixel.x);

    // The source is read while the weights are still being packed.
    if constexpr (HAS_INPUT_NORM)
        grid_dependency_wait();
    if constexpr (!MANY_K_TILES)
        load_k_tile(p, tile, work.corner, 0);
    grid_dependency_wait();
    NO_UNROLL
    for (int n_tile = 0; n_tile < N_TILES; n_tile++) {
        const int channel = work.channel + n_tile * BOX_C;
        const Channels channels = {channel, work.channel_end - channel};
        if (N_TILES > 1 && channels.count <= 0)
            break;
        WeightStream weights(static_cast<const char *>(p.weights) +
                             (work.first_set + n_tile * WARPS_N + warp_n) * p.set_bytes);
        NO_UNROLL
        for (u32 phase = 0; phase < SERIAL_PHASES; phase++) {
            const void *const first_weights = weights.position();
            Accumulators acc = {};
            main_loop<false>(p, work, tile, address, phase, weights, acc);
            if constexpr (STRUCTURAL_ZEROS) {
                if (__builtin_expect(met_non_finite(acc), false)) {
                    Accumulators confined = {};
                    multiply_confined(p, tile, address, phase, first_weights, confined);
                    copy_accumulators(acc, confined);
                }
            }

            // The box overwrites the tile, or the last box. Phases along the width may fill one box
            // together.
            const auto [z, y, x] = phase_of(phase);
            const int in_box = PHASES_IN_N ? 0 : x % BOX_PHASES_W;
            if (in_box == 0)
                __syncthreads();
            Stager{p.epilogue, box + in_box * PITCH_W, warp_n, first_strip}.stage(acc, channels);
            if (PHASES_IN_N || in_box == BOX_PHASES_W - 1) {
                __syncthreads();
                store_box(p, box, work, channels, {z, y, x - in_box});
            }
        }
    }
}
