// Box filters. The windows that start in one chunk share their middle: the totals of some whole
// chunks, and less than a chunk more. Each adds a suffix of its own chunk, and a prefix of what
// follows the middle. Nothing is subtracted, so no sum holds an element from outside its window.
#include "cuda/device/epilogue.cuh"
#include "cuda/engines/box/chunks.cuh"

// Turns a chunk's terms into their running sums, from its start or from its end.
template <bool BACKWARD>
INLINE void scan(Real (&terms)[EACH], int lane)
{
    Real carry = 0;
    UNROLL
    for (int step = 0; step < EACH; step++) {
        Real &sum = terms[BACKWARD ? EACH - 1 - step : step];
        UNROLL
        for (int distance = 1; distance < LANES; distance *= 2) {
            const Real other = BACKWARD ? __shfl_down_sync(ALL_LANES, sum, distance)
                                        : __shfl_up_sync(ALL_LANES, sum, distance);
            if ((BACKWARD ? LANES - 1 - lane : lane) >= distance)
                sum += other;
        }
        sum += carry;
        carry = LANES > 1 ? __shfl_sync(ALL_LANES, sum, BACKWARD ? 0 : LANES - 1) : sum;
    }
}

// This lane's share of the line's totals from `first` to before `end`.
INLINE Real sum_totals(const Item &item, int first, int end)
{
    constexpr int RUN = 256 * LANES; // totals that are added serially, before they join the sum
    const Real *totals = item.totals();
    Real sum = 0;
    NO_UNROLL
    for (; first < end; first += RUN) {
        Real recent = 0;
        for (int i = first + item.lane; i < min(first + RUN, end); i += LANES)
            recent += totals[i * item.p.totals.strides[ALONG]];
        sum += recent;
    }
    return sum;
}

INLINE Real sum_middle(const Item &item)
{
    const BoxParams &p = item.p;
    const int whole = p.taps / CHUNK, first = p.core_chunks + item.chunk;
    Real rest[EACH];
    item.load_terms(rest, (item.chunk + whole) * CHUNK, 0, p.taps % CHUNK);
    Real sum = sum_of(rest) + sum_totals(item, first, first + whole - 1);
    if constexpr (HAS_CORE) {
        sum += sum_totals(item, 0, p.core_chunks);
        const Real blank = PADDING_FILLED ? rounded_padding_value(p.padding_value) : 0;
        if (p.core.blanks && item.lane == 0 && !item.skipped())
            sum += item.weight * blank * Real(p.core.blanks);
    }
    return sum_over_lanes(sum);
}

extern "C" __global__ void __launch_bounds__(BOX_THREADS)
    fal_box_windows(const __grid_constant__ BoxParams p)
{
    Item item(p);
    if (!item.exists)
        return;
    const int start = item.chunk * CHUNK;
    const Real middle = sum_middle(item);
    Real suffixes[EACH], prefixes[EACH];
    item.load_terms(suffixes, start);
    item.load_terms(prefixes, start + p.taps - 1, 1);
    scan<true>(suffixes, item.lane);
    scan<false>(prefixes, item.lane);
    UNROLL
    for (int i = 0; i < EACH; i++) {
        const int position = start + i * LANES + item.lane;
        item.index[ALONG] = position;
        if (position < p.outputs)
            Epilogue(p.epilogue).write(item.index, suffixes[i] + middle + prefixes[i]);
    }
}
