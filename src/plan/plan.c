/* Making and ending plans. */
#include "plan/plan.h"

#include "base/error.h"
#include "base/integers.h"
#include "plan/registry.h"
#include "problem/input_norm.h"
#include "problem/wide_weights.h"

#include <stdlib.h>
#include <string.h>

enum { STATE_ALIGNMENT = 128 }; /* enough for any vector type or tensor map */

static void destroy(fal_plan *plan)
{
    if (plan && plan->implementation && plan->implementation->release)
        plan->implementation->release(&plan->prepared);
    free(plan);
}

static fal_status make_without_steps(Device *device, const Call *call, const Choice *choice,
                                     fal_plan **plan)
{
    const Implementation *pass =
        choice->engine ? choice->engine->passes[call->goal.problem.pass] : NULL;
    void *shared = NULL;
    if (pass)
        TRY(fal_registry_open(device, choice->engine, &shared));

    /* The engine's state follows the plan in one block. */
    const int64_t head = round_up(sizeof(fal_plan), STATE_ALIGNMENT);
    const int64_t state = round_up(pass ? (int64_t)pass->state_size : 0, STATE_ALIGNMENT);
    fal_plan *made = aligned_alloc(STATE_ALIGNMENT, (size_t)(head + state));
    if (!made)
        return FAIL(FAL_OUT_OF_MEMORY, "no host memory for a plan");
    memset(made, 0, (size_t)(head + state));
    made->call = *call;
    made->call.goal.algorithm = NULL;
    made->choice = *choice;
    made->implementation = pass;
    made->problem = call->goal.problem;
    if (choice->candidate.rounded_weights > 0)
        made->problem = fal_with_rounded_weights(&made->problem);
    if (choice->candidate.norm_workspace > 0)
        made->problem = fal_without_input_norm(&made->problem);
    if (choice->candidate.leaves_moments)
        made->problem = fal_without_moments(&made->problem);
    made->candidate = choice->candidate;
    made->candidate.config.values[FIELD_NORM_FIRST] = 0;
    made->prepared = (Prepared){
        .problem = &made->problem,
        .candidate = &made->candidate,
        .device = device,
        .state = (char *)made + head,
        .shared = shared,
        .limit =
            call->goal.limit - choice->candidate.norm_workspace - choice->candidate.rounded_weights,
    };
    atomic_init(&made->references, 1);

    const fal_status status = pass && pass->prepare ? pass->prepare(&made->prepared) : FAL_OK;
    if (status == FAL_OK)
        *plan = made;
    else
        destroy(made);
    return status;
}

static fal_status make_step(Device *device, const Problem *problem, size_t limit, fal_plan **step)
{
    const Call call = {.goal = {*problem, limit, .algorithm = "auto"}, .repeats = 1};
    Choice choice;
    if (!fal_planner_choose_step(device, problem, limit, &choice))
        return fal_planner_refuse(device, &call.goal, "a step of it has no candidate");
    return make_without_steps(device, &call, &choice, step);
}

/* The bias gradient of no samples, which writes zeros to a result of the norm. */
static Problem clearing_problem(const Problem *norm, Role role)
{
    const Layout *result = &norm->layouts[role];
    const int64_t channels = norm->groups * norm->out_channels;
    const bool single = role == ACTIVATION_WEIGHT_GRAD && norm->shared_activation_weight;
    Problem problem = {
        .pass = FAL_BIAS_GRAD,
        .type = result->type,
        .threads = norm->threads,
        .upsample = {1, 1, 1},
        .groups = 1,
        .in_channels = 1,
        .out_channels = role == STATISTICS ? 2 * channels
                        : single           ? 1
                                           : channels,
        .layouts[OUTPUT] = {result->type, MAX_ALIGNMENT, {0}},
        .layouts[WEIGHT] = {result->type,
                            result->alignment,
                            {role == STATISTICS ? 1 : result->strides[CHANNEL]}},
    };
    for (int a = 0; a < AXES; a++)
        problem.axes[a] = (Axis){1, 1, .taps = 1, .stride = 1, .dilation = 1};
    return problem;
}

static fal_status add_steps(fal_plan *plan)
{
    const Problem *problem = &plan->call.goal.problem;
    const Candidate *candidate = &plan->choice.candidate;
    Device *device = plan->prepared.device;
    if (candidate->rounded_weights > 0) {
        const Problem rounding = fal_rounding_of_weights(problem);
        TRY(make_step(device, &rounding, 0, &plan->rounding));
    }
    if (candidate->norm_workspace > 0) {
        const Problem first = fal_norm_of_input(problem);
        TRY(make_step(device, &first, candidate->norm_workspace - fal_normalised_bytes(problem),
                      &plan->norm));
    }
    if (candidate->leaves_moments) {
        const Problem second = fal_moments_of_result(problem);
        return make_step(device, &second,
                         candidate_workspace(candidate) - candidate->norm_workspace,
                         &plan->moments);
    }
    FOR_EACH_ROLE (role, plan->implementation ? 0 : plan->call.results) {
        const Problem clearing = clearing_problem(problem, role);
        TRY(make_step(device, &clearing, 0, &plan->clearing[role]));
    }
    return FAL_OK;
}

fal_status fal_plan_make(Device *device, const Call *call, const Choice *choice, fal_plan **plan)
{
    fal_plan *made = NULL;
    begin_batch(device);
    fal_status status = make_without_steps(device, call, choice, &made);
    status = end_batch(device, NEEDED_NOW, status == FAL_OK ? add_steps(made) : status);
    if (status == FAL_OK)
        *plan = made;
    else
        fal_plan_drop(made);
    return status;
}

void fal_plan_drop(fal_plan *plan)
{
    if (!plan || atomic_fetch_sub_explicit(&plan->references, 1, memory_order_acq_rel) > 1)
        return;
    destroy(plan->rounding);
    destroy(plan->norm);
    destroy(plan->moments);
    for (Role role = 0; role < ROLES; role++)
        destroy(plan->clearing[role]);
    destroy(plan);
}
