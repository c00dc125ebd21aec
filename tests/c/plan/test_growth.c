/* When a layer grows, no engine's workspace or estimate grows faster than its work. The GPUs only
 * plan, so nothing is compiled or run. */
#include "support/testing.h"

#include <stdlib.h>

/* A layer grows tenfold, and also a hundredfold, so that no allowance can hide a square. */
enum { FACTOR = 10, LARGEST_SCALE = FACTOR * FACTOR, MOST_ENGINES = 16 };

/* The constant allowances. Configs, tiles and slices come in steps, so a figure may be up to twice
 * its proportion. A larger layer may also be worth copies or partial sums that a small one lacks,
 * such as a slice of 4 MiB for each of the CPU's threads. */
enum { STEP = 2, THREADS = 8, FIXED_BYTES = THREADS * (4 << 20) };

typedef struct {
    const char *name;
    int batch, channels, axes, size, taps, stride;
    enum { DENSE, DEPTHWISE, BOX, UPSAMPLED } kind;
} Layer;

static const Layer layers[] = {
    {"3x3", 4, 64, 2, 56, 3, 1, DENSE},
    {"3x3 with stride 2", 4, 32, 2, 64, 3, 2, DENSE},
    {"pointwise", 4, 128, 2, 28, 1, 1, DENSE},
    {"3x3x3", 1, 32, 3, 32, 3, 1, DENSE},
    {"depthwise 7x7", 4, 96, 2, 56, 7, 1, DEPTHWISE},
    {"65 taps", 2, 16, 1, 4096, 65, 1, DENSE},
    {"a box of 65 taps", 2, 1, 1, 65536, 65, 1, BOX},
    {"upsampled 3x3", 1, 32, 2, 28, 3, 1, UPSAMPLED},
};

typedef enum { BATCH, IMAGE, CHANNELS, GROWTHS } Growth;

/* The workspace and estimate of the plan that an engine makes when it is named. */
typedef struct {
    const char *engine;
    double workspace, seconds;
} Need;

typedef struct {
    double flops;
    int count;
    Need needs[MOST_ENGINES];
} Survey;

static const Need *find_need(const Survey *survey, const char *engine)
{
    for (int i = 0; i < survey->count; i++)
        if (strcmp(survey->needs[i].engine, engine) == 0)
            return &survey->needs[i];
    return NULL;
}

static void note_best(void *user, const fal_candidate *candidate)
{
    Survey *survey = user;
    if (candidate->declined || find_need(survey, candidate->algorithm))
        return;
    assert_true(survey->count < MOST_ENGINES);
    survey->needs[survey->count++] =
        (Need){candidate->algorithm, (double)candidate->workspace, candidate->estimate};
}

typedef struct {
    fal_context *context;
    const Layer *layer;
    fal_type type;
    fal_pass pass;
    int comparisons[MOST_ENGINES], breaches;
} Trial;

/* The limit is out of reach, so that it hides no growth. */
static Survey take_survey(const Trial *trial, Growth growth, int64_t scale)
{
    const Layer *layer = trial->layer;
    const int64_t channels = layer->channels * (growth == CHANNELS ? scale : 1);
    const bool depthwise = layer->kind == DEPTHWISE || layer->kind == BOX;
    fal_conv conv = FAL_CONV_INIT;
    conv.padding = FAL_PADDING_SAME;
    conv.groups = depthwise ? channels : 1;
    fal_tensor input = {.type = trial->type,
                        .rank = 2 + layer->axes,
                        .shape = {layer->batch * (growth == BATCH ? scale : 1), channels}};
    fal_tensor weight = {.type = trial->type,
                         .rank = input.rank,
                         .shape = {depthwise ? channels : layer->channels, channels / conv.groups}};
    for (int a = 0; a < layer->axes; a++) {
        input.shape[2 + a] = layer->size * (growth == IMAGE && a == 0 ? scale : 1);
        weight.shape[2 + a] = layer->taps;
        conv.stride[a] = layer->stride;
        conv.upsample[a] = layer->kind == UPSAMPLED ? 2 : 1;
    }
    fal_tensor output;
    assert_ok(fal_tensor_dense(&input, NULL));
    assert_ok(fal_tensor_dense(&weight, NULL));
    if (layer->kind == BOX)
        weight.strides[2] = 0;
    assert_ok(fal_conv_output_shape(&conv, &input, &weight, &output));

    fal_options options = FAL_OPTIONS_INIT;
    options.workspace_limit = (size_t)1 << 40;
    options.fast_transforms = 1;
    const fal_request request = {sizeof request, trial->pass, &conv,    &input,         &weight,
                                 NULL,           &output,     &options, .alignment = 16};
    Survey survey = {0};
    assert_ok(fal_conv_flops(&conv, &input, &weight, &survey.flops));
    assert_ok(fal_explain(trial->context, &request, note_best, &survey));
    return survey;
}

