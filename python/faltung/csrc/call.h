/* One call: its operands, its layer or norm, and the descriptions of its results.
 *
 * A call arrives as the dict of a public function's arguments, with the Framework
 * (faltung/_frameworks) of its arrays. Python has seen to it that all are of that one kind and on
 * the context's device. */
#ifndef FAL_PYTHON_CALL_H
#define FAL_PYTHON_CALL_H

#include "workspace.h"

typedef enum {
    CONV,
    CONV_TRANSPOSE,
    CONV_INPUT_GRAD,
    CONV_WEIGHT_GRAD,
    BIAS_GRAD,
    GEMM,
    GEMV,
    GER,
    NORM,
    NORM_GRAD,
    CHANNEL_MOMENTS,
} Operation;

/* It points into itself, so it must not move. */
typedef struct {
    Framework framework;
    View views[ROLE_COUNT];
    View *first;
    View *result; /* only described unless the caller gave `out`; NULL in NORM_GRAD, with several */
    fal_conv conv;
    fal_norm norm;
    fal_input_norm input_norm;
    fal_norm_grads grads;
    fal_options options;
    fal_request request;
    Workspace workspace;
} Call;

/* Reads the options. A call must be closed even if this failed. `arguments` must outlive it. */
bool fal_py_call_start(Call *call, PyObject *arguments, PyObject *framework);
void fal_py_call_close(Call *call);

typedef enum { REQUIRED, READ, WRITTEN } Use; /* of an array; only the first must be given */

/* Views the argument of this name in the call's role. */
bool fal_py_open_operand(Call *call, PyObject *arguments, Role role, Name name, Use use);

/* Refuses an `out` that lacks the type, or the shape if there is a rank, that is `asked`. */
bool fal_py_check_out(const fal_tensor *out, const fal_tensor *asked, Name shape_name);

/* Points the request and its options at the views that are there. */
void fal_py_make_request(Call *call, fal_pass pass);

#endif
