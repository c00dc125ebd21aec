#include "api/rehearsal.h"

#include "api/context.h"
#include "base/error.h"

#include <stdlib.h>
#include <string.h>

struct Rehearsal {
    Order *orders;
    size_t count;
};

fal_status fal_rehearsal_begin(fal_context *context)
{
    if (!context->rehearsal)
        context->rehearsal = calloc(1, sizeof *context->rehearsal);
    return context->rehearsal ? FAL_OK : FAIL(FAL_OUT_OF_MEMORY, "no host memory for a rehearsal");
}

fal_status fal_rehearsal_note(Rehearsal *rehearsal, const Call *call)
{
    for (size_t i = 0; i < rehearsal->count; i++) {
        const void *noted = &rehearsal->orders[i].call.goal.problem;
        if (memcmp(noted, &call->goal.problem, sizeof(Problem)) == 0)
            return FAL_OK;
    }
    Order *orders = realloc(rehearsal->orders, (rehearsal->count + 1) * sizeof *orders);
    if (!orders)
        return FAIL(FAL_OUT_OF_MEMORY, "no host memory for a rehearsal");
    rehearsal->orders = orders;
    Order *order = &orders[rehearsal->count++];
    *order = (Order){.call = *call};
    order->call.goal.algorithm = "auto"; /* the caller's string may not last */
    return FAL_OK;
}

fal_status fal_rehearsal_end(fal_context *context)
{
    Rehearsal *rehearsal = context->rehearsal;
    if (!rehearsal)
        return FAL_OK;
    context->rehearsal = NULL;
    const fal_status status =
        fal_plan_build_many(context->device, rehearsal->orders, rehearsal->count);
    for (size_t i = 0; i < rehearsal->count; i++)
        fal_plan_drop(rehearsal->orders[i].plan);
    free(rehearsal->orders);
    free(rehearsal);
    return status;
}
