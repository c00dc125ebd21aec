/* A tile's means and variances, in one pass about a pivot.
 *
 * The pivot is the mean of at least 1 / PIVOT_SHARE as many elements of the same set: of the
 * earlier tiles, or else of this one's start. Whatever the data, the squares about it then add up
 * to at most 1 + PIVOT_SHARE times those about the true mean. A constant set gives exact zeros. */
#include "cpu/engines/norm/rows.h"

enum {
    CHAINS = 4,        /* vectors that are added up side by side, to hide the adder's latency */
    SHORT_LANES = 512, /* the longest row that takes a single chain */
    SHORT_ROWS = LANES / 2,
};

/* For each key of a tile, the sums of x - pivot and of its square. */
typedef struct {
    _Alignas(Vector) Real pivot[KEYS];
    Real sum[KEYS], squares[KEYS];
} Deviations;

typedef struct {
    Vector sum, squares;
} Chain;

INLINE void extend(Chain *chain, Vector deviations)
{
    chain->sum += deviations;
    chain->squares = vec_fma(deviations, deviations, chain->squares);
}

static void deviate_row(Plane x, int row, int lanes, Deviations *of)
{
    const Real *from = row_of(x, row);
    const Vector pivot = vec_broadcast(of->pivot[row]);
    Chain chains[CHAINS] = {0};
    int i = 0;
    for (; i + CHAINS * LANES <= lanes; i += CHAINS * LANES) {
        UNROLL
        for (int c = 0; c < CHAINS; c++) {
            if (c * LANES % LINE_LANES == 0)
                prefetch(x, row, i + c * LANES);
            extend(&chains[c], deviation(from + (i + c * LANES), pivot, LANES));
        }
    }
    for (; i < lanes; i += LANES)
        extend(&chains[0], deviation(from + i, pivot, lanes_from(i, lanes)));
    of->sum[row] = add_lanes((chains[0].sum + chains[1].sum) + (chains[2].sum + chains[3].sum));
    of->squares[row] = add_lanes((chains[0].squares + chains[1].squares) +
                                 (chains[2].squares + chains[3].squares));
}

/* Short rows go side by side, and one transposition adds up the lanes of all their sums. */
INLINE void deviate_short_rows(Plane x, int first, int lanes, Deviations *of)
{
    Chain chains[SHORT_ROWS] = {0};
    Vector pivots[SHORT_ROWS];
    UNROLL
    for (int r = 0; r < SHORT_ROWS; r++)
        pivots[r] = vec_broadcast(of->pivot[first + r]);
    int i = 0;
    for (; i + LANES <= lanes; i += LANES) {
        UNROLL
        for (int r = 0; r < SHORT_ROWS; r++) {
            if (r * LANES % LINE_LANES == 0) /* the rows mostly follow each other */
                prefetch(x, first, SHORT_ROWS * i + r * LANES);
            extend(&chains[r], deviation(row_of(x, first + r) + i, pivots[r], LANES));
        }
    }
    Vector square[LANES];
    UNROLL
    for (int r = 0; r < SHORT_ROWS; r++) {
        if (i < lanes)
            extend(&chains[r], deviation(row_of(x, first + r) + i, pivots[r], lanes - i));
        square[r] = chains[r].sum;
        square[SHORT_ROWS + r] = chains[r].squares;
    }
    const Vector totals = add_lanes_of_each(square);
    memcpy(of->sum + first, &totals, sizeof totals / 2);
    memcpy(of->squares + first, (const Real *)&totals + SHORT_ROWS, sizeof totals / 2);
}

static void deviate_rows(int rows, int lanes, Plane x, Deviations *of)
{
    int row = 0;
    for (; row + SHORT_ROWS <= rows && lanes <= SHORT_LANES; row += SHORT_ROWS)
        deviate_short_rows(x, row, lanes, of);
    for (; row < rows; row++)
        deviate_row(x, row, lanes, of);
}

INLINE void deviate_column(Plane x, int first, int rows, int i, int count, Deviations *of)
{
    const Vector pivot = load(of->pivot + i, count);
    Chain chain = {0};
    UNROLL
    for (int row = 0; row < CHAINS; row++) {
        if (row < rows) {
            prefetch(x, first + row, i);
            extend(&chain, load(row_of(x, first + row) + i, count) - pivot);
        }
    }
    vec_store(of->sum + i, vec_load(of->sum + i) + chain.sum);
    vec_store(of->squares + i, vec_load(of->squares + i) + chain.squares);
}

INLINE void deviate_band(Plane x, int first, int rows, int lanes, Deviations *of)
{
    int i = 0;
    for (; i + LANES <= lanes; i += LANES)
        deviate_column(x, first, rows, i, LANES, of);
    if (i < lanes)
        deviate_column(x, first, rows, i, lanes - i, of);
}

static void deviate_lanes(int rows, int lanes, Plane x, Deviations *of)
{
    for (int i = 0; i < lanes; i += LANES) {
        vec_store(of->sum + i, vec_zero());
        vec_store(of->squares + i, vec_zero());
    }
    int row = 0;
    for (; row + CHAINS <= rows; row += CHAINS)
        deviate_band(x, row, CHAINS, lanes, of);
    if (row < rows)
        deviate_band(x, row, rows - row, lanes, of);
}

/* Takes the first `length` elements of each key. */
static void deviate(const Extent *extent, int length, Plane x, Deviations *of)
{
    if (extent->by_lane)
        deviate_lanes(length, extent->lanes, x, of);
    else
        deviate_rows(extent->rows, length, x, of);
}

static void add_tile(const Extent *extent, Plane x, int64_t before, bool centred, Moments *moments)
{
    const int keys = extent->by_lane ? extent->lanes : extent->rows;
    const int length = extent->by_lane ? extent->rows : extent->lanes;
    double *restrict mean = moments->mean + extent->key;
    double *restrict variance = moments->variance + extent->key;
    for (int k = 0; k < keys && before == 0; k++)
        mean[k] = variance[k] = 0;

    Deviations of;
    if (centred && before * PIVOT_SHARE < length) {
        const int start = pivot_length(length);
        const int64_t step = extent->by_lane ? 1 : x.pitch;
        for (int k = 0; k < keys; k++)
            of.pivot[k] = ((const Real *)x.data)[k * step];
        deviate(extent, start, x, &of);
        for (int k = 0; k < keys; k++)
            of.pivot[k] += of.sum[k] * (1 / (Real)start);
    } else {
        for (int k = 0; k < keys; k++)
            of.pivot[k] = (Real)mean[k];
    }
    deviate(extent, length, x, &of);

    const double each = 1 / (double)(before + length);
    const double earlier = (double)before * each;
    for (int k = 0; k < keys; k++) {
        const double gap = mean[k] - of.pivot[k];
        const double weighted = earlier * gap;
        const double shift = centred ? weighted + each * of.sum[k] : 0;
        const double spread =
            earlier * variance[k] + weighted * gap + each * of.squares[k] - shift * shift;
        mean[k] = of.pivot[k] + shift;
        variance[k] = spread < 0 ? 0 : spread;
    }
}

const NormMoments SIMD_NAME(fal_norm_moments) = {add_tile};
