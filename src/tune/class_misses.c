#include "tune/class_misses.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/integers.h"
#include "base/log.h"
#include "plan/plan.h"
#include "tune/size_class.h"

/* By their first sibling's hash: the classes with one miss, and inverted those with more. A
 * collision only moves the time at which kernels are compiled. */
static _Atomic uint64_t missed[1024];

/* The batch keeps the plan's kernels. */
static void ask_for_kernels(void *device, const Goal *sample, const Choice *choice)
{
    fal_plan *plan = NULL;
    fal_plan_make(device, &(Call){.goal = *sample, .repeats = 1}, choice, &plan);
    fal_plan_drop(plan);
}

/* A call that needs one of these kernels meets any failure again, and reports it. */
static void compile_siblings(Device *device, const Lookup *member)
{
    uint64_t hashes[CLASS_SIBLINGS];
    Goal sibling;
    Lookup lookup = *member;
    lookup.goal = &sibling;
    begin_batch(device);
    for (int i = 0; i < CLASS_SIBLINGS && fal_class_sibling(member->goal, i, &sibling); i++) {
        hashes[i] = fal_class_hash(member, &sibling);
        int first = 0;
        while (hashes[first] != hashes[i])
            first++;
        if (first == i) /* the class has not come up yet */
            fal_visit_shared_configs(&lookup, ask_for_kernels, device);
    }
    if (end_batch(device, NEEDED_NOW, FAL_OK) != FAL_OK)
        fal_log("skip: other sizes: %s", fal_last_error());
}

void fal_note_class_miss(Device *device, const Lookup *lookup)
{
    Goal first;
    if (!fal_has_size_class(lookup) || !fal_class_sibling(lookup->goal, 0, &first))
        return;
    const uint64_t hash =
        fal_hash(fal_goal_hash(lookup, &first), device->name, strlen(device->name));
    _Atomic uint64_t *slot = &missed[hash % COUNT_OF(missed)];
    uint64_t found = hash;
    if (atomic_compare_exchange_strong(slot, &found, ~hash))
        compile_siblings(device, lookup);
    else if (found != ~hash)
        atomic_store(slot, hash);
}
