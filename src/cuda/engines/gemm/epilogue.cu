// Applies the epilogue to the accumulators that cuBLAS left in the workspace; tiles.cuh has the
// tiling. An element adds up its split-K partials or, with COL2IM, gathers its terms from all
// windows that hold it, which needs no atomics. Neighbouring threads write neighbouring elements of
// the result.
#include "cuda/device/epilogue.cuh"
#include "cuda/device/vector.cuh"
#include "cuda/engines/gemm/tiles.cuh"

// A result that has nothing to apply or to add up is already ROUNDED, and is only copied.
using Staged = Choose<ROUNDED, Element, Real>::Type;
constexpr int RESULT_RUN = VECTOR_BYTES / sizeof(Staged);

// Several rows' loads are in flight before the first store waits for one.
constexpr int AHEAD = COL2IM ? 1 : 4;

template <int AXIS>
INLINE Real col2im(const Move &move, const Staged *sums, const Position (&positions)[3])
{
    if constexpr (AXIS == 3) {
        return widen(__ldg(sums));
    } else {
        const MoveAxis *axis = &move.axes[AXIS];
        Windows windows = windows_of(axis, move.padding_mode, positions[AXIS]);
        Real sum = 0;
        for (i64 offset; next_window(axis, move.padding_mode, &windows, &offset);)
            sum += col2im<AXIS + 1>(move, sums + offset, positions);
        return sum;
    }
}

INLINE Real add_partials(const Move &move, const Staged *sums)
{
    Real sum = widen(__ldg(sums));
#pragma unroll 8
    for (int split = 1; split < int(move.splits); split++)
        sum += widen(__ldg(sums + split * move.split_step));
    return sum;
}

INLINE void write(const EpilogueParams &result, const Coords &inner, const Coords &outer, Real sum)
{
    const auto at = [&](int coord) { return inner.at[coord] + outer.at[coord]; };
    const Epilogue epilogue(result);
    epilogue.store_at(at(AT_TENSOR), epilogue.apply(sum, epilogue.terms(at(AT_CHANNEL)),
                                                    epilogue.addend_at(at(AT_ADDEND))));
}

// For results without splits, an addend or an activation.
template <int RUN = RESULT_RUN>
INLINE void write_runs(const GemmEpilogueParams &p, const Tile &tile, const Coords &inner,
                       const Coords *rows)
{
    if constexpr (RUN > 1)
        if (p.run < RUN)
            return write_runs<RUN / 2>(p, tile, inner, rows);
    struct alignas(RUN * sizeof(Staged)) Run {
        Staged sums[RUN];
    };
    const Epilogue epilogue(p.epilogue);
    const i64 next_channel = p.move.inner.steps[0].at[AT_CHANNEL] / RUN;
    const Staged *matrix = static_cast<const Staged *>(p.matrix) + inner.at[AT_MATRIX];
    Element *out = static_cast<Element *>(p.epilogue.out.data) + inner.at[AT_TENSOR];
    for (u32 first = tile.first_row; first < tile.rows; first += AHEAD * tile.row_step) {
        Run runs[AHEAD];
        UNROLL
        for (int i = 0; i < AHEAD; i++)
            if (const u32 row = first + i * tile.row_step; row < tile.rows)
                runs[i] = *reinterpret_cast<const Run *>(matrix + rows[row].at[AT_MATRIX]);
        UNROLL
        for (int i = 0; i < AHEAD; i++) {
            const u32 row = first + i * tile.row_step;
            if (row >= tile.rows)
                break;
            const Coords &outer = rows[row];
            if constexpr (ROUNDED) {
                *reinterpret_cast<Run *>(out + outer.at[AT_TENSOR]) = runs[i];
            } else {
                const i64 channel = inner.at[AT_CHANNEL] + outer.at[AT_CHANNEL];
                Real values[RUN];
                UNROLL
                for (int e = 0; e < RUN; e++)
                    values[e] = epilogue.scale_and_bias(runs[i].sums[e],
                                                        epilogue.terms(channel + e * next_channel));
                Vector<RUN>(values).store(out + outer.at[AT_TENSOR], true);
            }
        }
    }
}

extern "C" __global__ void __launch_bounds__(MOVE_THREADS, WIDE     ? 2
                                                           : COL2IM ? 4
                                                                    : 6)
    fal_gemm_epilogue(const __grid_constant__ GemmEpilogueParams p)
{
    __shared__ Coords rows[MOVE_THREADS];
    const Tile tile =
        open_tile(p.move, p.tiling, [&](u32 row, const Coords &coords) { rows[row] = coords; });
    if (tile.inner >= p.move.inner.total)
        return;
    const Coords inner = coords_of(&p.move.inner, tile.inner);
    if constexpr (IS_16_BIT && !COL2IM)
        if (p.run)
            return write_runs(p, tile, inner, rows);

    const auto sum_of = [&](const Coords &outer) {
        const auto at = [&](int coord) { return inner.at[coord] + outer.at[coord]; };
        const Staged *sums = static_cast<const Staged *>(p.matrix) + at(AT_MATRIX);
        if constexpr (COL2IM)
            return col2im<0>(
                p.move, sums,
                {Position(at(AT_AXIS)), Position(at(AT_AXIS + 1)), Position(at(AT_AXIS + 2))});
        else
            return add_partials(p.move, sums);
    };

    for (u32 first = tile.first_row; first < tile.rows; first += AHEAD * tile.row_step) {
        Real sums[AHEAD];
        UNROLL
        for (int i = 0; i < AHEAD; i++) {
            const u32 row = first + i * tile.row_step;
            sums[i] = row < tile.rows ? sum_of(rows[row]) : 0;
        }
        UNROLL
        for (int i = 0; i < AHEAD; i++) {
            const u32 row = first + i * tile.row_step;
            if (row < tile.rows)
                write(p.epilogue, inner, rows[row], sums[i]);
        }
    }
}
