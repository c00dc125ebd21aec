/* faltung._C, which _C.pyi declares: it reads a Python call into the library's structs and makes
 * it.
 *
 * The GIL is released around whatever may take one of the library's locks, because a thread that
 * holds one may be waiting for the GIL in a framework's allocator.
 */
#include "bound.h"
#include "contexts.h"
#include "filters.h"
#include "norm.h"
#include "product.h"
#include "run.h"

/* ---- Calls ----------------------------------------------------------------------------------- */

/* The call must be closed even if this fails. */
static bool open_call(Call *call, PyObject *number, PyObject *arguments, PyObject *framework)
{
    if (!fal_py_call_start(call, arguments, framework))
        return false;
    const long operation = PyLong_AsLong(number);
    if (operation < CONV || operation > CHANNEL_MOMENTS)
        return REFUSE(PyExc_TypeError, "the operation must be one of this module's constants");
    return operation < NORM ? fal_py_open_product(call, operation, arguments)
                            : fal_py_open_norm(call, operation, arguments);
}

/* (context, operation, arguments, framework, stream) */
static PyObject *run(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    (void)module;
    if (count != 5)
        return PyErr_Format(PyExc_TypeError, "run takes 5 arguments");
    fal_context *context = fal_py_context(args[0]);
    if (!context)
        return NULL;
    Call call;
    PyObject *result = NULL;
    if (open_call(&call, args[1], args[2], args[3]))
        result = fal_py_call_run(&call, context, args[4]);
    fal_py_call_close(&call);
    return result;
}

/* (operation, arguments, framework), for a plan. Tuning takes the framework's memory if it has any.
 */
static bool open_tuple(Call *call, fal_context *context, PyObject *tuple)
{
    PyObject *operation = NULL;
    PyObject *arguments = NULL;
    PyObject *framework = NULL;
    if (!PyArg_ParseTuple(tuple, "OOO", &operation, &arguments, &framework) ||
        !open_call(call, operation, arguments, framework))
        return false;
    PyObject *allocates = PyObject_GetAttr(framework, fal_py_names[NAME_allocates]);
    const bool opened =
        allocates && (allocates != Py_True || fal_py_call_lend(call, context, Py_None));
    Py_XDECREF(allocates);
    return opened;
}

static void collect_candidate(void *list, const fal_candidate *candidate)
{
    const PyGILState_STATE state = PyGILState_Ensure();
    if (!PyErr_Occurred())
        fal_py_append(
            list, Py_BuildValue("zzzdKdzd", candidate->algorithm, candidate->declined,
                                candidate->declined ? "" : candidate->config, candidate->estimate,
                                (unsigned long long)candidate->workspace, candidate->measured,
                                candidate->source, candidate->fast_transforms_gain));
    PyGILState_Release(state);
}

static PyObject *explain(PyObject *module, PyObject *args)
{
    (void)module;
    PyObject *capsule = NULL;
    PyObject *tuple = NULL;
    fal_context *context = NULL;
    if (!PyArg_ParseTuple(args, "OO!", &capsule, &PyTuple_Type, &tuple) ||
        !(context = fal_py_context(capsule)))
        return NULL;
    Call call = {0};
    PyObject *candidates = open_tuple(&call, context, tuple) ? PyList_New(0) : NULL;
    if (candidates) {
        PyThreadState *thread = PyEval_SaveThread();
        const fal_status status =
            fal_explain(context, &call.request, collect_candidate, candidates);
        PyEval_RestoreThread(thread);
        if (!fal_py_workspace_close(&call.workspace) || PyErr_Occurred() || !fal_py_check(status))
            Py_CLEAR(candidates);
    }
    fal_py_call_close(&call);
    return candidates;
}

static PyObject *guess(PyObject *module, PyObject *args)
{
    (void)module;
    PyObject *capsule = NULL;
    PyObject *tuple = NULL;
    fal_context *context = NULL;
    if (!PyArg_ParseTuple(args, "OO!", &capsule, &PyTuple_Type, &tuple) ||
        !(context = fal_py_context(capsule)))
        return NULL;
    Call call = {0};
    bool queued = open_tuple(&call, context, tuple);
    if (queued) {
        PyThreadState *thread = PyEval_SaveThread();
        const fal_status status = fal_prefetch_guess(context, &call.request);
        PyEval_RestoreThread(thread);
        queued = fal_py_workspace_close(&call.workspace) && fal_py_check(status);
    }
    fal_py_call_close(&call);
    return queued ? Py_NewRef(Py_None) : NULL;
}

