/* The GEMMs at Winograd's points. A piece of r taps has only the first r + 1 points of a local
 * transform. So where a stride's subfilters have two lengths, the last point has fewer of them. */
#include "cpu/stages/dense/worker.h"

int fal_piece_taps(const Tiling *tiling, const Block *block, int a, const int64_t phase[GRID])
{
    const int most = tiling->method.transforms[a].taps;
    if (!tiling->method.local || most == 1)
        return most;
    int64_t first = 0;
    if (phase) {
        const int64_t lands = landing(tiling, block, a, block->first[TAPS + a]) + phase[a];
        first = modulo(-lands, tiling->shape->axes[a].spacing);
    }
    return (int)min64(most, ceil_div(block->count[TAPS + a] - first, subfilter_count(tiling, a)));
}

bool fal_find_points(const Tiling *tiling, const Block *block, const int64_t phase[GRID],
                     int number, Points *points)
{
    for (int a = 0; a < GRID; a++) {
        points->first[a] = 0;
        points->count[a] =
            tiling->method.transforms[a].outputs + fal_piece_taps(tiling, block, a, phase) - 1;
        points->subfilters[a] = filter_length(tiling, a, block->count[TAPS + a]);
        if (!has_short_subfilters(tiling, a) || tiling->shape->axes[a].spacing > 1)
            continue;
        points->count[a]--;
        if (number % 2) {
            points->first[a] = points->count[a];
            points->count[a] = 1;
            points->subfilters[a] = long_subfilters(tiling, a);
        }
        number /= 2;
    }
    return number == 0;
}

void fal_multiply_points(const Worker *worker, const Block *block, const Points *points, Gemm gemm)
{
    const Tiling *tiling = worker->tiling;
    const Tile *tiles = tiling->tiles;
    const int64_t vectors_size = tiles[tiling->shape->writes_filter ? TARGET : FILTER].size;
    const int64_t acc_size = tiles[tiling->shape->writes_filter ? FILTER : TARGET].size;
    int64_t strides[GRID];
    for (int a = INNER, stride = 1; a >= 0; a--) {
        strides[a] = stride;
        stride *= point_count(tiling->method.transforms[a]);
    }
    gemm.n_vectors = (int)ceil_div(block->count[TARGET_CHANNELS], tiling->machine.lanes);
    const Gemm base = gemm;
    const int64_t first = index_offset(points->first, strides, GRID);
    int64_t index[GRID] = {0};
    do {
        const int64_t point = first + index_offset(index, strides, GRID);
        gemm.scalars = reals_at(worker, base.scalars, point * tiles[SOURCE].size);
        gemm.vectors = reals_at(worker, base.vectors, point * vectors_size);
        gemm.acc = reals_at(worker, base.acc, point * acc_size);
        microkernels(worker)->multiply(&gemm);
    } while (next_index(index, points->count, GRID));
}
