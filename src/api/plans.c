/* Plans that the caller holds: making them, asking about them, and the checks before a run. */
#include "api/order.h"
#include "problem/arguments.h"
#include "problem/operands.h"

#include <stdlib.h>

fal_status fal_plan_create(fal_context *context, const fal_request *request, fal_plan **plan)
{
    REQUIRE(context);
    REQUIRE(plan);
    Order order;
    TRY(fal_order_read(context, request, &order));
    return fal_plan_build(context->device, &order.call, &order.tuning, plan);
}

fal_status fal_plan_create_many(fal_context *context, size_t count,
                                const fal_request *const *requests, fal_plan **plans)
{
    REQUIRE(context);
    if (count == 0)
        return FAL_OK;
    REQUIRE(requests);
    REQUIRE(plans);
    Order *orders = calloc(count, sizeof *orders);
    if (!orders)
        return FAIL(FAL_OUT_OF_MEMORY, "no host memory for %zu plans", count);

    /* Lowering comes first, so that a bad request costs no compile, and on this thread, whose
     * count of host threads may be its own. */
    fal_status status = FAL_OK;
    for (size_t i = 0; i < count && status == FAL_OK; i++)
        status = fal_blame_request(i, fal_order_read(context, requests[i], &orders[i]));
    if (status == FAL_OK)
        status = fal_plan_build_many(context->device, orders, count);
    for (size_t i = 0; i < count; i++) {
        if (status == FAL_OK)
            plans[i] = orders[i].plan;
        else
            fal_plan_drop(orders[i].plan);
    }
    free(orders);
    return status;
}

void fal_plan_destroy(fal_plan *plan)
{
    fal_plan_drop(plan);
}

const char *fal_plan_algorithm(const fal_plan *plan)
{
    return plan && plan->choice.engine ? plan->choice.engine->name : "none";
}

size_t fal_plan_workspace(const fal_plan *plan)
{
    return plan_workspace(plan);
}

size_t fal_plan_packed_size(const fal_plan *plan)
{
    return plan && !plan->call.is_matrix ? candidate_packed(&plan->choice.candidate) : 0;
}

static fal_status require_packing(const fal_plan *plan, const char *name)
{
    if (fal_plan_packed_size(plan) > 0)
        return FAL_OK;
    return FAIL(FAL_INVALID_VALUE,
                "%s is given, but fal_plan_packed_size is 0: this plan of \"%s\" takes the weights "
                "as they are",
                name, fal_plan_algorithm(plan));
}

fal_status fal_plan_pack_weights(const fal_plan *plan, const void *weight, void *packed,
                                 fal_stream stream)
{
    REQUIRE(plan);
    TRY(require_packing(plan, "packed"));
    const Block block = {"packed", packed, fal_plan_packed_size(plan)};
    void *data = NULL;
    TRY(fal_bind_tensor(&plan->call, WEIGHT, weight, &data));
    TRY(fal_check_block(block));
    TRY(fal_check_block_apart(block, &plan->call, WEIGHT, data));

    Device *device = plan->prepared.device;
    TRY(enter_device(device));
    return leave_device(device, fal_plan_pack_entered(plan, data, packed, stream));
}

/* Checks the workspace and the packed weights, and gives the operands the former. */
static fal_status bind_blocks(const fal_plan *plan, const fal_buffers *buffers, Operands *operands)
{
    const Candidate *candidate = &plan->choice.candidate;
    const Block packed = {"packed_weight", operands->packed,
                          operands->packed ? candidate_packed(candidate) : 0};
    const Block workspace = {"workspace", buffers->workspace,
                             operands->packed ? candidate_workspace(candidate)
                                              : fal_plan_workspace(plan)};
    if (buffers->workspace_bytes < workspace.bytes)
        return FAIL(FAL_INVALID_VALUE, "workspace_bytes is %zu, but must be at least %zu",
                    buffers->workspace_bytes, workspace.bytes);
    TRY(fal_check_block(workspace));
    TRY(fal_check_block(packed));
    TRY(fal_check_blocks_apart(workspace, packed));
    FOR_EACH_ROLE (role, plan->call.tensors)
        TRY(fal_check_block_apart(workspace, &plan->call, role, operands->data[role]));
    FOR_EACH_ROLE (result, plan->call.results)
        TRY(fal_check_block_apart(packed, &plan->call, result, operands->data[result]));
    operands->workspace = workspace.bytes > 0 ? buffers->workspace : NULL;
    return FAL_OK;
}

fal_status fal_plan_run(const fal_plan *plan, const fal_buffers *buffers, fal_stream stream)
{
    REQUIRE(plan);
    fal_buffers read;
    TRY(fal_read_buffers(buffers, &read));
    if (read.packed_weight)
        TRY(require_packing(plan, "packed_weight"));
    void *const pointers[ROLES] = {
        [INPUT] = read.input,
        [WEIGHT] = read.weight,
        [OUTPUT] = read.output,
        [BIAS] = read.bias,
        [ADDEND] = (void *)read.addend,
        [SCALE] = (void *)read.scale,
        [ACTIVATION_WEIGHT] = (void *)read.activation_weight,
        [MOMENTS] = read.moments,
        [STATISTICS] = read.statistics,
        [INPUT_MOMENTS] = (void *)read.input_norm_moments,
        [INPUT_SCALE] = (void *)read.input_norm_weight,
        [INPUT_BIAS] = (void *)read.input_norm_bias,
        [RUNNING_MEAN] = read.running_mean,
        [RUNNING_VARIANCE] = read.running_variance,
        [BATCH_COUNT] = read.batch_count,
        [INPUT_GRAD] = read.input_grad,
        [ADDEND_GRAD] = read.addend_grad,
        [SCALE_GRAD] = read.weight_grad,
        [BIAS_GRAD] = read.bias_grad,
        [ACTIVATION_WEIGHT_GRAD] = read.activation_weight_grad,
    };
    Operands operands;
    TRY(fal_bind(&plan->call, pointers, read.packed_weight, &operands));
    if (call_is_empty(&plan->call))
        return FAL_OK;
    TRY(bind_blocks(plan, &read, &operands));
    operands.stream = stream;

    Device *device = plan->prepared.device;
    TRY(enter_device(device));
    const fal_status status = fal_check_reach(device, "workspace", operands.workspace);
    return leave_device(
        device, status == FAL_OK ? fal_plan_execute_entered(plan, &plan->call, &operands) : status);
}
