/* Problems with extreme sizes, strides and options, and configs that were tampered with. Each is
 * explained and planned, on the CPU or for some GPU. On the CPU, a small one also runs. */
#include "fuzz.h"
#include "support/blank_compiler.h"

enum { SMALL_BYTES = 1 << 16, SMALL_WORKSPACE = 1 << 22, SMALL_FLOPS = 1 << 18 };
enum { NAME_CAPACITY = 1024 };

typedef struct {
    const uint8_t *next, *end;
} Bytes;

static int choose(Bytes *bytes, int count)
{
    return bytes->next < bytes->end ? *bytes->next++ % count : 0;
}

/* Mostly small, sometimes beside a power of two, and rarely negative. */
static int64_t number(Bytes *bytes, int64_t least)
{
    const int kind = choose(bytes, 256);
    if (kind < 216)
        return least + kind % (kind < 144 ? 3 : 72);
    const uint64_t value = ((uint64_t)1 << choose(bytes, 64)) + (uint64_t)choose(bytes, 3) - 1;
    return (int64_t)(kind == 255 ? -value : value);
}

static int64_t times(int64_t a, int64_t b)
{
    return (int64_t)((uint64_t)a * (uint64_t)b);
}

static void lay_out(Bytes *bytes, fal_tensor *tensor)
{
    succeeded(choose(bytes, 2) ? fal_tensor_channels_last(tensor, NULL)
                               : fal_tensor_dense(tensor, NULL));
    while (choose(bytes, 16) == 15) {
        int64_t *stride = &tensor->strides[choose(bytes, FAL_MAX_AXES + 2)];
        *stride = times(*stride, number(bytes, -1));
    }
}

typedef struct {
    fal_conv conv;
    fal_tensor tensors[3];
    fal_options options;
    fal_request request;
} Draft;

static void draw_layer(Bytes *bytes, Draft *draft)
{
    fal_conv *conv = &draft->conv;
    fal_tensor *input = &draft->tensors[0];
    fal_tensor *weight = &draft->tensors[1];
    const int axes = 1 + choose(bytes, FAL_MAX_AXES);
    const int64_t channels[] = {number(bytes, 1), number(bytes, 1)};
    conv->groups = choose(bytes, 4) == 3 ? number(bytes, 1) : 1;
    conv->transposed = choose(bytes, 4) == 3;
    conv->flip = choose(bytes, 4) == 3;
    conv->padding = choose(bytes, 2) ? (fal_padding)choose(bytes, 7) : FAL_PADDING_EXPLICIT;
    conv->padding_mode = choose(bytes, 4) == 3 ? (fal_padding_mode)choose(bytes, 5) : FAL_PAD_ZEROS;
    *input = (fal_tensor){.type = (fal_type)(1 + choose(bytes, 4)), .rank = axes + 2};
    *weight = *input;
    input->shape[0] = number(bytes, 1);
    input->shape[1] = times(channels[conv->transposed], conv->groups);
    weight->shape[0] = times(channels[1], conv->groups);
    weight->shape[1] = channels[0];
    for (int axis = 0; axis < axes; axis++) {
        input->shape[2 + axis] = number(bytes, 3);
        weight->shape[2 + axis] = number(bytes, 1);
        conv->stride[axis] = choose(bytes, 2) ? number(bytes, 1) : 1;
        conv->dilation[axis] = choose(bytes, 2) ? number(bytes, 1) : 1;
        conv->before[axis] = conv->padding ? 0 : number(bytes, 0);
        conv->after[axis] = conv->padding ? 0 : number(bytes, 0);
        conv->output_padding[axis] = conv->transposed && choose(bytes, 2) ? number(bytes, 0) : 0;
    }
}

static bool draw_request(Bytes *bytes, Draft *draft)
{
    *draft = (Draft){FAL_CONV_INIT, {{0}}, FAL_OPTIONS_INIT, FAL_REQUEST_INIT};
    fal_tensor *tensors = draft->tensors;
    draft->request.pass = (fal_pass)choose(bytes, 3);
    draw_layer(bytes, draft);
    lay_out(bytes, &tensors[0]);
    lay_out(bytes, &tensors[1]);
    if (!succeeded(fal_conv_output_shape(&draft->conv, &tensors[0], &tensors[1], &tensors[2])))
        return false;
    lay_out(bytes, &tensors[2]);
    draft->options.precision = (fal_precision)choose(bytes, 3);
    draft->options.beta = choose(bytes, 4) == 3;
    if (choose(bytes, 4) == 3)
        draft->options.workspace_limit = (size_t)number(bytes, 0);
    draft->request.conv = &draft->conv;
    draft->request.input = &tensors[0];
    draft->request.weight = &tensors[1];
    draft->request.output = &tensors[2];
    draft->request.options = &draft->options;
    return true;
}

