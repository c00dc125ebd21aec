/* fal_explain: the planner's view of a request. */
#include "api/order.h"
#include "plan/registry.h"
#include "problem/arguments.h"
#include "tune/choose.h"

static fal_status take_choice(void *chosen, const Choice *choice)
{
    *(Choice *)chosen = *choice;
    return FAL_OK;
}

/* So that those that are absent are listed as such. */
static void open_engines(const Device *device, const Problem *problem)
{
    for (const Engine *const *row = device->engines; *row; row++)
        if (!(*row)->opt_in && !fal_engine_declines(*row, problem, device))
            fal_registry_open(device, *row, NULL);
}

/* That no candidate meets the request is an answer, and not a failure. */
static fal_status unless_declined(fal_status status)
{
    return status == FAL_UNSUPPORTED ? FAL_OK : status;
}

fal_status fal_explain(fal_context *context, const fal_request *request,
                       void (*visit)(void *user, const fal_candidate *candidate), void *user)
{
    REQUIRE(context);
    REQUIRE(visit);
    const Device *device = context->device;
    Order order;
    const Engine *named = NULL;
    TRY(fal_order_read(context, request, &order));
    TRY(fal_planner_find_engine(device, order.call.goal.algorithm, &named));
    if (!call_needs_engine(&order.call))
        return FAL_OK;
    open_engines(device, &order.call.goal.problem);
    if (order.tuning.wanted) {
        TRY(unless_declined(
            fal_plan_build(context->device, &order.call, &order.tuning, &order.plan)));
        fal_plan_drop(order.plan);
    }

    Lookup lookup;
    Choice chosen = {0};
    fal_look_up(device, &order.call.goal, false, &lookup);
    const bool by_record = fal_choose_by_record(&lookup, take_choice, &chosen) == FAL_OK;
    if (!by_record)
        TRY(unless_declined(fal_choose_by_model(&lookup, take_choice, &chosen)));
    return fal_report(&lookup, &chosen, by_record, visit, user);
}
