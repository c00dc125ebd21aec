/* What an engine gets for a norm, and what the core refuses or does itself. */
#include "support/fake.h"
#include "support/testing.h"

/* A batch norm of (2, 4, 6, 8) with all its tensors, each at a place of its own in `arena`. */
typedef struct {
    fal_norm norm;
    fal_norm_grads grads;
    fal_options options;
    fal_tensor tensors[ROLES];
} Norm;

enum { PLACE = 400 }; /* floats from one tensor to the next */

static void reset(Norm *n)
{
    *n = (Norm){FAL_NORM_INIT, FAL_NORM_GRADS_INIT, FAL_OPTIONS_INIT, {{0}}};
    fal_tensor *t = n->tensors;
    for (Role role = 0; role < ROLES; role++) {
        t[role] = role == MOMENTS        ? TENSOR(2, 2, 4)
                  : role == STATISTICS   ? TENSOR(2, 4)
                  : is_per_channel(role) ? TENSOR(4)
                                         : TENSOR(2, 4, 6, 8);
        t[role].data = arena + (ptrdiff_t)role * PLACE;
    }
    n->norm.kind = FAL_NORM_BATCH;
    n->norm.statistics = &t[STATISTICS];
    n->norm.running_mean = &t[RUNNING_MEAN];
    n->norm.running_variance = &t[RUNNING_VARIANCE];
    n->norm.batch_count = t[BATCH_COUNT].data;
    n->grads = (fal_norm_grads){sizeof n->grads, &t[INPUT_GRAD], &t[ADDEND_GRAD],
                                &t[SCALE_GRAD],  &t[BIAS_GRAD],  &t[ACTIVATION_WEIGHT_GRAD]};
    n->options.activation = FAL_ACTIVATION_PRELU;
    n->options.activation_weight = &t[ACTIVATION_WEIGHT];
    n->options.addend = &t[ADDEND];
    n->options.moments = &t[MOMENTS];
    n->options.algorithm = "plain";
}

static fal_status call(const Norm *n, fal_pass pass)
{
    const fal_tensor *t = n->tensors;
    if (pass == FAL_NORM_FORWARD)
        return fal_norm_forward(fake.context, &n->norm, &t[INPUT], &t[SCALE], &t[BIAS], &t[OUTPUT],
                                &n->options);
    return fal_norm_backward(fake.context, &n->norm, &t[INPUT], &t[SCALE], &t[BIAS], &t[OUTPUT],
                             &n->grads, &n->options);
}

static void set_kind(Norm *n, fal_norm_kind kind)
{
    n->norm.kind = kind;
    n->norm.statistics = n->norm.running_mean = n->norm.running_variance = NULL;
    n->norm.batch_count = NULL;
}

static const Role images[] = {INPUT, OUTPUT, ADDEND, INPUT_GRAD, ADDEND_GRAD};

static void resize(Norm *n, int axis, int64_t size)
{
    for (int i = 0; i < COUNT_OF(images); i++)
        n->tensors[images[i]].shape[axis] = size;
    n->options.moments = NULL;
}

static void set_types(Norm *n, fal_type input, fal_type output)
{
    for (int i = 0; i < COUNT_OF(images); i++)
        n->tensors[images[i]].type = images[i] == INPUT || images[i] == INPUT_GRAD ? input : output;
}

/* Makes the changes, which are expressions, to a good call `n` with the tensors `t`. */
#define CHECK(pass, status, words, ...)                                                            \
    do {                                                                                           \
        Norm n;                                                                                    \
        reset(&n);                                                                                 \
        __attribute__((unused)) fal_tensor *t = n.tensors;                                         \
        fake.runs = 0;                                                                             \
        __VA_ARGS__;                                                                               \
        assert_fails(call(&n, pass), status, words);                                               \
        assert_int_equal(fake.runs > 0, (status) == FAL_OK);                                       \
    } while (0)
#define FORWARD(...) CHECK(FAL_NORM_FORWARD, FAL_OK, "", __VA_ARGS__)
#define BACKWARD(...) CHECK(FAL_NORM_BACKWARD, FAL_OK, "", __VA_ARGS__)
#define REFUSE(words, ...) CHECK(FAL_NORM_FORWARD, FAL_INVALID_VALUE, words, __VA_ARGS__)
#define REFUSE_BACKWARD(words, ...) CHECK(FAL_NORM_BACKWARD, FAL_INVALID_VALUE, words, __VA_ARGS__)
#define REFUSE_TYPE(words, ...) CHECK(FAL_NORM_BACKWARD, FAL_INVALID_TYPE, words, __VA_ARGS__)

