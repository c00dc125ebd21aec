// The padded input is cut into chunks along the filter's dimension ALONG. A chunk belongs to LANES
// threads, one or a warp, which each hold EACH of its elements, LANES apart.
#pragma once
#include "cuda/device/padding.cuh"
#include "cuda/device/vector.cuh"
#include "cuda/engines/box/params.h"

constexpr int CHUNK = LANES * EACH;

struct Item {
    const BoxParams &p;
    const int lane = threadIdx.x % LANES;
    u32 number = blockIdx.x * (BOX_THREADS / LANES) + threadIdx.x / LANES;
    const bool exists = number < p.item_count;
    i64 index[5]; // of the line's first output
    int chunk;
    const Element *line;
    Real weight;

    INLINE explicit Item(const BoxParams &p) : p(p)
    {
        UNROLL
        for (int dim = 4; dim >= 0; dim--)
            index[dim] = take(number, p.items[dim]);
        chunk = index[ALONG];
        index[ALONG] = 0;
        u32 channel = index[1];
        take(channel, p.multiplier);
        line = static_cast<const Element *>(p.input.data) +
               offset(p.input.strides, {index[0], channel, index[2], index[3], index[4]});
        weight = load_constant(p.weight.data, index[1] * p.weight.strides[0]);
    }

    INLINE Real *totals() const
    {
        return static_cast<Real *>(p.totals.data) + offset(p.totals.strides, index);
    }

    INLINE bool skipped() const
    {
        return SKIPS_ZERO_TAPS && weight == 0;
    }

    // From the element `cut` on, the positions lie beyond the core.
    template <bool INSIDE>
    INLINE void load(Real (&terms)[EACH], int start, int first, int end, int cut = CHUNK) const
    {
        UNROLL
        for (int i = 0; i < EACH; i++) {
            const int at = i * LANES + lane;
            const bool wanted = at >= first && at < end && !skipped();
            int position = start + at + (at >= cut ? int(p.core.skip) : 0);
            if constexpr (!INSIDE)
                position = WIDE_PADDING ? unpadded_wide(position, p.size, PADDING_MODE)
                                        : unpadded(position, p.size, PADDING_MODE);
            const bool blank = !INSIDE && u32(position) >= u32(p.size);
            const Vector<1> element(line + position * p.input.strides[ALONG], wanted && !blank);
            terms[i] = PADDING_FILLED && wanted && blank ? rounded_padding_value(p.padding_value)
                                                         : element_of(element.word(0), false);
        }
        UNROLL
        for (int i = 0; i < EACH; i++)
            terms[i] *= weight;
    }

    // The products of a chunk's worth of the padded input from `start` on; or zeros, except from
    // its element `first` to before `end`.
    INLINE void load_terms(Real (&terms)[EACH], int start, int first = 0, int end = CHUNK) const
    {
        const int cut = HAS_CORE ? p.taps - start : CHUNK;
        const bool spans_cut = cut > 0 && cut < CHUNK;
        start += (cut > 0 ? 0 : int(p.core.skip)) - p.before;
        if (start >= 0 && start + CHUNK <= p.size && !spans_cut)
            load<true>(terms, start, first, end);
        else
            load<false>(terms, start, first, end, spans_cut ? cut : CHUNK);
    }

    // The products of a chunk of the input, each as often as the core holds it.
    INLINE void load_core_terms(Real (&terms)[EACH]) const
    {
        const int start = int(p.core.repeats[0].first) + chunk * CHUNK;
        load<true>(terms, start, 0, p.size - start);
        Real held[EACH] = {};
        NO_UNROLL
        for (int r = 0; r < p.core.count; r++) {
            const Repeats &range = p.core.repeats[r];
            const int first = int(range.first) - start - lane, end = int(range.end) - start - lane;
            UNROLL
            for (int i = 0; i < EACH; i++)
                if (i * LANES >= first && i * LANES < end)
                    held[i] = terms[i] * Real(range.times);
        }
        UNROLL
        for (int i = 0; i < EACH; i++)
            terms[i] = held[i];
    }
};

INLINE Real sum_of(const Real (&terms)[EACH])
{
    Real sum = terms[0];
    UNROLL
    for (int i = 1; i < EACH; i++)
        sum += terms[i];
    return sum;
}

// All of a chunk's lanes get the result.
INLINE Real sum_over_lanes(Real value)
{
    UNROLL
    for (int distance = 1; distance < LANES; distance *= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}
