/* Scans and photographs all differ in size, and on a GPU each config that the models choose for one
 * compiles a kernel. So the members of a size class share a few configs, and each runs the best of
 * those. Each of the class's samples nominates its own best config, every nominee is estimated at
 * every sample, and a greedy cover takes nominees until the samples lose little. */
#include "base/integers.h"
#include "base/workers.h"
#include "tune/choose.h"
#include "tune/size_class.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_SHARED = 12 };

/* Losses are shares of the lowest estimate. A cover is complete when the samples keep the first
 * two, which leave a margin for the sizes between them. A member that would lose the third runs its
 * own best config, and compiles that. A sample that takes no config counts as losing the fourth. */
static const double MEAN_LOSS = 0.015, SAMPLE_LOSS = 0.08, MEMBER_LOSS = 0.1, UNSERVED_LOSS = 0.2;

typedef struct {
    Goal goal;
    double lowest; /* estimate; 0 if the sample has no candidate */
    Pick best;
    double losses[CLASS_SAMPLES]; /* by nominee */
} Sample;

typedef struct {
    const Lookup *lookup;
    Sample samples[CLASS_SAMPLES];
    int count;
    Pick nominees[CLASS_SAMPLES];
} Survey;

/* The picks after the last have no engine. */
typedef struct {
    Pick picks[MOST_SHARED];
} Cover;

/* The place of the best choice whose engine cannot prove absent, or the count. Other engines are in
 * a ranking until some call has opened them, which must not sway a choice. */
static int first_certain(const Ranking *ranking)
{
    int place = 0;
    while (place < ranking->count && ranking->choices[place].engine->open)
        place++;
    return place;
}

static fal_status rank_sample(void *argument, size_t index)
{
    Survey *survey = argument;
    const Device *device = survey->lookup->device;
    Sample *sample = &survey->samples[index];
    Ranking *ranking = NULL;
    if (!fal_class_sample(survey->lookup->goal, (int)index, &sample->goal))
        return FAL_OK;
    const fal_status status = fal_planner_rank(device, &sample->goal, &ranking);
    if (status != FAL_OK)
        return status == FAL_UNSUPPORTED ? FAL_OK : status;
    const int place = first_certain(ranking);
    if (place < ranking->count) {
        sample->lowest = ranking->choices[place].candidate.seconds;
        sample->best = pick_of(device, &ranking->choices[place]);
    }
    free(ranking);
    return FAL_OK;
}

static void nominate(Survey *survey, const Pick *pick)
{
    for (int i = 0; i < survey->count; i++)
        if (memcmp(&survey->nominees[i], pick, sizeof *pick) == 0)
            return;
    survey->nominees[survey->count++] = *pick;
}

static fal_status estimate_nominees(void *argument, size_t index)
{
    Survey *survey = argument;
    Sample *sample = &survey->samples[index];
    for (int i = 0; i < survey->count && sample->lowest > 0; i++) {
        Choice choice;
        const bool fits =
            fal_fit_pick(survey->lookup->device, &sample->goal, &survey->nominees[i], &choice);
        sample->losses[i] =
            fits ? fmax(0, choice.candidate.seconds / sample->lowest - 1) : INFINITY;
    }
    return FAL_OK;
}

/* The nominee that lowers the sum of the squares of these losses most, or -1 if none does. Squares
 * favour one that is fair everywhere over one that is best somewhere. */
static int best_addition(const Survey *survey, const double losses[CLASS_SAMPLES])
{
    int best = -1;
    double most = 0;
    for (int i = 0; i < survey->count; i++) {
        double gain = 0;
        for (int s = 0; s < CLASS_SAMPLES; s++) {
            const double with = survey->samples[s].losses[i];
            gain += fmax(0, losses[s] * losses[s] - with * with);
        }
        if (gain > most) {
            most = gain;
            best = i;
        }
    }
    return best;
}