static void assert_bound(fal_pass pass)
{
    for (Role role = 0; role < ROLES; role++) {
        const bool forward_only = role == MOMENTS || (role >= RUNNING_MEAN && role <= BATCH_COUNT);
        const bool of_layers = role == WEIGHT || (role >= INPUT_MOMENTS && role <= INPUT_BIAS);
        const bool used =
            !of_layers && (pass == FAL_NORM_FORWARD ? role < INPUT_GRAD : !forward_only);
        assert_ptr_equal(trace.operands.data[role], used ? arena + (ptrdiff_t)role * PLACE : NULL);
        const fal_type type = role == BATCH_COUNT ? FAL_FLOAT64 : FAL_FLOAT32;
        assert_int_equal(trace.problem.layouts[role].type, used ? type : 0);
    }
}

TEST(each_tensor_reaches_its_role_from_a_call_and_from_a_plan)
{
    Norm n;
    reset(&n);
    n.norm.epsilon = 0.25;
    n.norm.momentum = 0.5;
    const fal_tensor *t = n.tensors;
    fal_request request = {sizeof request,        .input = &t[INPUT],   .weight = &t[SCALE],
                           .bias = &t[BIAS],      .output = &t[OUTPUT], .norm = &n.norm,
                           .options = &n.options, .grads = &n.grads};
    const fal_buffers buffers = {
        .size = sizeof buffers,
        .input = t[INPUT].data,
        .weight = t[SCALE].data,
        .bias = t[BIAS].data,
        .output = t[OUTPUT].data,
        .addend = t[ADDEND].data,
        .activation_weight = t[ACTIVATION_WEIGHT].data,
        .moments = t[MOMENTS].data,
        .statistics = t[STATISTICS].data,
        .running_mean = t[RUNNING_MEAN].data,
        .running_variance = t[RUNNING_VARIANCE].data,
        .batch_count = t[BATCH_COUNT].data,
        .input_grad = t[INPUT_GRAD].data,
        .addend_grad = t[ADDEND_GRAD].data,
        .weight_grad = t[SCALE_GRAD].data,
        .bias_grad = t[BIAS_GRAD].data,
        .activation_weight_grad = t[ACTIVATION_WEIGHT_GRAD].data,
    };
    for (request.pass = FAL_NORM_FORWARD; request.pass <= FAL_NORM_BACKWARD; request.pass++) {
        assert_ok(call(&n, request.pass));
        assert_bound(request.pass);

        fal_plan *plan = NULL;
        trace = (Trace){0};
        assert_ok(fal_plan_create(fake.context, &request, &plan));
        assert_ok(fal_plan_run(plan, &buffers, NULL));
        fal_plan_destroy(plan);
        assert_bound(request.pass);
        assert_true(trace.operands.epsilon == 0.25 && trace.operands.momentum == 0.5);
    }
}

TEST(the_problem_is_canonical)
{
    const Problem *p = &trace.problem;
    FORWARD(set_kind(&n, FAL_NORM_INSTANCE), n.options.precision = FAL_PRECISION_STRICT);
    assert_true(p->norm == FAL_NORM_GROUP && p->groups == 4 && p->in_channels == 1);
    assert_true(!p->precision && !p->batch_moments && !p->shared_activation_weight);
    FORWARD(t[MOMENTS].shape[1] = 1, t[MOMENTS].strides[0] = 4, t[ACTIVATION_WEIGHT].shape[0] = 1);
    assert_true(p->batch_moments && p->shared_activation_weight && p->out_channels == 4);
    FORWARD(set_types(&n, FAL_FLOAT32, FAL_BFLOAT16));
    assert_int_equal(p->type, FAL_BFLOAT16);
    FORWARD(set_types(&n, FAL_FLOAT16, FAL_FLOAT32), t[BIAS].type = FAL_FLOAT16);
    assert_int_equal(p->type, FAL_FLOAT16);
    BACKWARD(n.options.activation = FAL_ACTIVATION_NONE,
             n.options.activation_weight = n.grads.activation_weight = NULL);
    assert_true(!p->layouts[ADDEND].type && p->layouts[ADDEND_GRAD].type);
}

