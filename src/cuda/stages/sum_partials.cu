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
constexpr int MAX_VOLUME = SUM_THREADS * SUM_RUN;
constexpr i64 NOWHERE = i64(1) << 62; // the offset of an element that the weight lacks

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

// The box in shared memory, in the order of the result. It has sums for each row of threads, and
// each element's offsets in the result and the addend.
struct Box {
    Real sums[spaced(MAX_VOLUME)];
    i64 outs[spaced(MAX_VOLUME)], addends[spaced(MAX_VOLUME)];
};

// The neighbours whose splits a thread adds up.
struct Place {
    int row, first;  // the latter counts through the box in the order of the partials
    int element = 0; // and this in the order of the result
    int length = 0;  // how many of them the weight has
    i64 partial = 0, out = 0, addend = 0;

    INLINE explicit Place(const SumParams &p)
    {
        const int width = SUM_THREADS >> p.row_bits;
        row = threadIdx.x >> (__ffs(width) - 1);
        first = (threadIdx.x & (width - 1)) * SUM_RUN;
        bool exists = first < p.volume;
        u32 box = blockIdx.x;
        UNROLL
        for (int i = 0; i < 5; i++) {
            const SumDim &dim = p.dims[i];
            const int along = digit(first, dim.read_place, dim.extent);
            const i64 index = u64(take(box, dim.boxes)) * u32(dim.extent.value) + along;
            element += along * dim.write_place;
            partial += index * dim.stride;
            out += index * p.epilogue.out.strides[i];
            addend += index * p.epilogue.addend.strides[i];
            exists &= index < dim.size;
            length = i == 0 ? min(dim.size - index, i64(SUM_RUN)) : length;
        }
        length = exists ? length : 0;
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
INLINE Run add_splits(const SumParams &p, const Place &place)
{
    const Real *from =
        static_cast<const Real *>(p.partials) + place.row * p.split_stride + place.partial;
    const int count = place.length > 0 ? ((p.splits - 1 - place.row) >> p.row_bits) + 1 : 0;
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
            if (i < place.length)
                run.values[i] = *at;
    });
}

INLINE void note_offsets(const SumParams &p, const Place &place, Box &box)
{
    UNROLL
    for (int i = 0; i < SUM_RUN; i++) {
        const int at = spaced(place.element + i * p.dims[0].write_place);
        box.outs[at] = i < place.length ? place.out + i * p.epilogue.out.strides[0] : NOWHERE;
        if (p.epilogue.chain.has_addend)
            box.addends[at] = place.addend + i * p.epilogue.addend.strides[0];
    }
}

// A weight has no channel terms.
INLINE void write(const SumParams &p, const Box &box, int element)
{
    const i64 out = box.outs[spaced(element)];
    if (out == NOWHERE)
        return;
    Real sum = box.sums[spaced(element)];
#pragma unroll 4
    for (int row = 1; row < 1 << p.row_bits; row++)
        sum += box.sums[spaced(element + row * (MAX_VOLUME >> p.row_bits))];
    const Epilogue epilogue(p.epilogue);
    Real added = 0;
    if (p.epilogue.chain.has_addend)
        added = epilogue.addend_at(box.addends[spaced(element)]);
    epilogue.store_at(out, epilogue.apply(sum, {}, added));
}

extern "C" __global__ void __launch_bounds__(SUM_THREADS, SUM_RESIDENT)
    fal_sum_partials(const __grid_constant__ SumParams p)
{
    __shared__ Box box;
    const Place place(p);
    if (place.row == 0 && place.first < p.volume)
        note_offsets(p, place, box);
    const Run own = add_splits(p, place);
    const int first = place.row * (MAX_VOLUME >> p.row_bits) + place.element;
    UNROLL
    for (int i = 0; i < SUM_RUN; i++)
        if (place.first < p.volume)
            box.sums[spaced(first + i * p.dims[0].write_place)] = own.values[i];
    __syncthreads();
    NO_UNROLL
    for (int element = threadIdx.x; element < p.volume; element += SUM_THREADS)
        write(p, box, element);
}
