/* The first round times each trial that may still win. Further rounds repeat those that are close
 * to the best, in turn, so that a change of the clock or a busy neighbour meets them all alike. */
#include "tune/trials.h"

#include "base/error.h"
#include "base/integers.h"
#include "base/log.h"

#include <math.h>

/* Short runs are timed in batches of about this length. A CPU's follow each other between two
 * events. A GPU's are timed one by one, since each must find the cache empty. */
static const double BATCH_SECONDS = 250e-6;
enum { MAX_RUNS = 32, MAX_COLD_RUNS = 3 };

/* A network waits for the host only at times, so this share of the time to queue a run counts. */
static const double QUEUEING_SHARE = 0.2;

/* A cost model can be off by a factor of three, but not by this much. */
static const double MODEL_ERROR = 4;

/* How close to the best a trial must be to enter each further round. */
static const double margins[] = {1.6, 1.25, 1.12, 1.06, 1.04};

typedef struct {
    double long_run;     /* a first run that takes this long is not distorted by being the first */
    double first_round;  /* no new trial starts after this much time of the device */
    double later_rounds; /* nor a further round after this much more */
} Budget;

/* A CPU's runs are longer, and its times vary more. */
static const Budget queue_budget = {1e-3, 1, 0.05};
static const Budget host_budget = {20e-3, 2, 0.3};

/* What the host is taken to need for queueing a run until that is known, and at the most. */
static const double USUAL_QUEUEING = 40e-6;
static const double MAX_STALL = 2e-3;

typedef struct {
    Device *device;
    const Call *call;
    const Budget *budget;
    Scratch scratch;
    fal_event start, end;
    double spent; /* seconds of the device */
    double best;  /* seconds of a run */
} Timer;

static bool queues(const Timer *timer)
{
    return timer->device->ops->stall != NULL;
}

/* Keeps the device busy while the host queues a run, which then has no gaps. */
static fal_status stall(const Timer *timer, double queueing)
{
    Device *device = timer->device;
    const Scratch *scratch = &timer->scratch;
    const double seconds = fmin(1.25 * queueing + USUAL_QUEUEING, MAX_STALL);
    return queues(timer)
               ? device->ops->stall(device, seconds, scratch->ballast, scratch->operands.stream)
               : FAL_OK;
}

/* Gives the seconds for which the device was surely at work on each run. */
static fal_status time_runs(Timer *timer, Trial *trial, int runs, double *busy)
{
    Operands operands = timer->scratch.operands;
    if (plan_workspace(trial->plan) == 0)
        operands.workspace = NULL;
    TRY(stall(timer, trial->queueing));
    TRY(ON_DEVICE(timer->device, event_record, timer->start, operands.stream));
    const double began = fal_now();
    for (int run = 0; run < runs; run++)
        TRY(fal_plan_execute(trial->plan, timer->call, &operands));
    trial->queueing = queues(timer) ? (fal_now() - began) / runs : 0;
    TRY(ON_DEVICE(timer->device, event_record, timer->end, operands.stream));

    double seconds = 0;
    TRY(ON_DEVICE(timer->device, event_seconds, timer->start, timer->end, &seconds));
    seconds = fmax(seconds / runs, 1e-9);
    *busy = fmax(seconds - trial->queueing, 0);
    timer->spent += *busy * runs;
    seconds += QUEUEING_SHARE * fmin(trial->queueing, MAX_STALL);
    trial->seconds = trial->seconds > 0 ? fmin(trial->seconds, seconds) : seconds;
    timer->best = fmin(timer->best, seconds);
    return FAL_OK;
}

static fal_status time_batch(Timer *timer, Trial *trial, double expected)
{
    const int runs = (int)fmin(ceil(BATCH_SECONDS / fmax(expected, 1e-9)), MAX_RUNS);
    double busy = 0;
    if (!queues(timer))
        return time_runs(timer, trial, runs, &busy);
    for (int run = 0; run < min64(runs, MAX_COLD_RUNS); run++)
        TRY(time_runs(timer, trial, 1, &busy));
    return FAL_OK;
}

