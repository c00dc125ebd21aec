// The epilogue of forward.cu. The warps stage their accumulators in shared memory, as a box in the
// result's own order, and then the whole block stores the box by vectors. Both name the box's
// dimensions (channel, depth, height, width).
#pragma once
#include "cuda/device/epilogue.cuh"
#include "cuda/engines/tiled/mma.cuh"

constexpr bool FLOAT_RESULT = RESULT_TYPE == TYPE_FLOAT32;

// Results are rounded once, so they stay float32 until they have met the addend.
constexpr bool STAGE_FLOATS = HAS_ADDEND || FLOAT_RESULT;
constexpr int RESULT_BYTES = FLOAT_RESULT ? 4 : 2;

// The phases that lie side by side in the box.
constexpr int BOX_PHASES_D = BOX_D / S::D::OUTPUTS;
constexpr int BOX_PHASES_H = BOX_H / S::H::OUTPUTS;
constexpr int BOX_PHASES_W = BOX_W / S::W::OUTPUTS;

INLINE constexpr int pixel_offset(Coord pixel)
{
    return pixel.z * BOX_PHASES_D * PITCH_D + pixel.y * BOX_PHASES_H * PITCH_H +
           pixel.x * BOX_PHASES_W * PITCH_W;
}

constexpr int STAGED_ROW = IN_LINE ? 16 * BOX_PHASES_W * PITCH_W : BOX_PHASES_H * PITCH_H;

// Where one index along N lies in the box.
struct Column {
    int channel, offset; // in the box
    bool exists;
};

// Warps along N have bundles of their own, or divide the block's only bundle. With PHASES_IN_N, N
// is [phase][channel].
INLINE Column column_of(int warp_n, int bundle, u32 column)
{
    constexpr int PHASES = PHASES_IN_N ? PHASES_D * PHASES_H * PHASES_W : 1;
    constexpr int COLUMNS = (SHARED_BUNDLE ? WARPS_N : 1) * MMAS_N * 8;
    if constexpr (SHARED_BUNDLE)
        column += warp_n * MMAS_N * 8;
    const bool exists = COLUMNS == PHASES * BOX_BUNDLE || column < PHASES * BOX_BUNDLE;
    int channel = PHASES_IN_N ? take_small(column, BOX_BUNDLE) : column;
    if constexpr (!SHARED_BUNDLE)
        channel += (warp_n * BUNDLES + bundle) * BOX_BUNDLE;
    int offset = channel * PITCH_C;
    if constexpr (PHASES_IN_N) {
        offset += take_small(column, PHASES_W) * PITCH_W;
        offset += take_small(column, PHASES_H) * PITCH_H;
        offset += column * PITCH_D;
    }
    return {channel, offset, exists};
}

// The result's channels that a box holds.
struct Channels {
    int first, count;
};

struct Stager {
    const EpilogueParams &result;
    u32 box;
    int warp_n, first_strip;

    // Applies to one fragment along N all of the epilogue that comes before the staging.
    INLINE void apply_epilogue(BundleAccumulators &acc, int n, const Column (&columns)[2],
                               Channels channels) const
    {
        const Epilogue epilogue(result);
        UNROLL
        for (int i = 0; i < 2; i++) {
            const bool exists = columns[i].exists && columns[i].channel < channels.count;
            const ChannelTerms terms =
                exists ? epilogue.terms(channels.first + columns[i].channel) : ChannelTerms{};
            UNROLL
            for (int j = 0; j < 2 * MMAS_M; j++) {
                float &value = acc[j / 2][n][j % 2 * 2 + i];
                value = STAGE_FLOATS ? epilogue.scale_and_bias(value, terms)
                                     : epilogue.apply(value, terms, 0);
            }
        }
    }

