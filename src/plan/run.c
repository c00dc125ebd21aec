/* Running plans. Nothing here allocates or takes a lock. */
#include "base/error.h"
#include "plan/plan.h"
#include "problem/input_norm.h"

/* A graph may replay the plan's kernels at any time, so the device keeps the plan. */
static void keep_for_graphs(const fal_plan *used)
{
    fal_plan *plan = (fal_plan *)used;
    if (atomic_exchange(&plan->captured, true))
        return;
    Device *device = share_plan(plan)->prepared.device;
    plan->next_captured = atomic_load(&device->captured);
    while (!atomic_compare_exchange_weak(&device->captured, &plan->next_captured, plan))
        ;
}

/* Follows all work that a plan has queued, or has tried to, with the device still entered. */
static fal_status after_queueing(const fal_plan *plan, fal_stream stream, fal_status status)
{
    Device *device = plan->prepared.device;
    if (device->ops->capturing && device->ops->capturing(device, stream))
        keep_for_graphs(plan);
    else if (status == FAL_OK && device->synchronous)
        return device->ops->stream_synchronize(stream);
    return status;
}

static fal_status pack(const fal_plan *plan, const void *weight, char *packed, fal_stream stream)
{
    const fal_plan *rounding = plan->rounding;
    if (rounding) {
        const Operands step = {
            .data = {[INPUT] = (void *)weight, [OUTPUT] = packed}, .alpha = 1, .stream = stream};
        TRY(rounding->implementation->run(&rounding->prepared, &step));
        weight = packed;
        packed += plan->candidate.rounded_weights;
    }
    return plan->candidate.packed > 0
               ? plan->implementation->pack(&plan->prepared, weight, packed, stream)
               : FAL_OK;
}

static fal_status pack_and_run(const fal_plan *plan, const Operands *given)
{
    const Candidate *candidate = &plan->candidate;
    if (candidate_packed(candidate) == 0)
        return plan->implementation->run(&plan->prepared, given);

    Operands operands = *given;
    char *packed = (char *)given->packed;
    if (!packed) {
        packed = given->workspace;
        TRY(pack(plan, given->data[WEIGHT], packed, given->stream));
        operands.workspace =
            packed + (fal_candidate_bytes(candidate) - candidate_workspace(candidate));
    }
    /* An engine that does not pack takes the rounded copy for the caller's weights. */
    operands.data[WEIGHT] = candidate->packed > 0 ? NULL : packed;
    operands.packed = candidate->packed > 0 ? packed + candidate->rounded_weights : NULL;
    return plan->implementation->run(&plan->prepared, &operands);
}

static fal_status clear_results(const fal_plan *plan, const Operands *operands)
{
    FOR_EACH_ROLE (role, plan->call.results) {
        const Operands step = {
            .data[WEIGHT] = operands->data[role], .alpha = 1, .stream = operands->stream};
        TRY(pack_and_run(plan->clearing[role], &step));
    }
    return FAL_OK;
}

static fal_status run_with_moments(const fal_plan *plan, const Operands *operands)
{
    TRY(pack_and_run(plan, operands));
    if (!plan->moments)
        return FAL_OK;
    const Operands step = {
        .data[INPUT] = operands->data[result_role(&plan->problem)],
        .data[MOMENTS] = operands->data[MOMENTS],
        .alpha = 1,
        .workspace = plan_workspace(plan->moments) > 0 ? operands->workspace : NULL,
        .stream = operands->stream,
    };
    return pack_and_run(plan->moments, &step);
}

static fal_status run_after_norm(const fal_plan *plan, Operands operands)
{
    char *copy = operands.workspace;
    const Operands step = {
        .data = {[INPUT] = operands.data[INPUT],
                 [OUTPUT] = copy,
                 [MOMENTS] = operands.data[INPUT_MOMENTS],
                 [SCALE] = operands.data[INPUT_SCALE],
                 [BIAS] = operands.data[INPUT_BIAS]},
        .alpha = 1,
        .negative_slope = operands.input_slope,
        .epsilon = operands.epsilon,
        .workspace = copy + fal_normalised_bytes(&plan->problem),
        .stream = operands.stream,
    };
    TRY(pack_and_run(plan->norm, &step));
    operands.data[INPUT] = copy;
    operands.workspace = copy + plan->choice.candidate.norm_workspace;
    return run_with_moments(plan, &operands);
}

fal_status fal_plan_queue(const fal_plan *plan, const Operands *operands)
{
    if (!plan->implementation)
        return clear_results(plan, operands);
    return plan->norm ? run_after_norm(plan, *operands) : run_with_moments(plan, operands);
}

static fal_status repeat(const fal_plan *plan, const Call *call, Operands operands)
{
    for (int64_t done = 1; done < call->repeats; done++) {
        TRY(fal_plan_queue(plan, &operands));
        FOR_EACH_ROLE (role, call->tensors)
            operands.data[role] = (char *)operands.data[role] + call->arguments[role].step;
    }
    return fal_plan_queue(plan, &operands);
}

fal_status fal_plan_execute_entered(const fal_plan *plan, const Call *call,
                                    const Operands *operands)
{
    Device *device = plan->prepared.device;
    FOR_EACH_ROLE (role, call->trusted ? 0 : call->tensors)
        TRY(fal_check_reach(device, call->arguments[role].name, operands->data[role]));
    TRY(fal_check_reach(device, "packed_weight", operands->packed));
    return after_queueing(plan, operands->stream, repeat(plan, call, *operands));
}

fal_status fal_plan_execute(const fal_plan *plan, const Call *call, const Operands *operands)
{
    Device *device = plan->prepared.device;
    TRY(enter_device(device));
    return leave_device(device, fal_plan_execute_entered(plan, call, operands));
}

fal_status fal_plan_pack_entered(const fal_plan *plan, const void *weight, void *packed,
                                 fal_stream stream)
{
    Device *device = plan->prepared.device;
    TRY(fal_check_reach(device, "weight", weight));
    TRY(fal_check_reach(device, "packed", packed));
    return after_queueing(plan, stream, pack(plan, weight, packed, stream));
}
