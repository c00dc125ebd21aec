#include "tune/class_misses.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/integers.h"
#include "base/log.h"
#include "plan/plan.h"
#include "tune/size_class.h"

/* By their hashes: the classes with one miss, and inverted those with more. A collision only moves
 * the time at which kernels are compiled. */
static _Atomic uint64_t missed[1024];

typedef struct {
    Device *device;
    Call call;
} Sample;

/* The batch keeps the plan's kernels. */
static fal_status ask_for_kernels(void *argument, const Choice *choice)
{
    const Sample *sample = argument;
    fal_plan *plan = NULL;
    const fal_status status = fal_plan_make(sample->device, &sample->call, choice, &plan);
    fal_plan_drop(plan);
    return status;
}

/* A call that needs one of these kernels meets any failure again, and reports it. */
static void compile_class(Device *device, const Lookup *member)
{
    Sample sample = {device, {.repeats = 1}};
    Lookup lookup = *member;
    lookup.goal = &sample.call.goal;
    begin_batch(device);
    for (int i = 0; i < CLASS_SAMPLES; i++)
        if (fal_class_sample(member->goal, i, &sample.call.goal))
            fal_choose_by_model(&lookup, ask_for_kernels, &sample);
    if (end_batch(device, NEEDED_NOW, FAL_OK) != FAL_OK)
        fal_log("skip: other sizes: %s", fal_last_error());
}

void fal_note_class_miss(Device *device, const Lookup *lookup)
{
    const uint64_t of_class = fal_class_hash(lookup);
    if (of_class == 0)
        return;
    const uint64_t hash = fal_hash(of_class, device->name, strlen(device->name));
    _Atomic uint64_t *slot = &missed[hash % COUNT_OF(missed)];
    uint64_t found = hash;
    if (atomic_compare_exchange_strong(slot, &found, ~hash))
        compile_class(device, lookup);
    else if (found != ~hash)
        atomic_store(slot, hash);
}
