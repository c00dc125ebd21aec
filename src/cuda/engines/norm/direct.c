/* The host's side of direct.cu. */
#include "base/integers.h"
#include "cuda/engines/norm/schedule.h"

/* So that any other config comes first. */
static const double SLOWDOWN = 100;

static bool schedule(const Problem *problem, const Chip *chip, Schedule *schedule)
{
    Access *access = &schedule->access;
    const NormParams *params = &access->params;
    access->across = access->ragged = false;
    access->vector = 1;
    if (has_parameter_grads(problem)) /* first, since dx may replace dy */
        add_step(schedule, (Step){.sums = true, .blocks = params->channels});
    if (problem->pass != FAL_NORM_BACKWARD || has_role(problem, INPUT_GRAD) ||
        has_role(problem, ADDEND_GRAD))
        add_step(schedule, (Step){.blocks = params->statistics.sets});
    schedule->seconds +=
        SLOWDOWN * (chip->launch_seconds + norm_elements(access) *
                                               fal_norm_bytes(access, TENSOR_X, TENSOR_DADDEND) /
                                               chip->bandwidth);
    return true;
}

static Source source(const Problem *problem, const Schedule *schedule, const Step *step)
{
    const Constant constants[] = {
        {"BACKWARD", problem->pass == FAL_NORM_BACKWARD},
        {"CENTRED", problem->norm != FAL_NORM_RMS && problem->norm != FAL_NORM_L2},
        {"BY_LENGTH", problem->norm == FAL_NORM_L2},
        {"PER_PIXEL", is_per_pixel(problem)},
        {"HAS_STATISTICS", has_statistics(problem)},
        {"SUMS", step->sums},
    };
    Source source = fal_norm_source("norm_direct", problem, &schedule->access, NORM_TENSORS);
    source.awaits = false;
    fal_source_define_all(&source, constants, COUNT_OF(constants));
    return source;
}

const Family fal_direct_family = {.schedule = schedule, .source = source};
