#include "product.h"

#include "arguments.h"
#include "batch_axis.h"

#include <string.h>

typedef struct {
    Role role;
    Name name;
} Operand;

typedef struct {
    fal_pass pass;
    Operand first, second; /* those that must be given */
    Role result;
    Name shape; /* the argument that may give the result's shape */
} Signature;

static const Signature signatures[] = {
    [CONV] = {FAL_FORWARD, {INPUT, NAME_x}, {WEIGHT, NAME_w}, OUTPUT, NAME_NONE},
    [CONV_TRANSPOSE] = {FAL_FORWARD, {INPUT, NAME_x}, {WEIGHT, NAME_w}, OUTPUT, NAME_NONE},
    [CONV_INPUT_GRAD] =
        {FAL_INPUT_GRAD, {OUTPUT, NAME_dy}, {WEIGHT, NAME_w}, INPUT, NAME_input_shape},
    [CONV_WEIGHT_GRAD] =
        {FAL_WEIGHT_GRAD, {INPUT, NAME_x}, {OUTPUT, NAME_dy}, WEIGHT, NAME_weight_shape},
    [BIAS_GRAD] = {FAL_BIAS_GRAD, {OUTPUT, NAME_dy}, {OUTPUT, NAME_NONE}, BIAS, NAME_NONE},
    [GEMM] = {FAL_GEMM, {INPUT, NAME_a}, {WEIGHT, NAME_b}, OUTPUT, NAME_NONE},
    [GEMV] = {FAL_GEMV, {INPUT, NAME_a}, {WEIGHT, NAME_x}, OUTPUT, NAME_NONE},
    [GER] = {FAL_GER, {INPUT, NAME_x}, {WEIGHT, NAME_y}, OUTPUT, NAME_NONE},
};

static bool has_layer(fal_pass pass)
{
    return pass == FAL_FORWARD || pass == FAL_INPUT_GRAD || pass == FAL_WEIGHT_GRAD;
}

/* ---- Operands -------------------------------------------------------------------------------- */

static bool open_epilogue(Call *call, PyObject *arguments)
{
    return fal_py_open_operand(call, arguments, BIAS, NAME_bias, READ) &&
           fal_py_open_operand(call, arguments, SCALE, NAME_scale, READ) &&
           fal_py_open_operand(call, arguments, ACTIVATION_WEIGHT, NAME_activation_weight, READ) &&
           fal_py_open_operand(call, arguments, MOMENTS, NAME_moments, WRITTEN);
}

static bool open_input_norm(Call *call, PyObject *arguments)
{
    if (!fal_py_optional(arguments, NAME_input_moments))
        return true;
    fal_input_norm *norm = &call->input_norm;
    *norm = (fal_input_norm)FAL_INPUT_NORM_INIT;
    if (!fal_py_read_input_norm(arguments, norm) ||
        !fal_py_open_operand(call, arguments, INPUT_MOMENTS, NAME_input_moments, READ) ||
        !fal_py_open_operand(call, arguments, INPUT_WEIGHT, NAME_input_weight, READ) ||
        !fal_py_open_operand(call, arguments, INPUT_BIAS, NAME_input_bias, READ))
        return false;
    norm->moments = tensor_of(&call->views[INPUT_MOMENTS]);
    norm->weight = tensor_of(&call->views[INPUT_WEIGHT]);
    norm->bias = tensor_of(&call->views[INPUT_BIAS]);
    call->options.input_norm = norm;
    return true;
}

static bool open_operands(Call *call, const Signature *signature, PyObject *arguments)
{
    const Operand first = signature->first;
    const Operand second = signature->second;
    if (!fal_py_open_operand(call, arguments, first.role, first.name, REQUIRED) ||
        (second.name &&
         !fal_py_open_operand(call, arguments, second.role, second.name, REQUIRED)) ||
        (signature->pass == FAL_FORWARD &&
         !(open_input_norm(call, arguments) && open_epilogue(call, arguments))) ||
        !fal_py_open_operand(call, arguments, ADDEND, NAME_addend, READ) ||
        !fal_py_open_operand(call, arguments, signature->result, NAME_out, WRITTEN))
        return false;
    if (call->options.beta != 0 && !call->result->array && !call->views[ADDEND].array)
        return REFUSE(PyExc_ValueError, "beta is not 0, so addend or out must be given");
    return true;
}

