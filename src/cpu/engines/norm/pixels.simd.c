/* The backward pass of a plain layer or RMS norm with channels innermost.
 *
 * Without an activation, the gradient's sums need not wait for the statistics. So one sweep over a
 * band of pixels sums both about a pivot, and a second writes the input's gradient. Between them,
 * each lane of a vector holds one pixel of the band. */
#include "cpu/engines/norm/rows.h"

#include <tgmath.h>

enum { PAIR = 2 }; /* rows that share the loads of the weights, and the channels' sums */

/* Rows of a tile. */
typedef struct {
    int first, count;
} Band;

/* With d = x - pivot and g = output_grad * weight, the sums of d, d * d, g and g * d. */
enum { DEVIATIONS, SQUARES, GRADS, PRODUCTS, PIXEL_SUMS };

/* input_grad = g * inverse + normal * slope + offset, with normal = (x - mean) * inverse */
typedef struct {
    Vector mean, inverse, slope, offset;
} Gradient;

/* Takes `step` for each vector of a row, with a constant count for the whole ones. */
#define ALONG_ROW(step, lanes, ...)                                                                \
    do {                                                                                           \
        int i = 0;                                                                                 \
        for (; i + LANES <= (lanes); i += LANES)                                                   \
            step(i, LANES, __VA_ARGS__);                                                           \
        if (i < (lanes))                                                                           \
            step(i, (lanes)-i, __VA_ARGS__);                                                       \
    } while (0)

INLINE Vector find_pivots(Plane x, Band band, int lanes)
{
    const int length = pivot_length(lanes);
    Vector sums[LANES];
    UNROLL
    for (int r = 0; r < LANES; r++) {
        const Real *from = row_of(x, band.first + (r < band.count ? r : 0));
        sums[r] = load(from, lanes_from(0, length));
        for (int i = LANES; i < length; i += LANES)
            sums[r] += vec_load(from + i);
    }
    return add_lanes_of_each(sums) / (Real)length;
}

/* Asks for as many bytes of the next band as a step takes, since the rows mostly follow each other.
 */
INLINE void prefetch_rows(Plane plane, Band rows, int i)
{
    plane.ahead = (int64_t)((uint64_t)plane.pitch * VECTOR_BYTES);
    UNROLL
    for (int lane = 0; lane < rows.count * LANES; lane += LINE_LANES)
        prefetch(plane, rows.first, rows.count * i + lane);
}

INLINE void sum_vector(int i, int count, const WholePixels *pixels, Band rows, const Vector *pivots,
                       Vector sums[PAIR][PIXEL_SUMS])
{
    prefetch_rows(pixels->x, rows, i);
    prefetch_rows(pixels->output_grad, rows, i);
    const Vector weight = load((const Real *)pixels->weight + i, count);
    UNROLL
    for (int r = 0; r < rows.count; r++) {
        const int row = rows.first + r;

        const Vector d = deviation(row_of(pixels->x, row) + i, pivots[r], count);
        const Vector g = load(row_of(pixels->output_grad, row) + i, count) * weight;
        sums[r][DEVIATIONS] += d;
        sums[r][SQUARES] += d * d;
        sums[r][GRADS] += g;
        sums[r][PRODUCTS] += g * d;
    }
}

INLINE void sum_rows(const WholePixels *pixels, int lanes, Band rows, int in_band,
                     const Vector *pivot, Vector squares[PIXEL_SUMS][LANES])
{
    Vector pivots[PAIR];
    Vector sums[PAIR][PIXEL_SUMS] = {0};
    UNROLL
    for (int r = 0; r < rows.count; r++)
        pivots[r] = vec_broadcast((*pivot)[in_band + r]);
    ALONG_ROW(sum_vector, lanes, pixels, rows, pivots, sums);
    UNROLL
    for (int r = 0; r < rows.count; r++) {
        UNROLL
        for (int s = 0; s < PIXEL_SUMS; s++)
            squares[s][in_band + r] = sums[r][s];
    }
}

