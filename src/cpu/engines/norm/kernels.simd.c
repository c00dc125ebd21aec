/* The inlined functions take the activation and `by_lane` as constants, so that each pair gets a
 * loop of its own. All go through a tile in the order of its memory. */
#include "cpu/engines/norm/kernels.h"

#include "base/integers.h"
#include "cpu/simd/activation.h"

enum {
    KEYS = sizeof(Reals) / sizeof(Real),
    CHAINS = 4, /* vectors that the moments add up side by side, to hide the adder's latency */
};

INLINE Vector load(const Real *from, int count)
{
    return vec_load_as(REAL_TYPE, from, 0, count);
}

INLINE Real *row_of(Plane plane, int row)
{
    return plane.data ? (Real *)plane.data + row * plane.pitch : NULL;
}

INLINE Real add_lanes(Vector values)
{
    typedef Real Quarter __attribute__((vector_size(16)));
    union {
        Vector whole;
        Quarter parts[VECTOR_BYTES / 16];
    } split = {values};
    Quarter sum = split.parts[0];
    UNROLL
    for (int i = 1; i < VECTOR_BYTES / 16; i++)
        sum += split.parts[i];
#ifdef SIMD_DOUBLE
    return sum[0] + sum[1];
#else
    sum += (Quarter){sum[2], sum[3], sum[2], sum[3]};
    return sum[0] + sum[1];
#endif
}

/* x - mean in the first `count` lanes, and 0 in the others. */
INLINE Vector deviation(const Real *x, Vector mean, int count)
{
    static const LaneNumber window[32] = {-1, -1, -1, -1, -1, -1, -1, -1,
                                          -1, -1, -1, -1, -1, -1, -1, -1};
    const Vector all = load(x, count) - mean;
    if (count == LANES)
        return all;
    return (Vector)((LaneNumbers)all & (LaneNumbers)vec_load((const Real *)window + 16 - count));
}

/* ---- Moments --------------------------------------------------------------------------------- */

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

static void deviate_rows(int rows, int lanes, Plane x, Deviations *of)
{
    for (int row = 0; row < rows; row++) {
        const Real *from = row_of(x, row);
        const Vector pivot = vec_broadcast(of->pivot[row]);
        Chain chains[CHAINS] = {0};
        int i = 0;
        for (; i + CHAINS * LANES <= lanes; i += CHAINS * LANES) {
            UNROLL
            for (int64_t c = 0; c < CHAINS; c++)
                extend(&chains[c], deviation(from + i + c * LANES, pivot, LANES));
        }
        for (; i + LANES <= lanes; i += LANES)
            extend(&chains[0], deviation(from + i, pivot, LANES));
        if (i < lanes)
            extend(&chains[1], deviation(from + i, pivot, lanes - i));
        of->sum[row] = add_lanes((chains[0].sum + chains[1].sum) + (chains[2].sum + chains[3].sum));
        of->squares[row] = add_lanes((chains[0].squares + chains[1].squares) +
                                     (chains[2].squares + chains[3].squares));
    }
}

INLINE void deviate_column(const Real *from, int64_t pitch, int rows, int i, int count,
                           Deviations *of)
{
    const Vector pivot = load(of->pivot + i, count);
    Chain chain = {0};
    UNROLL
    for (int row = 0; row < CHAINS; row++)
        if (row < rows)
            extend(&chain, load(from + row * pitch + i, count) - pivot);
    vec_store(of->sum + i, vec_load(of->sum + i) + chain.sum);
    vec_store(of->squares + i, vec_load(of->squares + i) + chain.squares);
}

INLINE void deviate_band(const Real *from, int64_t pitch, int rows, int lanes, Deviations *of)
{
    int i = 0;
    for (; i + LANES <= lanes; i += LANES)
        deviate_column(from, pitch, rows, i, LANES, of);
    if (i < lanes)
        deviate_column(from, pitch, rows, i, lanes - i, of);
}

static void deviate_lanes(int rows, int lanes, Plane x, Deviations *of)
{
    for (int i = 0; i < lanes; i += LANES) {
        vec_store(of->sum + i, vec_zero());
        vec_store(of->squares + i, vec_zero());
    }
    int row = 0;
    for (; row + CHAINS <= rows; row += CHAINS)
        deviate_band(row_of(x, row), x.pitch, CHAINS, lanes, of);
    if (row < rows)
        deviate_band(row_of(x, row), x.pitch, rows - row, lanes, of);
}

/* Takes the first `length` elements of each key. */
static void deviate(const Extent *extent, int length, Plane x, Deviations *of)
{
    if (extent->by_lane)
        deviate_lanes(length, extent->lanes, x, of);
    else
        deviate_rows(extent->rows, length, x, of);
}