/* The plans are dropped at once; their kernels and tuning results stay. */
static bool compile_plans(fal_context *context, Call *calls, size_t count)
{
    const fal_request **requests = (const fal_request **)PyMem_Calloc(count, sizeof(void *));
    fal_plan **plans = (fal_plan **)PyMem_Calloc(count, sizeof(void *));
    bool compiled = false;
    if (requests && plans) {
        for (size_t i = 0; i < count; i++)
            requests[i] = &calls[i].request;
        PyThreadState *thread = PyEval_SaveThread();
        const fal_status status = fal_plan_create_many(context, count, requests, plans);
        for (size_t i = 0; status == FAL_OK && i < count; i++)
            fal_plan_destroy(plans[i]);
        PyEval_RestoreThread(thread);
        compiled = fal_py_check(status);
        for (size_t i = 0; i < count; i++)
            compiled = fal_py_workspace_close(&calls[i].workspace) && compiled;
    } else {
        PyErr_NoMemory();
    }
    PyMem_Free((void *)plans);
    PyMem_Free((void *)requests);
    return compiled;
}

static PyObject *prepare(PyObject *module, PyObject *args)
{
    (void)module;
    PyObject *capsule = NULL;
    PyObject *tuples = NULL;
    fal_context *context = NULL;
    if (!PyArg_ParseTuple(args, "OO!", &capsule, &PyTuple_Type, &tuples) ||
        !(context = fal_py_context(capsule)))
        return NULL;
    const Py_ssize_t count = PyTuple_Size(tuples);
    Call *calls = PyMem_Calloc(count, sizeof *calls);
    if (!calls)
        return PyErr_NoMemory();
    Py_ssize_t opened = 0;
    while (opened < count && open_tuple(&calls[opened], context, PyTuple_GetItem(tuples, opened)))
        opened++;
    const bool compiled = opened == count && compile_plans(context, calls, count);
    for (Py_ssize_t i = 0; i < count; i++)
        fal_py_call_close(&calls[i]);
    PyMem_Free(calls);
    return compiled ? Py_NewRef(Py_None) : NULL;
}

/* ---- The module ------------------------------------------------------------------------------ */

static PyMethodDef functions[] = {
    {"run", (PyCFunction)(void (*)(void))run, METH_FASTCALL, NULL},
    {"explain", explain, METH_VARARGS, NULL},
    {"guess", guess, METH_VARARGS, NULL},
    {"prepare", prepare, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static bool add_constants(PyObject *module)
{
    return PyModule_AddStringConstant(module, "VERSION", fal_version()) == 0 &&
           PyModule_AddIntMacro(module, CONV) == 0 &&
           PyModule_AddIntMacro(module, CONV_TRANSPOSE) == 0 &&
           PyModule_AddIntMacro(module, CONV_INPUT_GRAD) == 0 &&
           PyModule_AddIntMacro(module, CONV_WEIGHT_GRAD) == 0 &&
           PyModule_AddIntMacro(module, BIAS_GRAD) == 0 &&
           PyModule_AddIntMacro(module, GEMM) == 0 && PyModule_AddIntMacro(module, GEMV) == 0 &&
           PyModule_AddIntMacro(module, GER) == 0 && PyModule_AddIntMacro(module, NORM) == 0 &&
           PyModule_AddIntMacro(module, NORM_GRAD) == 0 &&
           PyModule_AddIntMacro(module, CHANNEL_MOMENTS) == 0;
}

PyMODINIT_FUNC PyInit__C(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "faltung._C", .m_size = -1,
                                     .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && !(fal_py_intern_names() && fal_py_add_errors(module) && add_constants(module) &&
                    PyModule_AddFunctions(module, fal_py_context_functions) == 0 &&
                    PyModule_AddFunctions(module, fal_py_bound_functions) == 0 &&
                    PyModule_AddFunctions(module, fal_py_filter_functions) == 0 &&
                    PyModule_AddFunctions(module, fal_py_cache_functions) == 0))
        Py_CLEAR(module);
    return module;
}
