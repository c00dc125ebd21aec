#include "shared/upsample/engine.h"

#include "base/error.h"
#include "base/hash.h"

#include "base/log.h"
#include "plan/config.h"
#include "plan/plan.h"

#include <math.h>

enum { FIELD_SUMMED, FIELD_ENGINE, FIELD_HASH };

enum {
    CONFIGS_PER_ENGINE = 4,    /* so that tuning, which times 8 at most, sees several engines */
    TEMPORARY_ALIGNMENT = 256, /* what follows it stays aligned to whole cache lines */
};

const char *const *fal_upsample_config_names(const Problem *problem)
{
    static const char *const names[] = {"summed", "engine", "hash", NULL};
    (void)problem;
    return names;
}

const char *fal_upsample_check_limits(const Problem *problem, const Device *device)
{
    (void)device;
    return has_upsampling(problem) ? NULL : "the layer does not upsample";
}

/* ---- Planning -------------------------------------------------------------------------------- */

static size_t temporary_bytes(const Rewrite *rewrite)
{
    return (rewrite->bytes + TEMPORARY_ALIGNMENT - 1) / TEMPORARY_ALIGNMENT * TEMPORARY_ALIGNMENT;
}

/* Summed weights lie before the inner engine's packed ones, and any other temporary before its
 * workspace. */
static bool packs_temporary(const Rewrite *rewrite)
{
    return rewrite->replaced == WEIGHT && rewrite->inner.pass != FAL_WEIGHT_GRAD;
}

/* The temporary must fit the limit. */
static Goal inner_goal(const Rewrite *rewrite, size_t limit)
{
    return (Goal){.problem = rewrite->inner,
                  .limit = limit / MAX_ALIGNMENT * MAX_ALIGNMENT - temporary_bytes(rewrite),
                  .algorithm = "auto"};
}

/* An inner config has too many fields to spell out beside its engine. Its hash names it for every
 * size of the image alike. */
static int32_t hash_of(const Config *inner)
{
    return (int32_t)(fal_hash(0, inner, sizeof *inner) % INT32_MAX);
}

/* Adds an engine's best for the inner problem, each on top of `outer`. */
static void propose_inner(const Goal *goal, const Device *device, const Candidate *outer,
                          Shortlist *shortlist)
{
    Shortlist inner;
    fal_planner_ask(device, device->engines[outer->config.values[FIELD_ENGINE]], goal, NULL,
                    &inner);
    int left = fal_shortlist_wanted(shortlist) ? MAX_CANDIDATES : CONFIGS_PER_ENGINE;
    for (const Candidate *next = inner.best; next < inner.best + inner.count && left > 0; next++) {
        if (next->leaves_moments) /* it is proposed for the problem without them */
            continue;
        Candidate whole = *outer;
        whole.config.values[FIELD_HASH] = hash_of(&next->config);
        whole.seconds += next->seconds;
        whole.packed += next->packed;
        whole.workspace += next->workspace;
        fal_shortlist_add(shortlist, &whole);
        left--;
    }
}

static void propose_rewrite(const Rewrite *rewrite, const Device *device, ResamplingCost *cost,
                            Shortlist *shortlist)
{
    const size_t bytes = temporary_bytes(rewrite);
    Candidate outer = {.config.values[FIELD_SUMMED] = rewrite->replaced == WEIGHT};
    *(packs_temporary(rewrite) ? &outer.packed : &outer.workspace) = bytes;
    if (bytes > fal_shortlist_limit(shortlist)) {
        fal_shortlist_add(shortlist, &outer); /* is refused, with the least that it would need */
        return;
    }
    outer.seconds = cost(&rewrite->resampling, device);
    const Goal goal = inner_goal(rewrite, fal_shortlist_limit(shortlist));
    const Config *wanted = fal_shortlist_wanted(shortlist);
    for (int index = 0; device->engines[index] && isfinite(outer.seconds); index++) {
        outer.config.values[FIELD_ENGINE] = index;
        /* One with a vendor's library may prove absent after it has been chosen. */
        if (!device->engines[index]->open && (!wanted || wanted->values[FIELD_ENGINE] == index))
            propose_inner(&goal, device, &outer, shortlist);
    }
}

