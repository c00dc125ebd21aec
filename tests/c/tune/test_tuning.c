/* Searches, on a device whose clock only its engines advance. */
#include "api/order.h"
#include "support/rivals.h"
#include "support/testing.h"
#include "tune/key.h"

#include <math.h>
#include <pthread.h>

static const char *plan_signal(int64_t length, bool tune)
{
    Signal signal;
    describe_signal(&signal, 2, length, tune);
    return planned(&signal.request);
}

/* Gives the tile that the sample's forward pass ran with. */
static int call_sample(bool tune)
{
    Sample s = make_sample();
    s.options.tune = tune;
    assert_ok(call_pass(&s, FAL_FORWARD));
    return trace.config.values[0];
}

TEST(the_fastest_wins_and_the_hopeless_cost_little)
{
    assert_string_equal(plan_signal(100, true), "tiled:tile=6");
    assert_int_equal(rivals.sluggish_opens, 0);
    assert_int_equal(rivals.runs_of_tile[0], 1);
    assert_int_equal(rivals.runs_of_tile[TILES - 1], 0);
    assert_true(rivals.runs_of_tile[BEST_TILE + 1] > 1);
    assert_int_equal(fake.blocks, 0);

    rivals.vendor_seconds = 1e-5;
    assert_string_equal(plan_signal(1000, true), "vendor:tile=0");
}

static void interrupt_the_best_once(const Prepared *plan, const Operands *operands)
{
    (void)operands;
    if (plan->candidate->config.values[0] == BEST_TILE && rivals.runs_of_tile[BEST_TILE] == 1)
        fake.clock += 0.2;
}

TEST(an_interrupted_first_run_is_repeated)
{
    rivals.on_run = interrupt_the_best_once;
    assert_string_equal(plan_signal(100, true), "tiled:tile=6");
}

TEST(a_result_serves_its_bucket_in_later_processes)
{
    assert_string_equal(plan_signal(100, true), "tiled:tile=6");
    restart_rivals();
    assert_string_equal(plan_signal(104, false), "tiled:tile=6");
    assert_string_equal(plan_signal(128, true), "tiled:tile=6");
    assert_int_equal(fake.runs, 0);
    assert_int_equal(fake.prepares, 2);
    assert_string_equal(plan_signal(132, false), "tiled:tile=0");
}

TEST(a_stored_config_must_be_proposed_and_prepared)
{
    plan_signal(100, true);
    rivals.unprepared = 1 << BEST_TILE;
    assert_string_equal(plan_signal(100, false), "tiled:tile=7");
    rivals.unproposed = 1 << (BEST_TILE + 1);
    assert_string_equal(plan_signal(100, false), "tiled:tile=0");
    rivals.unproposed = ~0U;
    assert_string_equal(plan_signal(100, true), "vendor:tile=0");
}

TEST(lengths_from_1000_to_16000_need_few_searches)
{
    for (int i = 0; i < 200; i++)
        assert_string_equal(plan_signal(i < 2 ? 1000 + 15000 * i : draw(1000, 16000), true),
                            "tiled:tile=6");
    assert_in_range(rivals.runs_of_tile[0], 2, 8);
    assert_int_equal(stored_results(), rivals.runs_of_tile[0]);
}

static Key key_of(const Signal *signal)
{
    fal_request request = signal->request;
    request.options = &signal->options;
    Order order;
    Key key;
    assert_ok(fal_order_read(fake.context, &request, &order));
    fal_key_of(&fake.device, &order.call.goal, &key);
    return key;
}

#define KEY_AFTER(relation, change)                                                                \
    do {                                                                                           \
        Signal s;                                                                                  \
        describe_signal(&s, 4, 98, false);                                                         \
        const Key before = key_of(&s);                                                             \
        change;                                                                                    \
        const Key after = key_of(&s);                                                              \
        relation(before.text, after.text);                                                         \
    } while (0)
#define OTHER_KEY(change) KEY_AFTER(assert_string_not_equal, change)

TEST(the_key_covers_the_kind_of_problem)
{
    KEY_AFTER(assert_string_equal, s.input.strides[1] += 4);
    KEY_AFTER(assert_string_equal, describe_signal(&s, 4, 127, true));
    OTHER_KEY(s.input.strides[1] += 2);
    OTHER_KEY(fal_tensor_channels_last(&s.output, NULL));
    OTHER_KEY(s.request.pass = FAL_WEIGHT_GRAD);
    OTHER_KEY(s.request.alignment = 4);
    OTHER_KEY(s.input.type = s.weight.type = s.output.type = FAL_FLOAT16);
    OTHER_KEY(s.input.shape[0] = s.output.shape[0] = 2);
    OTHER_KEY(s.conv.flip = 1);
    OTHER_KEY(s.options.beta = 1);
    OTHER_KEY(s.options.activation = FAL_ACTIVATION_RELU);
    OTHER_KEY(s.options.precision = FAL_PRECISION_STRICT);
    OTHER_KEY(s.options.workspace_limit = 0);
    OTHER_KEY(s.options.algorithm = "tiled");
    OTHER_KEY(fake.device.hardware[0] = 'B');
}