/* ---- The result ------------------------------------------------------------------------------ */

/* Takes what the caller says of the result: by `out`, or by its shape and type, or else, for a
 * gradient, by the addend. The rank or the type stays 0 where nothing tells it. */
static bool read_result(Call *call, const Signature *signature, PyObject *arguments)
{
    fal_tensor asked = {0};
    if (!fal_py_read_type(arguments, &asked.type) ||
        (signature->shape && !fal_py_read_shape(arguments, signature->shape, &asked)))
        return false;
    if (call->result->array)
        return fal_py_check_out(&call->result->tensor, &asked, signature->shape);
    const fal_tensor *addend = &call->views[ADDEND].tensor;
    if (signature->shape && !asked.rank) {
        asked.rank = addend->rank;
        memcpy(asked.shape, addend->shape, sizeof asked.shape);
    }
    if (!asked.type && (signature->result == WEIGHT || signature->result == BIAS))
        asked.type = addend->type;
    call->result->tensor = asked;
    return true;
}

static fal_status lay_out(fal_tensor *tensor, int axes, bool channels_last)
{
    if (!channels_last)
        return fal_tensor_dense(tensor, NULL);
    if (tensor->rank != axes + 1)
        return fal_tensor_channels_last(tensor, NULL);
    fal_tensor batched = fal_py_batch_of_one(tensor);
    const fal_status status = fal_tensor_channels_last(&batched, NULL);
    memcpy(tensor->strides, batched.strides + 1, tensor->rank * sizeof *tensor->strides);
    return status;
}

static fal_status query_shape(const Call *call, int axes, fal_tensor *result)
{
    const fal_request *request = &call->request;
    switch (request->pass) {
    case FAL_FORWARD:
        return fal_conv_output_shape(request->conv, request->input, request->weight, result);
    case FAL_INPUT_GRAD:
        return fal_conv_input_shape(request->conv, request->output, request->weight, result);
    case FAL_WEIGHT_GRAD:
        return fal_py_weight_shape(call->views, &call->conv, axes, result);
    case FAL_GEMM:
    case FAL_GEMV:
    case FAL_GER:
        return fal_matrix_result_shape(request->pass, request->input, request->weight, result);
    default: /* the bias gradient */
        *result = (fal_tensor){.type = request->output->type, .rank = 1, .strides = {1}};
        result->shape[0] = request->output->shape[1];
        return FAL_OK;
    }
}

/* Completes what read_result began. */
static bool describe_result(Call *call, const Signature *signature, int axes)
{
    fal_tensor *result = &call->result->tensor;
    const fal_type type = result->type ? result->type : call->first->tensor.type;
    const bool has_shape = result->rank > 0;
    if (!has_shape && !fal_py_check(query_shape(call, axes, result)))
        return false;
    result->type = type;
    if (!has_shape)
        return true;
    const bool channels_last =
        fal_py_clearly_channels_last(&call->first->tensor, axes) ||
        fal_py_clearly_channels_last(&call->views[signature->second.role].tensor, axes);
    return fal_py_check(lay_out(result, axes, channels_last));
}

/* ---- Calls ----------------------------------------------------------------------------------- */

bool fal_py_open_product(Call *call, Operation operation, PyObject *arguments)
{
    const Signature *signature = &signatures[operation];
    call->conv.transposed = operation == CONV_TRANSPOSE;
    call->first = &call->views[signature->first.role];
    call->result = &call->views[signature->result];
    call->result->is_result = true;
    if (!open_operands(call, signature, arguments) || !read_result(call, signature, arguments))
        return false;
    int axes = 0;
    if (has_layer(signature->pass) &&
        !(fal_py_count_axes(call->views, arguments, &call->conv, &axes) &&
          fal_py_read_layer(arguments, axes, &call->conv)))
        return false;
    if (signature->pass == FAL_BIAS_GRAD && !fal_py_batch_bias_grad(call->views, arguments))
        return false;
    fal_py_make_request(call, signature->pass);
    return call->result->array || describe_result(call, signature, axes);
}
