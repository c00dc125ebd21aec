/* PyTorch's tensors, streams and allocator. */
#include "binding.h"

#include <stdlib.h>

/* Set once, on import. */
static const DLPackExchangeAPI *exchange;
static PyObject *tensor_class, *parameter_class, *out_of_memory_error;
static PyObject *is_neg, *is_zerotensor; /* methods of torch.Tensor */
static PyObject *default_dispatch, *handlers_enabled;
static PyObject *dtypes[FAL_BFLOAT16 + 1];

static PyObject *import_name(const char *module_name, const char *name)
{
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *value = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return value;
}

static bool find_in_tensor(const char *name, PyObject **value)
{
    *value = PyObject_GetAttrString(tensor_class, name);
    return *value != NULL;
}

bool fal_torch_import(void)
{
    PyObject *capsule = NULL;
    tensor_class = import_name("torch", "Tensor");
    if (!tensor_class || !find_in_tensor("is_neg", &is_neg) ||
        !find_in_tensor("_is_zerotensor", &is_zerotensor) ||
        !find_in_tensor("__torch_dispatch__", &default_dispatch) ||
        !find_in_tensor("__dlpack_c_exchange_api__", &capsule))
        return false;
    exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    Py_DECREF(capsule);
    if (!exchange || exchange->header.version.major != DLPACK_MAJOR_VERSION ||
        !exchange->dltensor_from_py_object_no_sync) {
        PyErr_SetString(PyExc_ImportError,
                        "this PyTorch has no DLPack exchange table of version 1");
        return false;
    }
    static const char *const names[] = {[FAL_FLOAT64] = "float64",
                                        [FAL_FLOAT32] = "float32",
                                        [FAL_FLOAT16] = "float16",
                                        [FAL_BFLOAT16] = "bfloat16"};
    for (fal_type type = FAL_FLOAT64; type <= FAL_BFLOAT16; type++) {
        dtypes[type] = import_name("torch", names[type]);
        if (!dtypes[type])
            return false;
    }
    handlers_enabled = import_name("torch._C", "_is_torch_function_enabled");
    parameter_class = handlers_enabled ? import_name("torch.nn", "Parameter") : NULL;
    out_of_memory_error = parameter_class ? import_name("torch", "OutOfMemoryError") : NULL;
    return out_of_memory_error != NULL;
}

/* ---- Tensors --------------------------------------------------------------------------------- */

static fal_type type_of(const DLTensor *source)
{
    const int bits = source->dtype.bits;
    if (source->dtype.code == kDLFloat)
        return bits == 64 ? FAL_FLOAT64 : bits == 32 ? FAL_FLOAT32 : bits == 16 ? FAL_FLOAT16 : 0;
    return source->dtype.code == kDLBfloat && bits == 16 ? FAL_BFLOAT16 : 0;
}

bool fal_torch_view(PyObject *object, fal_tensor *tensor, DLDevice *device)
{
    DLTensor source;
    if (exchange->dltensor_from_py_object_no_sync(object, &source) != 0)
        return false;
    if (source.ndim > FAL_MAX_RANK)
        return fal_torch_refuse("an operand has too many axes");
    if (!type_of(&source))
        return fal_torch_refuse("an operand has a type that Faltung does not take");
    *device = source.device;
    tensor->data = source.data ? (char *)source.data + source.byte_offset : NULL;
    tensor->type = type_of(&source);
    tensor->rank = source.ndim;
    for (int axis = 0; axis < source.ndim; axis++) {
        tensor->shape[axis] = source.shape[axis];
        tensor->strides[axis] = source.strides[axis];
    }
    return true;
}

static bool is_on(DLDevice device, DLDevice own)
{
    return (own.device_type == device.device_type && own.device_id == device.device_id) ||
           fal_torch_refuse("the operands are on different devices");
}

bool fal_torch_view_on(DLDevice device, PyObject *object, fal_tensor *tensor)
{
    DLDevice own = {0};
    return fal_torch_view(object, tensor, &own) && is_on(device, own);
}

bool fal_torch_view_count(DLDevice device, PyObject *object, int64_t **count)
{
    if (object == Py_None)
        return true;
    DLTensor source;
    if ((PyObject *)Py_TYPE(object) != tensor_class ||
        exchange->dltensor_from_py_object_no_sync(object, &source) != 0 || !source.data ||
        source.ndim != 0 || source.dtype.code != kDLInt || source.dtype.bits != 64)
        return fal_torch_refuse("the count of batches is not a plain int64 scalar");
    *count = (int64_t *)((char *)source.data + source.byte_offset);
    return is_on(device, source.device);
}

/* The object is the only argument, or NULL for none. */
static bool answers_no(PyObject *method, PyObject *object)
{
    PyObject *answer = PyObject_CallFunctionObjArgs(method, object, NULL);
    const bool no = answer == Py_False;
    Py_XDECREF(answer);
    return no;
}

static bool has_elements(const fal_tensor *tensor)
{
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] == 0)
            return false;
    return tensor->data != NULL;
}