static void compare(Trial *trial, const char *grown, const Survey *small, const Survey *large)
{
    const double allowed = STEP * large->flops / small->flops;
    const char *engine = NULL;
    for (int i = 0; (engine = fal_context_algorithm(trial->context, i)); i++) {
        const Need *before = find_need(small, engine);
        const Need *after = find_need(large, engine);
        if (!before || !after)
            continue;
        trial->comparisons[i]++;
        if (after->workspace <= allowed * before->workspace + FIXED_BYTES &&
            after->seconds <= allowed * before->seconds)
            continue;
        trial->breaches++;
        print_error("%s, pass %d of %s in type %d, growing %s: from %.0f to %.0f bytes, and from "
                    "%.3g to %.3g s\n",
                    engine, trial->pass, trial->layer->name, trial->type, grown, before->workspace,
                    after->workspace, before->seconds, after->seconds);
    }
}

static void grow_layer(Trial *trial)
{
    static const char *const names[GROWTHS] = {"batch", "image", "channels"};
    const Survey small = take_survey(trial, BATCH, 1);
    for (Growth growth = BATCH; growth < GROWTHS; growth++) {
        for (int64_t scale = FACTOR; scale <= LARGEST_SCALE; scale *= FACTOR) {
            const Survey large = take_survey(trial, growth, scale);
            assert_true(large.flops == (double)scale * small.flops);
            compare(trial, names[growth], &small, &large);
        }
    }
}

/* cuDNN is off unless it is named, `norm` does not convolve, and two engines need Hopper. */
static bool takes_nothing(const char *engine, const char *device)
{
    const bool needs_hopper = strcmp(engine, "halo") == 0 || strcmp(engine, "implicit") == 0;
    return strcmp(engine, "cudnn") == 0 || strcmp(engine, "norm") == 0 ||
           (needs_hopper && strcmp(device, "sm_90") != 0);
}

/* Type decides which engines take a layer. The CPU gets a model of AMX, so that `bf16` has one. */
static void check_device(void **device)
{
    static const fal_type types[] = {FAL_FLOAT32, FAL_BFLOAT16};
    Trial trial = {0};
    assert_int_equal(setenv("FALTUNG_CPU_ISA", "amx_model", 1), 0);
    if (!device_opens(*device))
        skip();
    assert_ok(fal_context_create(*device, NULL, &trial.context));
    assert_ok(fal_context_set_threads(trial.context, THREADS));
    for (trial.layer = layers; trial.layer < layers + COUNT_OF(layers); trial.layer++) {
        for (int t = 0; t < COUNT_OF(types); t++) {
            trial.type = types[t];
            const fal_pass last = trial.layer->kind == BOX ? FAL_FORWARD : FAL_WEIGHT_GRAD;
            for (trial.pass = FAL_FORWARD; trial.pass <= last; trial.pass++)
                grow_layer(&trial);
        }
    }
    const char *engine = NULL;
    for (int i = 0; (engine = fal_context_algorithm(trial.context, i)); i++)
        if (trial.comparisons[i] == 0 && !takes_nothing(engine, *device))
            fail_msg("%s takes none of the layers", engine);
    fal_context_destroy(trial.context);
    assert_int_equal(trial.breaches, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        {"cpu", check_device, NULL, NULL, "cpu"},
        {"sm_90", check_device, NULL, NULL, "sm_90"},
        {"sm_80", check_device, NULL, NULL, "sm_80"},
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
