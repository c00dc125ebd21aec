/* The functions of faltung.torch._binding, which _binding.pyi declares.
 *
 * The library finds a repeated call's plan in its own cache, and packs the weights in the same
 * call. Packed weights are never kept: PyTorch does not tell of every write to a parameter.
 */
#include "binding.h"

static PyObject *refused_error, *device_error;

bool fal_torch_refuse(const char *reason)
{
    PyErr_SetString(refused_error, reason);
    return false;
}

static bool check(fal_status status)
{
    if (status == FAL_OK)
        return true;
    const bool of_device = status == FAL_UNAVAILABLE || status == FAL_DEVICE_ERROR;
    PyErr_SetString(of_device ? device_error : refused_error, fal_last_error());
    return false;
}

/* The arguments of `run`, the items of its settings, and the first field of a Pass. */
enum { SETTINGS, PASS, FIRST, SECOND, EXTRA, LAYER, WIDE, RUN_ARGUMENTS };
enum { CONTEXT, EMPTY, DETERMINISTIC, TUNE, TF32, SETTING_COUNT };
enum { CODE };

typedef struct {
    fal_pass pass;
    Layer layer;
    DLDevice device;
    fal_tensor first, second, bias, result;
    bool has_bias;
} Call;

static bool view_beside_first(const Call *call, PyObject *object, fal_tensor *tensor)
{
    DLDevice device;
    return fal_torch_view(object, tensor, &device) &&
           ((device.device_type == call->device.device_type &&
             device.device_id == call->device.device_id) ||
            fal_torch_refuse("the operands are on different devices"));
}

/* The library would also take a float32 bias, and a tensor without its batch axis. */
static bool read_operands(PyObject *const *args, Call *call)
{
    call->has_bias = call->pass == FAL_FORWARD && args[EXTRA] != Py_None;
    if (!view_beside_first(call, args[SECOND], &call->second) ||
        (call->has_bias && !view_beside_first(call, args[EXTRA], &call->bias)))
        return false;
    if (call->second.rank != call->first.rank)
        return fal_torch_refuse("the operands have different ranks");
    if (call->has_bias && call->bias.type != call->first.type)
        return fal_torch_refuse("the bias has another type than the input");
    return fal_torch_read_layer(args[LAYER], call->first.rank - 2, &call->layer);
}

/* The library would repeat the pattern where PyTorch's layers refuse. */
static bool check_padding(const fal_conv *conv, const fal_tensor *input)
{
    const bool reflects = conv->padding_mode == FAL_PAD_REFLECT;
    if (!reflects && conv->padding_mode != FAL_PAD_CIRCULAR)
        return true;
    for (int axis = 0; axis < input->rank - 2; axis++) {
        const int64_t most = input->shape[2 + axis] - reflects;
        if (conv->before[axis] > most || conv->after[axis] > most)
            return fal_torch_refuse(reflects ? "reflect padding must be less than the input's size"
                                             : "circular padding must be at most the input's size");
    }
    return true;
}

/* Reads all but the first operand, and gives the result its shape and strides. */
static bool describe(PyObject *const *args, Call *call)
{
    fal_tensor *result = &call->result;
    if (call->pass == FAL_BIAS_GRAD) {
        *result = (fal_tensor){.rank = 1, .shape = {call->first.shape[1]}, .strides = {1}};
        return true;
    }
    result->type = call->first.type;
    if (!read_operands(args, call) ||
        (call->pass == FAL_FORWARD && !check_padding(&call->layer.conv, &call->first)) ||
        !(call->pass == FAL_FORWARD
              ? check(fal_conv_output_shape(&call->layer.conv, &call->first, &call->second, result))
              : fal_torch_read_shape(args[EXTRA], call->first.rank, result)))
        return false;
    return check(call->layer.channels_last ? fal_tensor_channels_last(result, NULL)
                                           : fal_tensor_dense(result, NULL));
}

static fal_status compute(fal_context *context, const Call *call, const fal_options *options)
{
    const fal_conv *conv = &call->layer.conv;
    switch (call->pass) {
    case FAL_FORWARD:
        return fal_conv_forward(context, conv, &call->first, &call->second,
                                call->has_bias ? &call->bias : NULL, &call->result, options);
    case FAL_INPUT_GRAD:
        return fal_conv_input_grad(context, conv, &call->first, &call->second, &call->result,
                                   options);
    case FAL_WEIGHT_GRAD:
        return fal_conv_weight_grad(context, conv, &call->first, &call->second, &call->result,
                                    options);
    default:
        return fal_bias_grad(context, &call->first, &call->result, options);
    }
}