TEST(only_an_update_of_the_running_statistics_is_counted)
{
    FORWARD(n.norm.momentum = 0.5);
    assert_non_null(trace.operands.data[BATCH_COUNT]);
    FORWARD(n.norm.frozen = 1, n.norm.statistics = NULL, n.options.moments = NULL);
    assert_null(trace.operands.data[BATCH_COUNT]);
    REFUSE("batch_count is given, but needs running statistics",
           n.norm.running_mean = n.norm.running_variance = NULL);
}

TEST(pixels_merge_where_all_tensors_allow)
{
    const Problem *p = &trace.problem;
    FORWARD(fal_tensor_channels_last(&t[OUTPUT], NULL));
    assert_true(p->axes[HEIGHT].input == 1 && p->axes[WIDTH].output == 48);
    assert_values(p->layouts[INPUT].strides, 192, 48, 0, 0, 1);
    assert_values(p->layouts[OUTPUT].strides, 192, 1, 0, 0, 4);
    BACKWARD(t[ADDEND].strides[2] = 0);
    assert_true(p->axes[HEIGHT].input == 6 && p->axes[WIDTH].input == 8);
    assert_values(p->layouts[INPUT_GRAD].strides, 192, 48, 0, 8, 1);
    FORWARD(resize(&n, 3, 1));
    assert_true(p->axes[HEIGHT].input == 1 && p->axes[WIDTH].input == 6);
    assert_values(p->layouts[INPUT].strides, 192, 48, 0, 0, 8);
}

TEST(shapes_and_types)
{
    REFUSE("must have rank 2 to 5", t[INPUT].rank = 1);
    REFUSE("only the batch may have size 0", resize(&n, 2, 0));
    REFUSE("output has shape (2, 4, 6, 7), but must be (2, 4, 6, 8)", t[OUTPUT].shape[3] = 7);
    REFUSE("running_mean has shape (3), but must be (4)", t[RUNNING_MEAN].shape[0] = 3);
    REFUSE("statistics has shape (2, 3), but must be (2, 4)", t[STATISTICS].shape[1] = 3);
    REFUSE("must be dense", t[STATISTICS].strides[0] = 5);
    REFUSE("must be (2, 2, 4)", set_kind(&n, FAL_NORM_GROUP), t[MOMENTS].shape[1] = 1);
    REFUSE_BACKWARD("like output_grad", t[ADDEND_GRAD].rank = 3);
    REFUSE_BACKWARD("like activation_weight", t[ACTIVATION_WEIGHT].shape[0] = 1);
    REFUSE_TYPE("output_grad has type float64", set_types(&n, FAL_FLOAT32, FAL_FLOAT64));
    REFUSE_TYPE("output_grad has type bfloat16", set_types(&n, FAL_FLOAT16, FAL_BFLOAT16));
    REFUSE_TYPE("input_grad has type float16", t[INPUT_GRAD].type = FAL_FLOAT16);
    REFUSE_TYPE("weight_grad has type float16", t[SCALE_GRAD].type = FAL_FLOAT16);
    REFUSE_TYPE("it must be float32", set_types(&n, FAL_FLOAT16, FAL_FLOAT16),
                t[STATISTICS].type = FAL_FLOAT16);
}

TEST(kinds_and_options)
{
    REFUSE("kind is 7", n.norm.kind = 7);
    REFUSE("start from FAL_NORM_INIT", n.norm.size = 0);
    REFUSE_BACKWARD("start from FAL_NORM_GRADS_INIT", n.grads.size = 0);
    REFUSE("groups is 2, but must be 1", n.norm.groups = 2);
    REFUSE("groups is 0", set_kind(&n, FAL_NORM_GROUP), n.norm.groups = 0);
    REFUSE("divide the 4 channels", set_kind(&n, FAL_NORM_GROUP), n.norm.groups = 3);
    REFUSE("must be \"batch\"", n.norm.kind = FAL_NORM_INSTANCE);
    REFUSE("running_variance is missing", n.norm.running_variance = NULL);
    REFUSE("a frozen norm needs it", set_kind(&n, FAL_NORM_BATCH), n.norm.frozen = 1);
    REFUSE("moments is given", set_kind(&n, FAL_NORM_RMS));
    REFUSE_BACKWARD("statistics is given, but a frozen norm", n.norm.frozen = 1);
    REFUSE_BACKWARD("statistics is missing", n.norm.statistics = NULL);
    REFUSE("more than one value", resize(&n, 0, 1), resize(&n, 2, 1), resize(&n, 3, 1));
    REFUSE("epsilon is -1", n.norm.epsilon = -1);
    REFUSE("alpha is 2", n.options.alpha = 2);
    REFUSE("beta is 2", n.options.beta = 2);
    REFUSE("options.scale is given", n.options.scale = &t[SCALE]);
    REFUSE("\"prelu\" needs one", n.options.activation_weight = NULL);
    REFUSE("\"relu\" takes none", n.options.activation = FAL_ACTIVATION_RELU);
}

