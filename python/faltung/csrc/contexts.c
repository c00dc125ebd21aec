#include "contexts.h"

#include "arrays.h"

static const char context_capsule[] = "fal_context";

fal_context *fal_py_context(PyObject *capsule)
{
    return PyCapsule_GetPointer(capsule, context_capsule);
}

/* The capsule has no destructor: at exit, other threads and the GPU may still be at work. */
static PyObject *new_context(const char *device, fal_context_options options)
{
    if (!*options.library_path)
        options.library_path = NULL;
    fal_context *context = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const fal_status status = fal_context_create(device, &options, &context);
    PyEval_RestoreThread(thread);
    if (!fal_py_check(status))
        return NULL;
    PyObject *capsule = PyCapsule_New(context, context_capsule, NULL);
    if (!capsule)
        fal_context_destroy(context);
    return capsule;
}

static PyObject *open_context(PyObject *module, PyObject *args)
{
    (void)module;
    const char *device = NULL;
    fal_context_options options = FAL_CONTEXT_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "sy", &device, &options.library_path))
        return NULL;
    return new_context(device, options);
}

static PyObject *open_on_torch_threads(PyObject *module, PyObject *args)
{
    (void)module;
    fal_context_options options = FAL_CONTEXT_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "y", &options.library_path))
        return NULL;
    return fal_py_borrow_torch_threads(&options) ? new_context("cpu", options) : Py_NewRef(Py_None);
}

static PyObject *close_context(PyObject *module, PyObject *capsule)
{
    (void)module;
    fal_context *context = fal_py_context(capsule);
    if (!context || PyCapsule_SetName(capsule, "closed") < 0)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    fal_context_destroy(context);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

static PyObject *device(PyObject *module, PyObject *capsule)
{
    (void)module;
    const fal_context *context = fal_py_context(capsule);
    return context ? PyUnicode_FromString(fal_context_device(context)) : NULL;
}

static PyObject *info(PyObject *module, PyObject *capsule)
{
    (void)module;
    const fal_context *context = fal_py_context(capsule);
    if (!context)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const char *text = fal_context_info(context);
    PyEval_RestoreThread(thread);
    return PyUnicode_DecodeFSDefault(text);
}

static PyObject *algorithms(PyObject *module, PyObject *capsule)
{
    (void)module;
    const fal_context *context = fal_py_context(capsule);
    PyObject *names = context ? PyList_New(0) : NULL;
    for (int i = 0; names && fal_context_algorithm(context, i); i++) {
        if (!fal_py_append(names, PyUnicode_FromString(fal_context_algorithm(context, i))))
            Py_CLEAR(names);
    }
    return names;
}

static PyObject *set_threads(PyObject *module, PyObject *args)
{
    (void)module;
    PyObject *capsule = NULL;
    int count = 0;
    fal_context *context = NULL;
    if (!PyArg_ParseTuple(args, "Oi", &capsule, &count) || !(context = fal_py_context(capsule)))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const fal_status status = fal_context_set_threads(context, count);
    PyEval_RestoreThread(thread);
    return fal_py_check(status) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *threads(PyObject *module, PyObject *capsule)
{
    (void)module;
    const fal_context *context = fal_py_context(capsule);
    if (!context)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const int count = fal_context_threads(context);
    PyEval_RestoreThread(thread);
    return PyLong_FromLong(count);
}

static PyObject *without_gil(void (*function)(void))
{
    PyThreadState *thread = PyEval_SaveThread();
    function();
    PyEval_RestoreThread(thread);
    return Py_NewRef(Py_None);
}

static PyObject *prefetch_wait(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    return without_gil(fal_prefetch_wait);
}

static PyObject *prefetch_cancel(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    return without_gil(fal_prefetch_cancel);
}

static PyObject *drop_guesses(PyObject *module, PyObject *capsule)
{
    (void)module;
    fal_context *context = fal_py_context(capsule);
    if (!context)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    fal_prefetch_drop_guesses(context);
    PyEval_RestoreThread(thread);
    return Py_NewRef(Py_None);
}

PyMethodDef fal_py_context_functions[] = {
    {"open", open_context, METH_VARARGS, NULL},
    {"open_on_torch_threads", open_on_torch_threads, METH_VARARGS, NULL},
    {"close", close_context, METH_O, NULL},
    {"device", device, METH_O, NULL},
    {"info", info, METH_O, NULL},
    {"algorithms", algorithms, METH_O, NULL},
    {"set_threads", set_threads, METH_VARARGS, NULL},
    {"threads", threads, METH_O, NULL},
    {"prefetch_wait", prefetch_wait, METH_NOARGS, NULL},
    {"prefetch_cancel", prefetch_cancel, METH_NOARGS, NULL},
    {"drop_guesses", drop_guesses, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
