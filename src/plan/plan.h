/* The inside of a plan. Plans are counted references, and fal_plan_drop drops one. */
#ifndef FAL_PLAN_PLAN_H
#define FAL_PLAN_PLAN_H

#include "plan/device_calls.h"
#include "plan/planner.h"

#include <stdatomic.h>

struct fal_plan {
    Call call;                            /* that it was made for, without the algorithm's name */
    Choice choice;                        /* without an engine unless the call needs one */
    const Implementation *implementation; /* of the pass, by that engine */
    Problem problem;                      /* as the engine gets it */
    Candidate candidate;                  /* likewise, with the config that it proposed */
    Prepared prepared;

    /* Plans that are steps of this one, or NULL. */
    fal_plan *rounding;        /* copies wide weights, where the engine cannot round them */
    fal_plan *norm;            /* normalises the input, where the candidate leaves that */
    fal_plan *moments;         /* works them out from the result, where the candidate leaves them */
    fal_plan *clearing[ROLES]; /* each writes zeros to one result of a norm without samples */

    atomic_int references;
    atomic_bool captured; /* it is on the device's list, which holds a reference */
    fal_plan *next_captured;
    atomic_int detours; /* one-call functions that pass it over, since its workspace was lacking */

    bool tuned;           /* a search would not choose otherwise */
    uint64_t stamp;       /* of the tuning result that there was when it was chosen */
    atomic_uint revision; /* of the results, at which that was last known to hold */
    atomic_int patience;  /* calls that want tuning and still put up with it */
};

/* Opens the engine and prepares. No lock may be held, and the device must not have been entered.
 * A plan that is made inside a batch may run only after that has ended with NEEDED_NOW. */
fal_status fal_plan_make(Device *device, const Call *call, const Choice *choice, fal_plan **plan);

/* Accepts NULL. */
void fal_plan_drop(fal_plan *plan);

/* The bytes of a run that packs its own weights; 0 for NULL. */
static inline size_t plan_workspace(const fal_plan *plan)
{
    return plan ? fal_candidate_bytes(&plan->choice.candidate) : 0;
}

/* Takes one off the counter, unless it is 0. Returns whether it did. */
static inline bool count_down(atomic_int *counter)
{
    int left = atomic_load_explicit(counter, memory_order_relaxed);
    while (left > 0 && !atomic_compare_exchange_weak(counter, &left, left - 1))
        ;
    return left > 0;
}

static inline fal_plan *share_plan(fal_plan *plan)
{
    atomic_fetch_add_explicit(&plan->references, 1, memory_order_relaxed);
    return plan;
}

/* Packs and runs once, with no checks and the device entered, as an engine does with a plan that it
 * has nested in its own. */
fal_status fal_plan_queue(const fal_plan *plan, const Operands *operands);

/* Runs a plan for a call with the plan's problem and a result that is not empty. The operands are
 * bound and have their workspace. If they lack packed weights, it packs them there. */
fal_status fal_plan_execute(const fal_plan *plan, const Call *call, const Operands *operands);

/* As fal_plan_execute and fal_plan_pack_weights, with checked arguments and the device entered. */
fal_status fal_plan_execute_entered(const fal_plan *plan, const Call *call,
                                    const Operands *operands);
fal_status fal_plan_pack_entered(const fal_plan *plan, const void *weight, void *packed,
                                 fal_stream stream);

#endif
