/* The order in which candidates are tried for a plan, and the report of it. */
#ifndef FAL_TUNE_CHOOSE_H
#define FAL_TUNE_CHOOSE_H

#include "plan/planner.h"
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

enum { TYPICAL_LENGTHS = 4 }; /* of a bucket on a GPU */

/* The engine and config that the models choose for a typical size in the goal's bucket. NULL if the
 * goal has no bucket, or if there is no choice. They depend only on the goal and the device, and
 * need not suit the goal's own size. */
const Engine *fal_typical_choice(const Lookup *lookup, int which, Config *config);

/* If the goal has a size class, puts the first of the class's configs that is nearly as fast as the
 * ranking's best in front of that. This too depends only on the goal and the device. */
void fal_prefer_shared_config(const Lookup *lookup, Ranking *ranking);

typedef void Visitor(void *user, const fal_candidate *candidate);

/* Shows the candidates as fal_explain does. `chosen` has no engine if there is no choice. */
fal_status fal_report(const Lookup *lookup, const Choice *chosen, bool by_record, Visitor *visit,
                      void *user);

/* Writes that report to the log, if that is on. */
void fal_log_choice(const Lookup *lookup, const Choice *chosen, bool by_record);

#endif
