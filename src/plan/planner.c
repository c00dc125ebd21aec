#include "plan/planner.h"

#include "base/error.h"
#include "base/integers.h"
#include "plan/config.h"
#include "plan/registry.h"
#include "problem/input_norm.h"
#include "problem/wide_weights.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

size_t fal_candidate_bytes(const Candidate *candidate)
{
    if (candidate->packed > MAX_EXTENT || candidate->workspace > MAX_EXTENT)
        return SIZE_MAX;
    return (size_t)round_up((int64_t)candidate_packed(candidate), MAX_ALIGNMENT) +
           candidate_workspace(candidate);
}

void fal_choice_name(const Choice *choice, const Problem *problem, char *name, size_t capacity)
{
    const char *const *names = config_names_of(choice->engine, problem);
    snprintf(name, capacity, "%s:%s", choice->engine->name,
             fal_config_format(names, &choice->candidate.config).text);
}

size_t fal_shortlist_limit(const Shortlist *shortlist)
{
    return (shortlist->limit - shortlist->surcharge.workspace) / MAX_ALIGNMENT * MAX_ALIGNMENT;
}

const Config *fal_shortlist_wanted(const Shortlist *shortlist)
{
    return shortlist->only;
}

bool fal_shortlist_skips(const Shortlist *shortlist, const Config *config)
{
    Config whole = *config;
    whole.values[0] += shortlist->surcharge.config.values[0];
    return shortlist->only && memcmp(shortlist->only, &whole, sizeof whole) != 0;
}

const Config *fal_shortlist_borrowed(const Shortlist *shortlist)
{
    return shortlist->borrows ? shortlist->only : NULL;
}

double fal_shortlist_cutoff(const Shortlist *shortlist)
{
    if (shortlist->lead == 0)
        return INFINITY;
    return fmin(shortlist->lead, shortlist->count > 0 ? shortlist->best[0].seconds : INFINITY);
}

void *fal_shortlist_shared(const Shortlist *shortlist)
{
    return shortlist->shared;
}

static bool affords(Shortlist *shortlist, size_t bytes)
{
    if (bytes > shortlist->limit &&
        (shortlist->least_refused == 0 || bytes < shortlist->least_refused))
        shortlist->least_refused = bytes;
    return bytes <= shortlist->limit;
}

bool fal_shortlist_surcharge(Shortlist *shortlist, const Candidate *extra)
{
    if ((shortlist->only && shortlist->only->values[0] != extra->config.values[0]) ||
        !affords(shortlist, extra->workspace))
        return false;
    shortlist->surcharge = *extra;
    return true;
}

static void leave_moments(const Shortlist *shortlist, Candidate *candidate)
{
    const Candidate *second = &shortlist->moments[0].candidate;
    candidate->moments_workspace = second->workspace;
    if (fal_candidate_bytes(candidate) > shortlist->limit)
        second = &shortlist->moments[1].candidate;
    candidate->leaves_moments = true;
    candidate->moments_workspace = second->workspace;
    candidate->seconds += second->seconds;
}

void fal_shortlist_add(Shortlist *shortlist, const Candidate *candidate)
{
    Candidate whole = *candidate;
    whole.config.values[0] += shortlist->surcharge.config.values[0];
    whole.config.values[FIELD_NORM_FIRST] = whole.norm_workspace > 0;
    whole.seconds += shortlist->surcharge.seconds;
    if (whole.workspace <= MAX_EXTENT)
        whole.workspace += shortlist->surcharge.workspace;
    if (shortlist->moments)
        leave_moments(shortlist, &whole);
    if ((shortlist->only && memcmp(shortlist->only, &whole.config, sizeof(Config)) != 0) ||
        !affords(shortlist, fal_candidate_bytes(&whole)))
        return;

    const double seconds = isnan(whole.seconds) ? INFINITY : whole.seconds;
    int place = shortlist->count;
    while (place > 0 && shortlist->best[place - 1].seconds > seconds)
        place--;
    if (place == MAX_CANDIDATES)
        return;
    if (shortlist->count < MAX_CANDIDATES)
        shortlist->count++;
    for (int i = shortlist->count - 1; i > place; i--)
        shortlist->best[i] = shortlist->best[i - 1];
    shortlist->best[place] = whole;
    shortlist->best[place].seconds = seconds;
}

static bool names_engine(const char *algorithm, const Engine *engine)
{
    const size_t length = strcspn(algorithm, ":");
    return strncmp(engine->name, algorithm, length) == 0 && engine->name[length] == '\0';
}

