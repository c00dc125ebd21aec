// Packs the weights as the B operand of forward.cu, with zeros past the last channel. A thread
// writes one vector, which is 16 bytes of input channels:
//
//     [N block][depth tap][K block]                           a stage's tile, which is
//     [height tap][width tap][vector][plane][output channel]
//
// With depth_in_n the depth taps are the planes instead, and the last tap comes first, since it
// belongs to the oldest output plane. Two neighbouring threads fill a sector, and the others follow
// the order of the weights in memory.
#include "cuda/device/tf32.cuh"
#include "cuda/engines/halo/params.h"
#include "cuda/stages/pack.cuh"

constexpr int VECTOR = 16 / ELEMENT_BYTES;

// A thread's accumulators are the columns 2t, 2t + 1, 2t + 8, 2t + 9, and so on. Of each 32
// channels, this gives it 8t to 8t + 7.
INLINE int permuted(int column)
{
    return column / 32 * 32 + column % 8 / 2 * 8 + column % 32 / 8 * 2 + column % 2;
}

extern "C" __global__ void __launch_bounds__(PACK_THREADS)
    fal_halo_pack(const __grid_constant__ PackParams p, const __grid_constant__ HaloPackLayout l)
{
    u32 item;
    if (!take_pack_item(p, item))
        return;
    u32 digits[5];
    UNROLL
    for (int dim = 0; dim < 5; dim++) {
        u32 rest = item / 2;
        take(rest, l.places[dim]);
        digits[dim] = take(rest, l.sizes[dim]);
    }
    u32 n_block = digits[0] * 2 + item % 2, k_block = digits[1];
    const u32 column = take(n_block, l.block_n), vector = take(k_block, l.block_k);
    const u32 outer = l.depth_in_n > 1 ? n_block : n_block * p.sizes[2] + digits[2];
    const u32 tap =
        ((outer * l.k_blocks + k_block) * p.sizes[3] + digits[3]) * p.sizes[4] + digits[4];
    const u32 plane = l.depth_in_n > 1 ? l.depth_in_n - 1 - digits[2] : 0;
    const u32 to =
        ((tap * l.block_k.value + vector) * l.depth_in_n + plane) * l.block_n.value + column;

    i64 index[5] = {n_block * l.block_n.value + (l.permute ? permuted(column) : column),
                    digits[1] * VECTOR};
    UNROLL
    for (int dim = 2; dim < 5; dim++)
        index[dim] = l.flip ? p.sizes[dim] - 1 - digits[dim] : digits[dim];
    Element elements[VECTOR];
    weights_from(p, index, elements);
    u32 words[4] = {};
    UNROLL
    for (int i = 0; i < VECTOR; i++) {
        const Element value = elements[i];
        if constexpr (IS_16_BIT)
            words[i / 2] |= u32(value) << i % 2 * 16;
        else
            words[i] = round_to_tf32(value);
    }
    static_cast<uint4 *>(p.packed)[to] = {words[0], words[1], words[2], words[3]};
}
