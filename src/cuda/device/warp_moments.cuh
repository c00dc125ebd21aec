// The last step of an epilogue on `wgmma`: the moments of 16-bit results, as they are stored.
//
// A lane has a few slots, each with the moments of one channel over the pixels that the lane has
// seen, and keeps them from tile to tile. The values of a step are summed about one of them, the
// pivot, and join the others by the update of Chan, Golub and LeVeque. When a block leaves a
// sample, each consumer merges its lanes and warps into one part.
//
// The tensor cores cannot take the sums here: `mma.sync` waits behind the other consumers' `wgmma`.
#pragma once
#include "cuda/device/activation.cuh"
#include "cuda/device/hopper.cuh"
#include "cuda/device/part_moments.cuh"

// The pivot of 16 pixels or more, where it is present. An outlier there would cost the variance 5
// bits, and the first pixels of a step are often outliers, at a padded border.
constexpr int PIVOT = 9;

template <int SLOTS>
class WarpMoments
{
    template <int>
    friend class WarpMoments;

    static constexpr int WARPS = WARPGROUP / WARP;
    static constexpr int FIELDS = 1 + 2 * SLOTS; // the count, and each slot's mean and m2

    float count = 0;
    float means[SLOTS] = {}, m2s[SLOTS] = {};

    // Joins `added` pixels, whose mean is `step` above the slot's.
    INLINE void join(int slot, float added, float step, float m2)
    {
        const float share = count == 0 ? 1 : divide(added, count + added);
        means[slot] = added ? fmaf(step, share, means[slot]) : means[slot];
        m2s[slot] += added ? fmaf(step * (count * share), step, m2) : 0;
    }

    static INLINE u32 stashed_at(u32 stashes, int warp, int field)
    {
        return stashes + ((warp * FIELDS + field) * WARP + lane_index()) * 4;
    }

    // Of a slot over all warps.
    static INLINE PartMoments merge_stashes(u32 stashes, int slot)
    {
        const auto stashed = [&](int warp, int field) {
            return __uint_as_float(load_shared_word(stashed_at(stashes, warp, field)));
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
        return {total, mean, m2};
    }

  public:
    // Adds a step of `added` pixels to those of COUNT slots from `first` on that exist. All slots
    // must get the same pixels, in their order. `value(s, i)` is pixel i of slot first + s, and
    // `counts(i)` says whether to take it; one that equals `pivot(s)` may be taken or not.
    template <int COUNT, int PIXELS, class Value, class Pivot, class Counts>
    INLINE void add(int first, int added, Value value, Pivot pivot, Counts counts)
    {
        static_assert(PIXELS <= 32, "more would lose further bits");
        float sums[COUNT] = {}, squares[COUNT] = {};
        UNROLL
        for (int i = 0; i < PIXELS; i++) {
            UNROLL
            for (int s = 0; s < COUNT; s++) {
                const float deviation = value(s, i) - pivot(s);
                if (counts(i)) {
                    sums[s] += deviation;
                    squares[s] = fmaf(deviation, deviation, squares[s]);
                }
            }
        }
        UNROLL
        for (int s = 0; s < COUNT && first + s < SLOTS; s++) {
            const float shift = divide(sums[s], added);
            join(first + s, added, pivot(s) - means[first + s] + shift,
                 fmaf(-sums[s], shift, squares[s]));
        }
        if (first + COUNT >= SLOTS)
            count += added;
    }

    // The same about pixel PIVOT, or else the first, which must count if any does.
    template <int COUNT, int PIXELS, class Value, class Counts>
    INLINE void add(int first, int added, Value value, Counts counts)
    {
        constexpr int AT = PIXELS > PIVOT ? PIVOT : 0;
        add<COUNT, PIXELS>(
            first, added, value, [&](int s) { return counts(AT) ? value(s, AT) : value(s, 0); },
            [&](int i) { return i != AT && counts(i); });
    }

    // Merges LANES lanes, APART from each other, that have the same channels. The i-th of them gets
    // every LANES-th slot from slot i on.
    template <int LANES, int APART>
    INLINE WarpMoments<SLOTS / LANES> reduce_scatter() const
    {
        if constexpr (LANES == 1) {
            return *this;
        } else {
            const auto partners = [](float own) { return __shfl_xor_sync(ALL_LANES, own, APART); };
            const bool odd = lane_index() & APART;
            const float added = partners(count);
            WarpMoments<SLOTS / 2> kept;
            kept.count = count;
            UNROLL
            for (int s = 0; s < SLOTS; s += 2) {
                const float mean = kept.means[s / 2] = odd ? means[s + 1] : means[s];
                kept.m2s[s / 2] = odd ? m2s[s + 1] : m2s[s];
                kept.join(s / 2, added, partners(odd ? means[s] : means[s + 1]) - mean,
                          partners(odd ? m2s[s] : m2s[s + 1]));
            }
            kept.count += added;
            return kept.template reduce_scatter<LANES / 2, 2 * APART>();
        }
    }

    // Merges the consumer's warps through its scratch, which is otherwise in use, into the work
    // tile's part. The lane has `channel` in its first slot, and every 32nd from there to `end`.
    INLINE void flush(u32 scratch, int consumer, const PartialMoments &partials, u32 work_tile,
                      int writer, int channel, int end) const
    {
        const int warp = threadIdx.x / WARP % WARPS;
        sync_consumer(consumer);
        UNROLL
        for (int field = 0; field < FIELDS; field++) {
            const float value = field == 0  ? count
                                : field % 2 ? means[field / 2]
                                            : m2s[field / 2 - 1];
            store_shared_word(stashed_at(scratch, warp, field), __float_as_uint(value));
        }
        sync_consumer(consumer);
        NO_UNROLL
        for (int slot = warp; slot < SLOTS && channel + slot * WARP < end; slot += WARPS)
            part_of(partials, work_tile, writer, channel + slot * WARP) =
                merge_stashes(scratch, slot);
        __syncwarp();
        sync_consumer(consumer);
    }
};