bool fal_planner_bars(const Engine *engine, const Goal *goal)
{
    return engine->nonlocal && !goal->fast_transforms && !names_engine(goal->algorithm, engine);
}

static const char *declines_whole(const Engine *engine, const Problem *problem,
                                  const Device *device)
{
    const Implementation *pass = engine->passes[problem->pass];
    if (!pass)
        return "it does not have this pass";
    const char *missing = fal_missing_capability(&pass->can, problem, device->arch);
    return missing || !pass->check_limits ? missing : pass->check_limits(problem, device);
}

/* Whether the engine can neither prove absent nor needs the caller's permission. */
static bool is_always_there(const Engine *engine)
{
    return !engine->open && !engine->opt_in && !engine->nonlocal;
}

bool fal_planner_choose_step(const Device *device, const Problem *problem, size_t limit,
                             Choice *choice)
{
    *choice = (Choice){0};
    for (const Engine *const *row = device->engines; *row; row++) {
        if (!is_always_there(*row) || declines_whole(*row, problem, device))
            continue;
        Shortlist shortlist = {.limit = limit};
        (*row)->passes[problem->pass]->propose(problem, device, &shortlist);
        if (shortlist.count > 0 &&
            (!choice->engine || shortlist.best[0].seconds < choice->candidate.seconds))
            *choice = (Choice){*row, shortlist.best[0]};
    }
    return choice->engine != NULL;
}

static bool gives_moments(const Problem *problem)
{
    return problem->layouts[MOMENTS].type && !is_norm_problem(problem);
}

static const char *declines_but_for_moments(const Engine *engine, const Problem *problem,
                                            const Device *device)
{
    const char *reason = declines_whole(engine, problem, device);
    if (!reason || !gives_moments(problem))
        return reason;
    const Problem plain = fal_without_moments(problem);
    return declines_whole(engine, &plain, device);
}

static bool needs_rounded_weights(const Engine *engine, const Problem *problem)
{
    const Implementation *pass = engine->passes[problem->pass];
    return pass && has_wide_weights(problem) && !(pass->can.features & CAN_WIDE_WEIGHTS);
}

const char *fal_engine_declines(const Engine *engine, const Problem *problem, const Device *device)
{
    Problem plain =
        needs_rounded_weights(engine, problem) ? fal_with_rounded_weights(problem) : *problem;
    const char *reason = declines_but_for_moments(engine, &plain, device);
    if (!reason || !has_input_norm(&plain))
        return reason;
    plain = fal_without_input_norm(&plain);
    return declines_but_for_moments(engine, &plain, device);
}

/* Collects the candidates that leave the moments of the goal's problem to a second plan. */
static void propose_without_moments(const Device *device, const Engine *engine, const Goal *goal,
                                    Shortlist *shortlist)
{
    const Problem plain = fal_without_moments(&goal->problem);
    const Problem second = fal_moments_of_result(&goal->problem);
    Choice steps[2];
    if (declines_whole(engine, &plain, device) ||
        !fal_planner_choose_step(device, &second, goal->limit, &steps[0]) ||
        !fal_planner_choose_step(device, &second, 0, &steps[1]))
        return;
    shortlist->moments = steps;
    engine->passes[plain.pass]->propose(&plain, device, shortlist);
    shortlist->moments = NULL;
    shortlist->surcharge = (Candidate){0};
}

/* Collects the candidates that do all of the goal's problem, or all but its moments. */
static void propose(const Device *device, const Engine *engine, const Goal *goal,
                    Shortlist *shortlist)
{
    const Problem *problem = &goal->problem;
    shortlist->borrows = is_image_or_volume(problem);
    if (gives_moments(problem))
        propose_without_moments(device, engine, goal, shortlist);
    if (!declines_whole(engine, problem, device))
        engine->passes[problem->pass]->propose(problem, device, shortlist);
}

/* Adds the candidates of `second`, each after a first plan that takes the bytes of `room`. */
static void add_after(const Choice *first, const Candidate *room, const Shortlist *second,
                      Shortlist *shortlist)
{
    if (second->least_refused > 0)
        affords(shortlist, fal_candidate_bytes(room) + second->least_refused);
    for (int i = 0; i < second->count; i++) {
        Candidate whole = second->best[i];
        whole.seconds += first->candidate.seconds;
        whole.norm_workspace += room->norm_workspace;
        whole.rounded_weights += room->rounded_weights;
        fal_shortlist_add(shortlist, &whole);
    }
}

