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

/* The tensors, in the order of their pointers in `run_if_small`. */
enum { X, W, Y, PARAMETER, MOMENT_ROWS, MEANS, DX, DW, TENSORS };

typedef struct {
    fal_conv conv;
    fal_input_norm input_norm;
    fal_norm norm;
    fal_norm_grads grads;
    fal_tensor tensors[TENSORS]; /* those of rank 0 are not used */
    fal_options options;
    fal_request request;
} Draft;

static void draw_layer(Bytes *bytes, Draft *draft)
{
    fal_conv *conv = &draft->conv;
    fal_tensor *input = &draft->tensors[X];
    fal_tensor *weight = &draft->tensors[W];
    const int axes = 1 + choose(bytes, FAL_MAX_AXES);
    const int64_t channels[] = {number(bytes, 1), number(bytes, 1)};
    conv->groups = choose(bytes, 4) == 3 ? number(bytes, 1) : 1;
    conv->transposed = choose(bytes, 4) == 3;
    conv->flip = choose(bytes, 4) == 3;
    conv->padding = choose(bytes, 2) ? (fal_padding)choose(bytes, 7) : FAL_PADDING_EXPLICIT;
    conv->padding_mode = choose(bytes, 4) == 3 ? (fal_padding_mode)choose(bytes, 6) : FAL_PAD_ZEROS;
    conv->padding_value = choose(bytes, 16) == 15;
    conv->skip_zero_taps = choose(bytes, 16) == 15;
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
        conv->upsample[axis] = choose(bytes, 8) == 7 ? number(bytes, 1) : 0;
        conv->before[axis] = conv->padding ? 0 : number(bytes, 0);
        conv->after[axis] = conv->padding ? 0 : number(bytes, 0);
        conv->output_padding[axis] = conv->transposed && choose(bytes, 2) ? number(bytes, 0) : 0;
    }
}

static const fal_tensor *make(fal_tensor *tensor, fal_type type, int rank, const int64_t *shape)
{
    *tensor = fal_tensor_make(NULL, type, rank, shape);
    return tensor;
}

/* Dense means and variances for an image. */
static const fal_tensor *make_pairs(fal_tensor *pairs, const fal_tensor *image, int64_t rows,
                                    int64_t columns)
{
    const fal_type type = image->type == FAL_FLOAT64 ? FAL_FLOAT64 : FAL_FLOAT32;
    return rows < 0 ? make(pairs, type, 2, (int64_t[]){2, columns})
                    : make(pairs, type, 3, (int64_t[]){2, rows, columns});
}

/* What a convolution's forward pass and a norm share. */
static void draw_epilogue(Bytes *bytes, Draft *draft)
{
    const fal_tensor *image = &draft->tensors[Y];
    fal_options *options = &draft->options;
    options->activation = (fal_activation)choose(bytes, FAL_ACTIVATION_SNAKE + 1);
    make(&draft->tensors[PARAMETER], image->type, 1, &image->shape[1]);
    if (options->activation >= FAL_ACTIVATION_PRELU)
        options->activation_weight = &draft->tensors[PARAMETER];
    if (choose(bytes, 4) == 3)
        options->moments = make_pairs(&draft->tensors[MOMENT_ROWS], image,
                                      choose(bytes, 2) ? 1 : image->shape[0], image->shape[1]);
}

static bool draw_convolution(Bytes *bytes, Draft *draft)
{
    fal_tensor *tensors = draft->tensors;
    draw_layer(bytes, draft);
    lay_out(bytes, &tensors[X]);
    lay_out(bytes, &tensors[W]);
    if (!succeeded(fal_conv_output_shape(&draft->conv, &tensors[X], &tensors[W], &tensors[Y])))
        return false;
    lay_out(bytes, &tensors[Y]);
    draft->options.precision = (fal_precision)choose(bytes, 3);
    draft->options.beta = choose(bytes, 4) == 3;
    if (draft->request.pass == FAL_FORWARD && choose(bytes, 2)) {
        draw_epilogue(bytes, draft);
        draft->options.scale = choose(bytes, 2) ? &tensors[PARAMETER] : NULL;
    }
    if (draft->request.pass == FAL_FORWARD && choose(bytes, 4) == 3) {
        const int64_t *shape = tensors[X].shape;
        draft->input_norm.moments =
            make_pairs(&tensors[MEANS], &tensors[X], choose(bytes, 2) ? 1 : shape[0], shape[1]);
        draft->input_norm.groups = number(bytes, 0);
        draft->options.input_norm = &draft->input_norm;
    }
    return true;
}

