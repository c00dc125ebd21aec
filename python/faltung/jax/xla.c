/* The extension faltung.jax._xla: a handler for XLA's foreign function interface, which computes a
 * pass on XLA's own buffers and stream. */
#include <Python.h>

#include <faltung.h>
#include <stdatomic.h>
#include <stddef.h>
#include <string.h>
#include <xla/ffi/api/c_api.h>

enum { MAX_GPUS = 256 };
enum { ALIGNMENT = 16 }; /* XLA refuses to allocate with a larger one */

static fal_context *cpu;
static _Atomic(fal_context *) gpus[MAX_GPUS]; /* NULL until ready_gpu has given it */
static PyObject *ready_gpu;

/* ---- XLA's services -------------------------------------------------------------------------- */

static XLA_FFI_Error *fail(const XLA_FFI_CallFrame *frame, XLA_FFI_Error_Code code,
                           const char *message)
{
    XLA_FFI_Error_Create_Args args = {XLA_FFI_Error_Create_Args_STRUCT_SIZE, NULL, message, code};
    return frame->api->XLA_FFI_Error_Create(&args);
}

static bool succeeded(const XLA_FFI_CallFrame *frame, XLA_FFI_Error *error)
{
    XLA_FFI_Error_Destroy_Args args = {XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, NULL, error};
    if (error)
        frame->api->XLA_FFI_Error_Destroy(&args);
    return !error;
}

/* A call holds one workspace at a time, and XLA wants its size back with it. */
typedef struct {
    const XLA_FFI_CallFrame *frame;
    size_t bytes;
} Workspace;

static void *allocate(void *user, size_t bytes, fal_stream stream)
{
    (void)stream;
    Workspace *workspace = user;
    const XLA_FFI_CallFrame *frame = workspace->frame;
    XLA_FFI_DeviceMemory_Allocate_Args args = {
        XLA_FFI_DeviceMemory_Allocate_Args_STRUCT_SIZE, NULL, frame->ctx, bytes, ALIGNMENT, NULL};
    workspace->bytes = bytes;
    return succeeded(frame, frame->api->XLA_FFI_DeviceMemory_Allocate(&args)) ? args.data : NULL;
}

static void release(void *user, void *block, fal_stream stream)
{
    (void)stream;
    const Workspace *workspace = user;
    const XLA_FFI_CallFrame *frame = workspace->frame;
    XLA_FFI_DeviceMemory_Free_Args args = {XLA_FFI_DeviceMemory_Free_Args_STRUCT_SIZE, NULL,
                                           frame->ctx, workspace->bytes, block};
    succeeded(frame, frame->api->XLA_FFI_DeviceMemory_Free(&args));
}

/* XLA's first call only asks which version of its interface the handler needs, and refuses one that
 * is newer than its own. The handler needs nothing that came after JAX 0.10, so it runs there even
 * if it was built with a later header. The type of an extension's header goes unnamed here, since
 * its name depends on the version. */
static bool answer_metadata(const XLA_FFI_CallFrame *frame)
{
    if (!frame->extension_start || frame->extension_start->type != XLA_FFI_Extension_Metadata)
        return false;
    const int offered = frame->api->api_version.minor_version;
    const int minor = offered < XLA_FFI_API_MINOR ? offered : XLA_FFI_API_MINOR;
    XLA_FFI_Metadata *metadata = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
    metadata->api_version =
        (XLA_FFI_Api_Version){XLA_FFI_Api_Version_STRUCT_SIZE, NULL, XLA_FFI_API_MAJOR, minor};
    metadata->traits = 0;
    return true;
}

/* ---- A call ---------------------------------------------------------------------------------- */

/* Attributes are arrays of int64, which _lowering.py writes. Copies one that has at most `room`
 * values, and returns their number; a missing one has none. */
