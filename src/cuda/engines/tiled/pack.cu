// Packs B as mma.cuh reads it, with structural zeros wherever an index of K has nothing to do with
// one of N. A set is what one warp reads for an N tile. A thread writes a lane's part of one
// fragment, which is a word for each cell of a step, of
//
//     [set][phase][K tile][depth tap][height tap][width tap][bundle][step][vector][lane][word]
//
// The height's taps may instead come just outside the vectors, segment by segment.
#include "cuda/engines/tiled/params.h"
#include "cuda/stages/pack.cuh"

// One of the taps of all serial phases along an axis.
struct Tap {
    int of_tile, phase;
    int index, count; // within its phase
    int earlier;      // the taps of earlier phases
};

INLINE Tap tap_of(const TiledPackAxis &axis, const PhaseRanges &ranges, int number)
{
    int phase = 0, earlier = 0;
    while (number >= earlier + ranges.count[phase])
        earlier += ranges.count[phase++];
    const int index = number - earlier;
    return {ranges.first[phase] + index * axis.map.tap_step, phase, index, ranges.count[phase],
            earlier};
}

// `k` and `n` index a bundle's matrix for one tap of the tile.
INLINE u32 element_of_b(const PackParams &p, const TiledPackLayout &layout, int bundle, u32 k,
                        u32 n, const Tap (&taps)[3])
{
    i64 index[5] = {take(n, layout.result_channels), take(k, layout.source_channels)};
    const u32 member = take(k, layout.merged);
    bool exists = take(n, layout.merged) == member && k < layout.unfolded_taps;
    UNROLL
    for (int i = 2; i >= 0; i--) {
        const TiledPackAxis &axis = layout.axes[i];
        const int of_tile = taps[i].of_tile + (i == 2 ? k : 0);
        const int phase = taps[i].phase + take(n, axis.phases);
        const int reach = of_tile * axis.map.per_tap + phase * axis.map.per_phase + axis.map.offset;
        u32 tap = reach;
        exists &= (take(tap, axis.dilation) == 0) & (reach >= 0);
        index[2 + i] = tap;
    }
    // Columns past N are never stored. As plain zeros they spare the confined MMAs their work.
    const u32 weight = weight_at(p, bundle * layout.merged.value + member, index, exists);
    return n > 0 ? 0 : weight;
}

// The number of a step within its set. `inner` is its number among the `count` of its tap.
INLINE u32 step_of(const TiledPackLayout &p, const Tap (&taps)[3], u32 k_tile, u32 inner, u32 count)
{
    const Tap &d = taps[0], &h = taps[1], &w = taps[2];
    const u32 earlier =
        (d.earlier * p.axes[1].map.total + d.count * h.earlier) * p.axes[2].map.total +
        d.count * h.count * w.earlier;
    const u32 first = earlier * p.k_tiles.value + (k_tile * d.count + d.index) * h.count * w.count;
    if (!p.height_inside)
        return (first + h.index * w.count + w.index) * count + inner;
    u32 along = h.index, length = h.count;
    const u32 segment = take(along, p.height_period), longer = take(length, p.height_period);
    const u32 place = segment * length + min(segment, longer) + along;
    return first * count + (w.index * count + inner) * h.count + place;
}

extern "C" __global__ void __launch_bounds__(PACK_THREADS)
    fal_tiled_pack(const __grid_constant__ PackParams pack,
                   const __grid_constant__ TiledPackLayout p)
{
    u32 rest;
    if (!take_pack_item(pack, rest))
        return;
    const u32 in_vector = take(rest, p.vector), lane = take<u32>(rest, WARP);
    const u32 vector = take(rest, p.vectors);
    const u32 tap_steps = p.bundles.value * p.bundle_steps.value;
    Tap taps[3];
    u32 set_steps = tap_steps * p.k_tiles.value;
    UNROLL
    for (int i = 2; i >= 0; i--) {
        taps[i] = tap_of(p.axes[i], p.ranges[i], take(rest, p.axes[i].total));
        set_steps *= p.axes[i].total.value;
    }
    const u32 bundle_step = take(rest, p.bundle_steps), in_set = take(rest, p.bundles);
    const u32 k_tile = take(rest, p.k_tiles);
    const u32 step =
        rest * set_steps +
        step_of(p, taps, k_tile, in_set * p.bundle_steps.value + bundle_step, tap_steps);

    const u32 fragment =
        (take(rest, p.bundle_sets) * p.vectors.value + vector) * p.vector.value + in_vector;
    const u32 k = (k_tile * p.cells + 2 * bundle_step) * CELL + lane % 4 * 2;
    u32 words[2] = {};
    UNROLL
    for (int i = 0; i < 4; i++)
        words[i / 2] |= element_of_b(pack, p, rest * p.bundles.value + in_set,
                                     k + i / 2 * CELL + i % 2, fragment * 8 + lane / 4, taps)
                        << i % 2 * 16;
    const u32 to = ((step * p.vectors.value + vector) * WARP + lane) * p.vector.value + in_vector;
    if (p.step_cells == 2)
        static_cast<uint2 *>(pack.packed)[to] = {words[0], words[1]};
    else
        static_cast<u32 *>(pack.packed)[to] = words[0];
}
