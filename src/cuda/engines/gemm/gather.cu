// im2col: copies windows of a tensor into dense matrices; tiles.cuh has the tiling. Neighbouring
// threads write neighbouring runs of a matrix's row. A run is one vector of the tensor, or else
// several narrower units.
#include "cuda/engines/gemm/tiles.cuh"

struct Origin {
    i64 tensor;
    Position positions[3];
};

struct Row {
    Origin origin;
    i64 matrix;
};

INLINE Origin origin_of(const Coords &coords)
{
    return {coords.at[AT_TENSOR],
            {Position(coords.at[AT_AXIS]), Position(coords.at[AT_AXIS + 1]),
             Position(coords.at[AT_AXIS + 2])}};
}

template <class Unit>
INLINE Unit fetch(const GemmGatherParams &p, const Origin &inner, const Origin &outer, bool inside)
{
    using Unsigned = Choose<WIDE, u64, u32>::Type;
    i64 offset = inner.tensor + outer.tensor;
    UNROLL
    for (int a = 0; a < 3; a++) {
        const Position position = inner.positions[a] + outer.positions[a];
        if constexpr (ZEROS)
            inside &= Unsigned(position) < Unsigned(p.move.axes[a].input);
        else
            offset += padding_shift(&p.move.axes[a], p.move.padding_mode, position);
    }
    const Element *address = static_cast<const Element *>(p.tensor) + offset;
    return inside ? __ldg(reinterpret_cast<const Unit *>(address)) : Unit{};
}

// A row's padding gets zeros.
template <class Unit>
INLINE void copy_rows(const GemmGatherParams &p, const Tile &tile, const Row *rows)
{
    constexpr int FITTING = VECTOR_BYTES / sizeof(Unit);
    constexpr int RUN = FITTING < GATHER_RUN ? FITTING : GATHER_RUN;
    struct alignas(RUN * sizeof(Unit)) Run {
        Unit units[RUN];
    };
    if (tile.inner >= p.runs)
        return;
    Origin inner[RUN];
    UNROLL
    for (int i = 0; i < RUN; i++)
        inner[i] =
            origin_of(coords_of(&p.move.inner, min(tile.inner * RUN + i, p.move.inner.total - 1)));

#pragma unroll(ZEROS ? 4 : 1)
    for (u32 row = tile.first_row; row < tile.rows; row += tile.row_step) {
        const Row outer = rows[row];
        Run run;
        UNROLL
        for (int i = 0; i < RUN; i++)
            run.units[i] =
                fetch<Unit>(p, inner[i], outer.origin, tile.inner * RUN + i < p.move.inner.total);
        reinterpret_cast<Run *>(static_cast<Element *>(p.matrix) + outer.matrix)[tile.inner] = run;
    }
}

extern "C" __global__ void __launch_bounds__(MOVE_THREADS)
    fal_gemm_gather(const __grid_constant__ GemmGatherParams p)
{
    __shared__ Row rows[MOVE_THREADS];
    const Tile tile = open_tile(p.move, p.tiling, [&](u32 row, const Coords &coords) {
        rows[row] = {origin_of(coords), coords.at[AT_MATRIX]};
    });
    if (p.unit_bytes == 16)
        copy_rows<uint4>(p, tile, rows);
    else if (p.unit_bytes == 8)
        copy_rows<uint2>(p, tile, rows);
    else if (ELEMENT_BYTES <= 4 && p.unit_bytes == 4)
        copy_rows<u32>(p, tile, rows);
    else if (IS_16_BIT)
        copy_rows<u16>(p, tile, rows);
}