    INLINE void stage_matrices(const BundleAccumulators &acc, int bundle, int n) const
    {
        const int lane = lane_index();
        const Column column = column_of(warp_n, bundle, n * 8 + (CHANNELS_INNER ? 0 : lane % 8));
        const int strip = first_strip + (CHANNELS_INNER ? lane % 16 : lane & 8);
        const u32 to =
            box + column.offset + pixel_offset(first_pixel_of(strip)) + lane / 16 * STAGED_ROW;
        UNROLL
        for (int m = 0; m < MMAS_M; m += 2) {
            Quad quad;
            UNROLL
            for (int i = 0; i < 4; i++) {
                const float *pair = acc[m + i / 2][n] + i % 2 * 2;
                quad.pairs[i] = narrow_pair(pair[0], pair[1]);
            }
            if constexpr (CHANNELS_INNER)
                stmatrix_x4(to + m * STAGED_ROW, quad);
            else
                stmatrix_x4_trans(to + m * STAGED_ROW, quad);
        }
    }

    INLINE void stage_pair(u32 pixel, const Column (&columns)[2], const float *pair) const
    {
        if constexpr (!STAGE_FLOATS && CHANNELS_INNER && BOX_BUNDLE % 2 == 0) {
            if (columns[0].exists)
                store_shared_word(pixel + columns[0].offset, narrow_pair(pair[0], pair[1]));
        } else {
            const u32 bits = narrow_pair(pair[0], pair[1]);
            UNROLL
            for (int i = 0; i < 2; i++) {
                if (columns[i].exists && STAGE_FLOATS)
                    store_shared_word(pixel + columns[i].offset, __float_as_uint(pair[i]));
                else if (columns[i].exists)
                    store_shared_half(pixel + columns[i].offset, bits >> 16 * i);
            }
        }
    }

    INLINE void stage(Accumulators &acc, Channels channels) const
    {
        const int lane = lane_index();
        const u32 pixels[2] = {box + pixel_offset(first_pixel_of(first_strip + lane / 4)),
                               box + pixel_offset(first_pixel_of(first_strip + lane / 4 + 8))};
        UNROLL
        for (int i = 0; i < BUNDLES * MMAS_N; i++) {
            const int bundle = i / MMAS_N, n = i % MMAS_N;
            const Column columns[2] = {column_of(warp_n, bundle, n * 8 + lane % 4 * 2),
                                       column_of(warp_n, bundle, n * 8 + lane % 4 * 2 + 1)};
            apply_epilogue(acc[bundle], n, columns, channels);
            if constexpr (STAGE_MATRICES) {
                stage_matrices(acc[bundle], bundle, n);
            } else {
                UNROLL
                for (int j = 0; j < 2 * MMAS_M; j++)
                    stage_pair(pixels[j % 2] + j / 2 * STAGED_ROW, columns,
                               acc[bundle][j / 2][n] + j % 2 * 2);
            }
        }
    }
};

// A few bytes, aligned for the widest instructions that can move them.
template <class Value, int COUNT>
struct alignas(sizeof(Value) * COUNT < 16 ? sizeof(Value) * COUNT : 16) Vector {
    Value values[COUNT];
};

template <class Value>
INLINE Vector<Value, VECTOR> load_staged(u32 address)
{
    return *static_cast<const Vector<Value, VECTOR> *>(__cvta_shared_to_generic(address));
}

// Where a box lies in a tensor of the result's shape.
struct BoxView {
    char *start;
    i64 pitches[4];

    INLINE BoxView(const View &view, int bytes, const i64 (&index)[5], const int (&steps)[4])
        : start(static_cast<char *>(view.data) + offset(view.strides, index) * bytes)
    {
        UNROLL
        for (int dim = 0; dim < 4; dim++)
            pitches[dim] = view.strides[1 + dim] * (steps[dim] * bytes);
        if constexpr (FLAT)
            pitches[3] = view.strides[1] * bytes;
    }
};

// With FLAT, channels and width are one dense dimension, which counts as the width.
constexpr int INNER = CHANNELS_INNER && !FLAT ? 0 : 3;
constexpr int CHANNEL_DIM = FLAT ? 3 : 0;

// The channels of a vector that starts `at` elements along CHANNEL_DIM.
struct VectorChannels {
    i64 first; // of the box
    u32 at;

