/* Compiling in the background. */
#include "support/fake.h"
#include "support/testing.h"

#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { JOBS = 200 };

static atomic_bool held; /* while it is set, no plan gets ready */

static void doze(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
}

static fal_status prepare_slowly(const Problem *problem)
{
    (void)problem;
    do
        doze();
    while (held);
    return FAL_OK;
}

/* Each limit makes another plan. */
static void prefetch(int jobs)
{
    if (!fake.on_prepare) { /* or else workers may be reading these */
        fake.device.compiles = true;
        fake.on_prepare = prepare_slowly;
    }
    for (int i = 0; i < jobs; i++) {
        Sample s = make_sample();
        s.options.prefetch = 1;
        s.options.workspace_limit = FAKE_TOTAL + (size_t)i;
        assert_ok(call_pass(&s, FAL_FORWARD));
    }
}

TEST(each_plan_is_made_once_and_nothing_runs)
{
    held = true;
    prefetch(JOBS);
    prefetch(JOBS);
    held = false;
    fal_prefetch_wait();
    assert_int_equal(fake.prepares, JOBS);
    assert_int_equal(fake.releases, JOBS);
    assert_int_equal(fake.runs + fake.packs + fake.allocations, 0);
}

TEST(bad_arguments_are_refused_at_once)
{
    Sample s = make_sample();
    s.options.prefetch = 1;
    s.conv.groups = 3;
    assert_refused(call_pass(&s, FAL_FORWARD), "groups");
    const fal_request request = request_for(&s, FAL_FORWARD);
    assert_refused(fal_prefetch_guess(fake.context, &request), "groups");
    assert_refused(fal_prefetch_guess(fake.context, NULL), "request");
    assert_refused(fal_prefetch_guess(NULL, &request), "context");
}

static void guess(int first, int end)
{
    for (int i = first; i < end; i++) {
        Sample s = make_sample();
        s.options.workspace_limit = FAKE_TOTAL + (size_t)i;
        const fal_request request = request_for(&s, FAL_FORWARD);
        assert_ok(fal_prefetch_guess(fake.context, &request));
    }
}

/* The workers are held in the first certain jobs, so no guess can have begun. */
TEST(guesses_come_last_and_can_be_dropped_unless_they_came_true)
{
    held = true;
    prefetch(JOBS / 2);
    guess(0, 2 * JOBS);
    prefetch(JOBS);
    fal_prefetch_drop_guesses(fake.context);
    fal_prefetch_drop_guesses(NULL);
    held = false;
    fal_prefetch_wait();
    assert_int_equal(fake.prepares, JOBS);

    guess(0, JOBS);
    fal_prefetch_wait();
    assert_int_equal(fake.prepares, 2 * JOBS);
    assert_int_equal(fake.releases, 2 * JOBS);
    assert_int_equal(fake.runs + fake.packs + fake.allocations, 0);
}

TEST(a_call_that_would_be_tuned_is_not_guessed)
{
    fake.device.compiles = true;
    Sample s = make_sample();
    s.options.tune = 1;
    const fal_request request = request_for(&s, FAL_FORWARD);
    assert_ok(fal_prefetch_guess(fake.context, &request));
    fal_prefetch_wait();
    assert_int_equal(fake.prepares, 0);
}

TEST(cancelling_leaves_nothing_at_work)
{
    prefetch(JOBS);
    fal_prefetch_cancel();
    const int made = fake.prepares;
    assert_int_equal(fake.releases, made);
    fal_prefetch_wait();
    assert_int_equal(fake.prepares, made);
}

/* The fixture destroys the context, and checks that no plan is left. */
TEST(a_context_may_end_meanwhile)
{
    prefetch(JOBS);
    assert_int_equal(fake.runs, 0);
}

TEST(a_fork_leaves_the_jobs_to_the_parent)
{
    prefetch(JOBS);
    const pid_t child = fork();
    if (child == 0) {
        const int made = fake.prepares;
        fal_prefetch_wait();
        _exit(fake.prepares == made && fake.releases == made ? 0 : 1);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    fal_prefetch_wait();
    assert_int_equal(fake.prepares, JOBS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FAKE_TEST(each_plan_is_made_once_and_nothing_runs),
        FAKE_TEST(bad_arguments_are_refused_at_once),
        FAKE_TEST(guesses_come_last_and_can_be_dropped_unless_they_came_true),
        FAKE_TEST(a_call_that_would_be_tuned_is_not_guessed),
        FAKE_TEST(cancelling_leaves_nothing_at_work),
        FAKE_TEST(a_context_may_end_meanwhile),
        FAKE_TEST(a_fork_leaves_the_jobs_to_the_parent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
