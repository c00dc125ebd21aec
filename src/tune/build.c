#include "tune/build.h"

#include "base/error.h"
#include "base/log.h"
#include "base/workers.h"
#include "plan/registry.h"
#include "tune/choose.h"
#include "tune/class_misses.h"

#include <stdio.h>

/* After a search that could not run, this many calls go by before the next attempt. */
enum { PATIENCE = 1000 };

static bool is_capturing(Device *device, fal_stream stream)
{
    if (!device->ops->capturing || enter_device(device) != FAL_OK)
        return false;
    const bool capturing = device->ops->capturing(device, stream);
    leave_device(device, FAL_OK);
    return capturing;
}

/* ---- One order ------------------------------------------------------------------------------- */

typedef struct {
    Device *device;
    Order *order;
    const Engine *failed[MAX_ENGINES]; /* their other configs would most likely fail too */
    int failures;
    fal_status last_failure;
    char message[ERROR_CAPACITY];
} Attempt;

/* Makes the plan. If the engine's kernels don't compile or load, or there is no memory for its
 * library, it is passed over, and so are its other configs. */
static fal_status take_choice(void *argument, const Choice *choice)
{
    Attempt *attempt = argument;
    for (int i = 0; i < attempt->failures; i++)
        if (attempt->failed[i] == choice->engine)
            return FAL_UNSUPPORTED;
    fal_status status = fal_registry_open(attempt->device, choice->engine, NULL);
    if (status != FAL_OUT_OF_MEMORY) {
        status =
            fal_plan_make(attempt->device, &attempt->order->call, choice, &attempt->order->plan);
        if (status != FAL_DEVICE_ERROR)
            return status;
    }
    fal_log("skip: %s: %s", choice->engine->name, fal_last_error());
    attempt->failed[attempt->failures++] = choice->engine;
    attempt->last_failure = status;
    snprintf(attempt->message, sizeof attempt->message, "%s", fal_last_error());
    return FAL_UNSUPPORTED;
}

/* Where no engine is left, as when one was named, the caller learns of the failure. */
static fal_status choose_by_model(const Lookup *lookup, Attempt *attempt)
{
    const unsigned known = count_new_kernels(attempt->device);
    const fal_status status = fal_choose_by_model(lookup, take_choice, attempt);
    if (status == FAL_OK && count_new_kernels(attempt->device) != known &&
        !attempt->order->tuning.ahead)
        fal_note_class_miss(attempt->device, lookup);
    return status == FAL_UNSUPPORTED && attempt->failures > 0
               ? FAIL(attempt->last_failure, "%s", attempt->message)
               : status;
}

/* Gives the order its plan or, with `may_search` and no tuning result to go by, its search. */
static fal_status advance(Device *device, Order *order, bool may_search)
{
    const Goal *goal = &order->call.goal;
    const Engine *named = NULL;
    TRY(fal_planner_find_engine(device, goal->algorithm, &named));
    if (!call_needs_engine(&order->call))
        return fal_plan_make(device, &order->call, &(Choice){0}, &order->plan);

    Attempt attempt = {.device = device, .order = order};
    Lookup lookup;
    fal_look_up(device, goal, may_search, &lookup);
    const fal_status status = fal_choose_by_record(&lookup, take_choice, &attempt);
    if (status != FAL_UNSUPPORTED)
        TRY(status);
    else if (may_search && !names_config(goal) && !is_capturing(device, order->tuning.stream))
        return fal_search_open(device, &order->call, lookup.record.stamp, &order->search);
    else
        TRY(choose_by_model(&lookup, &attempt));

    fal_plan *plan = order->plan;
    plan->tuned = status == FAL_OK || names_config(goal);
    plan->stamp = lookup.record.stamp;
    plan->revision = lookup.revision;
    plan->patience = order->search ? PATIENCE : 0;
    fal_log_choice(&lookup, &plan->choice, status == FAL_OK);
    return FAL_OK;
}

bool fal_plan_is_stale(fal_plan *plan, const Call *call, const Tuning *tuning)
{
    Device *device = plan->prepared.device;
    bool stale = tuning->wanted && !plan->tuned && !count_down(&plan->patience);
    if (!stale && plan->revision != fal_results_revision()) {
        Lookup lookup;
        fal_look_up(device, &call->goal, false, &lookup);
        stale = lookup.record.stamp != plan->stamp;
        if (!stale)
            plan->revision = lookup.revision;
    }
    /* A capture gets the plan that its warm-up has prepared. */
    return stale && !is_capturing(device, tuning->stream);
}

/* ---- Many ------------------------------------------------------------------------------------ */

typedef struct {
    Device *device;
    Order *orders;
    size_t count;
    bool numbered; /* messages tell which request failed */
} Batch;

fal_status fal_blame_request(size_t index, fal_status status)
{
    return status == FAL_OK ? FAL_OK : FAIL(status, "requests[%zu]: %s", index, fal_last_error());
}

static fal_status blame(const Batch *batch, size_t index, fal_status status)
{
    return batch->numbered ? fal_blame_request(index, status) : status;
}

static fal_status start_order(void *argument, size_t index)
{
    const Batch *batch = argument;
    Order *order = &batch->orders[index];
    return blame(batch, index, advance(batch->device, order, order->tuning.wanted));
}

static size_t trials_of(const Order *order)
{
    return order->search ? (size_t)order->search->count : 0;
}

/* The index counts through the trials of all orders. */
static fal_status prepare_trial(void *argument, size_t index)
{
    const Order *order = ((const Batch *)argument)->orders;
    for (; index >= trials_of(order); order++)
        index -= trials_of(order);
    fal_search_prepare(order->search, (int)index);
    return FAL_OK;
}

static fal_status finish_order(Device *device, Order *order)
{
    if (!order->search)
        return FAL_OK;
    TRY(fal_search_run(order->search, &order->tuning));
    return advance(device, order, false);
}

/* All compiling is over before any timing, which it would disturb. */
static fal_status fill_orders(Batch *batch)
{
    fal_status status = fal_workers_run(batch->count, start_order, batch);
    size_t trials = 0;
    for (size_t i = 0; i < batch->count; i++)
        trials += trials_of(&batch->orders[i]);
    if (status == FAL_OK)
        status = fal_workers_run(trials, prepare_trial, batch);
    for (size_t i = 0; i < batch->count; i++) {
        if (status == FAL_OK)
            status = blame(batch, i, finish_order(batch->device, &batch->orders[i]));
        fal_search_close(batch->orders[i].search);
    }
    return status;
}

fal_status fal_plan_build(Device *device, const Call *call, const Tuning *tuning, fal_plan **plan)
{
    Order order = {.call = *call, .tuning = *tuning};
    TRY(fill_orders(&(Batch){device, &order, 1, false}));
    *plan = order.plan;
    return FAL_OK;
}

fal_status fal_plan_build_many(Device *device, Order *orders, size_t count)
{
    return fill_orders(&(Batch){device, orders, count, true});
}
