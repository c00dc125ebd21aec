/* The functions of faltung.torch._binding, which _binding.pyi declares.
 *
 * The library finds a repeated call's plan in its own cache, and packs the weights in the same
 * call. Packed weights are never kept: PyTorch does not tell of every write to a parameter.
 */
#include "binding.h"

#include <stdlib.h>
#include <string.h>

static PyObject *refused_error, *device_error, *no_memory_error;

bool fal_torch_refuse(const char *reason)
{
    PyErr_SetString(refused_error, reason);
    return false;
}

bool fal_torch_check(fal_status status)
{
    if (status == FAL_OK)
        return true;
    const bool of_device = status == FAL_UNAVAILABLE || status == FAL_DEVICE_ERROR;
    PyObject *other = status == FAL_OUT_OF_MEMORY ? no_memory_error : refused_error;
    PyErr_SetString(of_device ? device_error : other, fal_last_error());
    return false;
}

/* The arguments of `run`, the items of its settings, and the first field of a Pass. */
enum { SETTINGS, PASS, FIRST, SECOND, EXTRA, LAYER, WIDE, FUSION };
enum { CONTEXT, EMPTY, DETERMINISTIC, TUNE, TF32, PREFETCH, SETTING_COUNT };
enum { CODE };

typedef struct {
    fal_pass pass;
    Layer layer;
    DLDevice device;
    fal_tensor first, second, bias, result;
    bool has_bias;
    bool wide; /* the weight, the bias and their gradients may be float32 beside 16 bits */
    Fusion fusion;
} Call;

/* The library would always take wide parameters, and a tensor without its batch axis. */
static bool read_operands(PyObject *const *args, Call *call)
{
    call->has_bias = call->pass == FAL_FORWARD && args[EXTRA] != Py_None;
    if (!fal_torch_view_on(call->device, args[SECOND], &call->second) ||
        (call->has_bias && !fal_torch_view_on(call->device, args[EXTRA], &call->bias)))
        return false;
    if (call->second.rank != call->first.rank)
        return fal_torch_refuse("the operands have different ranks");
    const fal_type type = call->first.type;
    if (!call->wide && (call->second.type != type || (call->has_bias && call->bias.type != type)))
        return fal_torch_refuse("the operands have different types");
    if (call->fusion.shift) {
        call->bias = *call->fusion.shift;
        call->has_bias = true;
    }
    return fal_torch_read_layer(args[LAYER], call->fusion.upsample, call->first.rank - 2,
                                &call->layer);
}