static bool is_written(fal_pass pass, Role role)
{
    if (pass == FAL_NORM_BACKWARD)
        return role >= INPUT_GRAD;
    return role == OUTPUT || (role >= STATISTICS && role <= BATCH_COUNT);
}

TEST(a_result_shares_memory_only_where_that_is_allowed)
{
    for (fal_pass pass = FAL_NORM_FORWARD; pass <= FAL_NORM_BACKWARD; pass++) {
        CHECK(pass, FAL_OK, "", (void)0);
        const Operands used = trace.operands;
        for (Role a = 0; a < ROLES; a++) {
            for (Role b = a + 1; b < ROLES; b++) {
                const bool in_place =
                    pass == FAL_NORM_FORWARD
                        ? (a == INPUT && b == OUTPUT) || (a == OUTPUT && b == ADDEND)
                        : a == OUTPUT && (b == INPUT_GRAD || b == ADDEND_GRAD);
                const bool clash =
                    used.data[a] && used.data[b] && (is_written(pass, a) || is_written(pass, b));
                const bool refused = clash && !in_place;
                CHECK(pass, refused ? FAL_INVALID_VALUE : FAL_OK, refused ? "overlaps" : "",
                      t[a].data = t[b].data);
            }
        }
    }
}

TEST(overlap_is_exact)
{
    REFUSE("output overlaps input", t[OUTPUT].data = (float *)t[INPUT].data + 1);
    REFUSE("output overlaps input", t[OUTPUT].data = t[INPUT].data,
           fal_tensor_channels_last(&t[OUTPUT], NULL));
    REFUSE("output overlaps input", t[OUTPUT].data = t[INPUT].data,
           set_types(&n, FAL_FLOAT32, FAL_FLOAT16));
    REFUSE("overlap itself", t[RUNNING_MEAN].strides[0] = 0);
    FORWARD(t[RUNNING_MEAN].strides[0] = t[RUNNING_VARIANCE].strides[0] = 2,
            t[RUNNING_VARIANCE].data = (float *)t[RUNNING_MEAN].data + 1);
    REFUSE("statistics overlaps bias", t[BIAS].data = (float *)t[STATISTICS].data + 7);
    FORWARD(t[BIAS].data = (float *)t[STATISTICS].data + 8);
}

TEST(an_empty_batch_reaches_no_norm_engine)
{
    FORWARD(resize(&n, 0, 0));
    assert_true(fake.runs == 1 && trace.problem.pass == FAL_BIAS_GRAD && trace.problem.batch == 0);
    assert_int_equal(trace.problem.out_channels, 2 * 4);
    assert_ptr_equal(trace.operands.data[WEIGHT], arena + (ptrdiff_t)STATISTICS * PLACE);
    BACKWARD(resize(&n, 0, 0), t[ACTIVATION_WEIGHT].shape[0] = 1,
             t[ACTIVATION_WEIGHT_GRAD].shape[0] = 1);
    assert_true(fake.runs == 3 && trace.problem.out_channels == 1);
}

TEST(a_norm_is_never_tuned)
{
    FORWARD(n.options.algorithm = NULL, n.options.tune = 1);
    assert_true(fake.runs == 1 && fake.prepares == 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FAKE_TEST(each_tensor_reaches_its_role_from_a_call_and_from_a_plan),
        FAKE_TEST(the_problem_is_canonical),
        FAKE_TEST(only_an_update_of_the_running_statistics_is_counted),
        FAKE_TEST(pixels_merge_where_all_tensors_allow),
        FAKE_TEST(shapes_and_types),
        FAKE_TEST(kinds_and_options),
        FAKE_TEST(a_result_shares_memory_only_where_that_is_allowed),
        FAKE_TEST(overlap_is_exact),
        FAKE_TEST(an_empty_batch_reaches_no_norm_engine),
        FAKE_TEST(a_norm_is_never_tuned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
