#include "api/prefetch.h"

#include "base/error.h"
#include "base/gate.h"
#include "base/host.h"
#include "base/integers.h"
#include "base/log.h"
#include "base/workers.h"
#include "tune/build.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

typedef struct Job Job;
struct Job {
    TAILQ_ENTRY(Job) next;
    Device *device;
    Certainty certainty;
    Call call; /* its algorithm is the text below */
    char algorithm[];
};

/* A worker ends when it finds the queues empty. Its thread is joined before the next one starts. */
typedef struct {
    pthread_t thread;
    bool joinable, working;
    const Job *job;
} Worker;

typedef struct {
    TAILQ_HEAD(, Job) jobs;
    int count;
} Queue;

/* The process's lock guards all of these. */
static Queue queues[] = {
    [CERTAIN] = {TAILQ_HEAD_INITIALIZER(queues[CERTAIN].jobs), 0},
    [GUESSED] = {TAILQ_HEAD_INITIALIZER(queues[GUESSED].jobs), 0},
};
static Worker workers[MAX_WORKERS];
static int forks; /* that are under way; meanwhile no job starts */

static Ranks ranks; /* set before the first job */

/* ---- With the process's lock held ------------------------------------------------------------ */

static int count_queued(void)
{
    return queues[CERTAIN].count + queues[GUESSED].count;
}

static Job *take_out(Job *job)
{
    TAILQ_REMOVE(&queues[job->certainty].jobs, job, next);
    queues[job->certainty].count--;
    return job;
}

/* Ranks queue the same jobs. Each takes them from a place of its own, and finds the others' kernels
 * on disk. */
static Job *take_job(void)
{
    const Queue *queue = &queues[queues[CERTAIN].count > 0 ? CERTAIN : GUESSED];
    Job *job = forks > 0 ? NULL : TAILQ_FIRST(&queue->jobs);
    for (int64_t i = (int64_t)queue->count * ranks.own / ranks.count; job && i > 0; i--)
        job = TAILQ_NEXT(job, next);
    return job ? take_out(job) : NULL;
}

static bool is_same(const Job *job, const Job *other)
{
    return job->device == other->device && is_same_goal(&job->call.goal, &other->call.goal);
}

static Job *find_queued(const Job *job, Certainty certainty)
{
    Job *other = TAILQ_FIRST(&queues[certainty].jobs);
    while (other && !is_same(job, other))
        other = TAILQ_NEXT(other, next);
    return other;
}

static bool is_running(const Job *job)
{
    for (const Worker *worker = workers; worker < workers + MAX_WORKERS; worker++)
        if (worker->job && is_same(job, worker->job))
            return true;
    return false;
}

/* Runs without the lock. A call that needs the plan meets any failure again, and reports it. */
static void build(const Job *job)
{
    fal_plan *plan = NULL;
    begin_batch(job->device);
    const fal_status status =
        fal_plan_build(job->device, &job->call, &(Tuning){.ahead = true}, &plan);
    if (end_batch(job->device, NEEDED_LATER, status) != FAL_OK)
        fal_log("prefetch: %s", fal_last_error());
    fal_plan_drop(plan);
}

static void *work(void *argument)
{
    Worker *worker = argument;
    fal_lock_process();
    for (Job *job = take_job(); job; job = take_job()) {
        worker->job = job;
        fal_unlock_process();
        build(job);
        fal_lock_process();
        worker->job = NULL;
        free(job);
        fal_announce_change();
    }
    worker->working = false;
    fal_announce_change();
    fal_unlock_process();
    return NULL;
}

static void join(Worker *worker)
{
    if (worker->joinable)
        pthread_join(worker->thread, NULL);
    worker->joinable = false;
}

/* Of the first `most` workers, starts one that has ended. */
static void start_worker(int most)
{
    Worker *worker = workers;
    while (worker < workers + most && worker->working)
        worker++;
    if (worker == workers + most || forks > 0)
        return;
    join(worker);
    worker->working = worker->joinable = fal_threads_start(&worker->thread, 1, work, worker) == 1;
}