INLINE Gradient find_gradient(const WholePixels *pixels, int lanes, Band band)
{
    const Vector pivot = pixels->centred ? find_pivots(pixels->x, band, lanes) : vec_zero();
    Vector squares[PIXEL_SUMS][LANES];
    if (band.count < LANES)
        memset(squares, 0, sizeof squares);
    int r = 0;
    for (; r + PAIR <= band.count; r += PAIR)
        sum_rows(pixels, lanes, (Band){band.first + r, PAIR}, r, &pivot, squares);
    if (r < band.count)
        sum_rows(pixels, lanes, (Band){band.first + r, 1}, r, &pivot, squares);

    Vector means[PIXEL_SUMS];
    for (int s = 0; s < PIXEL_SUMS; s++)
        means[s] = add_lanes_of_each(squares[s]) / (Real)lanes;
    if (!pixels->centred)
        means[DEVIATIONS] = means[GRADS] = vec_zero();
    const Vector shift = means[DEVIATIONS];
    const Vector spread = means[SQUARES] - shift * shift;
    Vector root = vec_if_less(spread, vec_zero(), vec_zero(), spread) + (Real)pixels->epsilon;
    for (int i = 0; i < LANES; i++)
        root[i] = sqrt(root[i]);
    const Vector inverse = 1 / root;
    const Vector slope = (shift * means[GRADS] - means[PRODUCTS]) * inverse * inverse;
    return (Gradient){pivot + shift, inverse, slope, -means[GRADS] * inverse};
}

INLINE void write_vector(int i, int count, const WholePixels *pixels, Band rows,
                         const Gradient of[PAIR], Terms **terms)
{

    prefetch_rows(pixels->input_grad, rows, i);
    const Vector weight = load((const Real *)pixels->weight + i, count);
    Terms *sums = (*terms)++;
    Vector results[PAIR];
    UNROLL
    for (int r = 0; r < rows.count; r++) {
        const int row = rows.first + r;

        const Vector normal =
            (load(row_of(pixels->x, row) + i, count) - of[r].mean) * of[r].inverse;
        const Vector grad = load(row_of(pixels->output_grad, row) + i, count);
        sums->of[SUM_GRAD] += grad;
        sums->of[SUM_PRODUCT] += grad * normal;
        results[r] =
            vec_fma(grad * weight, of[r].inverse, vec_fma(normal, of[r].slope, of[r].offset));
    }
    UNROLL
    for (int r = 0; r < rows.count; r++)
        vec_store_as(REAL_TYPE, row_of(pixels->input_grad, rows.first + r), i, results[r], count);
}

INLINE void write_rows(const WholePixels *pixels, int lanes, Band rows, int in_band,
                       const Gradient *gradient, Terms *terms)
{
    Gradient of[PAIR];
    UNROLL
    for (int r = 0; r < rows.count; r++) {
        const int lane = in_band + r;
        of[r] =
            (Gradient){vec_broadcast(gradient->mean[lane]), vec_broadcast(gradient->inverse[lane]),
                       vec_broadcast(gradient->slope[lane]), vec_broadcast(gradient->offset[lane])};
    }
    ALONG_ROW(write_vector, lanes, pixels, rows, of, &terms);
}

static void backward(const Extent *extent, const WholePixels *given)
{
    const WholePixels pixels = *given; /* which no store can then change */
    const int lanes = extent->lanes;
    Terms terms[KEYS / LANES];
    memset(terms, 0, (size_t)ceil_div(lanes, LANES) * sizeof *terms);
    for (int first = 0; first < extent->rows; first += LANES) {
        const Band band = {first, lanes_from(first, extent->rows)};
        const Gradient gradient = find_gradient(&pixels, lanes, band);
        int r = 0;
        for (; r + PAIR <= band.count; r += PAIR)
            write_rows(&pixels, lanes, (Band){first + r, PAIR}, r, &gradient, terms);
        if (r < band.count)
            write_rows(&pixels, lanes, (Band){first + r, 1}, r, &gradient, terms);
    }
    add_lane_terms(terms, lanes, pixels.sums, 0);
}

const NormPixels SIMD_NAME(fal_norm_pixels) = {backward};
