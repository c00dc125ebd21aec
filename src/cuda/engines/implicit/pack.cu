// Packs the weights as [outer channel][tap][inner channel], which TMA can read. The inner channel
// is the layer's input channel, except in a TF32 input gradient.
//
// A thread writes one vector of 16 bytes. A warp takes four vectors of neighbouring taps, which lie
// close together in a channels-first weight. If the outer channels do, it takes several of those.
#include "cuda/engines/implicit/forward_params.h"
#include "cuda/stages/pack.cuh"

constexpr int VECTOR = 16 / ELEMENT_BYTES;

extern "C" __global__ void __launch_bounds__(PACK_THREADS)
    fal_implicit_pack(const __grid_constant__ PackParams p,
                      const __grid_constant__ ImplicitPackLayout l)
{
    u32 rest;
    if (!take_pack_item(p, rest))
        return;
    i64 index[5];
    u32 vector = take<u32>(rest, 4);
    const u32 neighbour = take(rest, l.neighbours);
    UNROLL
    for (int axis = 2; axis >= 0; axis--)
        index[2 + axis] = take(rest, l.taps[axis]);
    vector += take(rest, l.quads) * 4;
    index[1] = vector * VECTOR;
    index[0] = rest * l.neighbours.value + neighbour;

    alignas(16) Element elements[VECTOR];
    weights_from(p, index, elements);

    u32 line = index[0];
    UNROLL
    for (int axis = 0; axis < 3; axis++)
        line = line * l.taps[axis].value + u32(index[2 + axis]);
    static_cast<uint4 *>(p.packed)[line * l.quads.value * 4 + vector] =
        *reinterpret_cast<uint4 *>(elements);
}
