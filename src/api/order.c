#include "api/order.h"

#include "problem/arguments.h"
#include "problem/lower.h"

static fal_status lower(const fal_request *request, const fal_options *options, bool one_call,
                        Call *call)
{
    switch (request->pass) {
    case FAL_GEMM:
    case FAL_GEMV:
    case FAL_GER:
        return fal_lower_matrices(request, options, one_call, call);
    case FAL_NORM_FORWARD:
    case FAL_NORM_BACKWARD:
        return fal_lower_norm(request, options, one_call, call);
    case FAL_MOMENTS:
        return fal_lower_moments(request, options, one_call, call);
    default:
        return fal_lower_layer(request, options, one_call, call);
    }
}

fal_status fal_order_lower(const fal_context *context, const fal_request *request, bool one_call,
                           fal_options *options, Order *order)
{
    TRY(fal_read_options(request->options, options));
    order->search = NULL;
    order->plan = NULL;
    const bool tunable = !options->deterministic && request->pass < FAL_NORM_FORWARD;
    order->tuning = (Tuning){.wanted = tunable && (options->tune || context->tuning),
                             .stream = options->stream,
                             .allocator = context->allocator};
    if (options->allocator)
        TRY(fal_read_allocator(options->allocator, &order->tuning.allocator));
    TRY(lower(request, options, one_call, &order->call));
    order->call.goal.problem.threads = context->device->ops->threads(context->device);
    return FAL_OK;
}

fal_status fal_order_read(const fal_context *context, const fal_request *request, Order *order)
{
    fal_request read;
    fal_options options;
    TRY(fal_read_request(request, &read));
    return fal_order_lower(context, &read, false, &options, order);
}
