/* The one-call functions: lower, find the plan, allocate its workspace, run. */
#include "api/order.h"
#include "api/prefetch.h"
#include "problem/arguments.h"
#include "problem/operands.h"

/* A failed allocation is slow where a framework first empties its pools, so after one, this many
 * calls go straight to a smaller plan. */
enum { DETOURS = 1000 };

/* Smaller plans are not tuned, and so never reach the disk. */
static void tighten_limit(Call *call, Tuning *tuning, size_t limit)
{
    call->goal.limit = limit;
    call->goal.default_limit = false;
    tuning->wanted = false;
}

/* Preparing may take device memory too, as a vendor library's plans do. Without it, the call gets
 * a plan that needs no workspace. */
static fal_status get_plan(fal_context *context, Call *call, Tuning *tuning, fal_plan **plan)
{
    const fal_status status =
        fal_plan_cache_get(context->plans, context->device, call, tuning, plan);
    if (status != FAL_OUT_OF_MEMORY || call->goal.limit == 0 || call->goal.deterministic ||
        strcmp(call->goal.algorithm, "auto") != 0)
        return status;
    tighten_limit(call, tuning, 0);
    return fal_plan_cache_get(context->plans, context->device, call, tuning, plan);
}

/* Gives the best plan whose workspace can be had, with that workspace. Each step down at least
 * halves the need, so that engines that fill any limit don't take many. */
static fal_status find_plan(fal_context *context, Call *call, Tuning tuning, Operands *operands,
                            fal_plan **found)
{
    fal_plan *plan = NULL;
    TRY(get_plan(context, call, &tuning, &plan));
    for (;;) {
        const size_t bytes = plan_workspace(plan);
        const bool detour = count_down(&plan->detours);
        fal_status status = detour ? FAL_OUT_OF_MEMORY
                                   : fal_allocate_with(context->device, &tuning.allocator, bytes,
                                                       operands->stream, &operands->workspace);
        if (status == FAL_OK) {
            *found = plan;
            return FAL_OK;
        }

        fal_plan *smaller = NULL;
        if (status == FAL_OUT_OF_MEMORY && !call->goal.deterministic) {
            tighten_limit(call, &tuning, bytes / 2);
            status = get_plan(context, call, &tuning, &smaller);
        }
        if (status == FAL_OK && !detour)
            atomic_store(&plan->detours, DETOURS);
        fal_plan_drop(plan);
        if (status == FAL_UNSUPPORTED)
            return FAIL(FAL_OUT_OF_MEMORY,
                        "%s is out of memory for the %zu bytes of workspace that algorithm \"%s\" "
                        "needs",
                        context->device->name, bytes, call->goal.algorithm);
        TRY(status);
        plan = smaller;
    }
}

/* The request leaves `alignment` at 0, which is FAL_ALIGNMENT_AS_GIVEN. */
static fal_status compute(fal_context *context, const fal_request *request)
{
    REQUIRE(context);
    fal_options options;
    Order order;
    TRY(fal_order_lower(context, request, true, &options, &order));
    Call *call = &order.call;
    call->trusted = options.trusted_pointers;

    Operands operands;
    TRY(fal_bind(call, NULL, NULL, &operands));
    operands.stream = options.stream;
    order.tuning.operands = &operands;
    if (call_is_empty(call)) {
        const Engine *named = NULL;
        return fal_planner_find_engine(context->device, call->goal.algorithm, &named);
    }
    if (options.prefetch)
        return fal_prefetch(context->device, call, CERTAIN);

    fal_plan *plan = NULL;
    TRY(find_plan(context, call, order.tuning, &operands, &plan));
    const fal_status ran = fal_plan_execute(plan, call, &operands);
    const fal_status released = fal_release_with(context->device, &order.tuning.allocator,
                                                 operands.workspace, operands.stream);
    fal_plan_drop(plan);
    return ran != FAL_OK ? ran : released;
}

