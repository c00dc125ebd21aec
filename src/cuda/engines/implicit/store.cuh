// The epilogue of forward.cu: a warpgroup stores one subtile of accumulators.
//
// A thread's accumulators are pairs of neighbouring channels of single pixels, which would not
// coalesce. So results go through a scratch in shared memory, a part at a time. They leave
// it as vectors of OUTPUT_VECTOR elements, along the pixels if OUTPUT_FIRST and otherwise along the
// channels. The moments are taken from the same scratch. float32 needs none where the accumulators
// fill whole sectors.
#pragma once
#include "cuda/device/register_store.cuh"
#include "cuda/device/vector.cuh"
#include "cuda/engines/implicit/moments.cuh"

constexpr int VECTOR_BYTES = OUTPUT_VECTOR * ELEMENT_BYTES;

// The address of a pixel's first channel in a tensor, and how many of its phases exist.
struct Place {
    Element *data;
    int phases;

    INLINE Place shuffled(int lane) const
    {
        Element *other = reinterpret_cast<Element *>(__shfl_sync(ALL_LANES, u64(data), lane));
        return {other, PHASES_IN_N == 1 ? other != nullptr : __shfl_sync(ALL_LANES, phases, lane)};
    }
};

// Gives the coordinates of row `row` of the work tile in the result, and whether they exist.
INLINE bool locate(const Params &p, const WorkTile &work, int row, i64 (&index)[5])
{
    const Pixel pixel(p, work.m + row);
    index[0] = pixel.sample;
    index[1] = work.channel;
    bool exists = work.m + row < p.pixels;
    UNROLL
    for (int axis = 0; axis < 3; axis++) {
        const int at = pixel.at[axis] * p.axes[axis].phases + work.phase[axis];
        exists &= at < p.axes[axis].result;
        index[2 + axis] = at;
    }
    return exists;
}

INLINE Place place_of(const Params &p, const WorkTile &work, const View &view, int row)
{
    i64 index[5];
    const bool exists = locate(p, work, row, index);
    Element *data = static_cast<Element *>(view.data) + offset(view.strides, index);
    return {exists ? data : nullptr, exists ? p.axes[2].result - int(index[4]) : 0};
}

INLINE void move_vector(Element *to, u32 from, bool exists)
{
    using Bits = Choose<
        VECTOR_BYTES == 16, uint4,
        Choose<VECTOR_BYTES == 8, uint2, Choose<VECTOR_BYTES == 4, u32, u16>::Type>::Type>::Type;
    const Bits bits = *static_cast<const Bits *>(__cvta_shared_to_generic(from));
    __builtin_assume(__isGlobal(to));
    if (exists)
        *reinterpret_cast<Bits *>(to) = bits;
}

// Stores the subtile that starts at `work.m`. There is one array of
// accumulators for each phase, in the layout of device/wgmma.cuh.
class Writer
{
    using SubtileAcc = const float (*)[BLOCK_N / 2];

    const Params &p;
    const WorkTile &work;
    const SubtileAcc acc;
    const int consumer;
    const u32 scratch = shared_base() + consumer * CONSUMER_SCRATCH;
    const u32 thread = opaque(threadIdx.x % WARPGROUP);
    const u32 lane = thread % WARP;
    const int warp_row = thread / WARP * 16;
    const int channels = p.channels - work.channel; // that exist
    TileMoments &moments;
    Place addends[2];
    u32 present; // a bit for each of the warp's rows that is in the result

    // Element e of the thread's pair in the upper or lower half of the warp's rows. `first` is a
    // multiple of 8 channels.
    INLINE float result(int phase, int first, int half, int e) const
    {
        const int channel = first + lane % 4 * 2 + e;
        const Epilogue epilogue(p.epilogue);
        const ChannelTerms terms = epilogue.terms(min(work.channel + channel, p.channels - 1));
        float added = 0;
        if constexpr (HAS_ADDEND) {
            const i64 *strides = p.epilogue.addend.strides;
            const Element *from =
                addends[half].data + phase * strides[4] + channel * (ADDEND_LAST ? 1 : strides[1]);
            const Vector<1> addend(from, phase < addends[half].phases && channel < channels);
            added = element_of(addend.word(0), false);
        }
        return epilogue.apply(acc[phase][first / 2 + half * 2 + e], terms, added);
    }

    // The warp's 16 rows of 16 channels.
    INLINE Quad quad(int phase, int first) const
    {
        Quad quad;
        UNROLL
        for (int i = 0; i < 4; i++)
            quad.pairs[i] = narrow_pair(result(phase, first + i / 2 * 8, i % 2, 0),
                                        result(phase, first + i / 2 * 8, i % 2, 1));
        return quad;
    }

