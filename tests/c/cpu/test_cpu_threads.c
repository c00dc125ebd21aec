/* The pool, and the spreading of items over it or over the caller's threads. */
#include "cpu/runtime/cpu.h"
#include "cpu/runtime/spread.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

enum { THREADS = 4, ITEMS = 1001, DEADLINE_SECONDS = 120 };

/* By default ThreadSanitizer ends a forked child that starts a thread. */
FAL_API const char *__tsan_default_options(void)
{
    return "die_after_fork=0";
}

static void count_task(void *argument, int index)
{
    ((int *)argument)[index]++;
}

static bool runs_each_task_once(Pool *pool)
{
    int counts[THREADS + 1] = {0};
    fal_pool_run(pool, THREADS, count_task, counts);
    for (int i = 0; i <= THREADS; i++)
        if (counts[i] != (i < THREADS))
            return false;
    return true;
}

/* Its tasks return only once all have begun, each on a thread of its own. */
typedef struct {
    pthread_barrier_t barrier;
    atomic_int deaf; /* threads that block SIGINT but not SIGSEGV */
} Meeting;

static void meet(void *argument, int index)
{
    (void)index;
    Meeting *meeting = argument;
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    meeting->deaf += sigismember(&mask, SIGINT) && !sigismember(&mask, SIGSEGV);
    pthread_barrier_wait(&meeting->barrier);
}

static int count_deaf_threads(Pool *pool)
{
    Meeting meeting = {.deaf = 0};
    pthread_barrier_init(&meeting.barrier, NULL, THREADS);
    fal_pool_run(pool, THREADS, meet, &meeting);
    pthread_barrier_destroy(&meeting.barrier);
    return meeting.deaf;
}

static int create_pool(void **state)
{
    *state = fal_pool_create();
    return *state ? 0 : -1;
}

static int destroy_pool(void **state)
{
    fal_pool_destroy(*state);
    return 0;
}

static void workers_block_signals_and_the_caller_does_not(void **state)
{
    assert_int_equal(count_deaf_threads(*state), THREADS - 1);
}

typedef struct {
    Pool *pool;
    atomic_bool stop;
    atomic_int runs, failures;
} Crowd;

static void *keep_running(void *argument)
{
    Crowd *crowd = argument;
    while (!crowd->stop) {
        crowd->failures += !runs_each_task_once(crowd->pool);
        crowd->runs++;
    }
    return NULL;
}

static void wait_for_runs(Crowd *crowd, int runs)
{
    while (crowd->runs < runs)
        sched_yield();
}

static void many_callers_share_a_pool(void **state)
{
    Crowd crowd = {.pool = *state};
    pthread_t callers[THREADS];
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&callers[i], NULL, keep_running, &crowd), 0);
    wait_for_runs(&crowd, 5000);
    crowd.stop = true;
    for (int i = 0; i < THREADS; i++)
        pthread_join(callers[i], NULL);
    assert_int_equal(crowd.failures, 0);
}

