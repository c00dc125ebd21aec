/* The planner gives an engine a problem only if it has declared every feature that that needs. */
#include "plan/engine.h"
#include "support/fake.h"
#include "support/testing.h"

static int proposals;

static void propose(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    (void)problem, (void)device;
    proposals++;
    fal_shortlist_add(shortlist, &(Candidate){.seconds = 1});
}

static const char *const *config_names(const Problem *problem)
{
    static const char *const none[] = {NULL};
    (void)problem;
    return none;
}

static Implementation forward = {.propose = propose, .config_names = config_names};
static const Engine limited = {.name = "limited", .passes = {[FAL_FORWARD] = &forward}};

static int open_limited(void **state)
{
    static const Engine *const engines[] = {&limited, NULL};
    (void)state;
    return open_fake_with(engines);
}

static fal_status plan(const Sample *sample, fal_pass pass)
{
    const fal_request request = request_for(sample, pass);
    fal_plan *made = NULL;
    proposals = 0;
    const fal_status status = fal_plan_create(fake.context, &request, &made);
    fal_plan_destroy(made);
    assert_int_equal(proposals > 0, status == FAL_OK);
    return status;
}

static void set_type(Sample *sample, fal_type type)
{
    sample->input.type = sample->weight.type = sample->output.type = sample->bias.type = type;
}

/* Turns some of the input's 6 rows into padding. */
static void pad_height(Sample *sample, fal_padding_mode mode, int64_t rows)
{
    sample->conv.padding_mode = mode;
    sample->conv.before[0] = rows;
    sample->input.shape[2] -= rows;
}

/* Changes a float32 layer with a bias so that it needs the feature. Gives words of the refusal. */
static const char *require(Feature feature, Sample *sample)
{
    switch (feature) {
    case CAN_FLOAT64:
        set_type(sample, FAL_FLOAT64);
        return "no float64";
    case CAN_FLOAT32:
        return "no full float32";
    case CAN_TF32:
        sample->options.precision = FAL_PRECISION_TF32;
        return "TF32";
    case CAN_FLOAT16:
        set_type(sample, FAL_FLOAT16);
        return "no float16";
    case CAN_BFLOAT16:
        set_type(sample, FAL_BFLOAT16);
        return "no bfloat16";
    case CAN_STRICT:
        sample->options.precision = FAL_PRECISION_STRICT;
        return "strict precision";
    case CAN_GROUPS:
        sample->conv.groups = 2;
        sample->weight.shape[CHANNEL] /= 2;
        return "a single group";
    case CAN_STRIDE:
        sample->conv.stride[1] = 2;
        sample->output.shape[3] = 3;
        return "stride 1";
    case CAN_DILATION:
        sample->conv.dilation[0] = 2;
        sample->output.shape[2] = 2;
        return "dilation 1";
    case CAN_PADDING_MODES:
        pad_height(sample, FAL_PAD_REFLECT, 1);
        return "zeros only";
    case CAN_EMPTY_SUM:
        sample->input.shape[CHANNEL] = sample->weight.shape[CHANNEL] = 0;
        return "the sum is empty";
    case CAN_SCALE:
        sample->options.alpha = 2;
        return "no alpha";
    case CAN_BIAS:
        return "no bias";
    case CAN_ADDEND:
        sample->options.beta = 1;
        return "no addend";
    case CAN_ACTIVATION:
        sample->options.activation = FAL_ACTIVATION_RELU;
        return "no activation";
    case CAN_CHANNEL_SCALE:
        sample->options.scale = &sample->bias;
        return "no scale";
    case CAN_ACTIVATION_WEIGHT:
        sample->options.activation = FAL_ACTIVATION_PRELU;
        sample->options.activation_weight = &sample->bias;
        return "no activation weight";
    case CAN_UPSAMPLE:
        sample->conv.upsample[0] = 2;
        sample->input.shape[2] /= 2;
        return "does not upsample";
    case CAN_WIDE_PADDING:
        pad_height(sample, FAL_PAD_REFLECT, 3);
        return "wider than the input";
    case CAN_PADDING_VALUE:
        pad_height(sample, FAL_PAD_ZEROS, 1);
        sample->conv.padding_value = 1;
        return "no padding value";
    case CAN_SKIP_ZERO_TAPS:
        sample->conv.skip_zero_taps = 1;
        return "does not skip zero taps";
    case CAN_INPUT_NORM:   /* is left to a first plan */
    case CAN_MOMENTS:      /* are left to a second plan */
    case CAN_WIDE_WEIGHTS: /* are rounded by a step of the plan */
    case CAN_WIDE_RESULT:  /* no request has one */
        break;
    }
    return NULL; /* past the last feature; -Wswitch reports one that has no case */
}

TEST(each_feature_is_refused_unless_it_is_declared)
{
    unsigned tested = 0;
    for (unsigned feature = 1; feature != 0; feature <<= 1) {
        Sample sample = make_sample();
        const char *words = require((Feature)feature, &sample);
        if (!words)
            continue;
        tested |= feature;

        forward.can = (Capabilities){.features = ~feature};
        assert_fails(plan(&sample, FAL_FORWARD), FAL_UNSUPPORTED, words);
        sample.options.algorithm = "limited";
        assert_fails(plan(&sample, FAL_FORWARD), FAL_UNSUPPORTED, words);

        forward.can.features = feature | CAN_FLOAT32 | CAN_BIAS;
        forward.can.features |= feature == CAN_ACTIVATION_WEIGHT ? CAN_ACTIVATION : 0;
        forward.can.features |= sample.conv.padding_mode ? CAN_PADDING_MODES : 0;
        assert_ok(plan(&sample, FAL_FORWARD));
    }
    const unsigned known = CAN_ALL_TYPES | CAN_GEOMETRY | CAN_EPILOGUE | CAN_STRICT | CAN_EMPTY_SUM;
    assert_int_equal(tested & known, known);
}

TEST(a_pass_or_an_architecture_is_refused_unless_it_is_declared)
{
    const Sample sample = make_sample();
    forward.can = (Capabilities){.features = ~0U, .min_arch = 80, .max_arch = 90};
    fake.device.arch = 75;
    assert_fails(plan(&sample, FAL_FORWARD), FAL_UNSUPPORTED, "a newer GPU");
    fake.device.arch = 100;
    assert_fails(plan(&sample, FAL_FORWARD), FAL_UNSUPPORTED, "no longer has");
    for (fake.device.arch = 80; fake.device.arch <= 90; fake.device.arch += 10) {
        assert_ok(plan(&sample, FAL_FORWARD));
        assert_fails(plan(&sample, FAL_WEIGHT_GRAD), FAL_UNSUPPORTED, "none has this pass");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(each_feature_is_refused_unless_it_is_declared, open_limited,
                                        close_fake),
        cmocka_unit_test_setup_teardown(a_pass_or_an_architecture_is_refused_unless_it_is_declared,
                                        open_limited, close_fake),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