    // Each warp works alone, on lines of 64 columns. The columns are the channels of all phases.
    INLINE void write_along_channels() const
    {
        constexpr int COLUMNS = PHASES_IN_N * BLOCK_N;
        constexpr int LINE = COLUMNS < 64 ? (COLUMNS == 16 ? 16 : 32) : 64;
        constexpr int PITCH = LINE * 2 + 16;
        constexpr int PER_LINE = LINE / OUTPUT_VECTOR;
        constexpr int UNROLLED = OUTPUT_VECTOR == 8 ? 4 : 2;
        const i64 *strides = p.epilogue.out.strides;
        const u32 lines = scratch + warp_row * PITCH;
        const Place own = place_of(p, work, p.epilogue.out, warp_row + lane % 16);
        UNROLL
        for (int first = 0; first < COLUMNS; first += LINE) {
            Quad quads[LINE / 16];
            UNROLL
            for (int i = 0; i < LINE && first + i < COLUMNS; i += 16)
                quads[i / 16] = quad((first + i) / BLOCK_N, (first + i) % BLOCK_N);
            __syncwarp();
            UNROLL
            for (int i = 0; i < LINE && first + i < COLUMNS; i += 16)
                stmatrix_x4(lines + lane % 16 * PITCH + lane / 16 * 16 + i * 2, quads[i / 16]);
            __syncwarp();
#pragma unroll UNROLLED
            for (int done = 0; done < 16 * PER_LINE; done += WARP) {
                const u32 row = u32(done + lane) / PER_LINE;
                const u32 column = u32(done + lane) % PER_LINE * OUTPUT_VECTOR;
                const int phase = PHASES_IN_N == 1 ? 0 : (first + column) / BLOCK_N;
                const int channel = first + column - phase * BLOCK_N;
                const Place place = own.shuffled(row);
                move_vector(place.data + phase * strides[4] +
                                channel * (OUTPUT_VECTOR > 1 ? 1 : strides[1]),
                            lines + row * PITCH + column * 2,
                            (COLUMNS % LINE == 0 || first + column < COLUMNS) &&
                                phase < place.phases && channel < channels);
            }
            if constexpr (HAS_MOMENTS)
                add_moments(moments, first, lines, PITCH, present);
        }
    }

    // Along the pixels, a line of the scratch is one channel of the whole subtile, phases
    // interleaved.
    static constexpr int PIXELS = PHASES_IN_N * WGMMA_M;
    static constexpr int PIXEL_PITCH = PIXELS * ELEMENT_BYTES + 16;
    static constexpr bool BY_MATRICES = IS_16_BIT && PHASES_IN_N == 1;

    // Fills 8 lines, or 16 BY_MATRICES, from channel `first` on.
    INLINE void fill_lines(u32 lines, int first) const
    {
        if constexpr (BY_MATRICES) {
            stmatrix_x4_trans(lines + (lane / 16 * 8 + lane % 8) * PIXEL_PITCH +
                                  (warp_row + (lane & 8)) * 2,
                              quad(0, first));
        } else {
            lines +=
                lane % 4 * 2 * PIXEL_PITCH + (warp_row + lane / 4) * PHASES_IN_N * ELEMENT_BYTES;
            UNROLL
            for (int i = 0; i < 4; i++) {
                UNROLL
                for (int phase = 0; phase < PHASES_IN_N; phase += PHASES_IN_N % 2 ? 1 : PER_WORD) {
                    const u32 to = lines + i % 2 * PIXEL_PITCH +
                                   (i / 2 * 8 * PHASES_IN_N + phase) * ELEMENT_BYTES;
                    const float value = result(phase, first, i / 2, i % 2);
                    if constexpr (!IS_16_BIT)
                        store_shared_word(to, __float_as_uint(value));
                    else if constexpr (PHASES_IN_N % 2)
                        store_shared_half(to, narrow(value));
                    else
                        store_shared_word(
                            to, narrow_pair(value, result(phase + 1, first, i / 2, i % 2)));
                }
            }
        }
    }