/* Autograd's zeros have no memory, so the address of a view of them is only its offset, which is
 * far below a terabyte. That spares most tensors the question. */
static bool has_memory(PyObject *object, const fal_tensor *tensor)
{
    return (uint64_t)(uintptr_t)tensor->data >> 40 != 0 || answers_no(is_zerotensor, object);
}

/* A subclass that only wraps functions acts as a Tensor while its __torch_function__ is off, as it
 * is when that method passes a call on. */
static bool acts_as_tensor(PyTypeObject *kind)
{
    if ((PyObject *)kind == tensor_class || (PyObject *)kind == parameter_class)
        return true;
    if (!PyType_IsSubtype(kind, (PyTypeObject *)tensor_class) ||
        !answers_no(handlers_enabled, NULL))
        return false;
    PyObject *dispatch = PyObject_GetAttrString((PyObject *)kind, "__torch_dispatch__");
    const bool inherited = dispatch == default_dispatch;
    Py_XDECREF(dispatch);
    return inherited;
}

/* DLPack cannot say that a view is negated, or has no memory. */
bool fal_torch_is_plain(PyObject *object, fal_tensor *tensor, DLDevice *device)
{
    if (acts_as_tensor(Py_TYPE(object)) && answers_no(is_neg, object) &&
        fal_torch_view(object, tensor, device) && has_memory(object, tensor))
        return has_elements(tensor) &&
               (device->device_type == kDLCPU || device->device_type == kDLCUDA);
    PyErr_Clear();
    return false;
}

static PyObject *tuple_of(const int64_t *values, int count)
{
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *item = PyLong_FromLongLong(values[i]);
        if (!item || PyTuple_SetItem(tuple, i, item) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

/* The CPU's allocator raises a bare RuntimeError, of which torch.OutOfMemoryError is a subclass. */
static void name_lack_of_memory(void)
{
    PyObject *kind = NULL;
    PyObject *error = NULL;
    PyObject *trace = NULL;
    PyErr_Fetch(&kind, &error, &trace);
    if (kind == PyExc_RuntimeError) {
        PyErr_Format(out_of_memory_error, "%S", error);
        Py_XDECREF(error);
        Py_XDECREF(trace);
        Py_DECREF(kind);
    } else {
        PyErr_Restore(kind, error, trace);
    }
}

/* Not by the exchange table: a tensor from there has storage that can be neither resized nor
 * recorded on another stream. */
PyObject *fal_torch_empty(PyObject *function, DLDevice where, fal_tensor *tensor)
{
    PyObject *shape = tuple_of(tensor->shape, tensor->rank);
    PyObject *strides = shape ? tuple_of(tensor->strides, tensor->rank) : NULL;
    PyObject *result =
        strides ? PyObject_CallFunctionObjArgs(function, shape, strides, dtypes[tensor->type], NULL)
                : NULL;
    Py_XDECREF(strides);
    Py_XDECREF(shape);
    if (!result && where.device_type == kDLCPU)
        name_lack_of_memory();
    if (result && !fal_torch_view(result, tensor, &where))
        Py_CLEAR(result);
    return result;
}

bool fal_torch_stream(DLDevice device, fal_stream *stream)
{
    return device.device_type == kDLCPU ||
           exchange->current_work_stream(device.device_type, device.device_id, stream) == 0;
}

/* ---- Workspace ------------------------------------------------------------------------------- */

typedef struct Block {
    struct Block *next;
    DLManagedTensorVersioned *owner;
} Block;

static void *data_of(const Block *block)
{
    return (char *)block->owner->dl_tensor.data + block->owner->dl_tensor.byte_offset;
}

static void ignore_report(void *user, const char *kind, const char *message)
{
    (void)user, (void)kind, (void)message;
}

/* The stream is the device's current one, which is where PyTorch allocates. */
static void *allocate(void *user, size_t bytes, fal_stream stream)
{
    (void)stream;
    Workspace *workspace = user;
    int64_t size = (int64_t)bytes;
    DLTensor wanted = {
        .device = workspace->device,
        .ndim = 1,
        .dtype = {.code = kDLUInt, .bits = 8, .lanes = 1},
        .shape = &size,
    };
    Block *block = malloc(sizeof *block);
    if (!block ||
        exchange->managed_tensor_allocator(&wanted, &block->owner, NULL, ignore_report) != 0) {
        free(block);
        return NULL;
    }
    block->next = workspace->blocks;
    workspace->blocks = block;
    return data_of(block);
}

static void release(void *user, void *data, fal_stream stream)
{
    (void)stream;
    Block **link = &((Workspace *)user)->blocks;
    while (data_of(*link) != data)
        link = &(*link)->next;
    Block *block = *link;
    *link = block->next;
    block->owner->deleter(block->owner);
    free(block);
}

void fal_torch_workspace(DLDevice device, Workspace *workspace)
{
    *workspace = (Workspace){
        .allocator = {sizeof(fal_allocator), workspace, allocate, release},
        .device = device,
    };
}
