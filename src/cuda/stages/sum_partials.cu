// The split-K reduction of a weight gradient: adds the partials of each element in a fixed order,
// and writes the result through the epilogue.
//
// A block takes a box of the weight. It reads that in the order of the partials, transposes it in
// shared memory and writes it in the order of the result, so that both are coalesced. To read, the
// block forms rows of threads, which take the splits in turn. A thread has a run of neighbours.
#include "cuda/device/epilogue.cuh"
#include "cuda/stages/sum_partials_params.h"

struct alignas(16) Run {
    Real values[SUM_RUN];
};

constexpr int BATCH = 128 / sizeof(Run); // runs in flight

// A gap after every 32 values avoids bank conflicts along the columns of a box.
INLINE constexpr int spaced(int place)
{
    return place + place / WARP;
}

INLINE int quotient(int number, const SmallDivisor &divisor)
{
    return number * divisor.inverse >> SMALL_SHIFT;
}

INLINE int digit(int number, const SmallDivisor &place, const SmallDivisor &extent)
{
    const int rest = quotient(number, place);
    return rest - quotient(rest, extent) * extent.value;
}

// The block's part of the weight.
struct Box {
    i64 origin[5];
    int sizes[5];

    INLINE explicit Box(const SumParams &p)
    {
        u32 number = blockIdx.x;
        UNROLL
        for (int i = 0; i < 5; i++) {
            const SumDim &dim = p.dims[i];
            origin[i] = u64(take(number, dim.boxes)) * u32(dim.extent.value);
            sizes[i] = min(dim.size - origin[i], i64(dim.extent.value));
        }
    }
};

// Adds up `count` runs, `step` apart.
template <int AT_ONCE, class Load>
INLINE Run add_runs(const Real *from, i64 step, int count, Load load)
{
    Run sum = {};
    NO_UNROLL
    for (; count > 0; count -= AT_ONCE) {
        Run terms[AT_ONCE] = {};
        UNROLL
        for (int i = 0; i < AT_ONCE; i++, from = opaque(from + step))
            if (i < count)
                load(from, terms[i]);
        UNROLL
        for (int i = 0; i < AT_ONCE * SUM_RUN; i++)
            sum.values[i % SUM_RUN] += terms[i / SUM_RUN].values[i % SUM_RUN];
    }
    return sum;
}

// This thread's share of the sums of its run.
INLINE Run add_splits(const SumParams &p, const Box &box)
{
    const int width = SUM_THREADS >> p.row_bits;
    const int row = threadIdx.x >> (__ffs(width) - 1),
              first = (threadIdx.x & (width - 1)) * SUM_RUN;
    const Real *from = static_cast<const Real *>(p.partials) + row * p.split_stride;
    bool exists = first < p.volume;
    int length = 0;
    UNROLL
    for (int i = 4; i >= 0; i--) {
        const int along = digit(first, p.dims[i].read_place, p.dims[i].extent);
        from += (box.origin[i] + along) * p.dims[i].stride;
        length = box.sizes[i] - along;
        exists &= length > 0;
    }
    const int count = exists ? ((p.splits - 1 - row) >> p.row_bits) + 1 : 0;
    const i64 step = p.split_stride << p.row_bits;
    from = opaque(from);
    grid_dependency_wait();
    if (p.aligned)
        return add_runs<BATCH>(from, step, count, [](const Real *at, Run &run) {
            run = *reinterpret_cast<const Run *>(at);
        });
    return add_runs<BATCH>(from, step, count, [&](const Real *at, Run &run) {
        UNROLL
        for (int i = 0; i < SUM_RUN; i++, at = opaque(at + p.dims[0].stride))
            if (i < length)
                run.values[i] = *at;
    });
}

// `element` counts through the box in the order of the result. A weight has no channel terms.
INLINE void write(const SumParams &p, const Box &box, const Real *sums, int element)
{
    const View &out = p.epilogue.out, &addend = p.epilogue.addend;
    i64 index[5];
    int place = 0;
    bool exists = true;
    UNROLL
    for (int i = 0; i < 5; i++) {
        const u32 along = digit(element, p.dims[i].write_place, p.dims[i].extent);
        index[i] = along;
        place += along * p.dims[i].read_place.value;
        exists &= along < box.sizes[i];
    }
    if (!exists)
        return;
    Real sum = sums[spaced(place)];
#pragma unroll 4
    for (int row = 1; row < 1 << p.row_bits; row++)
        sum += sums[spaced(place + row * (SUM_THREADS * SUM_RUN >> p.row_bits))];
    const Epilogue epilogue(p.epilogue);
    Real added = 0;
    if (p.epilogue.chain.has_addend)
        added =
            epilogue.addend_at(offset(addend.strides, box.origin) + offset(addend.strides, index));
    epilogue.store_at(offset(out.strides, box.origin) + offset(out.strides, index),
                      epilogue.apply(sum, {}, added));
}

extern "C" __global__ void __launch_bounds__(SUM_THREADS, SUM_RESIDENT)
    fal_sum_partials(const __grid_constant__ SumParams p)
{
    __shared__ Real sums[spaced(SUM_THREADS * SUM_RUN)];
    const Box box(p);
    const Run own = add_splits(p, box);
    UNROLL
    for (int i = 0; i < SUM_RUN; i++)
        sums[spaced(threadIdx.x * SUM_RUN) + i] = own.values[i];
    __syncthreads();
    NO_UNROLL
    for (int element = threadIdx.x; element < p.volume; element += SUM_THREADS)
        write(p, box, sums, element);
}
