/* Scans and photographs all differ in size, and on a GPU each config that the models choose for one
 * compiles a kernel. So the members of a size class share a few configs. Those are a greedy set
 * cover of the class's samples, where a config covers the sizes at which its estimate is within a
 * tolerance of the lowest. The tolerance is the widest that keeps the mean loss small. */
#include "base/integers.h"
#include "base/workers.h"
#include "tune/choose.h"
#include "tune/memo.h"
#include "tune/size_class.h"

#include <stdlib.h>

enum {
    MOST_SHARED = 8,
    MOST_RIVALS = 64,
    NOMINEES = 4, /* the best of a sample's configs, which may enter the cover */
};

/* Losses are in thousandths of the lowest estimate. The mean over the samples is half of what any
 * few dozen sizes of the class are to keep. */
enum { WHOLE = 1000, MEAN_LOSS = 15, WIDEST_TOLERANCE = 100 };

typedef struct {
    Config config;
    int16_t engine; /* its row in the device's table */
    int16_t loss;
} Rival;

/* The configs that are within the widest tolerance at one size. */
typedef struct {
    int count;
    Rival rivals[MOST_RIVALS];
} Sample;

typedef struct {
    const Lookup *lookup;
    Sample samples[CLASS_SAMPLES];
} Survey;

/* In the order of preference. The `loss` of each is the tolerance, which is 0 after the last. */
typedef struct {
    Rival configs[MOST_SHARED];
} Cover;
_Static_assert(sizeof(Rival) <= MEMO_BYTES, "a config does not fit the memo");

static Rival rival_of(const Device *device, const Choice *choice, int loss)
{
    return (Rival){choice->candidate.config, (int16_t)engine_row(device, choice->engine),
                   (int16_t)loss};
}

static bool is_same_config(const Rival *a, const Rival *b)
{
    return a->engine == b->engine && memcmp(&a->config, &b->config, sizeof(Config)) == 0;
}

/* Such an engine is in a ranking until some call has opened it, which must not sway a choice. */
static bool may_prove_absent(const Choice *choice)
{
    return choice->engine->open != NULL;
}

static fal_status rank_sample(void *argument, size_t index)
{
    Survey *survey = argument;
    const Device *device = survey->lookup->device;
    Sample *sample = &survey->samples[index];
    Goal goal;
    Ranking *ranking = NULL;
    if (!fal_class_sample(survey->lookup->goal, (int)index, &goal))
        return FAL_OK;
    const fal_status status = fal_planner_rank(device, &goal, &ranking);
    if (status != FAL_OK)
        return status == FAL_UNSUPPORTED ? FAL_OK : status;
    double lowest = 0;
    for (int i = 0; i < ranking->count && sample->count < MOST_RIVALS; i++) {
        const Choice *choice = &ranking->choices[i];
        if (may_prove_absent(choice))
            continue;
        lowest = sample->count == 0 ? choice->candidate.seconds : lowest;
        const double loss = WHOLE * (choice->candidate.seconds / lowest - 1);
        if (!(loss < WIDEST_TOLERANCE))
            break;
        sample->rivals[sample->count++] = rival_of(device, choice, (int)loss);
    }
    free(ranking);
    return FAL_OK;
}

/* The config's loss at the sample's size, and at most the tolerance. */
static int loss_at(const Sample *sample, const Rival *wanted, int tolerance)
{
    for (const Rival *rival = sample->rivals; rival < sample->rivals + sample->count; rival++)
        if (is_same_config(rival, wanted))
            return (int)min64(rival->loss, tolerance);
    return tolerance;
}

/* The config that is furthest within the tolerance, summed over the samples still uncovered. */
static const Rival *best_for_rest(const Survey *survey, const bool *covered, int tolerance)
{
    const Rival *best = NULL;
    int most = 0;
    for (int s = 0; s < CLASS_SAMPLES; s++) {
        const Sample *sample = &survey->samples[s];
        for (int r = 0; r < min64(sample->count, NOMINEES) && !covered[s]; r++) {
            int margin = 0;
            for (int other = 0; other < CLASS_SAMPLES; other++)
                if (!covered[other])
                    margin +=
                        tolerance - loss_at(&survey->samples[other], &sample->rivals[r], tolerance);
            if (margin > most) {
                most = margin;
                best = &sample->rivals[r];
            }
        }
    }
    return best;
}

/* Returns the mean loss. */
static int cover_within(const Survey *survey, int tolerance, Cover *cover)
{
    bool covered[CLASS_SAMPLES] = {false};
    int total = 0;
    *cover = (Cover){0};
    for (Rival *next = cover->configs; next < cover->configs + MOST_SHARED; next++) {
        const Rival *best = best_for_rest(survey, covered, tolerance);
        if (!best)
            break;
        *next = *best;
        next->loss = (int16_t)tolerance;
        for (int s = 0; s < CLASS_SAMPLES; s++) {
            const int loss = loss_at(&survey->samples[s], best, tolerance);
            if (!covered[s] && loss < tolerance) {
                covered[s] = true;
                total += loss;
            }
        }
    }
    return (int)ceil_div(total, CLASS_SAMPLES);
}

static bool find_cover(const Lookup *lookup, Cover *cover)
{
    Survey *survey = calloc(1, sizeof *survey);
    if (!survey)
        return false;
    survey->lookup = lookup;
    const bool ranked = fal_workers_run(CLASS_SAMPLES, rank_sample, survey) == FAL_OK;
    int tolerance = WIDEST_TOLERANCE;
    while (ranked && cover_within(survey, tolerance, cover) > MEAN_LOSS)
        tolerance -= (int)ceil_div(tolerance, 5);
    free(survey);
    return ranked;
}

static bool recall_cover(const Lookup *lookup, Cover *cover)
{
    const uint64_t hash = fal_class_hash(lookup);
    if (hash == 0)
        return false;
    bool known = true;
    for (size_t i = 0; i < MOST_SHARED && known; i++)
        known = fal_memo_recall(hash + 2 * i, &cover->configs[i], sizeof(Rival));
    if (!known && !find_cover(lookup, cover))
        return false;
    for (size_t i = 0; i < MOST_SHARED && !known; i++)
        fal_memo_keep(hash + 2 * i, &cover->configs[i], sizeof(Rival));
    return true;
}

void fal_prefer_shared_config(const Lookup *lookup, Ranking *ranking)
{
    Choice *best = ranking->choices;
    const Choice *end = best + ranking->count;
    while (best < end && may_prove_absent(best))
        best++;
    Cover cover;
    if (best == end || !recall_cover(lookup, &cover))
        return;
    for (const Rival *shared = cover.configs; shared < cover.configs + MOST_SHARED; shared++) {
        const double slowest = best->candidate.seconds * (1 + (double)shared->loss / WHOLE);
        for (const Choice *each = best; each < end && each->candidate.seconds < slowest; each++) {
            const Choice choice = *each;
            const Rival rival = rival_of(lookup->device, each, 0);
            if (is_same_config(&rival, shared)) {
                memmove(best + 1, best, (size_t)(each - best) * sizeof choice);
                *best = choice;
                return;
            }
        }
    }
}