fal_status fal_conv_forward(fal_context *context, const fal_conv *conv, const fal_tensor *input,
                            const fal_tensor *weight, const fal_tensor *bias,
                            const fal_tensor *output, const fal_options *options)
{
    const fal_request request = {
        .pass = FAL_FORWARD,
        .conv = conv,
        .input = input,
        .weight = weight,
        .bias = bias,
        .output = output,
        .options = options,
    };
    return compute(context, &request);
}

fal_status fal_conv_input_grad(fal_context *context, const fal_conv *conv,
                               const fal_tensor *output_grad, const fal_tensor *weight,
                               const fal_tensor *input_grad, const fal_options *options)
{
    const fal_request request = {
        .pass = FAL_INPUT_GRAD,
        .conv = conv,
        .input = input_grad,
        .weight = weight,
        .output = output_grad,
        .options = options,
    };
    return compute(context, &request);
}

fal_status fal_conv_weight_grad(fal_context *context, const fal_conv *conv, const fal_tensor *input,
                                const fal_tensor *output_grad, const fal_tensor *weight_grad,
                                const fal_options *options)
{
    const fal_request request = {
        .pass = FAL_WEIGHT_GRAD,
        .conv = conv,
        .input = input,
        .weight = weight_grad,
        .output = output_grad,
        .options = options,
    };
    return compute(context, &request);
}

fal_status fal_bias_grad(fal_context *context, const fal_tensor *output_grad,
                         const fal_tensor *bias_grad, const fal_options *options)
{
    const fal_request request = {
        .pass = FAL_BIAS_GRAD,
        .bias = bias_grad,
        .output = output_grad,
        .options = options,
    };
    return compute(context, &request);
}

fal_status fal_norm_forward(fal_context *context, const fal_norm *norm, const fal_tensor *input,
                            const fal_tensor *weight, const fal_tensor *bias,
                            const fal_tensor *output, const fal_options *options)
{
    const fal_request request = {
        .pass = FAL_NORM_FORWARD,
        .norm = norm,
        .input = input,
        .weight = weight,
        .bias = bias,
        .output = output,
        .options = options,
    };
    return compute(context, &request);
}

fal_status fal_norm_backward(fal_context *context, const fal_norm *norm, const fal_tensor *input,
                             const fal_tensor *weight, const fal_tensor *bias,
                             const fal_tensor *output_grad, const fal_norm_grads *grads,
                             const fal_options *options)
{
    const fal_request request = {
        .pass = FAL_NORM_BACKWARD,
        .norm = norm,
        .input = input,
        .weight = weight,
        .bias = bias,
        .output = output_grad,
        .grads = grads,
        .options = options,
    };
    return compute(context, &request);
}

fal_status fal_moments(fal_context *context, const fal_tensor *input, const fal_tensor *moments,
                       const fal_options *options)
{
    const fal_request request = {
        .pass = FAL_MOMENTS, .input = input, .output = moments, .options = options};
    return compute(context, &request);
}

fal_status fal_gemm(fal_context *context, const fal_tensor *a, const fal_tensor *b,
                    const fal_tensor *c, const fal_options *options)
{
    const fal_request request = {
        .pass = FAL_GEMM, .input = a, .weight = b, .output = c, .options = options};
    return compute(context, &request);
}

fal_status fal_gemv(fal_context *context, const fal_tensor *a, const fal_tensor *x,
                    const fal_tensor *y, const fal_options *options)
{
    const fal_request request = {
        .pass = FAL_GEMV, .input = a, .weight = x, .output = y, .options = options};
    return compute(context, &request);
}

fal_status fal_ger(fal_context *context, const fal_tensor *x, const fal_tensor *y,
                   const fal_tensor *a, const fal_options *options)
{
    const fal_request request = {
        .pass = FAL_GER, .input = x, .weight = y, .output = a, .options = options};
    return compute(context, &request);
}
