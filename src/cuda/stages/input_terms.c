#include "cuda/stages/input_terms.h"

#include "base/integers.h"
#include "cuda/stages/input_terms_params.h"
#include "cuda/stages/moments.h"

enum { TERMS_BYTES = 4 * sizeof(float) }; /* of a channel */

FITTED(TERMS_SECONDS, 4.5e-6);   /* of the launch */
FITTED(MEMBER_SECONDS, 0.02e-6); /* for each channel of a group */

static int64_t input_channels(const Problem *problem)
{
    return problem->groups * problem->in_channels;
}

static int64_t table_samples(const Problem *problem)
{
    return problem->norm == FAL_NORM_BATCH ? 1 : problem->batch;
}

static int64_t table_entries(const Problem *problem)
{
    return table_samples(problem) * round_up(input_channels(problem), TERMS_THREADS);
}

double fal_input_norm_instructions(fal_activation activation, double special)
{
    static const double AFFINE = 3.5; /* to widen, subtract and scale, and half a pair's rounding */
    static const struct {
        int plain, special;
    } counts[ACTIVATION_COUNT] = {
        [ACTIVATION_RELU] = {2, 0},  [ACTIVATION_LEAKY_RELU] = {2, 0}, [ACTIVATION_SILU] = {3, 2},
        [ACTIVATION_GELU] = {11, 1}, [ACTIVATION_GELU_TANH] = {6, 2},
    };
    return AFFINE + counts[activation].plain + special * counts[activation].special;
}

void fal_source_define_input_norm(Source *source, const Problem *problem)
{
    fal_source_define(source, "HAS_INPUT_NORM", has_input_norm(problem));
    fal_source_define(source, "INPUT_ACTIVATION", problem->input_activation);
}

void fal_input_terms_surcharge(const Problem *problem, Candidate *candidate)
{
    if (!has_input_norm(problem))
        return;
    candidate->workspace = (size_t)(round_up((int64_t)candidate->workspace, TERMS_BYTES) +
                                    table_entries(problem) * TERMS_BYTES);
    candidate->seconds += TERMS_SECONDS + (double)problem->input_group * MEMBER_SECONDS;
}

fal_status fal_input_terms_prepare(const Prepared *plan)
{
    if (!has_input_norm(plan->problem))
        return FAL_OK;
    Source source = {.name = "input_terms", .awaits = true, .prepares = true};
    fal_source_define(&source, "TYPE", plan->problem->type);
    Launches *launches = plan->state;
    return fal_kernels_acquire(plan->device, 1, &source, &launches->kernels[TERMS_KERNEL]);
}

fal_status fal_input_terms_launch(const Prepared *plan, const Operands *operands,
                                  InputNormParams *params)
{
    const Problem *problem = plan->problem;
    if (!has_input_norm(problem))
        return FAL_OK;
    const int64_t samples = table_samples(problem);
    const int64_t entries = table_entries(problem);
    const size_t start = plan->candidate->workspace - (size_t)entries * TERMS_BYTES;
    *params = (InputNormParams){.data = (char *)operands->workspace + start,
                                .sample_pitch = samples > 1 ? (int)(entries / samples) : 0,
                                .negative_slope = (float)operands->input_slope};
    InputTermsParams terms = {
        .table = params->data,
        .moments = operands->data[INPUT_MOMENTS],
        .plane = samples * input_channels(problem),
        .weight = channel_vector(problem, operands, INPUT_SCALE),
        .bias = channel_vector(problem, operands, INPUT_BIAS),
        .channels = (int)input_channels(problem),
        .padded_channels = (int)(entries / samples),
        .group = (int)problem->input_group,
        .epsilon = (float)operands->epsilon,
    };
    const Launches *launches = plan->state;
    return fal_kernel_launch(launches->kernels[TERMS_KERNEL],
                             (Grid){entries / TERMS_THREADS, TERMS_THREADS}, (void *[]){&terms},
                             operands->stream);
}