/* A first run may load code and touch new pages, so a short one only warms up. One that is far
 * slower than its estimate may have been interrupted, and is repeated if the budget allows. */
static fal_status time_first(Timer *timer, Trial *trial)
{
    double busy = 0;
    TRY(time_runs(timer, trial, 1, &busy));
    const double estimate = trial->choice.candidate.seconds;
    const bool doubtful = busy > MODEL_ERROR * estimate && 4 * busy < timer->budget->first_round;
    if (busy > timer->budget->long_run && busy > trial->queueing && !doubtful)
        return FAL_OK;
    trial->queueing = fmin(trial->queueing, USUAL_QUEUEING);
    return time_batch(timer, trial, fmax(busy, fmin(trial->seconds, estimate)));
}

static fal_status run_first_round(Timer *timer, Trial *trials, int count)
{
    for (Trial *next = trials; next < trials + count; next++) {
        /* Timing a short run costs little, so only long ones are skipped on their estimate. */
        const double bar = fmax(MODEL_ERROR * timer->best, timer->budget->long_run);
        const bool hopeless = !next->choice.engine->opt_in && next->choice.candidate.seconds > bar;
        /* Once the budget is spent, only engines that have not been timed yet get a run. */
        bool late = false;
        for (const Trial *other = trials; other < next; other++)
            late = late || (other->choice.engine == next->choice.engine && other->seconds > 0 &&
                            timer->spent > timer->budget->first_round);
        if (!next->plan || hopeless || late)
            continue;
        const fal_status status = time_first(timer, next);
        if (status == FAL_UNSUPPORTED)
            next->seconds = 0;
        else
            TRY(status);
    }
    return FAL_OK;
}

static bool is_within(const Trial *trial, double seconds)
{
    return trial->seconds > 0 && trial->seconds <= seconds;
}

static fal_status run_later_rounds(Timer *timer, Trial *trials, int count)
{
    timer->spent = 0;
    for (int round = 0; round < COUNT_OF(margins); round++) {
        const double bar = margins[round] * timer->best;
        int close = 0;
        for (int i = 0; i < count; i++)
            close += is_within(&trials[i], bar);
        if (close < 2 || timer->spent + 2 * timer->best > timer->budget->later_rounds)
            break;
        for (int i = 0; i < count && timer->spent <= 2 * timer->budget->later_rounds; i++)
            if (is_within(&trials[i], bar))
                TRY(time_batch(timer, &trials[i], trials[i].seconds));
    }
    return FAL_OK;
}

static fal_status run_on_scratch(Timer *timer, const Tuning *tuning, Trial *trials, int count)
{
    int64_t workspace = 0;
    for (int i = 0; i < count; i++)
        workspace = max64(workspace, (int64_t)plan_workspace(trials[i].plan));
    Device *device = timer->device;
    if (device->ops->relax)
        device->ops->relax(true);
    fal_status status =
        fal_scratch_open(timer->device, timer->call, tuning, (size_t)workspace, &timer->scratch);
    if (status == FAL_OK)
        status = run_first_round(timer, trials, count);
    if (status == FAL_OK)
        status = run_later_rounds(timer, trials, count);
    fal_scratch_close(timer->device, tuning, &timer->scratch);
    if (device->ops->relax)
        device->ops->relax(false);
    return status;
}

fal_status fal_time_trials(Device *device, const Call *call, const Tuning *tuning, Trial *trials,
                           int count)
{
    Timer timer = {.device = device, .call = call, .best = INFINITY};
    timer.budget = queues(&timer) ? &queue_budget : &host_budget;
    fal_status status = ON_DEVICE(device, event_create, &timer.start);
    if (status == FAL_OK)
        status = ON_DEVICE(device, event_create, &timer.end);
    if (status == FAL_OK)
        status = run_on_scratch(&timer, tuning, trials, count);
    if (timer.start)
        FREE_ON_DEVICE(device, event_destroy, timer.start);
    if (timer.end)
        FREE_ON_DEVICE(device, event_destroy, timer.end);
    return status;
}
