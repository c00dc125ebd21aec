// The epilogue of Hopper's kernels straight from the registers. In float32 and aligned rows, a
// warp's accumulators fill whole sectors in either layout. In 16 bits it suits only a few channels.
#pragma once
#include "cuda/device/epilogue.cuh"

// Writes the thread's CHANNELS / 4 accumulators of one pixel, which is row `half` of its two in the
// order of wgmma.cuh. `index` has the MMA's first channel, and the result has so many `channels`.
// With PAIRS, two neighbouring channels of float32 are one aligned store.
template <int CHANNELS, bool PAIRS>
INLINE void write_registers(const EpilogueParams &result, const i64 (&index)[5], int channels,
                            bool exists, const float *acc, int half)
{
    constexpr int AT_ONCE = 8; // addends whose loads overlap
    const Epilogue epilogue(result);
    const int first = index[1] + threadIdx.x % 4 * 2;
    const int left = exists ? channels - first : 0;
    const i64 own[5] = {index[0], first, index[2], index[3], index[4]};
    const i64 out_step = PAIRS ? 1 : result.out.strides[1];
    Element *out =
        opaque(static_cast<Element *>(result.out.data) + offset(result.out.strides, own));
    const Element *addend =
        static_cast<const Element *>(result.addend.data) + offset(result.addend.strides, own);
    UNROLL
    for (int start = 0; start < CHANNELS / 4; start += AT_ONCE) {
        float values[AT_ONCE];
        UNROLL
        for (int i = start; i < min(start + AT_ONCE, CHANNELS / 4); i++) {
            const int channel = i / 2 * 8 + i % 2;
            const bool inside = channel < left;
            values[i - start] = epilogue.apply(
                acc[i / 2 * 4 + half * 2 + i % 2],
                inside ? epilogue.terms(first + channel) : ChannelTerms{},
                HAS_ADDEND && inside ? widen(addend[channel * result.addend.strides[1]]) : 0);
        }
        UNROLL
        for (int i = start; i < min(start + AT_ONCE, CHANNELS / 4); i += PAIRS ? 2 : 1) {
            const int channel = i / 2 * 8 + i % 2;
            if (channel < left && PAIRS)
                *reinterpret_cast<float2 *>(out + channel) = {values[i - start],
                                                              values[(i - start) | 1]};
            else if (channel < left)
                store(out, channel * out_step, values[i - start]);
        }
    }
}
