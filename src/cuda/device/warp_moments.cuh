// The last step of an epilogue: the moments of 16-bit results, as they are stored.
//
// A warp reads its rounded results back from shared memory, transposed, so that each lane has one
// of every 32 channels. Lanes then need no shuffles, and only two registers for such a slot, which
// a persistent block keeps from tile to tile. When it leaves a sample, its warps merge theirs into
// one part of the partial moments (stages/epilogue_moments.h).
//
// The update is Welford's for several values at once. Their sums are taken about the mean so far,
// and at the start about the first value.
#pragma once
#include "cuda/device/activation.cuh"
#include "cuda/device/mma.cuh"

// Whether this work tile is the last that its block adds to a part.
INLINE bool ends_part(const PartialMoments &partials, u32 work_tile)
{
    return take(work_tile, partials.sample_tiles) + partials.stride.value >=
           partials.sample_tiles.value;
}

// The counts of the work tile's part. `writer` tells apart those who share the tile's pixels.
INLINE float *part_of(const PartialMoments &partials, u32 work_tile, int writer)
{
    u32 in_sample = take(work_tile, partials.sample_tiles);
    u32 walk = take(in_sample, partials.stride);
    take(walk, partials.n_blocks);
    const i64 part = i64(work_tile) * partials.parts + walk * partials.writers + writer;
    return partials.data + part * partials.channels;
}

// A bit for each of the first `count` of 8 pixels.
INLINE u32 first_pixels(int count)
{
    return (1U << min(max(count, 0), 8)) - 1;
}

// An octet is 8 pixels of the lane's channel. ORDER says how shared memory holds the results.
template <int CHANNELS, int ORDER>
class WarpMoments
{
  public:
    static constexpr int SLOTS = (CHANNELS + WARP - 1) / WARP;

  private:
    float count = 0;
    float means[SLOTS] = {}, m2s[SLOTS] = {};

    static INLINE float value_of(const Quad &octet, int pixel)
    {
        return widen(u16(ORDER == ORDER_FIRST ? octet.pairs[pixel / 2] >> pixel % 2 * 16
                                              : octet.pairs[pixel % 4] >> pixel / 4 * 16));
    }

    template <int OCTETS, class Present>
    INLINE void update(int slot, const Quad (&octets)[OCTETS], Present present)
    {
        u32 masks[OCTETS];
        int added = 0;
        UNROLL
        for (int i = 0; i < OCTETS; i++) {
            masks[i] = present(i);
            added += __popc(masks[i]);
        }
        float pivot = means[slot];
        if (count == 0) {
            UNROLL
            for (int i = 8 * OCTETS - 1; i >= 0; i--)
                pivot = masks[i / 8] >> i % 8 & 1 ? value_of(octets[i / 8], i % 8) : pivot;
        }
        float sum = 0, squares = 0;
        UNROLL
        for (int i = 0; i < 8 * OCTETS; i++) {
            const float deviation = value_of(octets[i / 8], i % 8) - pivot;
            if (masks[i / 8] >> i % 8 & 1) {
                sum += deviation;
                squares = fmaf(deviation, deviation, squares);
            }
        }
        const float total = count + added;
        const float shift = divide(sum, fmaxf(total, 1));
        means[slot] = pivot + shift;
        m2s[slot] += fmaf(-sum, shift, squares);
        if (slot == SLOTS - 1)
            count = total;
    }

    // Merges what all warps have of one channel. The pivot is the mean of one that has any pixels.
    template <int WARPS>
    static INLINE void write_merged(float *to, i64 plane, const float (&warps)[WARPS][3])
    {
        float total = 0, pivot = 0, sum = 0, m2 = 0;
        UNROLL
        for (const auto &warp : warps) {
            total += warp[0];
            pivot = warp[0] > 0 ? warp[1] : pivot;
        }
        UNROLL
        for (const auto &warp : warps)
            sum = fmaf(warp[0], warp[1] - pivot, sum);
        const float mean = pivot + divide(sum, fmaxf(total, 1));
        UNROLL
        for (const auto &warp : warps)
            m2 += fmaf(warp[0] * (warp[1] - mean), warp[1] - mean, warp[2]);
        to[0] = total;
        to[plane] = mean;
        to[2 * plane] = m2;
    }

  public:
    // The lane's channel within a slot.
    static INLINE int lane_channel()
    {
        return ORDER == ORDER_FIRST ? lane_index() : lane_index() % 4 * 8 + lane_index() / 4;
    }

    // `first` is the address of the octet's first pixel in the slot's first channel, and `pitch`
    // the bytes between channels or, channels last, between pixels. An odd multiple of 16 has no
    // bank conflicts. Lanes beyond CHANNELS, which is a multiple of 8, repeat others.
    static INLINE Quad load_octet(int slot, u32 first, int pitch)
    {
        const int lane = lane_index();
        const int channels = min(CHANNELS - slot * WARP, WARP);
        if constexpr (ORDER == ORDER_FIRST)
            return load_shared_quad(first + min(lane, channels - 1) * pitch);
        return ldmatrix_x4_trans(first + (lane / 8 + lane % 2 * 4) * pitch +
                                 min(lane % 8 / 2 * 8, channels - 8) * 2);
    }

    // All slots must get the same pixels, in the order of the slots. `present(i)` has a bit for
    // each pixel of octet i that is in the result; `whole` promises that all are.
    template <int OCTETS, class Present>
    INLINE void add(int slot, const Quad (&octets)[OCTETS], bool whole, Present present)
    {
        if (whole)
            update(slot, octets, [](int) { return 0xFFU; });
        else
            update(slot, octets, [&](int i) { return opaque(int(present(i))); });
    }

    // Merges the moments of WARPS warps, of which this is `warp`, and writes them to the `part`.
    // `sync` is a barrier for them, and each has MOMENTS_SCRATCH bytes from `scratch` on. The lane
    // has `channel` in its first slot, and `end` is past the last that exists.
    template <int WARPS, class Sync>
    INLINE void flush(const PartialMoments &partials, float *part, int channel, int end, int warp,
                      u32 scratch, Sync sync)
    {
        const u32 own = scratch + lane_index() * 4;
        float gathered[WARPS][3] = {};
        sync();
        UNROLL
        for (int slot = 0; slot < SLOTS; slot++) {
            const float fields[3] = {count, means[slot], m2s[slot]};
            UNROLL
            for (int i = 0; i < 3; i++)
                store_shared_word(own + warp * MOMENTS_SCRATCH + i * WARP * 4,
                                  __float_as_uint(fields[i]));
            sync();
            if (slot % WARPS == warp) {
                UNROLL
                for (int i = 0; i < WARPS * 3; i++)
                    gathered[i / 3][i % 3] = __uint_as_float(load_shared_word(own + i * WARP * 4));
            }
            sync();

            // The warps merge their slots at the same time.
            const int own_slot = slot / WARPS * WARPS + warp;
            const int own_channel = channel + own_slot * WARP;
            if ((slot % WARPS == WARPS - 1 || slot == SLOTS - 1) && own_slot < SLOTS &&
                own_channel < end)
                write_merged(part + own_channel, partials.plane, gathered);
        }
        *this = {};
    }
};
