/* The pointwise steps of both passes, in the order of a tile's memory. The inlined functions take
 * a Form as constants, so that each gets a loop of its own. */
#include "cpu/engines/norm/rows.h"
#include "cpu/simd/activation.h"

enum { STEP_VECTORS = 2 }; /* share a turn's branches and prefetches */

/* The constants of a loop. */
typedef struct {
    fal_activation activation;
    bool by_lane, crossed, combines;
} Form;

typedef struct {
    Vector mean, cross_scale, scale, shift, parameter;
} Coefficients;

INLINE Vector fetch(const Reals *reals, bool of_lanes, int key, int count)
{
    const Real *from = (const Real *)reals + key;
    return of_lanes ? load(from, count) : vec_broadcast(*from);
}

/* Replaces those coefficients that go with the lanes from `index` on, or with that row. */
INLINE Coefficients update(Coefficients of, Form form, const Extent *extent, const Affine *affine,
                           bool of_lanes, int index, int count)
{
    if (of_lanes == form.by_lane) {
        const int key = extent->key + index;
        if (!form.crossed)
            of.mean = fetch(affine->mean, of_lanes, key, count);
        of.scale = fetch(affine->scale, of_lanes, key, count);
        of.shift = fetch(affine->shift, of_lanes, key, count);
        of.parameter = fetch(affine->parameter, of_lanes, key, count);
    } else if (form.crossed) {
        of.mean = fetch(affine->mean, of_lanes, extent->cross_key + index, count);
        of.cross_scale = fetch(affine->cross_scale, of_lanes, extent->cross_key + index, count);
    }
    return of;
}

/* One turn of a loop: some vectors of a row, from lane `first` on, with `count` lanes each. */
typedef struct {
    int row, first, vectors, count;
} Step;

/* Counts them in `v`. */
#define FOR_VECTORS(step)                                                                          \
    UNROLL                                                                                         \
    for (int v = 0; v < STEP_VECTORS; v++)                                                         \
        if (v < (step).vectors)

/* Evaluates `body` for each `step` of a row. */
#define IN_STEPS(step, row, lanes, body)                                                           \
    do {                                                                                           \
        int lane = 0;                                                                              \
        for (; lane + STEP_VECTORS * LANES <= (lanes); lane += STEP_VECTORS * LANES) {             \
            const Step step = {row, lane, STEP_VECTORS, LANES};                                    \
            body;                                                                                  \
        }                                                                                          \
        for (; lane < (lanes); lane += LANES) {                                                    \
            const Step step = {row, lane, 1, lanes_from(lane, lanes)};                             \
            body;                                                                                  \
        }                                                                                          \
    } while (0)

INLINE void prefetch_for(Plane plane, Step step)
{
    FOR_VECTORS (step)
        if (v * LANES % LINE_LANES == 0)
            prefetch(plane, step.row, step.first + v * LANES);
}

INLINE void load_step(Plane plane, Step step, Vector values[STEP_VECTORS])
{
    prefetch_for(plane, step);
    FOR_VECTORS (step)
        values[v] = load(row_of(plane, step.row) + (step.first + v * LANES), step.count);
}

INLINE void store_step(Plane plane, Step step, const Vector values[STEP_VECTORS])
{
    prefetch_for(plane, step);
    FOR_VECTORS (step)
        vec_store_as(REAL_TYPE, row_of(plane, step.row), step.first + v * LANES, values[v],
                     step.count);
}

typedef struct {
    Coefficients of[STEP_VECTORS];
    Vector centred[STEP_VECTORS], z[STEP_VECTORS];
} Inputs;

/* Unused lanes are centred to 0. */
INLINE void find_inputs(Form form, const Extent *extent, const Affine *affine, Coefficients of_row,
                        Step step, Inputs *in)
{
    load_step(affine->x, step, in->centred);
    FOR_VECTORS (step) {
        const Coefficients of =
            update(of_row, form, extent, affine, true, step.first + v * LANES, step.count);
        const Vector centred = first_of(in->centred[v] - of.mean, step.count);
        in->of[v] = of;
        in->centred[v] = form.crossed ? centred * of.cross_scale : centred;
        in->z[v] = vec_fma(in->centred[v], of.scale, of.shift);
    }
    if (form.combines || affine->addend.data) {
        Vector addend[STEP_VECTORS];
        load_step(affine->addend, step, addend);
        FOR_VECTORS (step)
            in->z[v] += form.combines ? addend[v] * in->of[v].parameter : addend[v];
    }
}

INLINE void activate_step(Form form, const Extent *extent, const Affine *affine, Plane result,
                          Coefficients of_row, Step step)
{
    Inputs in;
    find_inputs(form, extent, affine, of_row, step, &in);
    FOR_VECTORS (step)
        in.z[v] = vec_activate(in.z[v], form.activation, in.of[v].parameter);
    store_step(result, step, in.z);
}

INLINE void activate_rows(Form form, const Extent extent, const Affine affine, Plane result)
{
    for (int row = 0; row < extent.rows; row++) {
        const Coefficients of =
            update((Coefficients){0}, form, &extent, &affine, false, row, LANES);
        IN_STEPS(step, row, extent.lanes, activate_step(form, &extent, &affine, result, of, step));
    }
}

/* The sums that go with a row stay in registers, and those of the lanes in L1. */
typedef struct {
    Coefficients of;
    Terms row;
    Terms *lanes;
} Sweep;

INLINE void derive_step(Form form, const Extent *extent, const Affine *affine,
                        const Derivative *derivative, Sweep *sweep, Step step)
{
    const fal_activation activation = form.activation;
    Inputs in;
    Vector output_grad[STEP_VECTORS];
    Vector grad[STEP_VECTORS];
    Vector scaled[STEP_VECTORS];
    find_inputs(form, extent, affine, sweep->of, step, &in);
    load_step(derivative->output_grad, step, output_grad);
    FOR_VECTORS (step) {
        const Vector parameter = in.of[v].parameter;
        Terms *sums = form.by_lane ? sweep->lanes : &sweep->row;
        Terms *cross_sums = form.by_lane ? &sweep->row : sweep->lanes;
        sweep->lanes++;
        grad[v] = vec_activation_grad(in.z[v], activation, parameter, output_grad[v]);
        scaled[v] = grad[v] * in.of[v].scale;
        sums->of[SUM_GRAD] += grad[v];
        sums->of[SUM_PRODUCT] += grad[v] * in.centred[v];
        if (activation == FAL_ACTIVATION_PRELU || activation == FAL_ACTIVATION_SNAKE)
            sums->of[SUM_PARAMETER] +=
                vec_activation_weight_grad(in.z[v], activation, parameter, output_grad[v]);
        if (form.crossed) {
            cross_sums->of[SUM_GRAD] += scaled[v];
            cross_sums->of[SUM_PRODUCT] += scaled[v] * in.centred[v];
        }
    }
    if (derivative->grad.data)
        store_step(derivative->grad, step, grad);
    if (derivative->scaled.data)
        store_step(derivative->scaled, step, scaled);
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
        sweep.of = update(sweep.of, form, &extent, &affine, false, row, LANES);
        IN_STEPS(step, row, extent.lanes,
                 derive_step(form, &extent, &affine, &derivative, &sweep, step));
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
DEFINE_LOOPS(gelu, FAL_ACTIVATION_GELU);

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
    case FAL_ACTIVATION_GELU:
        return &gelu;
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

const NormPointwise SIMD_NAME(fal_norm_pointwise) = {combine, loops_for};