/* Collects the candidates that leave the input norm of the goal's problem to a first plan. */
static void propose_after_norm(const Device *device, const Engine *engine, const Goal *goal,
                               Shortlist *shortlist)
{
    const Problem norm = fal_norm_of_input(&goal->problem);
    const size_t copy = fal_normalised_bytes(&goal->problem);
    Choice first;
    if (!affords(shortlist, copy) ||
        !fal_planner_choose_step(device, &norm, fal_shortlist_limit(shortlist) - copy, &first))
        return;
    const size_t bytes = copy + (size_t)round_up((int64_t)first.candidate.workspace, MAX_ALIGNMENT);
    Goal plain = *goal;
    plain.problem = fal_without_input_norm(&goal->problem);
    plain.limit -= bytes;
    Config only = shortlist->only ? *shortlist->only : (Config){0};
    only.values[FIELD_NORM_FIRST] = 0;
    Shortlist second = {
        .limit = plain.limit, .only = shortlist->only ? &only : NULL, .shared = shortlist->shared};
    propose(device, engine, &plain, &second);
    add_after(&first, &(Candidate){.norm_workspace = bytes}, &second, shortlist);
}

static void propose_with_or_after_norm(const Device *device, const Engine *engine, const Goal *goal,
                                       Shortlist *shortlist)
{
    if (has_input_norm(&goal->problem))
        propose_after_norm(device, engine, goal, shortlist);
    propose(device, engine, goal, shortlist);
}

/* Collects the candidates that read a rounded copy of the wide weights of the goal's problem. */
static void propose_after_rounding(const Device *device, const Engine *engine, const Goal *goal,
                                   Shortlist *shortlist)
{
    const Problem rounding = fal_rounding_of_weights(&goal->problem);
    const size_t bytes = fal_rounded_weight_bytes(&goal->problem);
    Choice first;
    if (!affords(shortlist, bytes) || !fal_planner_choose_step(device, &rounding, 0, &first))
        return;
    Goal plain = *goal;
    plain.problem = fal_with_rounded_weights(&goal->problem);
    plain.limit -= bytes;
    Shortlist second = {.limit = plain.limit,
                        .only = shortlist->only,
                        .lead = shortlist->lead,
                        .shared = shortlist->shared};
    propose_with_or_after_norm(device, engine, &plain, &second);
    add_after(&first, &(Candidate){.rounded_weights = bytes}, &second, shortlist);
}

/* Why the engine cannot be asked, or NULL. */
static const char *why_unavailable(const Device *device, const Engine *engine, const Goal *goal,
                                   void **shared)
{
    const char *off = fal_registry_off(device, engine);
    if (off && !names_engine(goal->algorithm, engine))
        return off;
    if (fal_planner_bars(engine, goal))
        return "its errors reach beyond an output's window, so it needs fast_transforms";
    if (engine->opt_in && fal_registry_open(device, engine, shared) != FAL_OK)
        return fal_last_error();
    return fal_registry_absence(device, engine);
}

static void fill_shortlist(const Device *device, const Engine *engine, const Goal *goal,
                           Shortlist *shortlist)
{
    const char *reason = why_unavailable(device, engine, goal, &shortlist->shared);
    if (!reason)
        reason = fal_engine_declines(engine, &goal->problem, device);
    if (!reason && needs_rounded_weights(engine, &goal->problem))
        propose_after_rounding(device, engine, goal, shortlist);
    else if (!reason)
        propose_with_or_after_norm(device, engine, goal, shortlist);
    if (shortlist->count > 0)
        return;

    if (!reason && shortlist->least_refused > 0) {
        snprintf(shortlist->declined, sizeof shortlist->declined,
                 "it needs %zu bytes of workspace, but workspace_limit is %zu",
                 shortlist->least_refused, goal->limit);
        return;
    }
    if (!reason)
        reason = shortlist->only ? "that is not one of its configs for this problem"
                                 : "it has no config for this problem and workspace_limit";
    snprintf(shortlist->declined, sizeof shortlist->declined, "%s", reason);
}

void fal_planner_ask(const Device *device, const Engine *engine, const Goal *goal,
                     const Config *only, Shortlist *shortlist)
{
    *shortlist = (Shortlist){.limit = goal->limit, .only = only};
    fill_shortlist(device, engine, goal, shortlist);
}

fal_status fal_planner_find_engine(const Device *device, const char *algorithm,
                                   const Engine **engine)
{
    *engine = NULL;
    if (strcmp(algorithm, "auto") == 0)
        return FAL_OK;
    for (const Engine *const *row = device->engines; *row; row++) {
        if (names_engine(algorithm, *row)) {
            *engine = *row;
            return FAL_OK;
        }
    }
    fal_set_error("algorithm is \"%.200s\", but on %s it must be one of \"auto\"", algorithm,
                  device->name);
    for (const Engine *const *row = device->engines; *row; row++)
        fal_set_error("%s, \"%s\"", fal_last_error(), (*row)->name);
    return FAL_INVALID_VALUE;
}

