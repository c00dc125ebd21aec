#include "support/fake.h"

#include "api/context.h"
#include "base/error.h"
#include "support/testing.h"

Fake fake;
_Thread_local Trace trace;
_Alignas(64) float arena[ARENA_FLOATS];

static _Thread_local int depth;
static atomic_int wrong_depths;

static void expect_depth(int expected)
{
    wrong_depths += depth != expected;
}

/* ---- Engines --------------------------------------------------------------------------------- */

static const char *take_none(const Problem *problem, const Device *device)
{
    (void)problem, (void)device;
    return "it is picky";
}

/* The worst comes first, and the configs tie in pairs. */
static void propose_packing(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    (void)device;
    const size_t packed = result_role(problem) == WEIGHT ? 0 : FAKE_PACKED;
    for (int tile = FAKE_CONFIGS - 1; tile >= 0; tile--) {
        const int rank = tile / 2;
        fal_shortlist_add(
            shortlist, &(Candidate){{{tile, -1}}, 1 + rank, packed, .workspace = FAKE_WORKSPACE});
    }
}

static void propose_modest(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    (void)problem, (void)device;
    fal_shortlist_add(shortlist, &(Candidate){.seconds = 1.5, .workspace = FAKE_MODEST});
}

static void propose_plain(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    (void)problem, (void)device;
    fal_shortlist_add(shortlist, &(Candidate){.seconds = 100});
}

static const char *const *config_names(const Problem *problem)
{
    static const char *const names[] = {"tile", "sign", NULL};
    (void)problem;
    return names;
}

/* The state is a block of its own, so that the sanitizers see a plan that leaks or is used late. */
static fal_status prepare(const Prepared *plan)
{
    expect_depth(0);
    fake.prepares++;
    *(int **)plan->state = calloc(1, sizeof(int));
    return fake.on_prepare ? fake.on_prepare(plan->problem) : FAL_OK;
}

static void release_plan(const Prepared *plan)
{
    fake.releases++;
    free(*(int **)plan->state);
}

static fal_status pack(const Prepared *plan, const void *weight, void *packed, fal_stream stream)
{
    (void)plan, (void)stream;
    expect_depth(1);
    fake.packs++;
    trace.packed_from = weight;
    trace.packed_to = packed;
    return FAL_OK;
}

static fal_status run(const Prepared *plan, const Operands *operands)
{
    expect_depth(1 + **(int **)plan->state);
    fake.runs++;
    const size_t bytes = plan->candidate->workspace;
    trace.engine = bytes == FAKE_WORKSPACE ? "packing" : bytes == FAKE_MODEST ? "modest" : "plain";
    trace.config = plan->candidate->config;
    trace.problem = *plan->problem;
    trace.operands = *operands;
    if (bytes > 0)
        memset(operands->workspace, 1, bytes);
    return fake.failing ? FAIL(FAL_DEVICE_ERROR, "the launch failed") : FAL_OK;
}

#define IMPLEMENTATION(limits, proposing)                                                          \
    {                                                                                              \
        .can = {.features = ~0U}, .state_size = sizeof(int *), .check_limits = (limits),           \
        .propose = (proposing), .config_names = config_names, .prepare = prepare,                  \
        .release = release_plan, .pack = pack, .run = run                                          \
    }

static const Implementation plain = IMPLEMENTATION(NULL, propose_plain);
static const Implementation picky = IMPLEMENTATION(take_none, NULL);
static const Implementation packing = IMPLEMENTATION(NULL, propose_packing);
static const Implementation modest = IMPLEMENTATION(NULL, propose_modest);

static const Engine *const usual_engines[] = {
    &(const Engine){.name = "plain", ALL_PASSES(plain)},
    &(const Engine){.name = "picky", ALL_PASSES(picky)},
    &(const Engine){.name = "twin", ALL_PASSES(plain)},
    &(const Engine){.name = "packing", ALL_PASSES(packing)},
    &(const Engine){.name = "modest", ALL_PASSES(modest)},
    NULL,
};

/* ---- The device ------------------------------------------------------------------------------ */

static void close_device(Device *device)
{
    (void)device;
    expect_depth(0);
}

static fal_status enter(Device *device)
{
    (void)device;
    expect_depth(0);
    if (fake.absent)
        return FAIL(FAL_UNAVAILABLE, "the device is absent");
    depth++;
    return FAL_OK;
}

static void leave(Device *device)
{
    (void)device;
    expect_depth(1);
    depth--;
}

static int threads(const Device *device)
{
    (void)device;
    return 1;
}

static bool reaches(Device *device, const void *pointer)
{
    (void)device;
    expect_depth(1);
    return pointer != fake.foreign;
}