TEST(a_named_engine_is_tuned_alone_and_a_named_config_never)
{
    rivals.vendor_seconds = 1e-5;
    Signal signal;
    describe_signal(&signal, 2, 100, true);
    signal.options.algorithm = "tiled:tile=3";
    assert_string_equal(planned(&signal.request), "tiled:tile=3");
    assert_int_equal(fake.runs, 0);
    signal.options.algorithm = "tiled";
    assert_string_equal(planned(&signal.request), "tiled:tile=6");
    assert_int_equal(rivals.vendor_opens, 0);
    signal.options.algorithm = "tiled:tile=3";
    assert_string_equal(planned(&signal.request), "tiled:tile=3");
}

TEST(cached_plans_follow_the_results)
{
    assert_int_equal(call_sample(false), 0);
    assert_int_equal(call_sample(true), BEST_TILE);
    const int prepares = fake.prepares;
    assert_int_equal(call_sample(false), BEST_TILE);
    plan_signal(100, false);
    assert_int_equal(call_sample(true), BEST_TILE);
    assert_int_equal(fake.prepares, prepares + 1);

    assert_ok(fal_cache_clear());
    assert_int_equal(call_sample(false), 0);
    Sample s = make_sample();
    s.options.tune = 1;
    const fal_request request = request_for(&s, FAL_FORWARD);
    planned(&request);
    assert_int_equal(call_sample(false), BEST_TILE);
}

TEST(the_environment_can_ask_for_tuning)
{
    setenv("FALTUNG_TUNE", "1", 1);
    restart_rivals();
    assert_int_equal(call_sample(false), BEST_TILE);
}

TEST(nothing_is_tuned_during_a_capture)
{
    fake.capturing = true;
    assert_int_equal(call_sample(true), 0);
    assert_int_equal(call_sample(true), 0);
    assert_int_equal(fake.runs, 2);
    assert_int_equal(fake.synchronizations + fake.allocations, 0);
    fake.capturing = false;
    assert_int_equal(call_sample(true), BEST_TILE);
}

TEST(without_scratch_the_model_chooses_for_a_while)
{
    fake.largest_block = VENDOR_WORKSPACE;
    assert_int_equal(call_sample(true), 0);
    assert_int_equal(stored_results(), 0);
    fake.largest_block = SIZE_MAX;
    int calls = 0;
    while (call_sample(true) != BEST_TILE)
        assert_in_range(++calls, 1, 1000);
    assert_int_equal(calls, 1000);
}

TEST(a_plan_for_lack_of_workspace_is_not_stored)
{
    rivals.vendor_seconds = 1e-5;
    call_sample(true);
    assert_string_equal(trace.engine, "vendor");
    fake.largest_block = VENDOR_WORKSPACE - 1;
    call_sample(true);
    assert_string_equal(trace.engine, "tiled");
    assert_int_equal(stored_results(), 1);
}

TEST(a_device_error_ends_the_search)
{
    fake.failing = true;
    assert_string_equal(plan_signal(100, true), "the launch failed");
    assert_int_equal(stored_results(), 0);
}

static int runs_on_arena;

/* Reads the corners of each tensor, where the sanitizers would see one that lies outside. */
static void check_operands(const Prepared *plan, const Operands *operands)
{
    for (Role role = INPUT; role <= WEIGHT; role++) {
        const Layout *layout = &plan->problem->layouts[role];
        int64_t shape[DIMS];
        fal_problem_shape(plan->problem, role, shape);
        assert_int_equal((uintptr_t)operands->data[role] % layout->alignment, 0);
        for (int corner = 0; corner < 1 << DIMS; corner++) {
            const float *element = operands->data[role];
            for (int d = 0; d < DIMS; d++)
                element += (corner >> d & 1) * (shape[d] - 1) * layout->strides[d];
            assert_true(fabsf(*element) >= 0.25F && fabsf(*element) < 0.5F);
        }
    }
    assert_ptr_equal(operands->data[ADDEND], operands->data[OUTPUT]);
}

static void count_runs_on_arena(const Prepared *plan, const Operands *operands)
{
    (void)plan;
    runs_on_arena += operands->data[OUTPUT] == make_sample().output.data;
    assert_ptr_equal(operands->data[ADDEND], operands->data[OUTPUT]);
    assert_ptr_equal(operands->data[INPUT], arena);
}

