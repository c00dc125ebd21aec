#include "run.h"

static void ignore_candidate(void *user, const fal_candidate *candidate)
{
    (void)user, (void)candidate;
}

static bool allocate_result(Call *call, View *result, fal_context *context)
{
    if (fal_py_view_new(&call->framework, call->first, &result->tensor, result))
        return true;
    /* A wrong shape or type is the better thing to report, if that is the cause. */
    call->options.tune = 0;
    call->options.allocator = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const fal_status status = fal_explain(context, &call->request, ignore_candidate, NULL);
    PyEval_RestoreThread(thread);
    fal_py_check(status);
    return false;
}

static bool read_stream(const Call *call, PyObject *given, fal_stream *stream)
{
    const DLPackExchangeAPI *exchange = call->framework.exchange;
    const DLDevice device = call->first->device;
    if (given == Py_None && exchange)
        return device.device_type == kDLCPU ||
               exchange->current_work_stream(device.device_type, device.device_id, stream) == 0;
    PyObject *handle =
        given != Py_None
            ? Py_NewRef(given)
            : PyObject_CallMethodObjArgs(call->framework.object, fal_py_names[NAME_current_stream],
                                         call->first->array, NULL);
    if (!handle)
        return false;
    *stream = PyLong_AsVoidPtr(handle);
    Py_DECREF(handle);
    return *stream || !PyErr_Occurred();
}

bool fal_py_call_lend(Call *call, fal_context *context, PyObject *stream)
{
    call->options.allocator = &call->workspace.allocator;
    return read_stream(call, stream, &call->options.stream) &&
           fal_py_workspace_open(&call->workspace, &call->framework, call->first, context);
}

fal_status fal_py_compute(fal_context *context, const fal_request *request)
{
    switch (request->pass) {
    case FAL_FORWARD:
        return fal_conv_forward(context, request->conv, request->input, request->weight,
                                request->bias, request->output, request->options);
    case FAL_INPUT_GRAD:
        return fal_conv_input_grad(context, request->conv, request->output, request->weight,
                                   request->input, request->options);
    case FAL_WEIGHT_GRAD:
        return fal_conv_weight_grad(context, request->conv, request->input, request->output,
                                    request->weight, request->options);
    case FAL_GEMM:
        return fal_gemm(context, request->input, request->weight, request->output,
                        request->options);
    case FAL_GEMV:
        return fal_gemv(context, request->input, request->weight, request->output,
                        request->options);
    case FAL_GER:
        return fal_ger(context, request->input, request->weight, request->output, request->options);
    case FAL_NORM_FORWARD:
        return fal_norm_forward(context, request->norm, request->input, request->weight,
                                request->bias, request->output, request->options);
    case FAL_NORM_BACKWARD:
        return fal_norm_backward(context, request->norm, request->input, request->weight,
                                 request->bias, request->output, request->grads, request->options);
    case FAL_MOMENTS:
        return fal_moments(context, request->input, request->output, request->options);
    default:
        return fal_bias_grad(context, request->output, request->bias, request->options);
    }
}

/* A new tuple, with None for those that were not computed. */
static PyObject *collect_grads(const Call *call)
{
    PyObject *tuple = PyTuple_New(ROLE_COUNT - GRAD_OF_INPUT);
    for (Role role = GRAD_OF_INPUT; tuple && role < ROLE_COUNT; role++) {
        PyObject *array = call->views[role].array;
        PyTuple_SetItem(tuple, role - GRAD_OF_INPUT, Py_NewRef(array ? array : Py_None));
    }
    return tuple;
}

PyObject *fal_py_call_run(Call *call, fal_context *context, PyObject *stream)
{
    if (!fal_py_call_lend(call, context, stream))
        return NULL;
    for (View *view = call->views; view < call->views + ROLE_COUNT; view++)
        if (view->is_result && !view->array && !allocate_result(call, view, context))
            return NULL;

    PyThreadState *thread = PyEval_SaveThread();
    fal_status status = fal_py_compute(context, &call->request);
    if (status == FAL_OK && call->workspace.waits)
        status = fal_stream_synchronize(context, call->options.stream);
    PyEval_RestoreThread(thread);

    if (!fal_py_workspace_close(&call->workspace) || !fal_py_check(status))
        return NULL;
    return call->result ? Py_NewRef(call->result->array) : collect_grads(call);
}
