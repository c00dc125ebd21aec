#include "arrays.h"

#include "arguments.h"

#include <stdlib.h>
#include <string.h>

bool fal_py_framework(PyObject *object, Framework *framework)
{
    *framework = (Framework){.object = object};
    PyObject *capsule = PyObject_GetAttr(object, fal_py_names[NAME_exchange]);
    if (!capsule)
        return false;
    if (PyCapsule_IsValid(capsule, "dlpack_exchange_api")) {
        const DLPackExchangeAPI *table = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
        if (table->header.version.major == DLPACK_MAJOR_VERSION &&
            table->dltensor_from_py_object_no_sync)
            framework->exchange = table;
    }
    Py_DECREF(capsule);
    return true;
}

bool fal_py_clearly_channels_last(const fal_tensor *tensor, int axes)
{
    const int channel = tensor->rank - axes - 1;
    if (channel < 0 || tensor->shape[channel] < 2 || tensor->strides[channel] == 0)
        return false;
    bool positions = false;
    for (int axis = channel + 1; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] < 2)
            continue;
        if (llabs(tensor->strides[axis]) <= llabs(tensor->strides[channel]))
            return false;
        positions = true;
    }
    return positions;
}

PyObject *fal_py_integers(const int64_t *values, int count)
{
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *item = PyLong_FromLongLong(values[i]);
        if (!item || PyTuple_SetItem(tuple, i, item) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

bool fal_py_append(PyObject *list, PyObject *item)
{
    const bool appended = item && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return appended;
}

/* ---- What all protocols share ---------------------------------------------------------------- */

static bool set_type(Name name, View *view, fal_type type)
{
    view->tensor.type = type;
    if (type)
        return true;
    PyObject *dtype = PyObject_GetAttr(view->array, fal_py_names[NAME_dtype]);
    if (dtype)
        PyErr_Format(PyExc_TypeError,
                     "%U has the type %S; convert it to float64, float32, float16 or bfloat16",
                     fal_py_names[name], dtype);
    Py_XDECREF(dtype);
    return false;
}

static bool set_rank(Name name, View *view, Py_ssize_t rank)
{
    if (rank > FAL_MAX_RANK)
        return REFUSE(PyExc_ValueError, "%U has rank %zd; Faltung's arrays have at most %d",
                      fal_py_names[name], rank, FAL_MAX_AXES + 2);
    view->tensor.rank = (int)rank;
    return true;
}

/* Turns strides in bytes into strides in elements. */
static bool divide_strides(Name name, fal_tensor *tensor)
{
    const int64_t size = (int64_t)fal_type_size(tensor->type);
    bool empty = false;
    bool aligned = (uintptr_t)tensor->data % size == 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        empty |= tensor->shape[axis] == 0;
        aligned &= tensor->shape[axis] == 1 || tensor->strides[axis] % size == 0;
        tensor->strides[axis] /= size;
    }
    if (empty)
        tensor->data = NULL;
    return aligned || empty ||
           REFUSE(PyExc_ValueError,
                  "%U is misaligned: its address and strides must be multiples of %d bytes, as "
                  "those of a copy are",
                  fal_py_names[name], (int)size);
}

/* ---- The protocols --------------------------------------------------------------------------- */

static fal_type dlpack_type(const DLTensor *source)
{
    if (source->dtype.lanes != 1)
        return 0;
    const int bits = source->dtype.bits;
    if (source->dtype.code == kDLFloat)
        return bits == 64 ? FAL_FLOAT64 : bits == 32 ? FAL_FLOAT32 : bits == 16 ? FAL_FLOAT16 : 0;
    return source->dtype.code == kDLBfloat && bits == 16 ? FAL_BFLOAT16 : 0;
}

static bool from_dlpack(Name name, const DLTensor *source, View *view)
{
    if (!set_type(name, view, dlpack_type(source)) || !set_rank(name, view, source->ndim))
        return false;
    fal_tensor *tensor = &view->tensor;
    view->device = source->device;
    tensor->data = source->data ? (char *)source->data + source->byte_offset : NULL;
    for (int axis = 0; axis < tensor->rank; axis++) {
        tensor->shape[axis] = source->shape[axis];
        tensor->strides[axis] = source->strides ? source->strides[axis] : 0;
    }
    return source->strides || fal_py_check(fal_tensor_dense(tensor, NULL));
}

static bool from_exchange(Name name, const DLPackExchangeAPI *exchange, View *view)
{
    DLTensor source;
    if (exchange->dltensor_from_py_object_no_sync(view->array, &source) == 0)
        return from_dlpack(name, &source, view);
    return REFUSE(PyExc_TypeError,
                  "%U must be a dense array of float64, float32, float16 or bfloat16 with memory "
                  "of its own",
                  fal_py_names[name]);
}

/* Buffers have no format for bfloat16, so a Framework exports it as uint16. */
static bool from_buffer(Name name, View *view)
{
    Py_buffer *buffer = &view->buffer;
    if (PyObject_GetBuffer(view->exported, buffer, PyBUF_RECORDS_RO) < 0)
        return false;
    static const char formats[] = "dfeH"; /* in the order of fal_type */
    const char *format = strpbrk(buffer->format, formats);
    const fal_type type = format ? FAL_FLOAT64 + (strchr(formats, *format) - formats) : 0;
    if (!set_type(name, view, type) || !set_rank(name, view, buffer->ndim))
        return false;
    view->read_only = buffer->readonly;
    view->tensor.data = buffer->buf;
    for (int axis = 0; axis < buffer->ndim; axis++) {
        view->tensor.shape[axis] = buffer->shape[axis];
        view->tensor.strides[axis] = buffer->strides[axis];
    }
    return divide_strides(name, &view->tensor);
}

/* (address, name of the type, shape, strides in bytes) */
static bool from_description(Name name, View *view)
{
    unsigned long long address = 0;
    const char *type_name = NULL;
    PyObject *shape = NULL;
    PyObject *strides = NULL;
    if (!PyArg_ParseTuple(view->exported, "KsO!O!", &address, &type_name, &PyTuple_Type, &shape,
                          &PyTuple_Type, &strides))
        return false;
    fal_type type = FAL_BFLOAT16;
    while (type && strcmp(type_name, fal_py_type_name(type)) != 0)
        type--;
    if (!set_type(name, view, type) || !set_rank(name, view, PyTuple_Size(shape)))
        return false;
    view->tensor.data = (void *)(uintptr_t)address;
    for (int axis = 0; axis < view->tensor.rank; axis++) {
        view->tensor.shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
        view->tensor.strides[axis] = PyLong_AsLongLong(PyTuple_GetItem(strides, axis));
    }
    return !PyErr_Occurred() && divide_strides(name, &view->tensor);
}

/* ---- Views ----------------------------------------------------------------------------------- */

bool fal_py_view_open(const Framework *framework, Name name, PyObject *array, View *view)
{
    view->array = Py_NewRef(array);
    if (framework->exchange)
        return from_exchange(name, framework->exchange, view);
    view->exported = PyObject_CallMethodObjArgs(framework->object, fal_py_names[NAME_export],
                                                fal_py_names[name], array, NULL);
    if (!view->exported)
        return false;
    /* A capsule that keeps its name frees its tensor when it is dropped. */
    if (PyCapsule_CheckExact(view->exported)) {
        const DLManagedTensor *source = PyCapsule_GetPointer(view->exported, "dltensor");
        return source && from_dlpack(name, &source->dl_tensor, view);
    }
    return PyTuple_CheckExact(view->exported) ? from_description(name, view)
                                              : from_buffer(name, view);
}

bool fal_py_view_new(const Framework *framework, const View *like, const fal_tensor *wanted,
                     View *view)
{
    PyObject *shape = fal_py_integers(wanted->shape, wanted->rank);
    PyObject *strides = shape ? fal_py_integers(wanted->strides, wanted->rank) : NULL;
    PyObject *type = strides ? PyUnicode_FromString(fal_py_type_name(wanted->type)) : NULL;
    PyObject *array = type ? PyObject_CallMethodObjArgs(framework->object, fal_py_names[NAME_empty],
                                                        like->array, shape, strides, type, NULL)
                           : NULL;
    const bool opened = array && fal_py_view_open(framework, NAME_out, array, view);
    Py_XDECREF(array);
    Py_XDECREF(type);
    Py_XDECREF(strides);
    Py_XDECREF(shape);
    return opened;
}

void fal_py_view_close(View *view)
{
    if (view->buffer.obj)
        PyBuffer_Release(&view->buffer);
    Py_CLEAR(view->exported);
    Py_CLEAR(view->array);
}