static void draw_norm(Bytes *bytes, Draft *draft)
{
    fal_tensor *tensors = draft->tensors;
    fal_tensor *x = &tensors[X];
    fal_norm *norm = &draft->norm;
    norm->kind = (fal_norm_kind)choose(bytes, FAL_NORM_L2 + 1);
    norm->groups = norm->kind == FAL_NORM_GROUP ? number(bytes, 1) : 1;
    *x = (fal_tensor){.type = (fal_type)(1 + choose(bytes, 4)), .rank = 2 + choose(bytes, 4)};
    for (int dim = 0; dim < x->rank; dim++)
        x->shape[dim] = times(number(bytes, dim > 0), dim == 1 ? norm->groups : 1);
    tensors[Y] = tensors[DX] = *x;
    if (choose(bytes, 4) == 3)
        tensors[Y].type = (fal_type)(1 + choose(bytes, 4));
    lay_out(bytes, x);
    lay_out(bytes, &tensors[Y]);
    lay_out(bytes, &tensors[DX]);
    if (draft->request.pass == FAL_MOMENTS) {
        make_pairs(&tensors[Y], x, choose(bytes, 2) ? 1 : x->shape[0], x->shape[1]);
        return;
    }

    draw_epilogue(bytes, draft);
    make(&tensors[W], x->type, 1, &x->shape[1]);
    draft->options.addend = choose(bytes, 2) ? &tensors[Y] : NULL;
    draft->grads.input = choose(bytes, 4) < 3 ? &tensors[DX] : NULL;
    draft->grads.weight = choose(bytes, 2) ? make(&tensors[DW], x->type, 1, &x->shape[1]) : NULL;
    norm->frozen = norm->kind == FAL_NORM_BATCH && choose(bytes, 2);
    if (norm->frozen)
        norm->running_mean = norm->running_variance = &tensors[W];
    else if (norm->kind >= FAL_NORM_BATCH && norm->kind <= FAL_NORM_INSTANCE)
        norm->statistics =
            make_pairs(&tensors[MEANS], x, norm->kind == FAL_NORM_BATCH ? -1 : x->shape[0],
                       norm->kind == FAL_NORM_GROUP ? norm->groups : x->shape[1]);
}

static bool draw_request(Bytes *bytes, Draft *draft)
{
    static const fal_pass passes[] = {FAL_FORWARD,      FAL_INPUT_GRAD,    FAL_WEIGHT_GRAD,
                                      FAL_NORM_FORWARD, FAL_NORM_BACKWARD, FAL_MOMENTS};
    *draft = (Draft){FAL_CONV_INIT, FAL_INPUT_NORM_INIT, FAL_NORM_INIT,   FAL_NORM_GRADS_INIT,
                     {{0}},         FAL_OPTIONS_INIT,    FAL_REQUEST_INIT};
    fal_request *request = &draft->request;
    request->pass = passes[choose(bytes, COUNT_OF(passes))];
    if (request->pass >= FAL_NORM_FORWARD)
        draw_norm(bytes, draft);
    else if (!draw_convolution(bytes, draft))
        return false;
    if (choose(bytes, 4) == 3)
        draft->options.workspace_limit = (size_t)number(bytes, 0);
    request->conv = &draft->conv;
    request->norm = &draft->norm;
    request->grads = &draft->grads;
    request->input = &draft->tensors[X];
    request->weight = &draft->tensors[W];
    request->output = &draft->tensors[Y];
    request->options = &draft->options;
    return true;
}

typedef struct {
    int wanted, seen;
    size_t limit;
    char name[NAME_CAPACITY];
} Draw;

static void pick_candidate(void *user, const fal_candidate *candidate)
{
    Draw *pick = user;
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
    const double size = tensor->rank > 0 ? (double)fal_type_size(tensor->type) : 1;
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

static bool is_little_work(const Draft *draft)
{
    const fal_tensor *tensors = draft->tensors;
    double flops = 1;
    if (draft->request.pass < FAL_NORM_FORWARD)
        return fal_conv_flops(&draft->conv, &tensors[X], &tensors[W], &flops) == FAL_OK &&
               flops <= SMALL_FLOPS;
    for (int dim = 0; dim < tensors[X].rank; dim++)
        flops *= (double)tensors[X].shape[dim];
    return flops <= SMALL_FLOPS;
}

static void run_if_small(const Draft *draft, const fal_plan *plan)
{
    fal_buffers buffers = FAL_BUFFERS_INIT;
    void *parameter = NULL;
    void **data[TENSORS] = {&buffers.input,      &buffers.weight,     &buffers.output,
                            &parameter,          &buffers.moments,    &buffers.statistics,
                            &buffers.input_grad, &buffers.weight_grad};
    char *blocks[TENSORS] = {NULL};
    bool small = is_little_work(draft) && fal_plan_workspace(plan) <= SMALL_WORKSPACE;
    for (int i = 0; i < TENSORS && small; i++) {
        blocks[i] = place(&draft->tensors[i], data[i]);
        small = blocks[i] != NULL;
    }
    if (small) {
        buffers.addend = buffers.output;
        buffers.scale = buffers.activation_weight = parameter;
        buffers.running_mean = buffers.running_variance = buffers.weight;
        buffers.input_norm_moments = buffers.statistics;
        buffers.workspace_bytes = fal_plan_workspace(plan);
        buffers.workspace = malloc(buffers.workspace_bytes + 1);
        succeeded(fal_plan_run(plan, &buffers, NULL));
        free(buffers.workspace);
    }
    for (int i = 0; i < TENSORS; i++)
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
    Draw pick = {.wanted = choose(&bytes, 128), .limit = draft.options.workspace_limit};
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