    // L2 is several times slower with a part of a sector than with a whole one. So where a warp
    // takes a line in PAIRED stores, the first starts on a sector, and the second has both ends.
    INLINE void write_along_pixels() const
    {
        constexpr int LINES = PHASES_IN_N > 4 ? 8 : 128 / ELEMENT_BYTES / PHASES_IN_N / 8 * 8;
        constexpr int PER_LINE = PIXELS / OUTPUT_VECTOR;
        constexpr bool PAIRED = PER_LINE % (2 * WARP) == 0 && 2 * WARPGROUP % PER_LINE == 0;
        constexpr int ACROSS = PAIRED                 ? PER_LINE / 2
                               : PER_LINE % WARPGROUP ? PER_LINE & -PER_LINE
                                                      : WARPGROUP; // threads
        constexpr int DOWN = WARPGROUP / ACROSS;
        constexpr int PLACES = PER_LINE / ACROSS;
        constexpr int APART = PAIRED ? WARP : ACROSS; // a thread's vectors
        // Lines that are so far apart lie alike in their sectors, and share their arithmetic.
        constexpr int APART_LINES = PAIRED && DOWN * VECTOR_BYTES < 32 ? 32 / VECTOR_BYTES : DOWN;
        const i64 *strides = p.epilogue.out.strides;
        const int down = thread / ACROSS;
        const u32 own = thread % ACROSS + PAIRED * (thread % ACROSS - lane);
        const u32 from = scratch + down * PIXEL_PITCH + own * VECTOR_BYTES;

        Place places[PLACES];
        UNROLL
        for (int i = 0; i < PLACES; i++) {
            const u32 pixel = (own + i * APART) * OUTPUT_VECTOR;
            places[i] = place_of(p, work, p.epilogue.out, pixel / PHASES_IN_N);
            places[i].data += pixel % PHASES_IN_N * strides[4] + down * strides[1];
            places[i].phases -= pixel % PHASES_IN_N;
        }
        UNROLL
        for (int first = 0; first < BLOCK_N; first += LINES) {
            const int count = BLOCK_N - first < LINES ? BLOCK_N - first : LINES;
            sync_consumer(consumer);
            UNROLL
            for (int line = 0; line < count; line += BY_MATRICES ? 16 : 8)
                fill_lines(scratch + line * PIXEL_PITCH, first + line);
            sync_consumer(consumer);
            const int end = min(count, channels - first) - down;
            UNROLL
            for (int start = 0; start < APART_LINES && start < count; start += DOWN) {
                const i64 channel = (first + start) * strides[1];
                const u32 in_sector = u64(places[0].data + channel) % 32 / VECTOR_BYTES;
                const bool swaps = PAIRED && in_sector > lane;
                UNROLL
                for (int i = 0; i < PLACES; i++) {
                    const Place place = swaps ? places[PLACES - 1 - i] : places[i];
                    const u32 vector = from + (i ^ swaps) * APART * VECTOR_BYTES;
                    const int lines = place.phases > 0 ? end : 0;
                    Element *to = place.data + channel;
#pragma unroll 8
                    for (int line = start; line < count; line += APART_LINES) {
                        move_vector(to,
                                    vector + (DOWN > 8 && line >= end ? -down : line) * PIXEL_PITCH,
                                    line < lines);
                        to = opaque(to + APART_LINES * strides[1]);
                    }
                }
            }
            if constexpr (HAS_MOMENTS)
                add_moments(moments, first, scratch + warp_row * 2, PIXEL_PITCH, present);
        }
    }

  public:
    INLINE Writer(const Params &p, const WorkTile &work, SubtileAcc acc, int consumer,
                  TileMoments &moments)
        : p(p), work(work), acc(acc), consumer(consumer), moments(moments)
    {
        if constexpr (HAS_MOMENTS) {
            static_assert(!HAS_MOMENTS || PHASES_IN_N == 1);
            i64 index[5];
            present =
                __ballot_sync(ALL_LANES, locate(p, work, warp_row + lane % 16, index)) & 0xFFFF;
        }
        if constexpr (HAS_ADDEND) {
            UNROLL
            for (int half = 0; half < 2; half++)
                addends[half] =
                    place_of(p, work, p.epilogue.addend, warp_row + half * 8 + lane / 4);
        }
    }

    INLINE void write() const
    {
        if constexpr (OUTPUT_FIRST)
            write_along_pixels();
        else
            write_along_channels();
    }
};

INLINE void write_subtile(const Params &p, const WorkTile &work, const float (*acc)[BLOCK_N / 2],
                          int consumer, TileMoments &moments)
{
    if constexpr (HAS_SCRATCH) {
        Writer(p, work, acc, consumer, moments).write();
    } else {
        const int row = opaque(threadIdx.x % WARPGROUP / WARP * 16 + lane_index() / 4);
        UNROLL
        for (int half = 0; half < 2; half++) {
            i64 index[5];
            const bool exists = locate(p, work, row + half * 8, index);
            UNROLL
            for (int phase = 0; phase < PHASES_IN_N; phase++, index[4]++)
                write_registers<BLOCK_N, (!OUTPUT_FIRST && OUTPUT_VECTOR > 1)>(
                    p.epilogue, index, p.channels, exists && index[4] < p.axes[2].result,
                    acc[phase], half);
        }
    }
}