static bool capturing(Device *device, fal_stream stream)
{
    (void)device, (void)stream;
    expect_depth(1);
    return fake.capturing;
}

static fal_status allocate(Device *device, size_t bytes, fal_stream stream, void **block)
{
    (void)device, (void)stream;
    expect_depth(1);
    fake.allocations++;
    if (bytes > fake.largest_block)
        return FAIL(FAL_OUT_OF_MEMORY, "the device is full");
    fake.blocks++;
    *block = malloc(bytes);
    return FAL_OK;
}

static fal_status release(Device *device, void *block, fal_stream stream)
{
    (void)device, (void)stream;
    expect_depth(1);
    fake.blocks--;
    free(block);
    return FAL_OK;
}

static fal_status synchronize(fal_stream stream)
{
    (void)stream;
    expect_depth(1);
    fake.synchronizations++;
    return FAL_OK;
}

static fal_status copy(void *to, const void *from, size_t bytes, fal_stream stream)
{
    (void)stream;
    expect_depth(1);
    memcpy(to, from, bytes);
    return FAL_OK;
}

static fal_status event_create(fal_event *event)
{
    return allocate(NULL, sizeof(double), NULL, event);
}

static fal_status event_destroy(fal_event event)
{
    return release(NULL, event, NULL);
}

static fal_status event_record(fal_event event, fal_stream stream)
{
    (void)stream;
    *(double *)event = fake.clock;
    return FAL_OK;
}

static fal_status event_seconds(fal_event start, fal_event end, double *seconds)
{
    *seconds = *(double *)end - *(double *)start;
    return FAL_OK;
}

static const DeviceOps ops = {
    .close = close_device,
    .enter = enter,
    .leave = leave,
    .threads = threads,
    .reaches = reaches,
    .capturing = capturing,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .stream_synchronize = synchronize,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .event_seconds = event_seconds,
};

int open_fake(void **state)
{
    (void)state;
    return open_fake_with(usual_engines);
}

int open_fake_with(const Engine *const *engines)
{
    fake = (Fake){.device = {.ops = &ops, .engines = engines, .name = "fake"},
                  .largest_block = SIZE_MAX};
    trace = (Trace){0};
    wrong_depths = 0;
    return (int)fal_context_adopt(&fake.device, &(fal_context_options)FAL_CONTEXT_OPTIONS_INIT,
                                  &fake.context);
}

int close_fake(void **state)
{
    (void)state;
    fal_context_destroy(fake.context);
    assert_int_equal(fake.releases, fake.prepares);
    assert_int_equal(fake.blocks, 0);
    assert_int_equal(wrong_depths, 0);
    return 0;
}

/* ---- A layer to call it with ----------------------------------------------------------------- */

Sample make_sample(void)
{
    Sample sample = {
        .conv = FAL_CONV_INIT,
        .options = FAL_OPTIONS_INIT,
        .input = TENSOR(2, 4, 6, 8),
        .weight = TENSOR(6, 4, 3, 3),
        .bias = TENSOR(6),
        .output = TENSOR(2, 6, 4, 6),
    };
    sample.input.data = &arena[0];
    sample.weight.data = &arena[1024];
    sample.bias.data = &arena[2048];
    sample.output.data = &arena[3072];
    return sample;
}

fal_request request_for(const Sample *sample, fal_pass pass)
{
    fal_request request = FAL_REQUEST_INIT;
    request.pass = pass;
    request.conv = &sample->conv;
    request.input = &sample->input;
    request.weight = &sample->weight;
    request.bias = &sample->bias;
    request.output = &sample->output;
    request.options = &sample->options;
    return request;
}

fal_buffers buffers_for(const Sample *sample)
{
    fal_buffers buffers = FAL_BUFFERS_INIT;
    buffers.input = sample->input.data;
    buffers.weight = sample->weight.data;
    buffers.bias = sample->bias.data;
    buffers.output = sample->output.data;
    buffers.workspace = &arena[SPARE];
    buffers.workspace_bytes = FAKE_TOTAL;
    return buffers;
}

fal_status call_pass(const Sample *sample, fal_pass pass)
{
    const fal_request r = request_for(sample, pass);
    if (pass == FAL_FORWARD)
        return fal_conv_forward(fake.context, r.conv, r.input, r.weight, r.bias, r.output,
                                r.options);
    if (pass == FAL_INPUT_GRAD)
        return fal_conv_input_grad(fake.context, r.conv, r.output, r.weight, r.input, r.options);
    if (pass == FAL_WEIGHT_GRAD)
        return fal_conv_weight_grad(fake.context, r.conv, r.input, r.output, r.weight, r.options);
    return fal_bias_grad(fake.context, r.output, r.bias, r.options);
}
