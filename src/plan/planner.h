/* Asks engines for their candidates, and chooses among them. Nothing here compiles or runs. */
#ifndef FAL_PLAN_PLANNER_H
#define FAL_PLAN_PLANNER_H

#include "plan/device.h"
#include "problem/call.h"

#include <string.h>

typedef struct {
    const Engine *engine;
    Candidate candidate;
} Choice;

struct Shortlist {
    size_t limit;
    const Config *only; /* if not NULL, other configs are passed over */
    bool borrows;       /* see fal_shortlist_borrowed */
    double lead;        /* if above 0, only a candidate faster than this and all others is wanted */
    void *shared;
    Candidate surcharge;
    /* While the engine is asked without the moments: the best second plan for them, and then the
     * best that needs no workspace. Otherwise NULL. */
    const Choice *moments;
    size_t least_refused; /* the smallest need above the limit, or 0 */
    int count;
    Candidate best[MAX_CANDIDATES]; /* by estimate, and then in the order of their proposal */
    char declined[512];             /* why, if `count` is 0 */
};

static inline bool names_config(const Goal *goal)
{
    return strchr(goal->algorithm, ':') != NULL;
}

static inline bool is_image_or_volume(const Problem *problem)
{
    int extended = 0;
    for (int a = 0; a < AXES; a++)
        extended += problem->axes[a].input > 1 && problem->axes[a].output > 1;
    return extended > 1;
}

/* The engine must have the problem's pass. */
static inline const char *const *config_names_of(const Engine *engine, const Problem *problem)
{
    return engine->passes[problem->pass]->config_names(problem);
}

/* Writes "engine:config". */
void fal_choice_name(const Choice *choice, const Problem *problem, char *name, size_t capacity);

/* The bytes that packing fills, or 0 if runs read the caller's weights. */
static inline size_t candidate_packed(const Candidate *candidate)
{
    return candidate->rounded_weights + candidate->packed;
}

/* The bytes of a run that is given packed weights, or has none. */
static inline size_t candidate_workspace(const Candidate *candidate)
{
    const size_t own = candidate->workspace;
    return candidate->norm_workspace +
           (own > candidate->moments_workspace ? own : candidate->moments_workspace);
}

/* The bytes of a run that packs its own weights. Those come before the engine's workspace. */
size_t fal_candidate_bytes(const Candidate *candidate);

/* Whether the engine is nonlocal, and the goal does not allow that. */
bool fal_planner_bars(const Engine *engine, const Goal *goal);

/* Why the engine does not take the problem, even with a convolution's input norm, moments and wide
 * weights left to other plans: a constant string, or NULL. */
const char *fal_engine_declines(const Engine *engine, const Problem *problem, const Device *device);

/* Fills the shortlist with the engine's answer, whichever algorithm the goal names. */
void fal_planner_ask(const Device *device, const Engine *engine, const Goal *goal,
                     const Config *only, Shortlist *shortlist);

/* The best candidate of all engines for a problem that is a step of another. False if there is
 * none.
 */
bool fal_planner_choose_step(const Device *device, const Problem *problem, size_t limit,
                             Choice *choice);

/* Gives the engine that an algorithm names, which is NULL for "auto". */
fal_status fal_planner_find_engine(const Device *device, const char *algorithm,
                                   const Engine **engine);

/* The same for a goal, whose engine may have a stand-in. */
fal_status fal_planner_named_engine(const Device *device, const Goal *goal, const Engine **engine);

typedef struct {
    int count;
    Choice choices[MAX_ENGINES * MAX_CANDIDATES];
} Ranking;

void fal_ranking_merge(Ranking *ranking, const Engine *engine, const Shortlist *shortlist);

/* Gives the candidates that the goal allows, at least one, in memory that the caller frees. The
 * lowest estimate comes first, and ties go to the first proposed. An engine that has not been
 * opened may yet prove absent. */
fal_status fal_planner_rank(const Device *device, const Goal *goal, Ranking **ranking);

/* The same, but sooner: it may lack candidates behind the first one whose engine is present. */
fal_status fal_planner_rank_leaders(const Device *device, const Goal *goal, Ranking **ranking);

/* Fails with FAL_UNSUPPORTED, for a goal whose last candidate has declined for `reason`. */
fal_status fal_planner_refuse(const Device *device, const Goal *goal, const char *reason);

#endif
