// Packs B as mma.cuh reads it, with structural zeros wherever an index of K has nothing to do with
// one of N. A set is what one warp reads for an N tile. A thread writes a lane's part of one
// fragment, which is a word for each cell of a step, of
//
//     [set][phase][K tile][depth tap][height tap][width tap][bundle][step][vector][lane][word]
//
// The height's taps may instead come just outside the vectors, segment by segment.
//
// A small layer waits for this kernel, and its few threads mostly for their instructions to arrive.
// So all that the main kernel has as constants is constant here too.
#include "cuda/engines/tiled/params.h"
#include "cuda/stages/pack.cuh"

// One of the taps of all serial phases along an axis.
struct Tap {
    int of_tile, phase;
    int index, count; // within its phase
    int earlier;      // the taps of earlier phases
};

INLINE Tap tap_of(const TiledPackLayout &p, int axis, int number)
{
    if (serial_phases(axis) == 1)
        return {number * tap_step(axis), 0, number, total(axis), 0};
    const PhaseRanges &ranges = p.ranges[axis];
    int phase = 0, earlier = 0;
    while (number >= earlier + ranges.count[phase])
        earlier += ranges.count[phase++];
    const int index = number - earlier;
    return {ranges.first[phase] + index * tap_step(axis), phase, index, ranges.count[phase],
            earlier};
}

// `k` and `n` index a bundle's matrix for one tap of the tile. Where K or N has only channels, what
// lies past them stays in the channel's number.
INLINE u32 element_of_b(const PackParams &p, const TiledPackLayout &layout, int bundle, u32 k,
                        u32 n, const Tap (&taps)[3])
{
    constexpr bool ONLY_CHANNELS_IN_K = MERGED * UNFOLDED_TAPS == 1;
    constexpr bool ONLY_CHANNELS_IN_N = MERGED * phases(0) * phases(1) * phases(2) == 1;
    i64 index[5] = {n, k};
    if constexpr (ONLY_CHANNELS_IN_N)
        n = n >= layout.result_channels.value;
    else
        index[0] = take(n, layout.result_channels);
    if constexpr (ONLY_CHANNELS_IN_K)
        k = 0;
    else
        index[1] = take(k, layout.source_channels);
    const u32 member = take<u32>(k, MERGED);
    bool exists = take<u32>(n, MERGED) == member && k < UNFOLDED_TAPS;
    UNROLL
    for (int i = 2; i >= 0; i--) {
        const int of_tile = taps[i].of_tile + (i == 2 && UNFOLDED_TAPS > 1 ? k : 0);
        const int phase = taps[i].phase + take<u32>(n, phases(i));
        const int reach = of_tile * per_tap(i) + phase * per_phase(i) + layout.offsets[i];
        u32 tap = reach;
        exists &= (take<u32>(tap, dilation(i)) == 0) & (reach >= 0);
        index[2 + i] = tap;
    }
    // Columns past N are never stored. As plain zeros they spare the confined MMAs their work.
    const u32 weight = weight_at(p, bundle * MERGED + member, index, exists);
    return n > 0 ? 0 : weight;
}

// The number of a step within its set. `inner` is its number among the `count` of its tap.
INLINE u32 step_of(const TiledPackLayout &p, const Tap (&taps)[3], u32 k_tile, u32 inner, u32 count)
{
    const Tap &d = taps[0], &h = taps[1], &w = taps[2];
    const u32 earlier =
        (d.earlier * total(1) + d.count * h.earlier) * total(2) + d.count * h.count * w.earlier;
    const u32 first = earlier * p.k_tiles.value + (k_tile * d.count + d.index) * h.count * w.count;
    if constexpr (!HEIGHT_INSIDE)
        return (first + h.index * w.count + w.index) * count + inner;
    u32 along = h.index, length = h.count;
    const u32 segment = take<u32>(along, HEIGHT_PERIOD), longer = take<u32>(length, HEIGHT_PERIOD);
    const u32 place = segment * length + min(segment, longer) + along;
    return first * count + (w.index * count + inner) * h.count + place;
}

extern "C" __global__ void __launch_bounds__(PACK_THREADS)
    fal_tiled_pack(const __grid_constant__ PackParams pack,
                   const __grid_constant__ TiledPackLayout p)
{
    constexpr u32 BUNDLE_STEPS = (CELLS + 1) / 2, TAP_STEPS = BUNDLES * BUNDLE_STEPS;
    u32 rest;
    if (!take_pack_item(pack, rest))
        return;
    // Four lanes fill whole sectors. Then come the taps, which may be neighbours in the weight.
    const u32 in_vector = take<u32>(rest, VECTOR), in_quad = take<u32>(rest, 4);
    Tap taps[3];
    UNROLL
    for (int i = 2; i >= 0; i--)
        taps[i] = tap_of(p, i, take<u32>(rest, total(i)));
    const u32 lane = take<u32>(rest, WARP / 4) * 4 + in_quad, vector = take<u32>(rest, VECTORS);
    const u32 bundle_step = take<u32>(rest, BUNDLE_STEPS), in_set = take<u32>(rest, BUNDLES);
    const u32 k_tile = take(rest, p.k_tiles);
    const u32 set_steps = TAP_STEPS * total(0) * total(1) * total(2) * p.k_tiles.value;
    const u32 step =
        rest * set_steps + step_of(p, taps, k_tile, in_set * BUNDLE_STEPS + bundle_step, TAP_STEPS);

    const u32 fragment = (take(rest, p.bundle_sets) * VECTORS + vector) * VECTOR + in_vector;
    const u32 k = (k_tile * CELLS + 2 * bundle_step) * CELL + lane % 4 * 2;
    u32 words[2] = {};
    UNROLL
    for (int i = 0; i < (CELLS > 1 ? 4 : 2); i++)
        words[i / 2] |= element_of_b(pack, p, rest * BUNDLES + in_set, k + i / 2 * CELL + i % 2,
                                     fragment * 8 + lane / 4, taps)
                        << i % 2 * 16;
    const u32 to = ((step * VECTORS + vector) * WARP + lane) * VECTOR + in_vector;
    if constexpr (CELLS > 1)
        static_cast<uint2 *>(pack.packed)[to] = {words[0], words[1]};
    else
        static_cast<u32 *>(pack.packed)[to] = words[0];
}
