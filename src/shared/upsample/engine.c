#include "shared/upsample/engine.h"

#include "base/error.h"
#include "base/hash.h"

#include "base/log.h"
#include "plan/config.h"
#include "plan/plan.h"

enum { FIELD_ENGINE, FIELD_HASH };

enum {
    CONFIGS_PER_ENGINE = 4,    /* so that tuning, which times 8 at most, sees several engines */
    TEMPORARY_ALIGNMENT = 256, /* what follows it stays aligned to whole cache lines */
};

const char *const *fal_upsample_config_names(const Problem *problem)
{
    static const char *const names[] = {[FIELD_ENGINE] = "engine", [FIELD_HASH] = "hash", NULL};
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
static Config config_of(int engine, const Config *inner)
{
    const int32_t hash = (int32_t)(fal_hash(0, inner, sizeof *inner) % INT32_MAX);
    return (Config){{[FIELD_ENGINE] = engine, [FIELD_HASH] = hash}};
}

static Candidate outer_candidate(const Rewrite *rewrite, double box_seconds, int engine,
                                 const Candidate *inner)
{
    const bool packs = packs_temporary(rewrite);
    return (Candidate){.config = config_of(engine, &inner->config),
                       .seconds = box_seconds + inner->seconds,
                       .packed = inner->packed + (packs ? temporary_bytes(rewrite) : 0),
                       .workspace = inner->workspace + (packs ? 0 : temporary_bytes(rewrite))};
}

bool fal_upsample_fits(const Rewrite *rewrite, Shortlist *shortlist)
{
    const bool fits = temporary_bytes(rewrite) <= fal_shortlist_limit(shortlist);
    if (!fits) /* this is refused, and so the caller learns the least that is needed */
        fal_shortlist_add(shortlist, &(Candidate){.workspace = temporary_bytes(rewrite)});
    return fits;
}

void fal_upsample_propose(const Rewrite *rewrite, double box_seconds, const Device *device,
                          Shortlist *shortlist)
{
    const Goal goal = inner_goal(rewrite, fal_shortlist_limit(shortlist));
    const Config *wanted = fal_shortlist_wanted(shortlist);
    for (int index = 0; device->engines[index]; index++) {
        /* One with a vendor's library may prove absent after it has been chosen. */
        if (device->engines[index]->open || (wanted && wanted->values[FIELD_ENGINE] != index))
            continue;
        Shortlist inner;
        fal_planner_ask(device, device->engines[index], &goal, NULL, &inner);
        for (int i = 0, added = 0; i < inner.count && (wanted || added < CONFIGS_PER_ENGINE); i++) {
            if (inner.best[i].leaves_moments) /* it is proposed for the problem without them */
                continue;
            added++;
            const Candidate outer = outer_candidate(rewrite, box_seconds, index, &inner.best[i]);
            fal_shortlist_add(shortlist, &outer);
        }
    }
}

fal_status fal_upsample_prepare(const Prepared *plan, BoxRunner *run_box)
{
    Upsample *state = plan->state;
    state->rewrite = fal_upsample_rewrite(plan->problem);
    state->run_box = run_box;

    const Config *config = &plan->candidate->config;
    const int index = config->values[FIELD_ENGINE];
    const Engine *engine = plan->device->engines[index];
    const Call call = {.goal = inner_goal(&state->rewrite, plan->limit), .repeats = 1};
    Shortlist inner;
    fal_planner_ask(plan->device, engine, &call.goal, NULL, &inner);
    for (int i = 0; i < inner.count; i++) {
        if (config_of(index, &inner.best[i].config).values[FIELD_HASH] !=
            config->values[FIELD_HASH])
            continue;
        const Choice choice = {engine, inner.best[i]};
        char name[sizeof(ConfigText) + 32];
        fal_choice_name(&choice, &call.goal.problem, name, sizeof name);
        fal_log("upsample: %s, on %s", name,
                state->rewrite.replaced == WEIGHT ? "summed weights" : "an upsampled input");
        return fal_plan_make(plan->device, &call, &choice, &state->inner);
    }
    return FAIL(FAL_UNSUPPORTED, "%s has no such config for the inner problem", engine->name);
}

void fal_upsample_release(const Prepared *plan)
{
    fal_plan_drop(((Upsample *)plan->state)->inner);
}

/* ---- Running --------------------------------------------------------------------------------- */

static fal_status filter(const Prepared *plan, Operands operands, const void *from, void *to)
{
    const Upsample *state = plan->state;
    const BoxFilter *box = &state->rewrite.box;
    const int64_t element = (int64_t)fal_type_size(box->problem.layouts[INPUT].type);
    operands.data[INPUT] = (char *)from + box->origin * element;
    operands.data[OUTPUT] = to;
    return state->run_box(plan, &operands);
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
        TRY(filter(plan, (Operands){.alpha = 1, .stream = stream}, weight, packed));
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
        return filter(plan, *operands, temporary, operands->data[role]);
    }
    TRY(filter(plan, unscaled(*operands), operands->data[role], temporary));
    return fal_plan_queue(state->inner, &inner);
}