void fal_upsample_propose(const Problem *problem, const Device *device, ResamplingCost *cost,
                          Shortlist *shortlist)
{
    const Rewrite first = fal_upsample_rewrite(problem, INPUT);
    if (fal_can_sum_weights(problem)) {
        const Rewrite summed = fal_upsample_rewrite(problem, WEIGHT);
        propose_rewrite(&summed, device, cost, shortlist);
        /* Only a small image may not repay the summing. */
        if (summed.bytes <= first.bytes)
            return;
    }
    propose_rewrite(&first, device, cost, shortlist);
}

fal_status fal_upsample_prepare(const Prepared *plan, Resampler *resample)
{
    Upsample *state = plan->state;
    const Config *config = &plan->candidate->config;
    const bool summed = config->values[FIELD_SUMMED];
    state->rewrite = fal_upsample_rewrite(plan->problem, summed ? WEIGHT : INPUT);
    state->resample = resample;

    const Engine *engine = plan->device->engines[config->values[FIELD_ENGINE]];
    const Call call = {.goal = inner_goal(&state->rewrite, plan->limit), .repeats = 1};
    Shortlist inner;
    fal_planner_ask(plan->device, engine, &call.goal, NULL, &inner);
    for (int i = 0; i < inner.count; i++) {
        if (hash_of(&inner.best[i].config) != config->values[FIELD_HASH])
            continue;
        const Choice choice = {engine, inner.best[i]};
        char name[sizeof(ConfigText) + 32];
        fal_choice_name(&choice, &call.goal.problem, name, sizeof name);
        fal_log("upsample: the inner problem runs on %s", name);
        const fal_status status = fal_plan_make(plan->device, &call, &choice, &state->inner);
        if (status != FAL_DEVICE_ERROR)
            return status;
        /* Its kernels don't compile, which must not rule out the other inner engines. */
        fal_log("skip: %s: %s", engine->name, fal_last_error());
        return FAL_UNSUPPORTED;
    }
    return FAIL(FAL_UNSUPPORTED, "%s has no such config for the inner problem", engine->name);
}

void fal_upsample_release(const Prepared *plan)
{
    fal_plan_drop(((Upsample *)plan->state)->inner);
}

/* ---- Running --------------------------------------------------------------------------------- */

static fal_status resample_into(const Prepared *plan, Operands operands, const void *from, void *to)
{
    const Upsample *state = plan->state;
    const Resampling *resampling = &state->rewrite.resampling;
    const int64_t element = (int64_t)fal_type_size(resampling->problem.layouts[INPUT].type);
    operands.data[INPUT] = (char *)from + resampling->origin * element;
    operands.data[OUTPUT] = to;
    return state->resample(plan, &operands);
}

static Operands unscaled(Operands operands)
{
    operands.alpha = 1;
    operands.beta = 0;
    operands.data[ADDEND] = NULL;
    return operands;
}

fal_status fal_upsample_pack(const Prepared *plan, const void *weight, void *packed,
                             fal_stream stream)
{
    const Upsample *state = plan->state;
    if (packs_temporary(&state->rewrite)) {
        TRY(resample_into(plan, (Operands){.alpha = 1, .stream = stream}, weight, packed));
        weight = packed;
        packed = (char *)packed + temporary_bytes(&state->rewrite);
    }
    const fal_plan *inner = state->inner;
    return inner->choice.candidate.packed > 0
               ? inner->implementation->pack(&inner->prepared, weight, packed, stream)
               : FAL_OK;
}

fal_status fal_upsample_run(const Prepared *plan, const Operands *operands)
{
    const Upsample *state = plan->state;
    const Rewrite *rewrite = &state->rewrite;
    const Role role = rewrite->replaced;
    Operands inner = *operands;
    if (role == WEIGHT) {
        inner.data[INPUT] = operands->data[OUTPUT];
        inner.data[OUTPUT] = operands->data[INPUT];
    }

    if (packs_temporary(rewrite)) {
        const bool repacked = state->inner->choice.candidate.packed > 0;
        inner.data[WEIGHT] = repacked ? NULL : (void *)operands->packed;
        inner.packed = repacked ? (const char *)operands->packed + temporary_bytes(rewrite) : NULL;
        return fal_plan_queue(state->inner, &inner);
    }

    void *temporary = inner.data[role] = operands->workspace;
    inner.workspace = (char *)temporary + temporary_bytes(rewrite);
    if (role == result_role(plan->problem)) {
        inner = unscaled(inner);
        TRY(fal_plan_queue(state->inner, &inner));
        return resample_into(plan, *operands, temporary, operands->data[role]);
    }
    TRY(resample_into(plan, unscaled(*operands), operands->data[role], temporary));
    return fal_plan_queue(state->inner, &inner);
}