static bool lose_little(const double losses[CLASS_SAMPLES])
{
    double sum = 0;
    for (int s = 0; s < CLASS_SAMPLES; s++) {
        if (losses[s] > SAMPLE_LOSS)
            return false;
        sum += losses[s];
    }
    return sum <= MEAN_LOSS * CLASS_SAMPLES;
}

static void fill_cover(const Survey *survey, Cover *cover)
{
    double losses[CLASS_SAMPLES];
    for (int s = 0; s < CLASS_SAMPLES; s++)
        losses[s] = survey->samples[s].lowest > 0 ? UNSERVED_LOSS : 0;
    for (Pick *pick = cover->picks; pick < cover->picks + MOST_SHARED; pick++) {
        const int best = lose_little(losses) ? -1 : best_addition(survey, losses);
        *pick = best < 0 ? (Pick){.engine = -1} : survey->nominees[best];
        for (int s = 0; s < CLASS_SAMPLES && best >= 0; s++)
            losses[s] = fmin(losses[s], survey->samples[s].losses[best]);
    }
}

static bool find_cover(const Lookup *lookup, Cover *cover)
{
    Survey *survey = calloc(1, sizeof *survey);
    if (!survey)
        return false;
    survey->lookup = lookup;
    const bool ranked = fal_workers_run(CLASS_SAMPLES, rank_sample, survey) == FAL_OK;
    if (ranked) {
        for (const Sample *each = survey->samples; each < survey->samples + CLASS_SAMPLES; each++)
            if (each->lowest > 0)
                nominate(survey, &each->best);
        fal_workers_run(CLASS_SAMPLES, estimate_nominees, survey);
        fill_cover(survey, cover);
    }
    free(survey);
    return ranked;
}

static bool recall_cover(const Lookup *lookup, Cover *cover)
{
    const uint64_t hash = fal_class_hash(lookup, lookup->goal);
    if (hash == 0)
        return false;
    bool known = true;
    for (size_t i = 0; i < MOST_SHARED && known; i++)
        known = fal_memo_recall(hash + 2 * i, &cover->picks[i], sizeof(Pick));
    if (!known && !find_cover(lookup, cover))
        return false;
    for (size_t i = 0; i < MOST_SHARED && !known; i++)
        fal_memo_keep(hash + 2 * i, &cover->picks[i], sizeof(Pick));
    return true;
}

/* Shows each of the cover's configs that the goal takes. */
static void visit_cover(const Device *device, const Goal *goal, const Cover *cover,
                        ChoiceVisitor *visit, void *user)
{
    Choice choice;
    for (const Pick *pick = cover->picks; pick < cover->picks + MOST_SHARED; pick++)
        if (fal_fit_pick(device, goal, pick, &choice))
            visit(user, goal, &choice);
}

static void keep_faster(void *user, const Goal *goal, const Choice *choice)
{
    Choice *best = user;
    (void)goal;
    if (choice->candidate.seconds < best->candidate.seconds)
        *best = *choice;
}

void fal_prefer_shared_config(const Lookup *lookup, Ranking *ranking)
{
    const int place = first_certain(ranking);
    Cover cover;
    if (place == ranking->count || !fal_has_size_class(lookup) || !recall_cover(lookup, &cover))
        return;
    Choice *own = &ranking->choices[place];
    Choice shared = {.candidate.seconds = own->candidate.seconds * (1 + MEMBER_LOSS)};
    visit_cover(lookup->device, lookup->goal, &cover, keep_faster, &shared);
    if (!shared.engine)
        return;
    ranking->count = (int)min64(ranking->count + 1, COUNT_OF(ranking->choices));
    memmove(own + 1, own, (size_t)(ranking->count - 1 - place) * sizeof *own);
    *own = shared;
}

void fal_visit_shared_configs(const Lookup *lookup, ChoiceVisitor *visit, void *user)
{
    Cover cover;
    Goal sample;
    if (!recall_cover(lookup, &cover))
        return;
    for (int i = 0; i < CLASS_SAMPLES; i++)
        if (fal_class_sample(lookup->goal, i, &sample))
            visit_cover(lookup->device, &sample, &cover, visit, user);
}
