/* Choosing, explaining, making and running plans. */
#include "base/error.h"
#include "support/fake.h"
#include "support/testing.h"

#include <stdio.h>

static fal_plan *make_plan(const Sample *sample)
{
    const fal_request request = request_for(sample, FAL_FORWARD);
    fal_plan *plan = NULL;
    assert_ok(fal_plan_create(fake.context, &request, &plan));
    return plan;
}

TEST(the_best_candidate_within_the_limit_wins)
{
    static const struct {
        size_t limit;
        const char *engine;
        size_t workspace;
    } cases[] = {
        {FAL_WORKSPACE_DEFAULT, "packing", FAKE_TOTAL},
        {FAKE_TOTAL, "packing", FAKE_TOTAL},
        {FAKE_TOTAL - 1, "modest", FAKE_MODEST},
        {0, "plain", 0},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Sample s = make_sample();
        s.options.workspace_limit = cases[i].limit;
        fal_plan *plan = make_plan(&s);
        assert_string_equal(fal_plan_algorithm(plan), cases[i].engine);
        assert_int_equal(fal_plan_workspace(plan), cases[i].workspace);
        fal_plan_destroy(plan);
    }
}

TEST(any_proposed_config_can_be_forced)
{
    Sample s = make_sample();
    assert_ok(call_pass(&s, FAL_FORWARD));
    assert_int_equal(trace.config.values[0], 1); /* proposed before its equal, tile 0 */
    char algorithm[64];
    s.options.algorithm = algorithm;
    for (int tile = 0; tile < FAKE_CONFIGS; tile++) {
        snprintf(algorithm, sizeof algorithm, "packing:tile=%d,sign=-1", tile);
        assert_ok(call_pass(&s, FAL_FORWARD));
        assert_int_equal(trace.config.values[0], tile);
    }
}

typedef struct {
    char lines[MAX_CANDIDATES + 4][128];
    int count;
} Report;

static void note(void *user, const fal_candidate *candidate)
{
    Report *report = user;
    assert_in_range(report->count, 0, COUNT_OF(report->lines) - 1);
    char *line = report->lines[report->count++];
    if (candidate->declined)
        snprintf(line, sizeof report->lines[0], "%s: %s", candidate->algorithm,
                 candidate->declined);
    else
        snprintf(line, sizeof report->lines[0], "%s:%s %g %zu%s", candidate->algorithm,
                 candidate->config, candidate->estimate, candidate->workspace,
                 candidate->chosen ? " chosen" : "");
}

static Report explain(const char *algorithm, size_t limit)
{
    Sample s = make_sample();
    s.options.algorithm = algorithm;
    s.options.workspace_limit = limit;
    const fal_request request = request_for(&s, FAL_FORWARD);
    Report report = {.count = 0};
    assert_ok(fal_explain(fake.context, &request, note, &report));
    return report;
}

TEST(explain_lists_candidates_and_then_declines)
{
    Report report = explain(NULL, FAL_WORKSPACE_DEFAULT);
    assert_int_equal(report.count, MAX_CANDIDATES + 4);
    assert_string_equal(report.lines[0], "packing:tile=1,sign=-1 1 1112 chosen");
    assert_string_equal(report.lines[1], "packing:tile=0,sign=-1 1 1112");
    assert_string_equal(report.lines[2], "modest:tile=0,sign=0 1.5 64");
    assert_string_equal(report.lines[MAX_CANDIDATES + 3], "picky: it is picky");

    report = explain("packing:tile=39,sign=-1", FAL_WORKSPACE_DEFAULT);
    assert_string_equal(report.lines[0], "packing:tile=1,sign=-1 1 1112");
    assert_string_equal(report.lines[MAX_CANDIDATES], "packing:tile=39,sign=-1 20 1112 chosen");

    report = explain("picky", 0);
    assert_int_equal(report.count, 5);
    assert_string_equal(report.lines[0], "plain:tile=0,sign=0 100 0");
    assert_string_equal(report.lines[3],
                        "packing: it needs 1112 bytes of workspace, but workspace_limit is 0");
    assert_int_equal(fake.prepares, 0);
}

TEST(a_run_packs_into_its_workspace)
{
    const Sample s = make_sample();
    const fal_buffers buffers = buffers_for(&s);
    fal_plan *plan = make_plan(&s);
    assert_ok(fal_plan_run(plan, &buffers, NULL));
    assert_ptr_equal(trace.packed_from, s.weight.data);
    assert_ptr_equal(trace.packed_to, buffers.workspace);
    assert_ptr_equal(trace.operands.packed, buffers.workspace);
    assert_ptr_equal(trace.operands.workspace, (char *)buffers.workspace + FAKE_PACKED_ROOM);
    assert_null(trace.operands.data[WEIGHT]);
    assert_int_equal(fake.allocations, 0);
    fal_plan_destroy(plan);
}

