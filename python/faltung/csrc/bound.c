#include "bound.h"

#include "contexts.h"
#include "product.h"
#include "run.h"

#include <stdlib.h>

static const char bound_capsule[] = "faltung.bound";

enum { OPERANDS = 3 }; /* the input, the other factor and the result */

typedef struct {
    fal_tensor tensor;
    Py_ssize_t origin, bytes; /* the place of index 0 in the buffer, and the buffer's length */
} Slot;

typedef struct {
    fal_pass pass;
    fal_conv conv;
    fal_options options;
    Slot slots[OPERANDS];
} Bound;

static Slot slot_of(const fal_tensor *tensor)
{
    const Py_ssize_t size = (Py_ssize_t)fal_type_size(tensor->type);
    Slot slot = {*tensor, 0, size};
    for (int axis = 0; axis < tensor->rank; axis++) {
        const int64_t to_last = (tensor->shape[axis] - 1) * tensor->strides[axis] * size;
        slot.origin -= to_last < 0 ? to_last : 0;
        slot.bytes += llabs(to_last);
    }
    return slot;
}

static void drop_bound(PyObject *capsule)
{
    PyMem_Free(PyCapsule_GetPointer(capsule, bound_capsule));
}

static PyObject *new_bound(const Call *call)
{
    Bound *bound = PyMem_Malloc(sizeof *bound);
    if (!bound)
        return PyErr_NoMemory();
    const Role factor = call->request.pass == FAL_FORWARD ? WEIGHT : OUTPUT;
    *bound = (Bound){call->request.pass,
                     call->conv,
                     call->options,
                     {slot_of(&call->views[INPUT].tensor), slot_of(&call->views[factor].tensor),
                      slot_of(&call->result->tensor)}};
    PyObject *capsule = PyCapsule_New(bound, bound_capsule, drop_bound);
    if (!capsule)
        PyMem_Free(bound);
    return capsule;
}

/* (CONV or CONV_WEIGHT_GRAD, arguments, framework). The arguments have sketches of the three
 * operands, and no other array and no algorithm. */
static PyObject *bind(PyObject *module, PyObject *args)
{
    (void)module;
    int operation = 0;
    PyObject *arguments = NULL;
    PyObject *framework = NULL;
    if (!PyArg_ParseTuple(args, "iOO", &operation, &arguments, &framework))
        return NULL;
    Call call;
    const bool opened =
        fal_py_call_start(&call, arguments, framework) &&
        fal_py_open_product(&call, operation == CONV ? CONV : CONV_WEIGHT_GRAD, arguments);
    PyObject *capsule = opened ? new_bound(&call) : NULL;
    fal_py_call_close(&call);
    return capsule;
}

/* A buffer fits if it is aligned, and either dense or one broadcast element. */
static bool fits(const Py_buffer *buffer, const Slot *slot)
{
    const size_t size = fal_type_size(slot->tensor.type);
    if ((size_t)buffer->itemsize != size || (uintptr_t)buffer->buf % size != 0)
        return false;
    if (buffer->ndim == 1 && buffer->strides[0] == 0)
        return buffer->len > 0 && slot->bytes == buffer->itemsize;
    return buffer->len == slot->bytes && PyBuffer_IsContiguous(buffer, 'C');
}

static bool compute(const Bound *bound, fal_context *context, const Py_buffer buffers[OPERANDS])
{
    fal_tensor tensors[OPERANDS];
    for (int i = 0; i < OPERANDS; i++) {
        tensors[i] = bound->slots[i].tensor;
        tensors[i].data = (char *)buffers[i].buf + bound->slots[i].origin;
    }
    const bool forward = bound->pass == FAL_FORWARD;
    const fal_request request = {
        .pass = bound->pass,
        .conv = &bound->conv,
        .input = &tensors[0],
        .weight = &tensors[forward ? 1 : 2],
        .output = &tensors[forward ? 2 : 1],
        .options = &bound->options,
    };
    PyThreadState *thread = PyEval_SaveThread();
    const fal_status status = fal_py_compute(context, &request);
    PyEval_RestoreThread(thread);
    return fal_py_check(status);
}

/* (bound, context, x, w, out). Gives False, and does nothing, unless all three arrays fit. Their
 * types are the caller's to check. */
static PyObject *run_bound(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    (void)module;
    if (count != 2 + OPERANDS)
        return PyErr_Format(PyExc_TypeError, "run_bound takes 5 arguments");
    const Bound *bound = PyCapsule_GetPointer(args[0], bound_capsule);
    fal_context *context = bound ? fal_py_context(args[1]) : NULL;
    if (!context)
        return NULL;
    Py_buffer buffers[OPERANDS];
    int opened = 0;
    bool fit = true;
    for (; opened < OPERANDS; opened++) {
        const int flags = opened == OPERANDS - 1 ? PyBUF_STRIDED : PyBUF_STRIDED_RO;
        if (PyObject_GetBuffer(args[2 + opened], &buffers[opened], flags) < 0)
            break;
        fit &= fits(&buffers[opened], &bound->slots[opened]);
    }
    const bool succeeded = opened == OPERANDS && (!fit || compute(bound, context, buffers));
    while (opened > 0)
        PyBuffer_Release(&buffers[--opened]);
    return succeeded ? PyBool_FromLong(fit) : NULL;
}

PyMethodDef fal_py_bound_functions[] = {
    {"bind", bind, METH_VARARGS, NULL},
    {"run_bound", (PyCFunction)(void (*)(void))run_bound, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};