/* Waits until no thread is left, since one that is ending may still be inside a library. */
static void join_all(void)
{
    for (Worker *worker = workers; worker < workers + MAX_WORKERS;) {
        if (worker->working) {
            fal_await_change();
            worker = workers;
        } else {
            join(worker++);
        }
    }
}

static void drop_queued(const Device *device, Certainty certainty)
{
    Job *next = NULL;
    for (Job *job = TAILQ_FIRST(&queues[certainty].jobs); job; job = next) {
        next = TAILQ_NEXT(job, next);
        if (!device || job->device == device)
            free(take_out(job));
    }
}

static void drop_jobs(const Device *device)
{
    drop_queued(device, CERTAIN);
    drop_queued(device, GUESSED);
}

/* ---- Forks ----------------------------------------------------------------------------------- */

static int most_workers(void)
{
    return (int)max64(1, (int64_t)fal_workers_count(MAX_WORKERS) / ranks.count);
}

/* A child would inherit the locks of a compiler that is at work, but not its thread. */
static void pause_for_fork(void)
{
    fal_lock_process();
    forks++;
    join_all();
    fal_unlock_process();
}

static void resume_in_parent(void)
{
    const int most = most_workers();
    fal_lock_process();
    forks--;
    for (int i = 0; i < min64(count_queued(), most); i++)
        start_worker(most);
    fal_announce_change();
    fal_unlock_process();
}

static void forget_in_child(void)
{
    forks = 0;
    drop_jobs(NULL);
}

/* The lock's own handlers must be older, so that it is taken last and given back first. */
static void set_up(void)
{
    fal_lock_process();
    ranks = fal_local_ranks();
    fal_unlock_process();
    pthread_atfork(pause_for_fork, resume_in_parent, forget_in_child);
}

/* ---- The interface --------------------------------------------------------------------------- */

fal_status fal_prefetch(Device *device, const Call *call, Certainty certainty)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!device->compiles)
        return FAL_OK;
    const size_t text_bytes = strlen(call->goal.algorithm) + 1;
    Job *job = malloc(sizeof *job + text_bytes);
    if (!job)
        return FAIL(FAL_OUT_OF_MEMORY, "no host memory for a prefetch");
    job->device = device;
    job->certainty = certainty;
    job->call = *call;
    job->call.goal.algorithm = memcpy(job->algorithm, call->goal.algorithm, text_bytes);

    pthread_once(&once, set_up);
    const int most = most_workers();
    fal_lock_process();
    Job *guess = find_queued(job, GUESSED);
    if (is_running(job) || find_queued(job, CERTAIN) || (guess && certainty == GUESSED)) {
        free(job);
    } else {
        if (guess)
            free(take_out(guess));
        TAILQ_INSERT_TAIL(&queues[certainty].jobs, job, next);
        queues[certainty].count++;
        start_worker(most);
    }
    fal_unlock_process();
    return FAL_OK;
}

void fal_prefetch_withdraw_guesses(const Device *device)
{
    fal_lock_process();
    drop_queued(device, GUESSED);
    fal_unlock_process();
}

void fal_prefetch_withdraw(const Device *device)
{
    fal_lock_process();
    drop_jobs(device);
    for (const Worker *worker = workers; worker < workers + MAX_WORKERS; worker++)
        while (worker->job && (!device || worker->job->device == device))
            fal_await_change();
    if (count_queued() == 0)
        join_all();
    fal_unlock_process();
}

void fal_prefetch_cancel(void)
{
    fal_prefetch_withdraw(NULL);
}

void fal_prefetch_wait(void)
{
    fal_lock_process();
    while (forks > 0)
        fal_await_change();
    join_all();
    fal_unlock_process();
}
