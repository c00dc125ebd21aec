/* The inlined functions take the activation and the axes as constants, so that each form gets a
 * loop of its own. All go through a tile in the order of its memory. */
#include "cpu/engines/norm/kernels.h"

#include "base/integers.h"

#include "cpu/simd/activation.h"

enum {
    KEYS = sizeof(Reals) / sizeof(Real),
    LINE_LANES = LINE_BYTES / sizeof(Real),
    CHAINS = 4, /* vectors that the moments add up side by side, to hide the adder's latency */
};

INLINE Vector load(const Real *from, int count)
{
    return vec_load_as(REAL_TYPE, from, 0, count);
}

INLINE Real *row_of(Plane plane, int row)
{
    return (Real *)plane.data + row * plane.pitch;
}

INLINE void prefetch(Plane plane, int row, int i)
{
    prefetch_line(row_of(plane, row) + i, plane.ahead);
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
            for (int c = 0; c < CHAINS; c++) {
                if (c * LANES % LINE_LANES == 0)
                    prefetch(x, row, i + c * LANES);
                extend(&chains[c], deviation(from + (i + c * LANES), pivot, LANES));
            }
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

/* The constants of a loop. */
typedef struct {
    fal_activation activation;
    bool by_lane, crossed, combines;
} Form;

/* A loop for one cheap activation takes a cache line in each step, which spreads the cost of the
 * prefetches. */
INLINE int step_of(Form form)
{
    return __builtin_constant_p(form.activation) && !is_transcendental(form.activation) ? LINE_LANES
                                                                                        : LANES;
}

INLINE int lanes_from(const Extent *extent, int i)
{
    return (int)min64(extent->lanes - i, LANES);
}

typedef struct {
    Vector mean, cross_scale, scale, shift, parameter;
} Coefficients;

INLINE Vector fetch(const Reals *reals, bool of_lanes, int key, int count)
{
    const Real *from = (const Real *)reals + key;
    return of_lanes ? load(from, count) : vec_broadcast(*from);
}

/* Replaces those coefficients that go with the lanes from `index` on, or with that row. */
INLINE void update(Coefficients *of, Form form, const Extent *extent, const Affine *affine,
                   bool of_lanes, int index, int count)
{
    if (of_lanes == form.by_lane) {
        const int key = extent->key + index;
        if (!form.crossed)
            of->mean = fetch(affine->mean, of_lanes, key, count);
        of->scale = fetch(affine->scale, of_lanes, key, count);
        of->shift = fetch(affine->shift, of_lanes, key, count);
        of->parameter = fetch(affine->parameter, of_lanes, key, count);
    } else if (form.crossed) {
        of->mean = fetch(affine->mean, of_lanes, extent->cross_key + index, count);
        of->cross_scale = fetch(affine->cross_scale, of_lanes, extent->cross_key + index, count);
    }
}

INLINE Vector load_at(Plane plane, int row, int i, int count)
{
    return load((const Real *)plane.data + row * plane.pitch + i, count);
}

INLINE void store_at(Plane plane, int row, int i, Vector values, int count)
{
    vec_store_as(REAL_TYPE, plane.data, row * plane.pitch + i, values, count);
}

INLINE void activate_vector(Form form, const Extent *extent, const Affine *affine, Plane result,
                            Coefficients *of, int row, int i, int count)
{
    update(of, form, extent, affine, true, i, count);

    Vector z = load_at(affine->x, row, i, count) - of->mean;
    z = vec_fma(form.crossed ? z * of->cross_scale : z, of->scale, of->shift);
    if (form.combines)
        z = vec_fma(load_at(affine->addend, row, i, count), of->parameter, z);
    else if (affine->addend.data)
        z += load_at(affine->addend, row, i, count);
    store_at(result, row, i, vec_activate(z, form.activation, of->parameter), count);
}

INLINE void activate_rows(Form form, const Extent extent, const Affine affine, Plane result)
{
    for (int row = 0; row < extent.rows; row++) {
        Coefficients of = {0};
        update(&of, form, &extent, &affine, false, row, LANES);
        int i = 0;
        for (const int step = step_of(form); i + step <= extent.lanes; i += step) {
            prefetch(affine.x, row, i);
            prefetch(result, row, i);
            if (affine.addend.data)
                prefetch(affine.addend, row, i);
            UNROLL
            for (int j = 0; j < LINE_LANES; j += LANES)
                if (j < step)
                    activate_vector(form, &extent, &affine, result, &of, row, i + j, LANES);
        }
        for (; i < extent.lanes; i += LANES)
            activate_vector(form, &extent, &affine, result, &of, row, i, lanes_from(&extent, i));
    }
}

typedef struct {
    Vector of[SUMS];
} Terms;

/* The sums that go with a row stay in registers, and those of the lanes in L1. */
typedef struct {
    Coefficients of;
    Terms row;
    Terms *lanes;
} Sweep;

INLINE void derive_vector(Form form, const Extent *extent, const Affine *affine,
                          const Derivative *derivative, Sweep *sweep, int row, int i, int count)
{
    const fal_activation activation = form.activation;
    const Coefficients *of = &sweep->of;
    update(&sweep->of, form, extent, affine, true, i, count);

    Vector centred = deviation(row_of(affine->x, row) + i, of->mean, count);
    centred = form.crossed ? centred * of->cross_scale : centred;
    Vector z = vec_fma(centred, of->scale, of->shift);
    if (activation && affine->addend.data)
        z += load_at(affine->addend, row, i, count);
    const Vector output_grad = load_at(derivative->output_grad, row, i, count);
    const Vector grad = vec_activation_grad(z, activation, of->parameter, output_grad);
    const Vector scaled = grad * of->scale;

    Terms *sums = form.by_lane ? sweep->lanes : &sweep->row;
    sums->of[SUM_GRAD] += grad;
    sums->of[SUM_PRODUCT] += grad * centred;
    if (activation == FAL_ACTIVATION_PRELU || activation == FAL_ACTIVATION_SNAKE)
        sums->of[SUM_PARAMETER] +=
            vec_activation_weight_grad(z, activation, of->parameter, output_grad);
    if (form.crossed) {
        Terms *cross_sums = form.by_lane ? &sweep->row : sweep->lanes;
        cross_sums->of[SUM_GRAD] += scaled;
        cross_sums->of[SUM_PRODUCT] += scaled * centred;
    }
    sweep->lanes++;

    if (derivative->grad.data)
        store_at(derivative->grad, row, i, grad, count);
    if (derivative->scaled.data)
        store_at(derivative->scaled, row, i, scaled, count);
}

static void add_lane_terms(const Terms *terms, int lanes, Sums sums, int key)
{
    for (int s = 0; s < SUMS; s++) {
        if (!sums.of[s])
            continue;
        double *restrict to = sums.of[s] + key;
        int i = 0;
        for (; i + LANES <= lanes; i += LANES)
            for (int lane = 0; lane < LANES; lane++)
                to[i + lane] += ((const Real *)&terms[i / LANES].of[s])[lane];
        for (; i < lanes; i++)
            to[i] += terms[i / LANES].of[s][i % LANES];
    }
}

INLINE void derive_rows(Form form, const Extent extent, const Affine affine,
                        const Derivative derivative)
{
    const bool sums_lanes = form.by_lane || form.crossed;
    const bool sums_rows = !form.by_lane || form.crossed;
    const Sums row_sums = form.by_lane ? derivative.cross_sums : derivative.sums;
    const int row_key = form.by_lane ? extent.cross_key : extent.key;
    Terms terms[KEYS / LANES];
    if (sums_lanes)
        memset(terms, 0, (size_t)ceil_div(extent.lanes, LANES) * sizeof *terms);
    for (int row = 0; row < extent.rows; row++) {
        Sweep sweep = {.lanes = terms};
        update(&sweep.of, form, &extent, &affine, false, row, LANES);
        int i = 0;
        for (const int step = step_of(form); i + step <= extent.lanes; i += step) {
            prefetch(affine.x, row, i);
            prefetch(derivative.output_grad, row, i);
            if (form.activation && affine.addend.data)
                prefetch(affine.addend, row, i);
            if (derivative.grad.data)
                prefetch(derivative.grad, row, i);
            if (derivative.scaled.data)
                prefetch(derivative.scaled, row, i);
            UNROLL
            for (int j = 0; j < LINE_LANES; j += LANES)
                if (j < step)
                    derive_vector(form, &extent, &affine, &derivative, &sweep, row, i + j, LANES);
        }
        for (; i < extent.lanes; i += LANES)
            derive_vector(form, &extent, &affine, &derivative, &sweep, row, i,
                          lanes_from(&extent, i));
        UNROLL
        for (int s = 0; s < SUMS; s++)
            if (sums_rows && row_sums.of[s])
                row_sums.of[s][row_key + row] += add_lanes(sweep.row.of[s]);
    }
    if (form.by_lane)
        add_lane_terms(terms, extent.lanes, derivative.sums, extent.key);
    else if (form.crossed)
        add_lane_terms(terms, extent.lanes, derivative.cross_sums, extent.cross_key);
}

#define WITH_CONSTANT_AXES(function, activation, ...)                                              \
    if (extent->by_lane && affine->cross_scale)                                                    \
        function((Form){activation, .by_lane = true, .crossed = true}, __VA_ARGS__);               \
    else if (extent->by_lane)                                                                      \
        function((Form){activation, .by_lane = true}, __VA_ARGS__);                                \
    else if (affine->cross_scale)                                                                  \
        function((Form){activation, .crossed = true}, __VA_ARGS__);                                \
    else                                                                                           \
        function((Form){activation, .by_lane = false}, __VA_ARGS__)

#define DEFINE_LOOPS(name, activation)                                                             \
    static void activate_##name(const Extent *extent, const Affine *affine, Plane result)          \
    {                                                                                              \
        WITH_CONSTANT_AXES(activate_rows, activation, *extent, *affine, result);                   \
    }                                                                                              \
    static void derive_##name(const Extent *extent, const Affine *affine,                          \
                              const Derivative *derivative)                                        \
    {                                                                                              \
        WITH_CONSTANT_AXES(derive_rows, activation, *extent, *affine, *derivative);                \
    }                                                                                              \
    static const NormLoops name = {activate_##name, derive_##name}

DEFINE_LOOPS(any, affine->activation);

/* Loops take long to compile, so only the commonest activations get their own, and only in the
 * builds where speed matters most. */
#if !defined(SIMD_DOUBLE) && (defined(SIMD_AVX2) || defined(SIMD_AVX512) || defined(SIMD_NEON))
DEFINE_LOOPS(none, FAL_ACTIVATION_NONE);
DEFINE_LOOPS(relu, FAL_ACTIVATION_RELU);
DEFINE_LOOPS(leaky_relu, FAL_ACTIVATION_LEAKY_RELU);
DEFINE_LOOPS(prelu, FAL_ACTIVATION_PRELU);
DEFINE_LOOPS(silu, FAL_ACTIVATION_SILU);

static const NormLoops *loops_for(fal_activation activation)
{
    switch (activation) {
    case FAL_ACTIVATION_NONE:
        return &none;
    case FAL_ACTIVATION_RELU:
        return &relu;
    case FAL_ACTIVATION_LEAKY_RELU:
        return &leaky_relu;
    case FAL_ACTIVATION_PRELU:
        return &prelu;
    case FAL_ACTIVATION_SILU:
        return &silu;
    default:
        return &any;
    }
}
#else
static const NormLoops *loops_for(fal_activation activation)
{
    (void)activation;
    return &any;
}
#endif

static void combine(const Extent *extent, const Affine *affine, Plane result)
{
    if (extent->by_lane)
        activate_rows((Form){.by_lane = true, .combines = true}, *extent, *affine, result);
    else
        activate_rows((Form){.combines = true}, *extent, *affine, result);
}

const NormKernels SIMD_NAME(fal_norm_kernels) = {moments, combine, loops_for};