TEST(weights_can_be_packed_ahead)
{
    Sample s = make_sample();
    s.conv.flip = 1;
    fal_plan *plan = make_plan(&s);
    float *packed = &arena[2 * SPARE - 64];
    assert_int_equal(fal_plan_packed_size(plan), FAKE_PACKED);
    assert_refused(fal_plan_pack_weights(plan, NULL, packed, NULL), "weight has a NULL");
    assert_refused(fal_plan_pack_weights(plan, s.weight.data, NULL, NULL), "packed is NULL");
    assert_refused(fal_plan_pack_weights(plan, s.weight.data, packed + 1, NULL), "aligned");
    assert_refused(fal_plan_pack_weights(plan, packed - 4, packed, NULL), "overlaps weight");
    assert_ok(fal_plan_pack_weights(plan, s.weight.data, packed, NULL));
    assert_ptr_equal(trace.packed_from, (float *)s.weight.data + 8);

    fal_buffers buffers = buffers_for(&s);
    buffers.weight = NULL;
    buffers.workspace_bytes = FAKE_WORKSPACE;
    buffers.packed_weight = packed;
    assert_ok(fal_plan_run(plan, &buffers, NULL));
    assert_ptr_equal(trace.operands.packed, packed);
    assert_ptr_equal(trace.operands.workspace, buffers.workspace);
    assert_int_equal(fake.packs, 1);
    buffers.packed_weight = buffers.workspace;
    assert_refused(fal_plan_run(plan, &buffers, NULL), "workspace overlaps packed_weight");
    buffers.packed_weight = buffers.output;
    assert_refused(fal_plan_run(plan, &buffers, NULL), "packed_weight overlaps output");
    fal_plan_destroy(plan);

    s.options.algorithm = "plain";
    plan = make_plan(&s);
    assert_refused(fal_plan_pack_weights(plan, s.weight.data, packed, NULL), "packed_size is 0");
    assert_refused(fal_plan_run(plan, &buffers, NULL), "packed_size is 0");
    fal_plan_destroy(plan);
}

#define REFUSE_RUN(words, change)                                                                  \
    do {                                                                                           \
        fal_buffers b = good;                                                                      \
        change;                                                                                    \
        assert_refused(fal_plan_run(plan, &b, NULL), words);                                       \
    } while (0)

TEST(a_run_checks_its_buffers)
{
    Sample s = make_sample();
    s.options.beta = 1;
    s.options.addend = &s.output;
    fal_plan *plan = make_plan(&s);
    fal_buffers good = buffers_for(&s);
    good.addend = good.output;
    REFUSE_RUN("buffers.size is 8", b.size = 8);
    REFUSE_RUN("bias has a NULL", b.bias = NULL);
    REFUSE_RUN("addend has a NULL", b.addend = NULL);
    REFUSE_RUN("aligned to 16 bytes, as the plan's request said", b.input = &arena[1]);
    REFUSE_RUN("output overlaps input", b.input = b.output);
    REFUSE_RUN("output overlaps addend", b.addend = (float *)b.output + 4);
    REFUSE_RUN("workspace_bytes is 1111, but must be at least 1112", b.workspace_bytes--);
    REFUSE_RUN("workspace is NULL", b.workspace = NULL);
    REFUSE_RUN("aligned to 16", b.workspace = &arena[SPARE + 2]);
    REFUSE_RUN("workspace overlaps input", b.workspace = &arena[380]);
    REFUSE_RUN("workspace is at", fake.foreign = b.workspace);
    assert_refused(fal_plan_run(plan, NULL, NULL), "buffers is NULL");
    assert_refused(fal_plan_run(NULL, &good, NULL), "plan is NULL");
    assert_int_equal(fake.runs + fake.packs, 0);
    fake.foreign = NULL;
    assert_ok(fal_plan_run(plan, &good, NULL));
    fal_plan_destroy(plan);
}

TEST(a_plan_assumes_the_alignment_of_its_request)
{
    Sample s = make_sample();
    s.conv.flip = 1;
    s.weight.strides[3] = 2; /* the last tap is then 10 elements on */
    fal_request request = request_for(&s, FAL_FORWARD);
    const fal_buffers buffers = buffers_for(&s);
    const int cases[][3] = {{1, 4, 4}, {8, 8, 8}, {256, 16, 8}};
    fal_plan *plan = NULL;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        request.alignment = (size_t)cases[i][0];
        assert_ok(fal_plan_create(fake.context, &request, &plan));
        assert_ok(fal_plan_run(plan, &buffers, NULL));
        assert_int_equal(trace.problem.layouts[INPUT].alignment, cases[i][1]);
        assert_int_equal(trace.problem.layouts[WEIGHT].alignment, cases[i][2]);
        fal_plan_destroy(plan);
    }
    request.alignment = 12;
    assert_refused(fal_plan_create(fake.context, &request, &plan), "alignment is 12");
    request = request_for(&s, FAL_MOMENTS + 1);
    assert_refused(fal_plan_create(fake.context, &request, &plan), "pass is 10");
}

