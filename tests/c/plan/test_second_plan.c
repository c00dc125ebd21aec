/* A convolution's moments come from its engine, or from a second plan behind it. */
#include "support/fake.h"
#include "support/testing.h"

enum { PACKED = 32, OWN_BYTES = 100, SECOND_BYTES = 500, MOST_RUNS = 2 };

static double fused_seconds;

/* The latest runs, oldest first. */
static struct {
    Problem problem;
    Operands operands;
    size_t workspace;
} runs[MOST_RUNS];

static void propose(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    (void)device;
    if (problem->pass == FAL_MOMENTS) {
        fal_shortlist_add(shortlist, &(Candidate){.seconds = 1, .workspace = SECOND_BYTES});
        fal_shortlist_add(shortlist, &(Candidate){{{1}}, .seconds = 2});
        return;
    }
    const bool fused = problem->layouts[MOMENTS].type;
    fal_shortlist_add(
        shortlist,
        &(Candidate){{{fused}}, fused ? fused_seconds : 10, PACKED, .workspace = OWN_BYTES});
}

CONFIG_NAMES("variant")

static fal_status pack(const Prepared *plan, const void *weight, void *packed, fal_stream stream)
{
    (void)plan, (void)weight, (void)packed, (void)stream;
    return FAL_OK;
}

static fal_status run(const Prepared *plan, const Operands *operands)
{
    fake.runs++;
    runs[0] = runs[1];
    runs[1].problem = *plan->problem;
    runs[1].operands = *operands;
    runs[1].workspace = plan->candidate->workspace;
    if (plan->candidate->workspace > 0)
        memset(operands->workspace, 1, plan->candidate->workspace);
    return FAL_OK;
}

static Implementation pass = {
    .propose = propose, .config_names = config_names, .pack = pack, .run = run};

static int open_engines(void **state)
{
    static const Engine conv = {.name = "conv", .passes = {&pass, &pass}};
    static const Engine norm = {.name = "norm", .passes[FAL_MOMENTS] = &pass};
    static const Engine *const engines[] = {&conv, &norm, NULL};
    (void)state;
    pass.can.features = ~(unsigned)CAN_MOMENTS;
    return open_fake_with(engines);
}

static Sample sample_with(fal_tensor *moments)
{
    Sample sample = make_sample();
    *moments = TENSOR(2, 2, 6);
    moments->data = &arena[2560];
    sample.options.moments = moments;
    return sample;
}

static void keep_chosen(void *chosen, const fal_candidate *candidate)
{
    if (candidate->chosen)
        *(fal_candidate *)chosen = *candidate;
}

static fal_candidate chosen_for(const Sample *sample)
{
    const fal_request request = request_for(sample, FAL_FORWARD);
    fal_candidate chosen = {0};
    assert_ok(fal_explain(fake.context, &request, keep_chosen, &chosen));
    return chosen;
}

TEST(the_second_plan_reads_the_result)
{
    fal_tensor moments;
    Sample sample = sample_with(&moments);
    sample.options.algorithm = "conv";
    assert_ok(call_pass(&sample, FAL_FORWARD));
    assert_int_equal(fake.runs, 2);
    assert_true(!runs[0].problem.layouts[MOMENTS].type && runs[0].workspace == OWN_BYTES);

    const Problem *second = &runs[1].problem;
    assert_true(second->pass == FAL_MOMENTS && second->batch == 2 && second->in_channels == 6);
    assert_int_equal(second->axes[WIDTH].input, 4 * 6);
    assert_ptr_equal(runs[1].operands.data[INPUT], sample.output.data);
    assert_ptr_equal(runs[1].operands.data[MOMENTS], moments.data);
}

TEST(a_transposed_layer_has_its_result_elsewhere)
{
    fal_tensor moments;
    Sample sample = sample_with(&moments);
    const fal_tensor larger = sample.input;
    sample.input = sample.output;
    sample.output = larger;
    sample.bias.shape[0] = moments.shape[2] = moments.strides[0] = 4;
    moments.shape[1] = sample.conv.transposed = 1;
    assert_ok(call_pass(&sample, FAL_FORWARD));
    assert_true(runs[1].problem.batch_moments && runs[1].problem.in_channels == 4);
    assert_int_equal(runs[1].problem.axes[WIDTH].input, 6 * 8);
    assert_ptr_equal(runs[1].operands.data[INPUT], larger.data);
}

TEST(its_time_and_workspace_count)
{
    fal_tensor moments;
    Sample sample = sample_with(&moments);
    assert_true(chosen_for(&sample).estimate == 11);
    assert_int_equal(chosen_for(&sample).workspace, PACKED + SECOND_BYTES);
    sample.options.workspace_limit = SECOND_BYTES - 1;
    assert_true(chosen_for(&sample).estimate == 12);
    assert_int_equal(chosen_for(&sample).workspace, PACKED + OWN_BYTES);
    sample.options.workspace_limit = PACKED + SECOND_BYTES - 1; /* each would fit, but not both */
    assert_int_equal(chosen_for(&sample).workspace, PACKED + OWN_BYTES);
    assert_ok(call_pass(&sample, FAL_FORWARD));
    assert_int_equal(runs[1].workspace, 0);
}

TEST(packed_weights_leave_it_its_workspace)
{
    fal_tensor moments;
    const Sample sample = sample_with(&moments);
    const fal_request request = request_for(&sample, FAL_FORWARD);
    fal_plan *plan = NULL;
    assert_ok(fal_plan_create(fake.context, &request, &plan));
    fal_buffers buffers = buffers_for(&sample);
    buffers.packed_weight = &arena[2 * SPARE - PACKED];
    assert_refused(fal_plan_run(plan, &buffers, NULL), "moments has a NULL pointer");
    buffers.moments = buffers.workspace;
    assert_refused(fal_plan_run(plan, &buffers, NULL), "workspace overlaps moments");
    buffers.moments = moments.data;
    buffers.workspace_bytes = SECOND_BYTES - 1;
    assert_refused(fal_plan_run(plan, &buffers, NULL), "at least 500");
    buffers.workspace_bytes++;
    assert_ok(fal_plan_run(plan, &buffers, NULL));
    fal_plan_destroy(plan);
}

TEST(an_engine_gives_them_itself_where_that_is_faster)
{
    fal_tensor moments;
    Sample sample = sample_with(&moments);
    pass.can.features = ~0U;
    fused_seconds = 11.5;
    assert_true(chosen_for(&sample).estimate == 11);
    fused_seconds = 10.5;
    sample.options.workspace_limit = 1 << 20; /* another goal, since choices are remembered */
    assert_ok(call_pass(&sample, FAL_FORWARD));
    assert_true(fake.runs == 1 && runs[1].problem.layouts[MOMENTS].type);
}

int main(void)
{
#define SECOND_PLAN_TEST(name) cmocka_unit_test_setup_teardown(name, open_engines, close_fake)
    const struct CMUnitTest tests[] = {
        SECOND_PLAN_TEST(the_second_plan_reads_the_result),
        SECOND_PLAN_TEST(a_transposed_layer_has_its_result_elsewhere),
        SECOND_PLAN_TEST(its_time_and_workspace_count),
        SECOND_PLAN_TEST(packed_weights_leave_it_its_workspace),
        SECOND_PLAN_TEST(an_engine_gives_them_itself_where_that_is_faster),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