/* One pass sums about a pivot, which is the mean of at least a quarter as many elements of the same
 * set: of the earlier tiles, or else of this one's start. The squares about it are then at most
 * five times those about the true mean, whatever the data, so the variance cancels no digits. */
static void moments(const Extent *extent, Plane x, int64_t before, bool centred, Moments *moments)
{
    const int keys = extent->by_lane ? extent->lanes : extent->rows;
    const int length = extent->by_lane ? extent->rows : extent->lanes;
    double *restrict mean = moments->mean + extent->key;
    double *restrict variance = moments->variance + extent->key;
    for (int k = 0; k < keys && before == 0; k++)
        mean[k] = variance[k] = 0;

    Deviations of;
    if (centred && before < length / 4 + 1) {
        const int start = (int)min64(length, round_up(length / 4 + 1, LANES));
        const int64_t step = extent->by_lane ? 1 : x.pitch;
        for (int k = 0; k < keys; k++)
            of.pivot[k] = ((const Real *)x.data)[k * step];
        deviate(extent, start, x, &of);
        for (int k = 0; k < keys; k++)
            of.pivot[k] += of.sum[k] / (Real)start;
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

/* ---- Pointwise steps ------------------------------------------------------------------------- */

typedef struct {
    Vector mean, scale, shift, parameter;
} Coefficients;

INLINE Vector fetch(const Reals *reals, bool by_lane, int key, int count)
{
    const Real *from = (const Real *)reals + key;
    return by_lane ? load(from, count) : vec_broadcast(*from);
}

INLINE Coefficients coefficients(const Affine *affine, bool by_lane, int key, int count)
{
    return (Coefficients){
        fetch(affine->mean, by_lane, key, count), fetch(affine->scale, by_lane, key, count),
        fetch(affine->shift, by_lane, key, count), fetch(affine->parameter, by_lane, key, count)};
}

/* One row of each plane. */
typedef struct {
    const Real *x, *addend, *output_grad;
    Real *result, *grad;
} Row;

INLINE void activate_vector(fal_activation activation, bool combines, Row row, Coefficients of,
                            int i, int count)
{
    Vector z = vec_fma(load(row.x + i, count) - of.mean, of.scale, of.shift);
    if (combines)
        z = vec_fma(load(row.addend + i, count), of.parameter, z);
    else if (row.addend)
        z += load(row.addend + i, count);
    vec_store_as(REAL_TYPE, row.result, i, vec_activate(z, activation, of.parameter), count);
}

INLINE void activate_rows(fal_activation activation, bool by_lane, bool combines,
                          const Extent extent, const Affine affine, Plane result)
{
    for (int r = 0; r < extent.rows; r++) {
        const Row row = {row_of(affine.x, r), row_of(affine.addend, r),
                         .result = row_of(result, r)};
        Coefficients of = coefficients(&affine, false, extent.key + (by_lane ? 0 : r), LANES);
        int i = 0;
        for (; i + LANES <= extent.lanes; i += LANES) {
            if (by_lane)
                of = coefficients(&affine, true, extent.key + i, LANES);
            activate_vector(activation, combines, row, of, i, LANES);
        }
        if (i < extent.lanes) {
            if (by_lane)
                of = coefficients(&affine, true, extent.key + i, extent.lanes - i);
            activate_vector(activation, combines, row, of, i, extent.lanes - i);
        }
    }
}

typedef struct {
    Vector of[SUMS];
} Terms;

INLINE void derive_vector(fal_activation activation, Row row, Coefficients of, int i, int count,
                          Terms *sums)
{
    const Vector centred = deviation(row.x + i, of.mean, count);
    Vector z = vec_fma(centred, of.scale, of.shift);
    if (activation && row.addend)
        z += load(row.addend + i, count);
    const Vector output_grad = load(row.output_grad + i, count);
    const Vector grad = vec_activation_grad(z, activation, of.parameter, output_grad);
    sums->of[SUM_GRAD] += grad;
    sums->of[SUM_PRODUCT] += grad * centred;
    if (activation == FAL_ACTIVATION_PRELU || activation == FAL_ACTIVATION_SNAKE)
        sums->of[SUM_PARAMETER] +=
            vec_activation_weight_grad(z, activation, of.parameter, output_grad);
    if (row.grad)
        vec_store_as(REAL_TYPE, row.grad, i, grad, count);
    if (row.result)
        vec_store_as(REAL_TYPE, row.result, i, grad * of.scale, count);
}

INLINE void derive_row(fal_activation activation, bool by_lane, const Extent *extent,
                       const Affine *affine, Row row, int key, Terms *sums)
{
    Coefficients of = coefficients(affine, false, key, LANES);
    int i = 0;
    for (; i + LANES <= extent->lanes; i += LANES) {
        if (by_lane)
            of = coefficients(affine, true, key + i, LANES);
        derive_vector(activation, row, of, i, LANES, by_lane ? sums++ : sums);
    }
    if (i < extent->lanes) {
        if (by_lane)
            of = coefficients(affine, true, key + i, extent->lanes - i);
        derive_vector(activation, row, of, i, extent->lanes - i, sums);
    }
}

INLINE Row derivative_row(const Affine *affine, const Derivative *derivative, int r)
{
    return (Row){row_of(affine->x, r), row_of(affine->addend, r),
                 row_of(derivative->output_grad, r), row_of(derivative->scaled, r),
                 row_of(derivative->grad, r)};
}

static void add_terms(const Terms *terms, const Extent *extent, const Sums *sums)
{
    for (int s = 0; s < SUMS; s++) {
        if (!sums->of[s])
            continue;
        double *restrict to = sums->of[s] + extent->key;
        int i = 0;
        for (; i + LANES <= extent->lanes; i += LANES)
            for (int lane = 0; lane < LANES; lane++)
                to[i + lane] += ((const Real *)&terms[i / LANES].of[s])[lane];
        for (; i < extent->lanes; i++)
            to[i] += terms[i / LANES].of[s][i % LANES];
    }
}

INLINE void derive_rows(fal_activation activation, bool by_lane, const Extent extent,
                        const Affine affine, const Derivative derivative)
{
    if (by_lane) {
        Terms terms[KEYS / LANES];
        memset(terms, 0, (size_t)ceil_div(extent.lanes, LANES) * sizeof *terms);
        for (int r = 0; r < extent.rows; r++)
            derive_row(activation, true, &extent, &affine, derivative_row(&affine, &derivative, r),
                       extent.key, terms);
        add_terms(terms, &extent, &derivative.sums);
        return;
    }
    for (int r = 0; r < extent.rows; r++) {
        Terms terms = {0};
        derive_row(activation, false, &extent, &affine, derivative_row(&affine, &derivative, r),
                   extent.key + r, &terms);
        UNROLL
        for (int s = 0; s < SUMS; s++)
            if (derivative.sums.of[s])
                derivative.sums.of[s][extent.key + r] += add_lanes(terms.of[s]);
    }
}

#define WITH_CONSTANT_KEYS(function, activation, ...)                                              \
    (extent->by_lane ? function(activation, true, __VA_ARGS__)                                     \
                     : function(activation, false, __VA_ARGS__))

#define CONSTANT_CASE(activation, function, ...)                                                   \
    case activation:                                                                               \
        WITH_CONSTANT_KEYS(function, activation, __VA_ARGS__);                                     \
        break

#define WITH_CONSTANTS(...)                                                                        \
    switch (affine->activation) {                                                                  \
        CONSTANT_CASE(FAL_ACTIVATION_NONE, __VA_ARGS__);                                           \
        CONSTANT_CASE(FAL_ACTIVATION_RELU, __VA_ARGS__);                                           \
        CONSTANT_CASE(FAL_ACTIVATION_LEAKY_RELU, __VA_ARGS__);                                     \
        CONSTANT_CASE(FAL_ACTIVATION_SILU, __VA_ARGS__);                                           \
        CONSTANT_CASE(FAL_ACTIVATION_GELU, __VA_ARGS__);                                           \
        CONSTANT_CASE(FAL_ACTIVATION_GELU_TANH, __VA_ARGS__);                                      \
        CONSTANT_CASE(FAL_ACTIVATION_PRELU, __VA_ARGS__);                                          \
        CONSTANT_CASE(FAL_ACTIVATION_SNAKE, __VA_ARGS__);                                          \
    }

static void activate(const Extent *extent, const Affine *affine, Plane result)
{
    WITH_CONSTANTS(activate_rows, false, *extent, *affine, result)
}

static void combine(const Extent *extent, const Affine *affine, Plane result)
{
    WITH_CONSTANT_KEYS(activate_rows, FAL_ACTIVATION_NONE, true, *extent, *affine, result);
}

static void derive(const Extent *extent, const Affine *affine, const Derivative *derivative)
{
    WITH_CONSTANTS(derive_rows, *extent, *affine, *derivative)
}

const NormKernels SIMD_NAME(fal_norm_kernels) = {moments, activate, combine, derive};
