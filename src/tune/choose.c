#include "tune/choose.h"

#include "base/error.h"
#include "base/hash.h"
#include "plan/config.h"

#include <stdlib.h>
#include <string.h>

/* Where the winner's config does not suit a size, a runner-up this close to it steps in. */
static const double RUNNER_UP = 1.3;

/* A signal takes the config of another typical length if that is so much faster. Below these
 * seconds, a call waits for the host anyway. */
static const double WORTH_COMPILING = 1.06, WORTH_COMPARING = 30e-6;

void fal_look_up(const Device *device, const Goal *goal, bool afresh, Lookup *lookup)
{
    lookup->device = device;
    lookup->goal = goal;
    lookup->revision = fal_results_revision();
    fal_key_of(device, goal, &lookup->key);
    lookup->record.stamp = 0;
    lookup->record.text[0] = '\0';
    if (!names_config(goal) && !goal->deterministic && !is_norm_problem(&goal->problem))
        fal_results_find(&lookup->key, afresh, &lookup->record);
}

uint64_t fal_goal_hash(const Lookup *lookup, const Goal *goal)
{
    const size_t machine_bytes = (size_t)(key_problem(&lookup->key) - lookup->key.text);
    const uint64_t seed =
        fal_hash(2 * goal->limit + goal->fast_transforms, lookup->key.text, machine_bytes);
    return fal_hash(seed, &goal->problem, sizeof goal->problem);
}

/* Offers the timed config if its engine takes it for this problem, or with `any_config` the
 * engine's best. A record may come from anywhere, so nothing in it is taken on trust. */
static fal_status offer(const Lookup *lookup, const Timing *timing, bool any_config, Taker *take,
                        void *user)
{
    const Goal *goal = lookup->goal;
    const Engine *named = NULL;
    const Engine *engine = NULL;
    Config config;
    TRY(fal_planner_named_engine(lookup->device, goal, &named));
    if (fal_planner_find_engine(lookup->device, timing->algorithm, &engine) != FAL_OK ||
        (named && engine != named) || !engine || !engine->passes[goal->problem.pass] ||
        !fal_config_parse(config_names_of(engine, &goal->problem),
                          strchr(timing->algorithm, ':') + 1, &config))
        return FAL_UNSUPPORTED;
    Shortlist shortlist;
    fal_planner_ask(lookup->device, engine, goal, any_config ? NULL : &config, &shortlist);
    return shortlist.count > 0 ? take(user, &(Choice){engine, shortlist.best[0]}) : FAL_UNSUPPORTED;
}

fal_status fal_choose_by_record(const Lookup *lookup, Taker *take, void *user)
{
    const char *line = lookup->record.text;
    const char *end = line + strlen(line);
    Timing winner;
    Timing timing;
    if (!fal_timing_read(line, end, &winner))
        return FAL_UNSUPPORTED;
    fal_status status = FAL_UNSUPPORTED;
    while (status == FAL_UNSUPPORTED && (line = fal_timing_read(line, end, &timing)) &&
           timing.seconds <= RUNNER_UP * winner.seconds)
        status = offer(lookup, &timing, false, take, user);
    return status == FAL_UNSUPPORTED ? offer(lookup, &winner, true, take, user) : status;
}

bool fal_fit_pick(const Device *device, const Goal *goal, const Pick *pick, Choice *choice)
{
    const Engine *const *row = device->engines;
    while (*row && row - device->engines != pick->engine)
        row++;
    if (!*row)
        return false;
    Shortlist shortlist;
    fal_planner_ask(device, *row, goal, &pick->config, &shortlist);
    *choice = (Choice){*row, shortlist.best[0]};
    return shortlist.count > 0;
}

static bool fit_typical(const Lookup *lookup, int which, Choice *choice)
{
    Pick pick;
    return fal_typical_pick(lookup, which, &pick) &&
           fal_fit_pick(lookup->device, lookup->goal, &pick, choice);
}

static fal_status offer_typical(const Lookup *lookup, Taker *take, void *user)
{
    Choice best;
    if (!fit_typical(lookup, 0, &best))
        return FAL_UNSUPPORTED;
    const bool compares = lookup->device->compiles && best.candidate.seconds > WORTH_COMPARING;
    for (int which = 1; compares && which < TYPICAL_LENGTHS; which++) {
        Choice other;
        if (fit_typical(lookup, which, &other) &&
            other.candidate.seconds * WORTH_COMPILING < best.candidate.seconds)
            best = other;
    }
    return take(user, &best);
}

fal_status fal_choose_by_model(const Lookup *lookup, Taker *take, void *user)
{
    fal_status status = offer_typical(lookup, take, user);
    if (status != FAL_UNSUPPORTED)
        return status;

    Ranking *ranking = NULL;
    TRY(fal_planner_rank(lookup->device, lookup->goal, &ranking));
    fal_prefer_shared_config(lookup, ranking);
    for (int i = 0; i < ranking->count && status == FAL_UNSUPPORTED; i++)
        status = take(user, &ranking->choices[i]);
    free(ranking);
    return status == FAL_UNSUPPORTED
               ? fal_planner_refuse(lookup->device, lookup->goal, fal_last_error())
               : status;
}
