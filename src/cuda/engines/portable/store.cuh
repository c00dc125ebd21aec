// The work tiles of forward.cu, and their epilogue. Results leave straight from the registers: a
// warp's accumulators fill whole sectors in either layout.
#pragma once
#include "cuda/device/epilogue.cuh"
#include "cuda/engines/portable/load.cuh"

using Params = PortableForwardParams;

constexpr int PHASES_IN_N = phases_in_n(1) * phases_in_n(2) * phases_in_n(3);

// One serial phase of one box of output pixels, for one block of N.
struct WorkTile {
    int n_block, group;
    int serial_phases[3];
    u32 tiles[PIXEL_DIMS];

    INLINE WorkTile(const Params &p, u32 index)
    {
        n_block = take(index, p.n_blocks);
        UNROLL
        for (int axis = 2; axis >= 0; axis--)
            serial_phases[axis] = take<u32>(index, phases(1 + axis) / phases_in_n(1 + axis));
        group = GROUPED ? take(index, p.groups) : 0;
        UNROLL
        for (int dim = PIXEL_DIMS - 1; dim >= 0; dim--)
            tiles[dim] = is_unit(dim) ? 0 : take(index, p.tiles[dim]);
    }

    INLINE Index first_output(int dim) const
    {
        return Index(tiles[dim]) * box(dim);
    }

    INLINE const PortablePhase &phase(const Params &p, int axis) const
    {
        return p.serial_phases[axis][serial_phases[axis]];
    }

    INLINE int stages(const Params &p) const
    {
        int count = p.c_blocks;
        UNROLL
        for (int axis = 0; axis < 3; axis++)
            count *= is_looped(1 + axis) ? phase(p, axis).tap_blocks : 1;
        return count;
    }
};

// Where a row or a column lies in the result and the addend. An element lies at the sum of both.
struct Line {
    Index at[PIXEL_DIMS] = {};
    Unsigned out = 0, addend = 0;
    bool exists;

    INLINE void place(const Params &p, int dim, Index position)
    {
        at[dim] = position;
        out += position * Unsigned(p.epilogue.out.strides[dim + (dim > 0)]);
        addend += position * Unsigned(p.epilogue.addend.strides[dim + (dim > 0)]);
    }
};

struct Row : Line {
    INLINE void locate(const Params &p, const WorkTile &work, u32 number)
    {
        const Coord pixel = Coord::in_box(number);
        exists = BOX_PIXELS == WARPS * MMAS_M * FRAGMENT_M || number < BOX_PIXELS;
        UNROLL
        for (int dim = 0; dim < PIXEL_DIMS; dim++) {
            if (is_unit(dim))
                continue;
            const int start = phases(dim) > 1 ? work.phase(p, max(dim - 1, 0)).start : 0;
            place(p, dim, (work.first_output(dim) + pixel.at[dim]) * phases(dim) + start);
            exists &= phases_in_n(dim) > 1 || Unsigned(at[dim]) < Unsigned(p.sizes[dim]);
        }
    }
};

// Along N, channels and phases are numbered in the order of the result's memory.
struct Column : Line {
    int channel;

    INLINE Column(const Params &p, u32 number)
    {
        exists = number < p.channels.value * PHASES_IN_N;
        u32 phase = number;
        if constexpr (PHASES_IN_N > 1 && RESULT_CHANNELS_INNER) {
            channel = take(phase, p.channels);
        } else {
            phase = take<u32>(number, PHASES_IN_N);
            channel = number;
        }
        out = channel * Unsigned(p.epilogue.out.strides[1]);
        addend = channel * Unsigned(p.epilogue.addend.strides[1]);
        UNROLL
        for (int dim = PIXEL_DIMS - 1; dim > 0; dim--)
            place(p, dim, take<u32>(phase, phases_in_n(dim)));
    }

    INLINE bool meets(const Params &p, const Row &row) const
    {
        bool both = exists && row.exists;
        UNROLL
        for (int dim = 1; dim < PIXEL_DIMS; dim++)
            both &=
                phases_in_n(dim) == 1 || Unsigned(row.at[dim] + at[dim]) < Unsigned(p.sizes[dim]);
        return both;
    }
};

// With PAIRS, a thread's two neighbouring columns are one aligned store.
INLINE void store_work_tile(const Params &p, const WorkTile &work, Accumulators &acc)
{
    using Out = Choose<RESULT_TYPE == TYPE, Element, Real>::Type;
    struct alignas(2 * sizeof(Real)) Pair {
        Real values[2];
    };
    const EpilogueParams &result = p.epilogue;
    const Epilogue epilogue(result);
    const i64 first = work.group * p.channels.value;
    Out *const out = opaque(static_cast<Out *>(result.out.data) + first * result.out.strides[1]);
    const Out *const addend =
        static_cast<const Out *>(result.addend.data) + first * result.addend.strides[1];
    Row rows[ROWS];
    UNROLL
    for (int row = 0; row < ROWS; row++)
        rows[row].locate(p, work, opaque(block_row(row)));

    UNROLL
    for (int pair = 0; pair < BLOCK_N / 8; pair++) {
        const u32 number = work.n_block * BLOCK_N + block_column(pair);
        const Column columns[2] = {{p, number}, {p, number + 1}};
        Pair values[ROWS];
        UNROLL
        for (int i = 0; i < 2 * ROWS; i++) {
            const Column &column = columns[i / ROWS];
            const Row &row = rows[i % ROWS];
            const ChannelTerms terms =
                column.exists ? epilogue.terms(first + column.channel) : ChannelTerms{};
            const Real added = HAS_ADDEND && column.meets(p, row)
                                   ? load(addend, Index(row.addend + column.addend), RESULT_TYPE)
                                   : 0;
            values[i % ROWS].values[i / ROWS] =
                epilogue.apply(acc_at(acc, i % ROWS, pair, i / ROWS), terms, added);
        }
        UNROLL
        for (int i = 0; i < (PAIRS ? 1 : 2) * ROWS; i++) {
            const Column &column = columns[i / ROWS];
            const Row &row = rows[i % ROWS];
            Out *to = out + Index(row.out + column.out);
            if (column.meets(p, row) && PAIRS)
                *reinterpret_cast<Pair *>(to) = values[i];
            else if (column.meets(p, row))
                store(to, 0, values[i % ROWS].values[i / ROWS], RESULT_TYPE);
        }
    }
}
