#include "support/reference.h"

#include "support/testing.h"

#include <math.h>

bool draw_padding(Axis *axis, fal_padding_mode mode, int64_t most)
{
    if (mode == FAL_PAD_REFLECT || mode == FAL_PAD_CIRCULAR)
        most = min64(most, axis->input - (mode == FAL_PAD_REFLECT));
    axis->before = draw(0, most);
    const int64_t padded = axis->before + axis->input + draw(0, most);
    axis->output = floor_div(padded - axis_reach(axis), axis->stride) + 1;
    axis->dilation = axis->taps > 1 ? axis->dilation : 1;
    axis->stride = axis->output > 1 ? axis->stride : 1;
    return axis->output >= 1;
}

/* ANY_STRIDES has the dimensions in a drawn order, some reversed and some with gaps. */
static void draw_array(Sample *sample, Role role, fal_type type, Arrangement arrangement)
{
    static const int dense[][DIMS] = {
        [CHANNELS_FIRST] = {4, 3, 2, CHANNEL, BATCH},
        [CHANNELS_LAST] = {CHANNEL, 4, 3, 2, BATCH},
    };
    const bool any = arrangement == ANY_STRIDES;
    Array *array = &sample->arrays[role];
    Layout *layout = &sample->problem.layouts[role];
    layout->type = type;
    layout->alignment = (int32_t)fal_type_size(type);
    const int64_t first = draw(0, DIMS - 1);
    const int64_t order = draw(1, DIMS - 1);
    int64_t span = 1;
    for (int i = 0; i < DIMS; i++) {
        const int64_t dim = any ? (first + i * order) % DIMS : dense[arrangement][i];
        const int64_t last = array->shape[dim] - 1;
        const int64_t stride = last > 0 ? span + (any && draw(0, 3) == 0) : 0;
        const bool reversed = any && draw(0, 3) == 0;
        layout->strides[dim] = reversed ? -stride : stride;
        array->origin += reversed ? last * stride : 0;
        span = last < 0 ? 0 : span + last * stride;
        if (span == 0)
            return;
    }
    array->memory = (Strip){calloc((size_t)span, fal_type_size(type)), type, 0, 1, (int)span};
    array->values = calloc((size_t)span, sizeof(double));
    for (int64_t i = 0; i < span; i++)
        array->values[i] = (double)draw(-3, 3);
    fal_store_doubles(&array->memory, array->values);
    sample->operands.data[role] = (char *)array->memory.data + array->origin * fal_type_size(type);
}

static void draw_operands(Sample *sample, Arrangement arrangement)
{
    const Problem *problem = &sample->problem;
    const Role result = result_role(problem);
    const fal_type wider = problem->type >= FAL_FLOAT16 && draw(0, 1) ? FAL_FLOAT32 : problem->type;
    for (Role role = INPUT; role <= OUTPUT; role++) {
        fal_problem_shape(problem, role, sample->arrays[role].shape);
        draw_array(sample, role, role == WEIGHT && role == result ? wider : problem->type,
                   arrangement);
    }
    if (result != WEIGHT && draw(0, 1)) {
        for (int dim = 0; dim < DIMS; dim++)
            sample->arrays[BIAS].shape[dim] =
                dim == CHANNEL ? sample->arrays[result].shape[dim] : 1;
        draw_array(sample, BIAS, wider, arrangement);
    }
    if (draw(0, 2) == 0) {
        memcpy(sample->arrays[ADDEND].shape, sample->arrays[result].shape, DIMS * sizeof(int64_t));
        draw_array(sample, ADDEND, problem->layouts[result].type, arrangement);
        sample->operands.beta = -2;
    }
    sample->operands.alpha = draw(0, 1) ? 1 : 0.5;
}

Sample draw_sample(const Problem *problem, Arrangement arrangement)
{
    Sample sample = {.problem = *problem};
    draw_operands(&sample, arrangement);
    return sample;
}

void free_sample(Sample *sample)
{
    free(sample->expected);
    for (int role = 0; role < ROLES; role++) {
        free(sample->arrays[role].memory.data);
        free(sample->arrays[role].values);
    }
}

static double *element(const Sample *sample, Role role, const int64_t index[DIMS])
{
    int64_t offset = sample->arrays[role].origin;
    for (int dim = 0; dim < DIMS; dim++)
        offset += index[dim] * sample->problem.layouts[role].strides[dim];
    return &sample->arrays[role].values[offset];
}

/* Gives the index of an array's element number `number`, or false past the last. */
static bool index_of(const Array *array, int64_t number, int64_t index[DIMS])
{
    for (int dim = 0; dim < DIMS; dim++) {
        if (array->shape[dim] == 0)
            return false;
        index[dim] = number % array->shape[dim];
        number /= array->shape[dim];
    }
    return number == 0;
}

