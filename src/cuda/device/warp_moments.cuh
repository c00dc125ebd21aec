// The last step of an epilogue: the moments of 16-bit results, as they are stored.
//
// A warp reads its rounded results back from shared memory, transposed, so that each lane has one
// of every 32 channels. Lanes then need no shuffles, and only two registers for such a slot, which
// a persistent block keeps from tile to tile. When it leaves a sample, its warps merge theirs into
// one part of the partial moments (stages/epilogue_moments.h).
//
// The values of a step are summed about one of them, the pivot, and join the others by the update
// of Chan, Golub and LeVeque. Branches are few, since each keeps loads from overlapping arithmetic.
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
    static constexpr int STASH_BYTES = (1 + 2 * SLOTS) * WARP * 4;
    static constexpr int STAGED_SLOTS = SLOTS > 1 ? 2 : 1; // that add_staged takes at a time

  private:
    // The pivot, where it is present. An outlier there would cost the variance 5 bits, and the
    // first pixels of a step are often outliers, at a padded border.
    static constexpr int PIVOT = 9;

    float count = 0;
    float means[SLOTS] = {}, m2s[SLOTS] = {};

    // Where field 0, the count, or a slot's mean or m2 lies in a stash.
    static INLINE u32 stashed_at(u32 stash, int field)
    {
        return stash + (field * WARP + lane_index()) * 4;
    }

    // Channels last, pair i has the pixels i and i + 4, which avoids bank conflicts.
    static INLINE float value_of(const Quad &octet, int pixel)
    {
        return widen(u16(ORDER == ORDER_FIRST ? octet.pairs[pixel / 2] >> pixel % 2 * 16
                                              : octet.pairs[pixel % 4] >> pixel / 4 * 16));
    }

    // Channels last, the pixel whose address this lane gives to ldmatrix.
    static INLINE int addressed_pixel()
    {
        return lane_index() / 8 + lane_index() % 2 * 4;
    }

  public:
    // The lane's channel within a slot.
    static INLINE int lane_channel()
    {
        return ORDER == ORDER_FIRST ? lane_index() : lane_index() % 4 * 8 + lane_index() / 4;
    }

    // Adds `added` pixels to those of the slots from `first` on that exist. All slots must get the
    // same pixels, in their order. `pivot(s)` is one of the values of octets[s], and `counts(i)`
    // says whether to take pixel i; one that equals the pivot may be taken or not.
    template <int COUNT, int OCTETS, class Pivot, class Counts>
    INLINE void add(int first, const Quad (&octets)[COUNT][OCTETS], int added, Pivot pivot,
                    Counts counts)
    {
        static_assert(OCTETS == 2 || OCTETS == 4, "more would lose further bits");
        float sums[COUNT] = {}, squares[COUNT] = {};
        UNROLL
        for (int i = 0; i < 8 * OCTETS; i++) {
            UNROLL
            for (int s = 0; s < COUNT; s++) {
                const float deviation = value_of(octets[s][i / 8], i % 8) - pivot(s);
                if (counts(i)) {
                    sums[s] += deviation;
                    squares[s] = fmaf(deviation, deviation, squares[s]);
                }
            }
        }

        const float total = count + added;
        const float share = count == 0 ? 1 : divide(added, total);
        UNROLL
        for (int s = 0; s < COUNT && first + s < SLOTS; s++) {
            const float shift = divide(sums[s], added);
            const float step = pivot(s) - means[first + s] + shift;
            const float m2 = fmaf(step * (count * share), step, fmaf(-sums[s], shift, squares[s]));
            means[first + s] = added ? fmaf(step, share, means[first + s]) : means[first + s];
            m2s[first + s] += added ? m2 : 0;
        }
        if (first + COUNT >= SLOTS)
            count = total;
    }

    // The same about pixel PIVOT, or else the first, which must count if any does.
    template <int COUNT, int OCTETS, class Counts>
    INLINE void add(int first, const Quad (&octets)[COUNT][OCTETS], int added, Counts counts)
    {
        const auto pivot = [&](int s) {
            return counts(PIVOT) ? value_of(octets[s][PIVOT / 8], PIVOT % 8)
                                 : value_of(octets[s][0], 0);
        };
        add(first, octets, added, pivot, [&](int i) { return i != PIVOT && counts(i); });
    }

    // Adds up to 32 consecutive pixels in shared memory to STAGED_SLOTS slots. `address` is that of
    // the first pixel in the first channel, and `pitch` the bytes between channels or, channels
    // last, between pixels. An odd multiple of 16 has no bank conflicts. `present` has a bit for
    // each pixel that is in the result. Lanes beyond CHANNELS, which is a multiple of 8, repeat
    // others.
    template <int OCTETS>
    INLINE void add_staged(int first, u32 address, int pitch, u32 present)
    {
        const int pivot =
            present >> PIVOT & 1 ? PIVOT : __ffs(present | 1U << (8 * OCTETS - 1)) - 1;
        const int channels = CHANNELS - first * WARP;
        Quad octets[STAGED_SLOTS][OCTETS];
        u32 lines[STAGED_SLOTS];
        UNROLL
        for (int s = 0; s < STAGED_SLOTS; s++) {
            const int channel =
                s * WARP + (ORDER == ORDER_FIRST ? lane_index() : lane_index() % 8 / 2 * 8);
            const bool inside = (s + 1) * WARP <= channels || channel < channels;
            lines[s] = address + (inside ? channel : 0) * (ORDER == ORDER_FIRST ? pitch : 2);
            UNROLL
            for (int i = 0; i < OCTETS; i++) {
                // Channels last, a pixel that is absent repeats the pivot.
                const int pixel = 8 * i + addressed_pixel();
                if constexpr (ORDER == ORDER_FIRST)
                    octets[s][i] = load_shared_quad(lines[s] + 16 * i);
                else
                    octets[s][i] = ldmatrix_x4_trans(
                        lines[s] + (present >> pixel & 1 ? pixel : pivot) * pitch);
            }
        }

        if constexpr (ORDER == ORDER_LAST) {
            add(first, octets, __popc(present), [](int) { return true; });
        } else if (present == ~0U >> (32 - 8 * OCTETS)) {
            add(first, octets, 8 * OCTETS, [](int) { return true; });
        } else {
            float pivots[STAGED_SLOTS];
            UNROLL
            for (int s = 0; s < STAGED_SLOTS; s++)
                pivots[s] = widen(load_shared_half(lines[s] + 2 * pivot));
            add(
                first, octets, __popc(present), [&](int s) { return pivots[s]; },
                [&](int i) { return present >> i & 1; });
        }
    }

    // Moves the moments to the warp's STASH_BYTES of shared memory, and starts anew.
    INLINE void stash(u32 stashes, int warp)
    {
        UNROLL
        for (int field = 0; field <= 2 * SLOTS; field++) {
            const float value = field == 0  ? count
                                : field % 2 ? means[field / 2]
                                            : m2s[field / 2 - 1];
            store_shared_word(stashed_at(stashes + warp * STASH_BYTES, field),
                              __float_as_uint(value));
        }
        *this = {};
    }

    // After a barrier, the WARPS warps merge their stashes into the `part`. The lane has `channel`
    // in its first slot, and `end` is past the last that exists.
    template <int WARPS>
    static INLINE void merge(u32 stashes, int warp, const PartialMoments &partials, float *part,
                             int channel, int end)
    {
        NO_UNROLL
        for (int slot = warp; slot < SLOTS && channel + slot * WARP < end; slot += WARPS) {
            const auto stashed = [&](int from, int field) {
                return __uint_as_float(
                    load_shared_word(stashed_at(stashes + from * STASH_BYTES, field)));
            };
            float counts[WARPS], means[WARPS], total = 0, pivot = 0, sum = 0, m2 = 0;
            UNROLL
            for (int i = 0; i < WARPS; i++) {
                total += counts[i] = stashed(i, 0);
                means[i] = stashed(i, 1 + 2 * slot);
                m2 += stashed(i, 2 + 2 * slot);
                pivot = counts[i] > 0 ? means[i] : pivot;
            }
            UNROLL
            for (int i = 0; i < WARPS; i++)
                sum = fmaf(counts[i], means[i] - pivot, sum);
            const float mean = pivot + divide(sum, fmaxf(total, 1));
            UNROLL
            for (int i = 0; i < WARPS; i++)
                m2 = fmaf(counts[i] * (means[i] - mean), means[i] - mean, m2);
            float *const to = part + channel + slot * WARP;
            to[0] = total;
            to[partials.plane] = mean;
            to[2 * partials.plane] = m2;
        }
    }

    // Both steps for a consumer warpgroup, whose scratch is otherwise in use. `sync` is its
    // barrier.
    template <class Sync>
    INLINE void flush(u32 scratch, const PartialMoments &partials, float *part, int channel,
                      int end, Sync sync)
    {
        const int warp = threadIdx.x / WARP % 4;
        sync();
        stash(scratch, warp);
        sync();
        merge<4>(scratch, warp, partials, part, channel, end);
        __syncwarp();
        sync();
    }
};