static int read_attribute(const XLA_FFI_CallFrame *frame, const char *name, int64_t *values,
                          size_t room)
{
    const XLA_FFI_Attrs *attributes = &frame->attrs;
    for (int64_t i = 0; i < attributes->size; i++) {
        const XLA_FFI_ByteSpan *key = attributes->names[i];
        const XLA_FFI_Array *array = attributes->attrs[i];
        if (key->len == strlen(name) && memcmp(key->ptr, name, key->len) == 0 &&
            attributes->types[i] == XLA_FFI_AttrType_ARRAY &&
            array->dtype == XLA_FFI_DataType_S64 && array->size <= room) {
            memcpy(values, array->data, array->size * sizeof *values);
            return (int)array->size;
        }
    }
    return 0;
}

static int setting(const XLA_FFI_CallFrame *frame, const char *name)
{
    int64_t value = 0;
    read_attribute(frame, name, &value, 1);
    return (int)value;
}

static fal_type type_of(const XLA_FFI_Buffer *buffer)
{
    return buffer->dtype == XLA_FFI_DataType_F64    ? FAL_FLOAT64
           : buffer->dtype == XLA_FFI_DataType_F32  ? FAL_FLOAT32
           : buffer->dtype == XLA_FFI_DataType_F16  ? FAL_FLOAT16
           : buffer->dtype == XLA_FFI_DataType_BF16 ? FAL_BFLOAT16
                                                    : 0;
}

/* An array, or a stack of them along a further, leading axis, as _lowering.py describes. */
typedef struct {
    fal_tensor tensor; /* the first of the stack, with its axes in Faltung's order */
    int64_t shards;
} Stack;

/* The attribute `name` says where the buffer has Faltung's axes. If that doesn't fit the buffer,
 * the tensor has no rank, and the library refuses it. */
static Stack stack_of(const XLA_FFI_CallFrame *frame, const XLA_FFI_Buffer *buffer,
                      const char *name)
{
    int64_t axes[FAL_MAX_RANK];
    const int rank = read_attribute(frame, name, axes, FAL_MAX_RANK);
    const bool stacked = buffer->rank == rank + 1;
    if (!stacked && buffer->rank != rank)
        return (Stack){0};
    const fal_tensor dense =
        fal_tensor_make(buffer->data, type_of(buffer), rank, buffer->dims + stacked);
    Stack stack = {dense, stacked ? buffer->dims[0] : 1};
    for (int a = 0; a < rank; a++) {
        if (axes[a] < 0 || axes[a] >= rank)
            return (Stack){0};
        stack.tensor.shape[a] = dense.shape[axes[a]];
        stack.tensor.strides[a] = dense.strides[axes[a]];
    }
    return stack;
}

/* In a stack the batch is the outermost axis, so its shards are one batch. */
static fal_tensor whole_batch(Stack stack)
{
    stack.tensor.shape[0] *= stack.shards;
    return stack.tensor;
}

/* The groups follow from the shapes, which may have been symbolic when the call was lowered. */
static fal_conv layer_of(const XLA_FFI_CallFrame *frame, const fal_tensor *x, const fal_tensor *w,
                         const fal_tensor *y)
{
    fal_conv conv = FAL_CONV_INIT;
    read_attribute(frame, "stride", conv.stride, FAL_MAX_AXES);
    read_attribute(frame, "dilation", conv.dilation, FAL_MAX_AXES);
    read_attribute(frame, "before", conv.before, FAL_MAX_AXES);
    read_attribute(frame, "after", conv.after, FAL_MAX_AXES);
    read_attribute(frame, "output_padding", conv.output_padding, FAL_MAX_AXES);
    conv.padding = (fal_padding)setting(frame, "padding");
    conv.padding_mode = (fal_padding_mode)setting(frame, "padding_mode");
    conv.transposed = setting(frame, "transposed");
    conv.flip = setting(frame, "flip");
    if (w->shape[1] > 0)
        conv.groups = (conv.transposed ? y : x)->shape[1] / w->shape[1];
    return conv;
}

/* Only the sum of a stack of weight gradients counts. The first gets the whole batch, and the
 * others an empty one, which makes them zero. */