/* Or -1 for the padding value. */
static int64_t padded_position(int64_t position, int64_t size, fal_padding_mode mode)
{
    if (position >= 0 && position < size)
        return position;
    if (mode == FAL_PAD_ZEROS)
        return -1;
    if (mode == FAL_PAD_REPLICATE || size == 1)
        return position < 0 ? 0 : size - 1;
    if (mode == FAL_PAD_CIRCULAR)
        return modulo(position, size);
    const int64_t repeats_edge = mode == FAL_PAD_SYMMETRIC;
    while (position < 0 || position >= size)
        position = (position < 0 ? -repeats_edge : 2 * (size - 1) + repeats_edge) - position;
    return position;
}

/* One product joins three elements, and the pass says which of them gains the other two. */
static void add_product(const Sample *sample, const int64_t output[DIMS],
                        const int64_t weight[DIMS])
{
    const Problem *problem = &sample->problem;
    const int64_t group = weight[0] / problem->out_channels;
    int64_t input[DIMS] = {output[BATCH], group * problem->in_channels + weight[1]};
    bool blank = false;
    for (int dim = SPATIAL; dim < DIMS; dim++) {
        const Axis *axis = &problem->axes[dim - SPATIAL];
        const int64_t at = output[dim] * axis->stride + weight[dim] * axis->dilation - axis->before;
        input[dim] = padded_position(at, axis->input, problem->padding_mode);
        blank |= input[dim] < 0;
    }
    double padding = sample->operands.padding_value;
    double *const factors[] = {blank ? &padding : element(sample, INPUT, input),
                               element(sample, WEIGHT, weight), element(sample, OUTPUT, output)};
    if ((blank && !problem->padding_filled) || (problem->skips_zero_taps && *factors[WEIGHT] == 0))
        return;
    const Role result = result_role(problem);
    *factors[result] += *factors[(result + 1) % 3] * *factors[(result + 2) % 3];
}

/* Leaves the result in its array's values. */
static void compute_values(const Sample *sample)
{
    const Role result = result_role(&sample->problem);
    int64_t index[DIMS];
    for (int64_t i = 0; index_of(&sample->arrays[result], i, index); i++)
        *element(sample, result, index) = 0;

    Array filter = sample->arrays[WEIGHT];
    filter.shape[0] = 1;
    int64_t weight[DIMS];
    for (int64_t i = 0; index_of(&sample->arrays[OUTPUT], i, index); i++) {
        for (int64_t j = 0; index_of(&filter, j, weight); j++) {
            weight[0] = index[CHANNEL];
            add_product(sample, index, weight);
        }
    }
    for (int64_t i = 0; index_of(&sample->arrays[result], i, index); i++) {
        double *value = element(sample, result, index);
        *value *= sample->operands.alpha;
        if (sample->arrays[BIAS].values)
            *value += *element(sample, BIAS, index);
        if (sample->arrays[ADDEND].values)
            *value += sample->operands.beta * *element(sample, ADDEND, index);
        if (sample->problem.activation == FAL_ACTIVATION_RELU && *value < 0)
            *value = 0;
    }
}

void compute_reference(Sample *sample)
{
    Array *result = &sample->arrays[result_role(&sample->problem)];
    compute_values(sample);
    sample->expected = result->values;
    result->values = calloc((size_t)result->memory.count, sizeof(double));
    fal_load_doubles(&result->memory, result->values);
}

static void *poisoned(size_t bytes)
{
    return bytes > 0 ? memset(malloc(bytes), 0xff, bytes) : NULL;
}

static void run_plan(const Implementation *pass, Prepared *plan, Operands operands)
{
    plan->state = calloc(1, pass->state_size + 1);
    if (pass->prepare)
        assert_ok(pass->prepare(plan));
    void *packed = poisoned(plan->candidate->packed);
    if (packed) {
        assert_ok(pass->pack(plan, operands.data[WEIGHT], packed, NULL));
        operands.packed = packed;
        operands.data[WEIGHT] = NULL;
    }
    operands.workspace = poisoned(plan->candidate->workspace);
    assert_ok(pass->run(plan, &operands));
    if (pass->release)
        pass->release(plan);
    free(operands.workspace);
    free(packed);
    free(plan->state);
}

static double rounded(double value, fal_type type)
{
    double element = 0;
    const Strip strip = {&element, type, 0, 1, 1};
    fal_store_doubles(&strip, &value);
    fal_load_doubles(&strip, &value);
    return value;
}

bool matches_reference(const Sample *sample, const Engine *engine, Prepared plan, double slack)
{
    const Array *result = &sample->arrays[result_role(&sample->problem)];
    const fal_type type = result->memory.type;
    fal_store_doubles(&result->memory, result->values);
    run_plan(engine->passes[sample->problem.pass], &plan, sample->operands);

    double *actual = calloc((size_t)result->memory.count, sizeof(double));
    fal_load_doubles(&result->memory, actual);
    bool same = true;
    for (int i = 0; i < result->memory.count && same; i++) {
        const double expected = sample->expected[i];
        same = actual[i] == expected || (isnan(actual[i]) && isnan(expected)) ||
               (rounded(expected - slack, type) <= actual[i] &&
                actual[i] <= rounded(expected + slack, type));
    }
    free(actual);
    return same;
}