TEST(a_request_with_the_given_alignments_has_the_problem_of_the_call)
{
    for (int trial = 0; trial < 6; trial++) {
        Sample s = make_sample();
        fal_tensor *tensors[] = {&s.input, &s.weight, &s.output};
        fal_tensor *moved = tensors[trial % 3];
        moved->data = (float *)moved->data + 1;
        s.conv.flip = trial / 3;
        s.weight.strides[3] = 1 + s.conv.flip;
        assert_ok(call_pass(&s, FAL_FORWARD));
        const Problem called = trace.problem;

        fal_request request = request_for(&s, FAL_FORWARD);
        request.alignment = FAL_ALIGNMENT_AS_GIVEN;
        fal_buffers buffers = buffers_for(&s);
        fal_plan *plan = NULL;
        assert_ok(fal_plan_create(fake.context, &request, &plan));
        trace.problem = (Problem){0};
        assert_ok(fal_plan_run(plan, &buffers, NULL));
        assert_memory_equal(&trace.problem, &called, sizeof called);
        assert_int_equal(called.layouts[INPUT].alignment, moved == &s.input ? 4 : 16);
        assert_int_equal(called.layouts[OUTPUT].alignment, moved == &s.output ? 4 : 16);

        buffers.input = &arena[SPARE + 1];
        if (moved != &s.input)
            assert_refused(fal_plan_run(plan, &buffers, NULL), "aligned to 16 bytes");
        fal_plan_destroy(plan);
    }
}

TEST(a_plan_for_an_empty_result_does_nothing)
{
    Sample s = make_sample();
    s.input.shape[0] = s.output.shape[0] = 0;
    fal_plan *plan = make_plan(&s);
    const fal_buffers buffers = buffers_for(&s);
    assert_string_equal(fal_plan_algorithm(plan), "none");
    assert_int_equal(fal_plan_workspace(plan), 0);
    assert_ok(fal_plan_run(plan, &buffers, NULL));
    assert_int_equal(fake.prepares, 0);
    fal_plan_destroy(plan);
}

static fal_status fail_weight_gradients(const Problem *problem)
{
    return problem->pass == FAL_WEIGHT_GRAD ? FAIL(FAL_DEVICE_ERROR, "no compiler") : FAL_OK;
}

TEST(many_plans_are_made_together_or_not_at_all)
{
    const Sample s = make_sample();
    fal_request requests[4];
    const fal_request *list[4];
    for (int i = 0; i < 4; i++) {
        requests[i] = request_for(&s, (fal_pass)i);
        list[i] = &requests[i];
    }
    fal_plan *plans[4] = {NULL};
    fake.on_prepare = fail_weight_gradients;
    assert_fails(fal_plan_create_many(fake.context, 4, list, plans), FAL_DEVICE_ERROR,
                 "requests[2]: no compiler");
    assert_null(plans[0]);
    assert_int_equal(fake.releases, fake.prepares);

    fake.on_prepare = NULL;
    assert_ok(fal_plan_create_many(fake.context, 4, list, plans));
    const fal_buffers buffers = buffers_for(&s);
    for (int i = 0; i < 4; i++) {
        assert_ok(fal_plan_run(plans[i], &buffers, NULL));
        assert_int_equal(trace.problem.pass, i);
        fal_plan_destroy(plans[i]);
    }
    list[3] = NULL;
    assert_refused(fal_plan_create_many(fake.context, 4, list, plans), "requests[3]: request is");
}

TEST(a_captured_plan_outlives_its_owner)
{
    const Sample s = make_sample();
    const fal_buffers buffers = buffers_for(&s);
    fal_plan *plan = make_plan(&s);
    fake.capturing = true;
    assert_ok(fal_plan_run(plan, &buffers, NULL));
    assert_ok(fal_plan_run(plan, &buffers, NULL));
    fal_plan_destroy(plan);
    assert_int_equal(fake.releases, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FAKE_TEST(the_best_candidate_within_the_limit_wins),
        FAKE_TEST(any_proposed_config_can_be_forced),
        FAKE_TEST(explain_lists_candidates_and_then_declines),
        FAKE_TEST(a_run_packs_into_its_workspace),
        FAKE_TEST(weights_can_be_packed_ahead),
        FAKE_TEST(a_run_checks_its_buffers),
        FAKE_TEST(a_plan_assumes_the_alignment_of_its_request),
        FAKE_TEST(a_request_with_the_given_alignments_has_the_problem_of_the_call),
        FAKE_TEST(a_plan_for_an_empty_result_does_nothing),
        FAKE_TEST(many_plans_are_made_together_or_not_at_all),
        FAKE_TEST(a_captured_plan_outlives_its_owner),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
