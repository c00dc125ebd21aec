/* The order in which candidates are tried for a plan, and the report of it. */
#ifndef FAL_TUNE_CHOOSE_H
#define FAL_TUNE_CHOOSE_H

#include "plan/planner.h"
#include "tune/memo.h"
#include "tune/results.h"

/* A goal, with the tuning record that is stored under its key. */
typedef struct {
    const Device *device;
    const Goal *goal;
    Key key;
    Record record;
    unsigned revision; /* of the results, from before they were asked */
} Lookup;

/* A goal that is a norm's, is deterministic or spells out its config has no record. `afresh` is
 * that of fal_results_find. */
void fal_look_up(const Device *device, const Goal *goal, bool afresh, Lookup *lookup);

/* For the memo: the hash of a goal that differs from the lookup's own in its sizes. */
uint64_t fal_goal_hash(const Lookup *lookup, const Goal *goal);

/* Takes a candidate, or passes it over with FAL_UNSUPPORTED. */
typedef fal_status Taker(void *user, const Choice *choice);

/* Offer candidates until one is not passed over: those of the record, and those of the models. */
fal_status fal_choose_by_record(const Lookup *lookup, Taker *take, void *user);
fal_status fal_choose_by_model(const Lookup *lookup, Taker *take, void *user);

/* A choice without its problem, which can be remembered and fitted to other sizes. */
typedef struct {
    int32_t engine; /* its row in the device's table */
    Config config;
} Pick;
_Static_assert(sizeof(Pick) <= MEMO_BYTES, "a pick does not fit the memo");

static inline Pick pick_of(const Device *device, const Choice *choice)
{
    return (Pick){engine_row(device, choice->engine), choice->candidate.config};
}

/* False if the device has no such engine, or that does not take the config for the goal. */
bool fal_fit_pick(const Device *device, const Goal *goal, const Pick *pick, Choice *choice);

enum { TYPICAL_LENGTHS = 4 }; /* of a bucket on a GPU */

/* What the models choose for a typical size in the goal's bucket. False if the goal has no bucket,
 * or if there is no choice. It depends only on the goal and the device, and need not suit the
 * goal's own size. */
bool fal_typical_pick(const Lookup *lookup, int which, Pick *pick);

/* If the goal has a size class, puts the best of the class's configs first, unless the ranking's
 * own best is much faster. This too depends only on the goal and the device. */
void fal_prefer_shared_config(const Lookup *lookup, Ranking *ranking);

typedef void ChoiceVisitor(void *user, const Goal *goal, const Choice *choice);

/* Shows each of the class's configs at each of the class's samples that takes it. */
void fal_visit_shared_configs(const Lookup *lookup, ChoiceVisitor *visit, void *user);

typedef void Visitor(void *user, const fal_candidate *candidate);

/* Shows the candidates as fal_explain does. `chosen` has no engine if there is no choice. */
fal_status fal_report(const Lookup *lookup, const Choice *chosen, bool by_record, Visitor *visit,
                      void *user);

/* Writes that report to the log, if that is on. */
void fal_log_choice(const Lookup *lookup, const Choice *chosen, bool by_record);

#endif