typedef struct {
    int wanted, seen;
    size_t limit;
    char name[NAME_CAPACITY];
} Pick;

static void pick_candidate(void *user, const fal_candidate *candidate)
{
    Pick *pick = user;
    if (candidate->declined)
        return;
    PROMISE(candidate->estimate > 0 && candidate->workspace <= pick->limit);
    if (pick->seen++ <= pick->wanted)
        snprintf(pick->name, sizeof pick->name, "%s:%s", candidate->algorithm, candidate->config);
}

static void change_a_field(Bytes *bytes, char name[NAME_CAPACITY])
{
    char *field = strchr(name, '=');
    for (int skipped = choose(bytes, 12); field && skipped > 0 && strchr(field + 1, '='); skipped--)
        field = strchr(field + 1, '=');
    if (!field)
        return;
    char rest[NAME_CAPACITY];
    snprintf(rest, sizeof rest, "%s", field + strcspn(field, ","));
    snprintf(field, (size_t)(name + NAME_CAPACITY - field), "=%lld%s", (long long)number(bytes, -1),
             rest);
}

/* Memory that holds exactly the tensor's span, or NULL if that is large. `data` gets element 0. */
static char *place(const fal_tensor *tensor, void **data)
{
    const double size = (double)fal_type_size(tensor->type);
    double low = 0;
    double high = size;
    for (int dim = 0; dim < tensor->rank; dim++) {
        const double reach = (double)(tensor->shape[dim] - 1) * (double)tensor->strides[dim] * size;
        *(reach < 0 ? &low : &high) += reach;
        if (tensor->shape[dim] == 0)
            return NULL;
    }
    char *block = high - low <= SMALL_BYTES ? calloc((size_t)(high - low), 1) : NULL;
    *data = block ? block + (size_t)-low : NULL;
    return block;
}

static void run_if_small(const Draft *draft, const fal_plan *plan)
{
    double flops = 0;
    fal_buffers buffers = FAL_BUFFERS_INIT;
    void **data[] = {&buffers.input, &buffers.weight, &buffers.output};
    char *blocks[COUNT_OF(data)];
    bool small =
        fal_conv_flops(&draft->conv, &draft->tensors[0], &draft->tensors[1], &flops) == FAL_OK &&
        flops <= SMALL_FLOPS && fal_plan_workspace(plan) <= SMALL_WORKSPACE;
    for (int i = 0; i < COUNT_OF(data); i++) {
        blocks[i] = place(&draft->tensors[i], data[i]);
        small = small && blocks[i];
    }
    if (small) {
        buffers.workspace_bytes = fal_plan_workspace(plan);
        buffers.workspace = malloc(buffers.workspace_bytes + 1);
        succeeded(fal_plan_run(plan, &buffers, NULL));
        free(buffers.workspace);
    }
    for (int i = 0; i < COUNT_OF(data); i++)
        free(blocks[i]);
}

/* NULL for a GPU on a machine without NVRTC. */
static fal_context *choose_context(Bytes *bytes)
{
    static const char *const devices[] = {"cpu", "sm_90", "sm_89", "sm_75"};
    static fal_context *contexts[COUNT_OF(devices)];
    const int index = choose(bytes, COUNT_OF(devices));
    if (!contexts[index] && fal_context_create(devices[index], NULL, &contexts[index]) == FAL_OK &&
        index > 0)
        compile_blanks(contexts[index]);
    return contexts[index];
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Bytes bytes = {data, data + size};
    fal_context *context = choose_context(&bytes);
    Draft draft;
    if (!context || !draw_request(&bytes, &draft))
        return 0;
    Pick pick = {.wanted = choose(&bytes, 128), .limit = draft.options.workspace_limit};
    if (!succeeded(fal_explain(context, &draft.request, pick_candidate, &pick)) || pick.seen == 0)
        return 0;

    const bool tampered = choose(&bytes, 2);
    if (tampered)
        change_a_field(&bytes, pick.name);
    draft.options.algorithm = pick.name;
    fal_plan *plan = NULL;
    if (succeeded(fal_plan_create(context, &draft.request, &plan)) && !context->device->compiles)
        run_if_small(&draft, plan);
    fal_plan_destroy(plan);
    return 0;
}
