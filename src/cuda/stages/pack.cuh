// Packing weights for a GEMM. An engine's pack.cu owns only the layout: it turns a thread's item
// into coordinates, and stores what `weight_at` gives for them.
#pragma once
#include "cuda/device/confined.cuh"
#include "cuda/stages/pack_params.h"

using Weight = Choose<WIDE_WEIGHTS, float, Element>::Type; // as the caller holds it

INLINE Element packed_element(Weight weight)
{
    if constexpr (WIDE_WEIGHTS)
        return packed_weight(narrow(weight));
    else
        return packed_weight(weight);
}

// Gives this thread's item, and whether it has one. The main kernel may start meanwhile.
INLINE bool take_pack_item(const PackParams &p, u32 &item)
{
    launch_dependents();
    item = blockIdx.x * PACK_THREADS + threadIdx.x;
    return item < p.items;
}

// `index` is (N, K, taps...). Anywhere outside the filter, or without `exists`, the result is a
// structural zero.
INLINE Element weight_at(const PackParams &p, u32 group, const i64 (&index)[5], bool exists = true)
{
    exists &= group < p.groups;
    UNROLL
    for (int dim = 0; dim < 5; dim++)
        exists &= u64(index[dim]) < p.sizes[dim];
    // Behind a branch, each of a thread's loads would wait for the one before it.
    const i64 at = exists ? group * p.group_stride + offset(p.weight.strides, index) : 0;
    const Weight weight = __ldg(static_cast<const Weight *>(p.weight.data) + at);
    return exists ? packed_element(weight) : structural_zero();
}

// The same for COUNT neighbours along K, of group 0.
template <int COUNT>
INLINE void weights_from(const PackParams &p, const i64 (&index)[5], Element (&elements)[COUNT])
{
    bool exists = true;
    UNROLL
    for (int dim = 0; dim < 5; dim++)
        exists &= u64(index[dim]) < p.sizes[dim];
    const int count = exists ? min(p.sizes[1] - u32(index[1]), COUNT) : 0;
    const Weight *from = static_cast<const Weight *>(p.weight.data);
    from += exists ? offset(p.weight.strides, index) : 0;
    Weight weights[COUNT];
    UNROLL
    for (int i = 0; i < COUNT; i++, from = opaque(from + (i < count ? p.weight.strides[1] : 0)))
        weights[i] = __ldg(from);
    UNROLL
    for (int i = 0; i < COUNT; i++)
        elements[i] = i < count ? packed_element(weights[i]) : structural_zero();
}