fal_status fal_planner_named_engine(const Device *device, const Goal *goal, const Engine **engine)
{
    TRY(fal_planner_find_engine(device, goal->algorithm, engine));
    const Engine *named = *engine;
    if (!named || !named->stand_in || names_config(goal) ||
        !fal_engine_declines(named, &goal->problem, device))
        return FAL_OK;
    const char *stand_in = named->stand_in(&goal->problem, device);
    return stand_in ? fal_planner_find_engine(device, stand_in, engine) : FAL_OK;
}

fal_status fal_planner_refuse(const Device *device, const Goal *goal, const char *reason)
{
    if (strcmp(goal->algorithm, "auto") == 0)
        return FAIL(FAL_UNSUPPORTED, "no engine of %s takes this problem: %s", device->name,
                    reason);
    return FAIL(FAL_UNSUPPORTED, "algorithm \"%.600s\" declines this problem: %s", goal->algorithm,
                reason);
}

/* Narrows an engine's shortlist to the config that the goal spells out, if it does. */
static fal_status narrow(const Device *device, const Engine *engine, const Goal *goal,
                         Shortlist *shortlist)
{
    const char *colon = strchr(goal->algorithm, ':');
    if (!colon || shortlist->count == 0)
        return FAL_OK;
    const char *const *names = config_names_of(engine, &goal->problem);
    Config config;
    if (!fal_config_parse(names, colon + 1, &config))
        return FAIL(FAL_INVALID_VALUE,
                    "algorithm is \"%.600s\", but for this problem a config must have the form "
                    "of \"%s:%s\"",
                    goal->algorithm, engine->name,
                    fal_config_format(names, &shortlist->best[0].config).text);
    fal_planner_ask(device, engine, goal, &config, shortlist);
    shortlist->only = NULL;
    return FAL_OK;
}

void fal_ranking_merge(Ranking *ranking, const Engine *engine, const Shortlist *shortlist)
{
    int old = ranking->count;
    ranking->count += shortlist->count;
    for (int added = shortlist->count; added > 0;) {
        Choice *last = &ranking->choices[old + added - 1];
        if (old > 0 &&
            ranking->choices[old - 1].candidate.seconds > shortlist->best[added - 1].seconds)
            *last = ranking->choices[--old];
        else
            *last = (Choice){engine, shortlist->best[--added]};
    }
}

static fal_status fill_ranking(const Device *device, const Goal *goal, double lead,
                               Ranking *ranking)
{
    const Engine *named = NULL;
    TRY(fal_planner_named_engine(device, goal, &named));
    Shortlist shortlist = {.declined = "none has this pass"};
    const Engine *cramped = NULL; /* the engine that needs the least beyond the limit */
    size_t least = SIZE_MAX;
    ranking->count = 0;
    for (const Engine *const *row = device->engines; *row; row++) {
        if (named ? *row != named : !(*row)->passes[goal->problem.pass])
            continue;
        shortlist = (Shortlist){.limit = goal->limit, .lead = lead};
        fill_shortlist(device, *row, goal, &shortlist);
        TRY(narrow(device, *row, goal, &shortlist));
        if (shortlist.count > 0 && !(*row)->open)
            lead = fmin(lead, shortlist.best[0].seconds);
        fal_ranking_merge(ranking, *row, &shortlist);
        if (shortlist.least_refused > 0 && shortlist.least_refused < least) {
            least = shortlist.least_refused;
            cramped = *row;
        }
    }
    if (ranking->count == 0 && cramped && !named)
        fal_planner_ask(device, cramped, goal, NULL, &shortlist);
    return ranking->count > 0 ? FAL_OK : fal_planner_refuse(device, goal, shortlist.declined);
}

static fal_status rank(const Device *device, const Goal *goal, double lead, Ranking **ranking)
{
    Ranking *made = malloc(sizeof *made);
    if (!made)
        return FAIL(FAL_OUT_OF_MEMORY, "no host memory for the list of candidates");
    const fal_status status = fill_ranking(device, goal, lead, made);
    if (status == FAL_OK)
        *ranking = made;
    else
        free(made);
    return status;
}

fal_status fal_planner_rank(const Device *device, const Goal *goal, Ranking **ranking)
{
    return rank(device, goal, 0, ranking);
}

fal_status fal_planner_rank_leaders(const Device *device, const Goal *goal, Ranking **ranking)
{
    return rank(device, goal, INFINITY, ranking);
}
