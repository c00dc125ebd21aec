#include "problem/input_norm.h"

#include "base/integers.h"
#include "problem/arguments.h"

#include <inttypes.h>
#include <string.h>

static fal_status check_scalars(const fal_input_norm *norm, const Channels *input)
{
    TRY(fal_check_epsilon("input_norm.epsilon", norm->epsilon));
    if (takes_weight(norm->activation))
        return FAIL(FAL_INVALID_VALUE,
                    "input_norm.activation is PReLU or Snake, but must be one without a weight");
    if (input->count == 0)
        return FAIL(FAL_INVALID_VALUE, "input has no channels, but input_norm needs some");
    if (norm->groups < 0 || (norm->groups > 0 && input->count % norm->groups != 0))
        return FAIL(FAL_INVALID_VALUE,
                    "input_norm.groups is %" PRId64 ", but must divide the %" PRId64
                    " channels of input, or be 0 for one group each",
                    norm->groups, input->count);
    return FAL_OK;
}

static fal_status check_moments(Named moments, int64_t groups, const Channels *input)
{
    if (groups == 0)
        return fal_check_moments(moments, input);
    const fal_tensor wanted = {.rank = 3, .shape = {2, input->batch, input->count}};
    return fal_check_statistics(moments, input, &wanted,
                                "mean and variance, each sample of a group norm, the channels");
}

fal_status fal_lower_input_norm(const fal_input_norm *given, const Channels *input,
                                size_t alignment, Call *call)
{
    if (!given)
        return FAL_OK;
    Problem *problem = &call->goal.problem;
    if (problem->pass != FAL_FORWARD)
        return FAIL(FAL_INVALID_VALUE, "input_norm is given, but a transposed layer takes none");
    fal_input_norm norm;
    TRY(fal_read_input_norm(given, &norm));
    TRY(check_scalars(&norm, input));
    const Named tensors[] = {[INPUT_MOMENTS] = {"input_norm.moments", norm.moments},
                             [INPUT_SCALE] = {"input_norm.weight", norm.weight},
                             [INPUT_BIAS] = {"input_norm.bias", norm.bias}};
    for (Role role = INPUT_MOMENTS; role <= INPUT_BIAS; role++) {
        if (role != INPUT_MOMENTS && !tensors[role].tensor)
            continue;
        TRY(fal_tensor_check(tensors[role]));
        TRY(role == INPUT_MOMENTS ? check_moments(tensors[role], norm.groups, input)
                                  : fal_check_per_channel(tensors[role], input));
        fal_call_add(&(Placement){tensors[role], role, .alignment = alignment}, role, call);
    }
    problem->norm = norm.moments->shape[1] < input->batch ? FAL_NORM_BATCH : FAL_NORM_GROUP;
    problem->input_group = norm.groups > 0 ? input->count / norm.groups : 1;
    problem->input_activation = norm.activation;
    call->epsilon = norm.epsilon;
    call->input_slope = norm.negative_slope;
    return FAL_OK;
}

/* Dense, and channels last if the input clearly is. */
static Layout layout_of_copy(const Problem *problem)
{
    fal_tensor input = {.rank = DIMS};
    fal_problem_shape(problem, INPUT, input.shape);
    memcpy(input.strides, problem->layouts[INPUT].strides, DIMS * sizeof *input.strides);
    Layout layout = {problem->type, MAX_ALIGNMENT, {0}};
    fal_dense_strides(DIMS, input.shape,
                      fal_tensor_is_channels_last(&input, CHANNEL) ? CHANNEL : -1, layout.strides);
    for (int dim = 0; dim < DIMS; dim++)
        layout.strides[dim] *= input.shape[dim] > 1;
    return layout;
}

Problem fal_norm_of_input(const Problem *problem)
{
    Problem norm = fal_pointwise_problem(problem, INPUT, FAL_NORM_FORWARD);
    norm.norm = problem->norm;
    norm.activation = problem->input_activation;
    norm.batch_moments = problem->norm == FAL_NORM_BATCH;
    if (problem->norm == FAL_NORM_GROUP) {
        norm.groups = norm.in_channels / problem->input_group;
        norm.in_channels = norm.out_channels = problem->input_group;
    }
    norm.layouts[OUTPUT] = layout_of_copy(problem);
    norm.layouts[MOMENTS] = problem->layouts[INPUT_MOMENTS];
    norm.layouts[SCALE] = problem->layouts[INPUT_SCALE];
    norm.layouts[BIAS] = problem->layouts[INPUT_BIAS];
    fal_merge_pixels(&norm);
    return norm;
}

Problem fal_without_input_norm(const Problem *problem)
{
    Problem plain = *problem;
    plain.norm = FAL_NORM_NONE;
    plain.input_group = 0;
    plain.input_activation = FAL_ACTIVATION_NONE;
    plain.layouts[INPUT] = layout_of_copy(problem);
    for (Role role = INPUT_MOMENTS; role <= INPUT_BIAS; role++)
        plain.layouts[role] = (Layout){0};
    return plain;
}

size_t fal_normalised_bytes(const Problem *problem)
{
    int64_t shape[DIMS];
    fal_problem_shape(problem, INPUT, shape);
    int64_t bytes = (int64_t)fal_type_size(problem->type);
    for (int dim = 0; dim < DIMS; dim++)
        bytes *= shape[dim];
    return (size_t)round_up(bytes, COPY_ALIGNMENT);
}