static fal_status weight_grads(fal_context *context, const fal_conv *conv, fal_tensor x,
                               fal_tensor y, Stack gradients, const fal_options *options)
{
    fal_tensor *w = &gradients.tensor;
    fal_status status = fal_conv_weight_grad(context, conv, &x, &y, w, options);
    x.shape[0] = y.shape[0] = 0;
    for (int64_t shard = 1; shard < gradients.shards && status == FAL_OK; shard++) {
        w->data = (char *)w->data + fal_tensor_bytes(w);
        status = fal_conv_weight_grad(context, conv, &x, &y, w, options);
    }
    return status;
}

static fal_status compute(const XLA_FFI_CallFrame *frame, fal_context *context,
                          const fal_options *options)
{
    const int pass = setting(frame, "pass");
    const XLA_FFI_Buffer *first = frame->args.args[0], *second = frame->args.args[1];
    const XLA_FFI_Buffer *result = frame->rets.rets[0];
    const XLA_FFI_Buffer *input = pass == FAL_INPUT_GRAD ? result : first;
    const XLA_FFI_Buffer *weight = pass == FAL_WEIGHT_GRAD ? result : second;
    const XLA_FFI_Buffer *output = pass == FAL_INPUT_GRAD    ? first
                                   : pass == FAL_WEIGHT_GRAD ? second
                                                             : result;
    const fal_tensor x = whole_batch(stack_of(frame, input, "x_axes"));
    const fal_tensor y = whole_batch(stack_of(frame, output, "y_axes"));
    const Stack w = stack_of(frame, weight, "w_axes");
    const fal_conv conv = layer_of(frame, &x, &w.tensor, &y);
    if (pass == FAL_WEIGHT_GRAD)
        return weight_grads(context, &conv, x, y, w, options);
    if (pass == FAL_INPUT_GRAD)
        return fal_conv_input_grad(context, &conv, &y, &w.tensor, &x, options);
    const XLA_FFI_Buffer *given = frame->args.size > 2 ? frame->args.args[2] : NULL;
    const fal_tensor bias =
        given && given->rank > 0
            ? fal_tensor_make(given->data, type_of(given), 1, &given->dims[given->rank - 1])
            : (fal_tensor){0};
    return fal_conv_forward(context, &conv, &x, &w.tensor, given ? &bias : NULL, &y, options);
}

static XLA_FFI_Error *execute(const XLA_FFI_CallFrame *frame, fal_context *context,
                              fal_options options)
{
    if (frame->args.size < 2 || frame->rets.size != 1)
        return fail(frame, XLA_FFI_Error_Code_INVALID_ARGUMENT, "this call is not faltung.jax's");
    options.precision = (fal_precision)setting(frame, "precision");
    options.tune = setting(frame, "tune");
    options.fast_transforms = setting(frame, "fast_transforms");
    options.deterministic = setting(frame, "deterministic");
    const fal_status status = compute(frame, context, &options);
    const XLA_FFI_Error_Code code = status == FAL_OUT_OF_MEMORY
                                        ? XLA_FFI_Error_Code_RESOURCE_EXHAUSTED
                                        : XLA_FFI_Error_Code_INTERNAL;
    return status == FAL_OK ? NULL : fail(frame, code, fal_last_error());
}

static XLA_FFI_Error *handle_cpu(XLA_FFI_CallFrame *frame)
{
    return answer_metadata(frame) ? NULL : execute(frame, cpu, (fal_options)FAL_OPTIONS_INIT);
}

/* Takes Python's exception, and gives XLA its message. */
static XLA_FFI_Error *fail_as_python(const XLA_FFI_CallFrame *frame)
{
    PyObject *type = NULL, *value = NULL, *traceback = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *text = PyObject_Str(value);
    const char *message = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    XLA_FFI_Error *error =
        fail(frame, XLA_FFI_Error_Code_UNAVAILABLE, message ? message : "the GPU cannot be used");
    PyErr_Clear();
    Py_XDECREF(text);
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
    return error;
}