/* The library would repeat the pattern where PyTorch's layers refuse. */
static bool check_padding(const fal_conv *conv, const fal_tensor *input)
{
    const bool reflects = conv->padding_mode == FAL_PAD_REFLECT;
    if (!reflects && conv->padding_mode != FAL_PAD_CIRCULAR)
        return true;
    for (int axis = 0; axis < input->rank - 2; axis++) {
        const int64_t most =
            input->shape[2 + axis] * (conv->upsample[axis] == 2 ? 2 : 1) - reflects;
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
        !(call->pass == FAL_FORWARD ? fal_torch_check(fal_conv_output_shape(
                                          &call->layer.conv, &call->first, &call->second, result))
                                    : fal_torch_read_shape(args[EXTRA], call->first.rank, result)))
        return false;
    return fal_torch_check(call->layer.channels_last ? fal_tensor_channels_last(result, NULL)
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

fal_context *fal_torch_prepare(PyObject *settings, DLDevice device, Workspace *workspace,
                               fal_options *options)
{
    if (PyTuple_Size(settings) != SETTING_COUNT) {
        PyErr_SetString(PyExc_TypeError, "the settings are not as _binding.pyi declares them");
        return NULL;
    }
    fal_torch_workspace(device, workspace);
    options->allocator = &workspace->allocator;
    options->trusted_pointers = true;
    options->deterministic = PyTuple_GetItem(settings, DETERMINISTIC) == Py_True;
    options->prefetch = PyTuple_GetItem(settings, PREFETCH) == Py_True;
    if (!fal_torch_stream(device, &options->stream))
        return NULL;
    return PyCapsule_GetPointer(PyTuple_GetItem(settings, CONTEXT), "fal_context");
}

static bool launch(const Call *call, PyObject *settings, fal_options *options)
{
    Workspace workspace;
    fal_context *context = fal_torch_prepare(settings, call->device, &workspace, options);
    if (!context)
        return false;
    options->tune = PyTuple_GetItem(settings, TUNE) == Py_True;
    options->fast_transforms = call->layer.fast_transforms;
    if (PyTuple_GetItem(settings, TF32) == Py_True && call->layer.allow_tf32)
        options->precision = FAL_PRECISION_TF32;

    PyThreadState *thread = PyEval_SaveThread();
    const fal_status status = compute(context, call, options);
    PyEval_RestoreThread(thread);
    options->allocator = NULL;
    return fal_torch_check(status);
}

/* A new reference to the tensor that the call is to write. */
static PyObject *take_result(PyObject *const *args, Call *call)
{
    PyObject *out = call->fusion.out;
    if (out != Py_None)
        return fal_torch_view_on(call->device, out, &call->result) ? Py_NewRef(out) : NULL;
    const bool is_image = call->pass == FAL_FORWARD || call->pass == FAL_INPUT_GRAD;
    call->result.type = call->wide && !is_image ? FAL_FLOAT32 : call->first.type;
    return fal_torch_empty(PyTuple_GetItem(args[SETTINGS], EMPTY), call->device, &call->result);
}

static PyObject *run(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    (void)module;
    if ((count != FUSION && count != FUSION + 1) || PyTuple_Size(args[SETTINGS]) != SETTING_COUNT ||
        PyTuple_Size(args[PASS]) <= CODE)
        return PyErr_Format(PyExc_TypeError, "run takes the arguments that _binding.pyi declares");
    PyObject *fusion = count > FUSION ? args[FUSION] : Py_None;
    Call call = {.pass = (fal_pass)PyLong_AsLong(PyTuple_GetItem(args[PASS], CODE)),
                 .wide = args[WIDE] == Py_True};
    fal_options options = FAL_OPTIONS_INIT;
    if (PyErr_Occurred() || !fal_torch_view(args[FIRST], &call.first, &call.device) ||
        !fal_torch_read_fusion(fusion, call.device, &call.fusion, &options) ||
        !describe(args, &call))
        return NULL;
    PyObject *result = take_result(args, &call);
    if (result && !launch(&call, args[SETTINGS], &options))
        Py_CLEAR(result);
    return result;
}

enum { MOST_OPERANDS = 10, WORDS_OF_OPERAND = 4 + 2 * FAL_MAX_RANK };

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
        if (i >= 2 && args[i] == Py_None) {
            *end++ = 0; /* no device */
            continue;
        }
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

/* os.environ takes ten times as long to find that a variable is not set. */
static PyObject *is_logging(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    const char *value = getenv("FALTUNG_LOG");
    return PyBool_FromLong(value && *value && strcmp(value, "0") != 0);
}

static PyMethodDef functions[] = {
    {"run", (PyCFunction)(void (*)(void))run, METH_FASTCALL, NULL},
    {"norm", (PyCFunction)(void (*)(void))fal_torch_norm, METH_FASTCALL, NULL},
    {"signature", (PyCFunction)(void (*)(void))signature, METH_FASTCALL, NULL},
    {"is_logging", is_logging, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

#define MODULE "faltung.torch._binding"

static bool add_error(PyObject *module, const char *name, PyObject *base, PyObject **error)
{
    *error = PyErr_NewException(name, base, NULL);
    return *error && PyModule_AddType(module, (PyTypeObject *)*error) == 0;
}

static bool add_constants(PyObject *module)
{
    return add_error(module, MODULE ".RefusedError", PyExc_RuntimeError, &refused_error) &&
           add_error(module, MODULE ".DeviceError", refused_error, &device_error) &&
           add_error(module, MODULE ".NoMemoryError", refused_error, &no_memory_error) &&
           PyModule_AddIntMacro(module, FAL_FORWARD) == 0 &&
           PyModule_AddIntMacro(module, FAL_INPUT_GRAD) == 0 &&
           PyModule_AddIntMacro(module, FAL_WEIGHT_GRAD) == 0 &&
           PyModule_AddIntMacro(module, FAL_BIAS_GRAD) == 0;
}

PyMODINIT_FUNC PyInit__binding(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = MODULE, .m_size = -1,
                                     .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && !(fal_torch_import() && add_constants(module)))
        Py_CLEAR(module);
    return module;
}
