#include "norm.h"

#include "arguments.h"

enum { GRADS = 5 };

/* Each gradient's argument, and the tensor that it belongs to. */
static const struct {
    Name name;
    Role of;
} grads[GRADS] = {
    {NAME_input_grad, INPUT},
    {NAME_addend_grad, ADDEND},
    {NAME_weight_grad, WEIGHT},
    {NAME_bias_grad, BIAS},
    {NAME_activation_weight_grad, ACTIVATION_WEIGHT},
};

/* A dense result of the model's shape, which is channels last if the model clearly is. */
static bool describe_like(View *result, const fal_tensor *model, fal_type type)
{
    fal_tensor *tensor = &result->tensor;
    *tensor = *model;
    tensor->data = NULL;
    tensor->type = type;
    result->is_result = true;
    return fal_py_check(fal_py_clearly_channels_last(model, model->rank - 2)
                            ? fal_tensor_channels_last(tensor, NULL)
                            : fal_tensor_dense(tensor, NULL));
}

static bool open_out(Call *call, PyObject *arguments)
{
    call->result = &call->views[OUTPUT];
    call->result->is_result = true;
    return fal_py_open_operand(call, arguments, OUTPUT, NAME_out, WRITTEN);
}

static bool open_output(Call *call, PyObject *arguments)
{
    const fal_tensor *input = &call->first->tensor;
    fal_tensor asked = {0};
    if (!fal_py_open_operand(call, arguments, MOMENTS, NAME_moments, READ) ||
        !fal_py_read_type(arguments, &asked.type) || !open_out(call, arguments))
        return false;
    if (call->result->array)
        return fal_py_check_out(&call->result->tensor, &asked, NAME_NONE);
    return describe_like(call->result, input, asked.type ? asked.type : input->type);
}

/* Those that are given or, if none is, one for each operand that is there. */
static bool open_grads(Call *call, PyObject *arguments)
{
    View *views = &call->views[GRAD_OF_INPUT];
    bool given = false;
    for (int i = 0; i < GRADS; i++) {
        if (!fal_py_open_operand(call, arguments, GRAD_OF_INPUT + i, grads[i].name, WRITTEN))
            return false;
        views[i].is_result = views[i].array != NULL;
        given |= views[i].is_result;
    }
    for (int i = 0; i < GRADS && !given; i++) {
        const fal_tensor *model = tensor_of(&call->views[grads[i].of]);
        if (model && !describe_like(&views[i], model, model->type))
            return false;
    }
    call->grads =
        (fal_norm_grads){sizeof(fal_norm_grads), tensor_of(&views[0]), tensor_of(&views[1]),
                         tensor_of(&views[2]),   tensor_of(&views[3]), tensor_of(&views[4])};
    return true;
}

static bool open_moments(Call *call, PyObject *arguments)
{
    const fal_tensor *input = &call->first->tensor;
    int across_batch = 0;
    if (!fal_py_read_flag(arguments, NAME_across_batch, &across_batch) ||
        !open_out(call, arguments))
        return false;
    fal_tensor *moments = &call->result->tensor;
    if (call->result->array)
        return !across_batch || moments->shape[1] == 1 ||
               REFUSE(PyExc_ValueError,
                      "across_batch is True, so out must have the shape (2, 1, channels)");
    const int64_t shape[] = {2, across_batch ? 1 : input->shape[0], input->shape[1]};
    *moments =
        fal_tensor_make(NULL, input->type == FAL_FLOAT64 ? FAL_FLOAT64 : FAL_FLOAT32, 3, shape);
    return true;
}

static bool open_pass(Call *call, PyObject *arguments, bool forward)
{
    fal_norm *norm = &call->norm;
    if (!fal_py_read_norm(arguments, norm))
        return false;
    const Use use = forward && !norm->frozen ? WRITTEN : READ;
    if (!fal_py_open_operand(call, arguments, WEIGHT, NAME_weight, READ) ||
        !fal_py_open_operand(call, arguments, BIAS, NAME_bias, READ) ||
        !fal_py_open_operand(call, arguments, ADDEND, NAME_addend, READ) ||
        !fal_py_open_operand(call, arguments, ACTIVATION_WEIGHT, NAME_activation_weight, READ) ||
        !fal_py_open_operand(call, arguments, STATISTICS, NAME_statistics, use) ||
        !fal_py_open_operand(call, arguments, RUNNING_MEAN, NAME_running_mean, use) ||
        !fal_py_open_operand(call, arguments, RUNNING_VARIANCE, NAME_running_variance, use))
        return false;
    norm->statistics = tensor_of(&call->views[STATISTICS]);
    norm->running_mean = tensor_of(&call->views[RUNNING_MEAN]);
    norm->running_variance = tensor_of(&call->views[RUNNING_VARIANCE]);
    return forward ? open_output(call, arguments)
                   : fal_py_open_operand(call, arguments, OUTPUT, NAME_dy, REQUIRED) &&
                         open_grads(call, arguments);
}

bool fal_py_open_norm(Call *call, Operation operation, PyObject *arguments)
{
    const fal_pass pass = operation == NORM        ? FAL_NORM_FORWARD
                          : operation == NORM_GRAD ? FAL_NORM_BACKWARD
                                                   : FAL_MOMENTS;
    call->first = &call->views[INPUT];
    if (!fal_py_open_operand(call, arguments, INPUT, NAME_x, REQUIRED) ||
        !(pass == FAL_MOMENTS ? open_moments(call, arguments)
                              : open_pass(call, arguments, pass == FAL_NORM_FORWARD)))
        return false;
    fal_py_make_request(call, pass);
    return true;
}