/* JAX lets go of the GIL while a program runs, as its own callbacks need it too. */
static XLA_FFI_Error *find_gpu(const XLA_FFI_CallFrame *frame, int index, fal_context **context)
{
    if (index < 0 || index >= MAX_GPUS)
        return fail(frame, XLA_FFI_Error_Code_UNAVAILABLE, "Faltung serves up to 256 GPUs");
    *context = gpus[index];
    if (*context)
        return NULL;
    if (!Py_IsInitialized())
        return fail(frame, XLA_FFI_Error_Code_CANCELLED, "Python is shutting down");
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *capsule = PyObject_CallFunction(ready_gpu, "i", index);
    gpus[index] = *context = capsule ? PyCapsule_GetPointer(capsule, "fal_context") : NULL;
    XLA_FFI_Error *error = *context ? NULL : fail_as_python(frame);
    Py_XDECREF(capsule);
    PyGILState_Release(state);
    return error;
}

/* JAX keeps most of a GPU's memory for itself, so the workspace comes from there. */
static XLA_FFI_Error *handle_gpu(XLA_FFI_CallFrame *frame)
{
    if (answer_metadata(frame))
        return NULL;
    XLA_FFI_Stream_Get_Args stream = {XLA_FFI_Stream_Get_Args_STRUCT_SIZE, NULL, frame->ctx, NULL};
    XLA_FFI_DeviceOrdinal_Get_Args device = {XLA_FFI_DeviceOrdinal_Get_Args_STRUCT_SIZE, NULL,
                                             frame->ctx, 0};
    fal_context *context = NULL;
    XLA_FFI_Error *error = frame->api->XLA_FFI_Stream_Get(&stream);
    if (!error)
        error = frame->api->XLA_FFI_DeviceOrdinal_Get(&device);
    if (!error)
        error = find_gpu(frame, device.device_ordinal, &context);
    if (error)
        return error;
    Workspace workspace = {frame, 0};
    const fal_allocator allocator = {sizeof allocator, &workspace, allocate, release};
    fal_options options = FAL_OPTIONS_INIT;
    options.stream = stream.stream;
    options.allocator = &allocator;
    options.trusted_pointers = 1;
    return execute(frame, context, options);
}

/* ---- The module ------------------------------------------------------------------------------ */

static PyObject *start(PyObject *module, PyObject *args)
{
    (void)module;
    PyObject *capsule = NULL, *function = NULL;
    if (!PyArg_ParseTuple(args, "OO", &capsule, &function))
        return NULL;
    fal_context *context = PyCapsule_GetPointer(capsule, "fal_context");
    if (!context)
        return NULL;
    cpu = context;
    ready_gpu = Py_NewRef(function); /* for as long as XLA has the handlers, which is for ever */
    return Py_NewRef(Py_None);
}

static PyObject *ask_again(PyObject *module, PyObject *args)
{
    (void)module, (void)args;
    for (int index = 0; index < MAX_GPUS; index++)
        gpus[index] = NULL;
    return Py_NewRef(Py_None);
}

static bool add_handler(PyObject *module, const char *name, XLA_FFI_Handler *handler)
{
    PyObject *capsule = PyCapsule_New((void *)handler, NULL, NULL);
    const bool added = PyModule_AddObjectRef(module, name, capsule) == 0;
    Py_XDECREF(capsule);
    return added;
}

PyMODINIT_FUNC PyInit__xla(void)
{
    static PyMethodDef functions[] = {{"start", start, METH_VARARGS, NULL},
                                      {"ask_again", ask_again, METH_NOARGS, NULL},
                                      {NULL, NULL, 0, NULL}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "faltung.jax._xla",
                                     .m_size = -1, .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (module &&
        !(add_handler(module, "CPU", handle_cpu) && add_handler(module, "CUDA", handle_gpu)))
        Py_CLEAR(module);
    return module;
}