TEST(searches_run_on_scratch)
{
    Signal signal;
    describe_signal(&signal, 5, 3000, true);
    signal.conv.flip = 1;
    signal.input.strides[2] = -1;
    signal.options.beta = 1;
    rivals.on_run = check_operands;
    assert_string_equal(planned(&signal.request), "tiled:tile=6");

    Sample s = make_sample();
    s.options.tune = 1;
    s.options.beta = 1;
    rivals.on_run = count_runs_on_arena;
    fake.foreign = s.output.data;
    assert_refused(call_pass(&s, FAL_FORWARD), "output is at");
    fake.foreign = NULL;
    assert_ok(call_pass(&s, FAL_FORWARD));
    assert_int_equal(runs_on_arena, 1);
}

static int prepares_at_first_run;

static void note_prepares(const Prepared *plan, const Operands *operands)
{
    (void)plan, (void)operands;
    if (fake.runs == 1)
        prepares_at_first_run = fake.prepares;
}

TEST(many_plans_compile_before_any_is_timed)
{
    enum { COUNT = 3 };
    Signal signals[COUNT];
    const fal_request *requests[COUNT];
    fal_plan *plans[COUNT];
    for (int i = 0; i < COUNT; i++) {
        describe_signal(&signals[i], 2 + i / 2, 100, true);
        requests[i] = &signals[i].request;
    }
    rivals.on_run = note_prepares;
    assert_ok(fal_plan_create_many(fake.context, COUNT, requests, plans));
    assert_int_equal(fake.prepares, prepares_at_first_run + COUNT);
    assert_int_equal(rivals.runs_of_tile[0], 2);
    for (int i = 0; i < COUNT; i++)
        fal_plan_destroy(plans[i]);
}

static void *tune_length(void *length)
{
    return strcmp(plan_signal(*(int *)length, true), "tiled:tile=6") == 0 ? length : NULL;
}

TEST(threads_in_one_bucket_search_once)
{
    pthread_t threads[8];
    int lengths[8];
    for (int i = 0; i < 8; i++) {
        lengths[i] = 100 + 4 * i;
        assert_int_equal(pthread_create(&threads[i], NULL, tune_length, &lengths[i]), 0);
    }
    for (int i = 0; i < 8; i++) {
        void *result = NULL;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
    assert_int_equal(rivals.runs_of_tile[0], 1);
}

static void note_first(void *user, const fal_candidate *candidate)
{
    fal_candidate *first = user;
    if (!first->algorithm)
        *first = *candidate;
}

static fal_candidate explain_first(bool tune)
{
    Signal signal;
    describe_signal(&signal, 2, 100, tune);
    fal_candidate first = {0};
    assert_ok(fal_explain(fake.context, &signal.request, note_first, &first));
    assert_true(first.chosen);
    return first;
}

TEST(explain_tells_where_the_choice_came_from)
{
    assert_string_equal(explain_first(false).source, "model");
    assert_true(explain_first(false).measured == 0);
    assert_string_equal(explain_first(true).source, "search");
    restart_rivals();
    assert_string_equal(explain_first(false).source, "store");
    assert_true(fabs(explain_first(false).measured - 0.03) < 1e-8);
}

/* A GPU that is absent compiles the kernel, and then cannot launch it. */
TEST(the_gpu_can_stall)
{
    fal_context *context = NULL;
    if (!device_opens("sm_90"))
        skip();
    assert_ok(fal_context_create("sm_90", NULL, &context));
    Device *device = context->device;
    assert_fails(device->ops->stall(device, 1e-3, NULL, NULL), FAL_UNAVAILABLE,
                 "only plans and compiles");
    fal_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIVALS_TEST(the_fastest_wins_and_the_hopeless_cost_little),
        RIVALS_TEST(an_interrupted_first_run_is_repeated),
        RIVALS_TEST(a_result_serves_its_bucket_in_later_processes),
        RIVALS_TEST(a_stored_config_must_be_proposed_and_prepared),
        RIVALS_TEST(lengths_from_1000_to_16000_need_few_searches),
        RIVALS_TEST(the_key_covers_the_kind_of_problem),
        RIVALS_TEST(a_named_engine_is_tuned_alone_and_a_named_config_never),
        RIVALS_TEST(cached_plans_follow_the_results),
        RIVALS_TEST(the_environment_can_ask_for_tuning),
        RIVALS_TEST(nothing_is_tuned_during_a_capture),
        RIVALS_TEST(without_scratch_the_model_chooses_for_a_while),
        RIVALS_TEST(a_plan_for_lack_of_workspace_is_not_stored),
        RIVALS_TEST(a_device_error_ends_the_search),
        RIVALS_TEST(searches_run_on_scratch),
        RIVALS_TEST(many_plans_compile_before_any_is_timed),
        RIVALS_TEST(threads_in_one_bucket_search_once),
        RIVALS_TEST(explain_tells_where_the_choice_came_from),
        RIVALS_TEST(the_gpu_can_stall),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