/* Whether a child can use the pool, or only destroy it. */
static bool child_succeeds(Pool *pool, bool uses_it)
{
    const pid_t child = fork();
    if (child == 0) {
        alarm(DEADLINE_SECONDS);
        const bool right = !uses_it || count_deaf_threads(pool) == THREADS - 1;
        fal_pool_destroy(pool);
        _exit(right ? 0 : 1);
    }
    int status = -1;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static void a_busy_pool_survives_fork(void **state)
{
    /* A sanitizer's own locks may be held while a thread starts, so all start before the forks. */
    assert_int_equal(count_deaf_threads(*state), THREADS - 1);
    Crowd crowd = {.pool = *state};
    pthread_t caller;
    assert_int_equal(pthread_create(&caller, NULL, keep_running, &crowd), 0);
    wait_for_runs(&crowd, 100);
#ifdef __SANITIZE_THREAD__
    const bool may_start_threads = false; /* it mistakes them for the parent's */
#else
    const bool may_start_threads = true;
#endif
    for (int i = 0; i < 10; i++)
        crowd.failures += !child_succeeds(crowd.pool, may_start_threads && i % 2);
    crowd.stop = true;
    pthread_join(caller, NULL);
    assert_int_equal(crowd.failures, 0);
}

static void the_caller_does_all_while_no_thread_can_start(void **state)
{
    pthread_attr_t usual;
    pthread_attr_t impossible;
    pthread_getattr_default_np(&usual);
    pthread_attr_init(&impossible);
    pthread_attr_setstacksize(&impossible, SIZE_MAX / 4);
    assert_int_equal(pthread_setattr_default_np(&impossible), 0);
    const bool right = runs_each_task_once(*state);
    pthread_setattr_default_np(&usual);
    pthread_attr_destroy(&usual);
    pthread_attr_destroy(&impossible);
    assert_true(right);
    assert_int_equal(count_deaf_threads(*state), THREADS - 1);
}

typedef struct {
    int visits[ITEMS];
    atomic_bool busy[THREADS];
    atomic_int faults;
} Tally;

static void tally_item(const void *argument, int64_t item, int slot)
{
    Tally *tally = (Tally *)argument;
    tally->visits[item]++;
    if (slot >= THREADS || fegetround() != FE_UPWARD || atomic_exchange(&tally->busy[slot], true)) {
        tally->faults++;
        return;
    }
    sched_yield();
    tally->busy[slot] = false;
}

static void check_spread(Device *device, double seconds)
{
    const Problem problem = {.threads = THREADS};
    const Prepared plan = {.problem = &problem, .device = device};
    const Work work = {ITEMS, seconds};
    Tally tally = {.faults = 0};
    fal_cpu_reserve(&plan, work);
    fesetround(FE_UPWARD);
    fal_cpu_spread(&plan, work, tally_item, &tally);
    fesetround(FE_TONEAREST);
    assert_int_equal(tally.faults, 0);
    for (int i = 0; i < ITEMS; i++)
        assert_int_equal(tally.visits[i], 1);
}

static void items_get_a_free_slot_and_the_callers_rounding(void **state)
{
    (void)state;
    Device *device = NULL;
    assert_int_equal(
        fal_device_open("cpu", &(fal_context_options)FAL_CONTEXT_OPTIONS_INIT, &device), FAL_OK);
    check_spread(device, 1);
    device->ops->close(device);
}

static void run_backwards(void *user, int count, void (*task)(void *, int), void *argument)
{
    *(int *)user += count;
    for (int i = count - 1; i >= 0; i--)
        task(argument, i);
}

static int seven(void *user)
{
    (void)user;
    return 7;
}

static void the_callers_threads_get_all_but_brief_work(void **state)
{
    (void)state;
    int tasks = 0;
    fal_context_options options = FAL_CONTEXT_OPTIONS_INIT;
    options.parallel_for = run_backwards;
    options.thread_count = seven;
    options.threads_user = &tasks;
    Device *device = NULL;
    assert_int_equal(fal_device_open("cpu", &options, &device), FAL_OK);
    assert_int_equal(device->ops->set_threads(device, 3), FAL_OK);
    assert_int_equal(device->ops->threads(device), 7);
    check_spread(device, 1e-6);
    assert_int_equal(tasks, 0);
    check_spread(device, 1);
    assert_int_equal(tasks, THREADS);

    const Prepared plan = {.problem = &(Problem){.threads = THREADS}, .device = device};
    const Work brief = {ITEMS, 35e-6};
    Tally tally = {.faults = 0};
    tasks = 0;
    fal_cpu_spread_beside(&plan, brief, brief, tally_item, &tally);
    assert_int_equal(tasks, 0);
    fal_cpu_spread_beside(&plan, brief, (Work){2, 1}, tally_item, &tally);
    assert_int_equal(tasks, 2);
    for (int i = 0; i < ITEMS; i++)
        assert_int_equal(tally.visits[i], 2);
    device->ops->close(device);
}

static void the_default_count_follows_the_affinity_mask(void **state)
{
    (void)state;
    Device *device = NULL;
    assert_int_equal(
        fal_device_open("cpu", &(fal_context_options)FAL_CONTEXT_OPTIONS_INIT, &device), FAL_OK);
    assert_int_equal(device->ops->set_threads(device, 3), FAL_OK);
    assert_int_equal(device->ops->set_threads(device, 1 << 30), FAL_INVALID_VALUE);
    assert_int_equal(device->ops->threads(device), 3);

    cpu_set_t usual;
    cpu_set_t one;
    assert_int_equal(sched_getaffinity(0, sizeof usual, &usual), 0);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    const fal_status status = device->ops->set_threads(device, 0);
    sched_setaffinity(0, sizeof usual, &usual);
    assert_int_equal(status, FAL_OK);
    assert_int_equal(device->ops->threads(device), 1);
    device->ops->close(device);
}

#define POOL_TEST(test) cmocka_unit_test_setup_teardown(test, create_pool, destroy_pool)

int main(void)
{
    alarm(DEADLINE_SECONDS); /* a missing worker shows as a deadlock */
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    const struct CMUnitTest tests[] = {
        POOL_TEST(workers_block_signals_and_the_caller_does_not),
        POOL_TEST(many_callers_share_a_pool),
        POOL_TEST(a_busy_pool_survives_fork),
        POOL_TEST(the_caller_does_all_while_no_thread_can_start),
        cmocka_unit_test(items_get_a_free_slot_and_the_callers_rounding),
        cmocka_unit_test(the_callers_threads_get_all_but_brief_work),
        cmocka_unit_test(the_default_count_follows_the_affinity_mask),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