    INLINE i64 of(int element) const
    {
        const u32 place = at + (CHANNELS_INNER || FLAT ? element : 0);
        return first + (FLAT ? place % BOX_C : place);
    }
};

INLINE void copy_vector_out(const EpilogueParams &result, u32 from, char *to, const char *addend,
                            i64 pitch, VectorChannels channels)
{
    if constexpr (!STAGE_FLOATS) {
        *reinterpret_cast<Vector<u16, VECTOR> *>(to) = load_staged<u16>(from);
    } else if constexpr (FLOAT_RESULT) {
        *reinterpret_cast<Vector<float, VECTOR> *>(to) = load_staged<float>(from);
    } else {
        const Epilogue epilogue(result);
        const Vector<float, VECTOR> acc = load_staged<float>(from);
        Vector<u16, VECTOR> bits;
        if constexpr (ADDEND_ALIKE)
            bits = *reinterpret_cast<const Vector<u16, VECTOR> *>(addend);
        UNROLL
        for (int i = 0; i < VECTOR; i++) {
            const u16 added =
                ADDEND_ALIKE ? bits.values[i] : *reinterpret_cast<const u16 *>(addend + i * pitch);
            const float weight = epilogue.activation_weight(channels.of(i));
            bits.values[i] = narrow(epilogue.add_and_activate(acc.values[i], widen(added), weight));
        }
        *reinterpret_cast<Vector<u16, VECTOR> *>(to) = bits;
    }
}

// `index` is that of the box's first element, and `counts` says how much of it is in the result.
// To spare index arithmetic, a thread moves REPEATS vectors at a time, spread along REPEATED.
INLINE void copy_box_out(const EpilogueParams &result, u32 box, const i64 (&index)[5],
                         const int (&steps)[4], const int (&counts)[4])
{
    constexpr int SIZES[4] = {FLAT ? 1 : BOX_C, BOX_D, BOX_H, FLAT ? BOX_W * BOX_C : BOX_W};
    constexpr int PITCHES[4] = {PITCH_C, PITCH_D, PITCH_H, FLAT ? PITCH_C : PITCH_W};
    constexpr int ITEMS = BOX_C * BOX_D * BOX_H * BOX_W / VECTOR / REPEATS;
    constexpr int APART = SIZES[REPEATED] / REPEATS;
    const int limits[4] = {counts[0], counts[1], counts[2], FLAT ? counts[3] * BOX_C : counts[3]};
    const BoxView out(result.out, RESULT_BYTES, index, steps);
    const BoxView addend(result.addend, 2, index, steps);
    NO_UNROLL
    for (u32 item = threadIdx.x; item < ITEMS; item += THREADS) {
        u32 rest = item, from = box;
        char *to = out.start;
        const char *added = addend.start;
        bool inside = true;
        int left = 0;
        VectorChannels channels = {index[1]};
        UNROLL
        for (int i = 0; i < 4; i++) {
            const int dim = INNER == 0 ? (4 - i) % 4 : 3 - i;
            const int unit = dim == INNER ? VECTOR : 1;
            const u32 at = take_small(rest, (dim == REPEATED ? APART : SIZES[dim]) / unit) * unit;
            from += at * PITCHES[dim];
            to += at * out.pitches[dim];
            added += at * addend.pitches[dim];
            if (dim == CHANNEL_DIM)
                channels.at = at;
            if (dim == REPEATED)
                left = limits[dim] - at;
            else
                inside &= int(at) < limits[dim];
        }
        if (!inside)
            left = 0;
        UNROLL
        for (int i = 0; i < REPEATS; i++) {
            if (i * APART < left)
                copy_vector_out(result, from + i * APART * PITCHES[REPEATED], to, added,
                                addend.pitches[INNER], channels);
            channels.at += REPEATED == CHANNEL_DIM ? APART : 0;
            to += APART * out.pitches[REPEATED];
            added += APART * addend.pitches[REPEATED];
        }
    }
}