static bool launch(const Call *call, PyObject *settings)
{
    fal_context *context = PyCapsule_GetPointer(PyTuple_GetItem(settings, CONTEXT), "fal_context");
    Workspace workspace;
    fal_torch_workspace(call->device, &workspace);
    fal_options options = FAL_OPTIONS_INIT;
    options.allocator = &workspace.allocator;
    options.tune = PyTuple_GetItem(settings, TUNE) == Py_True;
    options.deterministic = PyTuple_GetItem(settings, DETERMINISTIC) == Py_True;
    options.fast_transforms = call->layer.fast_transforms;
    if (PyTuple_GetItem(settings, TF32) == Py_True && call->layer.allow_tf32)
        options.precision = FAL_PRECISION_TF32;
    if (!context || !fal_torch_stream(call->device, &options.stream))
        return false;

    PyThreadState *thread = PyEval_SaveThread();
    const fal_status status = compute(context, call, &options);
    PyEval_RestoreThread(thread);
    return check(status);
}

static PyObject *run(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    (void)module;
    if (count != RUN_ARGUMENTS || PyTuple_Size(args[SETTINGS]) != SETTING_COUNT ||
        PyTuple_Size(args[PASS]) <= CODE)
        return PyErr_Format(PyExc_TypeError, "run takes the arguments that _binding.pyi declares");
    Call call = {.pass = (fal_pass)PyLong_AsLong(PyTuple_GetItem(args[PASS], CODE))};
    if (PyErr_Occurred() || !fal_torch_view(args[FIRST], &call.first, &call.device) ||
        !describe(args, &call))
        return NULL;
    const bool wide = args[WIDE] == Py_True && call.pass != FAL_INPUT_GRAD;
    call.result.type = wide ? FAL_FLOAT32 : call.first.type;
    PyObject *result =
        fal_torch_empty(PyTuple_GetItem(args[SETTINGS], EMPTY), call.device, &call.result);
    if (result && !launch(&call, args[SETTINGS]))
        Py_CLEAR(result);
    return result;
}

enum { MOST_OPERANDS = 4, WORDS_OF_OPERAND = 4 + 2 * FAL_MAX_RANK };

static PyObject *signature(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    (void)module;
    if (count > MOST_OPERANDS)
        return PyErr_Format(PyExc_TypeError, "signature takes at most %d operands", MOST_OPERANDS);
    int64_t words[MOST_OPERANDS * WORDS_OF_OPERAND];
    int64_t *end = words;
    for (Py_ssize_t i = 0; i < count; i++) {
        fal_tensor tensor;
        DLDevice device;
        if (i >= 2 && args[i] == Py_None)
            continue;
        if (!fal_torch_is_plain(args[i], &tensor, &device))
            Py_RETURN_NONE;
        *end++ = device.device_type;
        *end++ = device.device_id;
        *end++ = tensor.type;
        *end++ = tensor.rank;
        for (int axis = 0; axis < tensor.rank; axis++) {
            *end++ = tensor.shape[axis];
            *end++ = tensor.strides[axis];
        }
    }
    return PyBytes_FromStringAndSize((char *)words, (char *)end - (char *)words);
}

static PyMethodDef functions[] = {
    {"run", (PyCFunction)(void (*)(void))run, METH_FASTCALL, NULL},
    {"signature", (PyCFunction)(void (*)(void))signature, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};

static bool add_constants(PyObject *module)
{
    refused_error = PyErr_NewException("faltung.torch._binding.RefusedError", NULL, NULL);
    if (refused_error)
        device_error =
            PyErr_NewException("faltung.torch._binding.DeviceError", refused_error, NULL);
    return device_error && PyModule_AddObjectRef(module, "RefusedError", refused_error) == 0 &&
           PyModule_AddObjectRef(module, "DeviceError", device_error) == 0 &&
           PyModule_AddIntMacro(module, FAL_FORWARD) == 0 &&
           PyModule_AddIntMacro(module, FAL_INPUT_GRAD) == 0 &&
           PyModule_AddIntMacro(module, FAL_WEIGHT_GRAD) == 0 &&
           PyModule_AddIntMacro(module, FAL_BIAS_GRAD) == 0;
}

PyMODINIT_FUNC PyInit__binding(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "faltung.torch._binding",
                                     .m_size = -1, .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && !(fal_torch_import() && add_constants(module)))
        Py_CLEAR(module);
    return module;
}
