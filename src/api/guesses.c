/* The functions of faltung.h for calls that may never come. */
#include "api/order.h"
#include "api/prefetch.h"
#include "base/error.h"
#include "problem/arguments.h"

fal_status fal_prefetch_guess(fal_context *context, const fal_request *request)
{
    REQUIRE(context);
    Order order;
    const Engine *named = NULL;
    TRY(fal_order_read(context, request, &order));
    TRY(fal_planner_find_engine(context->device, order.call.goal.algorithm, &named));
    if (call_is_empty(&order.call) || order.tuning.wanted)
        return FAL_OK;
    return fal_prefetch(context->device, &order.call, GUESSED);
}

void fal_prefetch_drop_guesses(fal_context *context)
{
    if (context)
        fal_prefetch_withdraw_guesses(context->device);
}
