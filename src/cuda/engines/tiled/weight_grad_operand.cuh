// A or B of weight_grad.cu in shared memory, as a matrix whose rows are (tap, channel) and whose
// columns are K. An octet is 8 neighbouring pixels along the width. The K of one MMA is two octets
// that lie half a tile apart, along the axis HALVED.
#pragma once
#include "cuda/engines/tiled/lines.cuh"
#include "cuda/engines/tiled/weight_grad_params.h"

// Half a tile, along each axis: in planes, rows and octets.
constexpr int PLANES = TILE_D / (HALVED == 0 ? 2 : 1);
constexpr int ROWS = TILE_H / (HALVED == 1 ? 2 : 1);
constexpr int OCTETS = TILE_W / 8 / (HALVED == 2 ? 2 : 1);

struct Row {
    int tap[3];
    int channel;
};

template <class T, int FORM, int WARP_TAPS>
struct Operand {
    using D = typename T::D;
    using H = typename T::H;
    using W = typename T::W;
    static constexpr bool CELLS = FORM == FORM_CELLS;
    static constexpr int CHANNELS = CELLS ? T::BUNDLE_CELLS * CELL : T::BUNDLE_CHANNELS;
    static constexpr int HEIGHT_TAPS = H::TAPS / WARP_TAPS;
    static constexpr int ROW_COUNT = D::TAPS * HEIGHT_TAPS * W::TAPS * CHANNELS;

    static INLINE constexpr bool asynchronous()
    {
        if constexpr (CELLS)
            return T::LOAD == LOAD_CELLS;
        else
            return T::Lines::VECTOR > 1;
    }

    template <int THREADS>
    static INLINE void load(u32 tile, const TileTensor &tensor, const Corner<T> &corner)
    {
        const u32 thread = opaque(threadIdx.x);
        if constexpr (CELLS)
            load_tile<T, THREADS>(tile, tensor, corner, thread);
        else
            load_lines<T, THREADS>(tile, tensor, corner, thread);
    }

    // Under a stride, 8 lines would meet in the same banks. With the taps innermost, 8 rows lie in
    // only a few lines. In FORM_WORDS, 8 channels have their width taps one after the other.
    static INLINE Row row(u32 number)
    {
        constexpr bool TAPS_INNER = FORM == FORM_GATHERED && W::STEP > 1 && offset(1, 0, 0, 0) > 2;
        Row row;
        constexpr int INSIDE = FORM == FORM_WORDS ? 8 : TAPS_INNER ? 1 : CHANNELS;
        row.channel = take<u32>(number, INSIDE);
        row.tap[2] = take<u32>(number, W::TAPS);
        row.channel += take<u32>(number, CHANNELS / INSIDE) * INSIDE;
        row.tap[1] = take<u32>(number, HEIGHT_TAPS);
        row.tap[0] = number;
        return row;
    }

    // The offset in bytes of so many channels, slots of the depth and height, and outputs.
    static INLINE constexpr int offset(int channel, int z, int y, int x)
    {
        if constexpr (CELLS) {
            return cell_offset<T>(channel / CELL, z, y, x);
        } else {
            using L = typename T::Lines;
            return channel * L::CHANNEL_PITCH + (z * H::SLOTS + y) * L::ROW_PITCH +
                   x * (2 * W::STEP * L::PIXEL);
        }
    }

    static INLINE constexpr int other_octet()
    {
        return offset(0, HALVED == 0 ? PLANES : 0, HALVED == 1 ? ROWS : 0,
                      HALVED == 2 ? 8 * OCTETS : 0);
    }

    // This lane's address for reading 8 rows from `first` on. Only ldmatrix has a choice of
    // `octet`.
    static INLINE u32 locate(int bundle, int first, int octet)
    {
        const int lane = lane_index();
        const int number = first + (CELLS ? 0 : FORM == FORM_LINES ? lane % 8 : lane / 4);
        const Row at = row(min(number, ROW_COUNT - 1));
        const u32 line = offset(bundle * CHANNELS + at.channel, tap_slot<D>(at.tap[0]),
                                tap_slot<H>(at.tap[1]), 0);
        if constexpr (CELLS) {
            return line + offset(0, 0, 0, tap_slot<W>(at.tap[2]) + lane % 8) +
                   octet * other_octet();
        } else if constexpr (FORM == FORM_WORDS) {
            return line + offset(0, 0, 0, lane % 4 * 2);
        } else {
            const u32 tap = line + 2 * (T::Lines::LEAD + at.tap[2] * W::SPACING * T::Lines::PIXEL);
            return tap +
                   (FORM == FORM_LINES ? octet * other_octet() : offset(0, 0, 0, lane % 4 * 2));
        }
    }

    static INLINE u32 gather(u32 address)
    {
        return pick_pair(load_shared_half(address), load_shared_half(address + offset(0, 0, 0, 1)),
                         0);
    }

    // Two neighbouring outputs' elements at a width tap. These are plain loads, so that the
    // compiler makes one of those that taps have in common.
    static INLINE u32 pick(u32 address, int tap)
    {
        const u32 *words = static_cast<const u32 *>(__cvta_shared_to_generic(address));
        const int low = T::Lines::LEAD + tap * W::SPACING, high = low + W::STEP;
        return low / 2 == high / 2 ? words[low / 2]
                                   : pick_pair(words[low / 2], words[high / 2], low % 2, high % 2);
    }

    // This lane's addresses for a warp's m-th fragment of 16 rows.
    struct Fragment16 {
        static constexpr bool BY_HALVES = FORM == FORM_WORDS || FORM == FORM_GATHERED;
        u32 halves[2];

        static INLINE constexpr int tap_of(int m, int half)
        {
            return FORM == FORM_WORDS ? (2 * m + half) % W::TAPS : 0;
        }

        INLINE void find(int bundle, int first, int m)
        {
            UNROLL
            for (int i = 0; i <= BY_HALVES; i++) {
                const int upper = BY_HALVES ? 8 * (i - tap_of(m, i)) : lane_index() & 8;
                halves[i] = locate(bundle, first + 16 * m + upper, lane_index() / 16);
            }
        }

        INLINE Quad read(u32 base, int m) const
        {
            if constexpr (BY_HALVES) {
                Quad quad;
                UNROLL
                for (int i = 0; i < 4; i++) {
                    const u32 address = base + halves[i % 2] + i / 2 * other_octet();
                    quad.pairs[i] =
                        FORM == FORM_WORDS ? pick(address, tap_of(m, i % 2)) : gather(address);
                }
                return quad;
            } else {
                return CELLS ? ldmatrix_x4_trans(base + halves[0]) : ldmatrix_x4(base + halves[0]);
            }
        }
    };

    static INLINE u32 find_eight(int bundle, int first)
    {
        return locate(bundle, first, lane_index() / 8 % 2);
    }

    static INLINE Duo read_eight(u32 address)
    {
        if constexpr (FORM == FORM_GATHERED)
            return {{gather(address), gather(address + other_octet())}};
        else
            return CELLS ? ldmatrix_x2_trans(address) : ldmatrix_x2(address);
    }
};
