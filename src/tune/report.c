/* Lists the candidates for a goal, for fal_explain and for the log. */
#include "base/error.h"
#include "base/log.h"
#include "plan/config.h"
#include "tune/choose.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The cost models are too rough to recommend `fast_transforms` for less. */
static const double NOTABLE_GAIN = 3;

typedef struct {
    const Lookup *lookup;
    const Choice *chosen;
    bool by_record;
    Visitor *visit;
    void *user;
    Ranking ranking;
    bool shown[MAX_ENGINES * MAX_CANDIDATES];
    Shortlist shortlists[MAX_ENGINES];
} Report;

static bool same_config(const Candidate *a, const Candidate *b)
{
    return memcmp(&a->config, &b->config, sizeof(Config)) == 0;
}

/* A config that was asked for may be missing from the shortlist, or be ranked lower there to vary a
 * search's candidates. It gets the place of its own estimate. */
static void make_room(Shortlist *shortlist, const Candidate *chosen)
{
    int place = 0;
    while (place < shortlist->count && !same_config(&shortlist->best[place], chosen))
        place++;
    if (place == MAX_CANDIDATES)
        place--;
    else if (place == shortlist->count)
        shortlist->count++;
    for (; place > 0 && shortlist->best[place - 1].seconds > chosen->seconds; place--)
        shortlist->best[place] = shortlist->best[place - 1];
    shortlist->best[place] = *chosen;
}

static const char *source_of(const Lookup *lookup, bool by_record)
{
    return !by_record ? "model" : lookup->record.searched ? "search" : "store";
}

static void show(Report *report, int index, double measured)
{
    const Choice *choice = &report->ranking.choices[index];
    const bool chosen = choice->engine == report->chosen->engine &&
                        same_config(&choice->candidate, &report->chosen->candidate);
    const char *const *names = config_names_of(choice->engine, &report->lookup->goal->problem);
    const ConfigText config = fal_config_format(names, &choice->candidate.config);
    report->shown[index] = true;
    report->visit(report->user,
                  &(fal_candidate){
                      .algorithm = choice->engine->name,
                      .config = config.text,
                      .estimate = choice->candidate.seconds,
                      .workspace = fal_candidate_bytes(&choice->candidate),
                      .chosen = chosen,
                      .measured = measured,
                      .source = chosen ? source_of(report->lookup, report->by_record) : NULL,
                  });
}

static void show_timed(Report *report)
{
    const char *line = report->lookup->record.text;
    const char *end = line + strlen(line);
    for (Timing timing; (line = fal_timing_read(line, end, &timing));) {
        for (int i = 0; i < report->ranking.count; i++) {
            char name[ALGORITHM_CAPACITY];
            fal_choice_name(&report->ranking.choices[i], &report->lookup->goal->problem, name,
                            sizeof name);
            if (!report->shown[i] && strcmp(name, timing.algorithm) == 0)
                show(report, i, timing.seconds);
        }
    }
}

/* The estimated speed-up over the chosen plan, if `fast_transforms` let the engine run; or 0. */
static double notable_gain(const Report *report, const Engine *engine)
{
    Goal goal = *report->lookup->goal;
    if (!report->chosen->engine || !fal_planner_bars(engine, &goal))
        return 0;
    goal.fast_transforms = true;
    Shortlist allowed;
    fal_planner_ask(report->lookup->device, engine, &goal, NULL, &allowed);
    const double gain =
        allowed.count > 0 ? report->chosen->candidate.seconds / allowed.best[0].seconds : 0;
    return gain >= NOTABLE_GAIN ? gain : 0;
}

fal_status fal_report(const Lookup *lookup, const Choice *chosen, bool by_record, Visitor *visit,
                      void *user)
{
    Report *report = calloc(1, sizeof *report);
    if (!report)
        return FAIL(FAL_OUT_OF_MEMORY, "no host memory for the list of candidates");
    report->lookup = lookup;
    report->chosen = chosen;
    report->by_record = by_record;
    report->visit = visit;
    report->user = user;

    const Engine *const *engines = lookup->device->engines;
    for (int i = 0; engines[i]; i++) {
        fal_planner_ask(lookup->device, engines[i], lookup->goal, NULL, &report->shortlists[i]);
        if (engines[i] == chosen->engine)
            make_room(&report->shortlists[i], &chosen->candidate);
        fal_ranking_merge(&report->ranking, engines[i], &report->shortlists[i]);
    }
    show_timed(report);
    for (int i = 0; i < report->ranking.count; i++)
        if (!report->shown[i])
            show(report, i, 0);
    for (int i = 0; engines[i]; i++)
        if (report->shortlists[i].count == 0)
            visit(user, &(fal_candidate){.algorithm = engines[i]->name,
                                         .declined = report->shortlists[i].declined,
                                         .config = "",
                                         .fast_transforms_gain = notable_gain(report, engines[i])});
    free(report);
    return FAL_OK;
}

static void log_candidate(void *user, const fal_candidate *candidate)
{
    (void)user;
    if (candidate->declined) {
        fal_log("    %s declines: %s", candidate->algorithm, candidate->declined);
        if (candidate->fast_transforms_gain > 0)
            fal_log("        it would be about %.0f times as fast",
                    candidate->fast_transforms_gain);
        return;
    }
    char measured[64] = "";
    if (candidate->measured > 0)
        snprintf(measured, sizeof measured, "measured %.1f us, ", candidate->measured * 1e6);
    fal_log("  %c %s:%s %sestimate %.1f us, workspace %zu", candidate->chosen ? '*' : ' ',
            candidate->algorithm, candidate->config, measured, candidate->estimate * 1e6,
            candidate->workspace);
}

void fal_log_choice(const Lookup *lookup, const Choice *chosen, bool by_record)
{
    if (!fal_logging())
        return;
    const Problem *problem = &lookup->goal->problem;
    fal_log("plan: %s from the %s, on %s, for %" PRId64 " of %" PRId64 "x%" PRId64 "x%" PRId64
            ", %s",
            chosen->engine->name, source_of(lookup, by_record), lookup->device->name,
            problem->batch, problem->axes[DEPTH].input, problem->axes[HEIGHT].input,
            problem->axes[WIDTH].input, key_problem(&lookup->key));
    fal_report(lookup, chosen, by_record, log_candidate, NULL);
}
