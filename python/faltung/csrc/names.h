/* The strings that calls look up: arguments, and then the attributes of a Framework. */
#ifndef FAL_PYTHON_NAMES_H
#define FAL_PYTHON_NAMES_H

#include "errors.h"

/* clang-format off */
#define NAMES(X)                                                                                   \
    X(x) X(w) X(dy) X(bias) X(addend) X(out) X(input_shape) X(weight_shape) X(dtype)               \
    X(stride) X(padding) X(output_padding) X(dilation) X(groups) X(padding_mode) X(transposed)     \
    X(flip) X(activation) X(negative_slope) X(alpha) X(beta) X(algorithm) X(precision)             \
    X(workspace_limit) X(tune) X(fast_transforms) X(deterministic)                                 \
    X(a) X(b) X(y) X(batched) X(upsample) X(padding_value) X(skip_zero_taps) X(scale)              \
    X(activation_weight) X(moments) X(kind) X(weight) X(epsilon) X(momentum) X(frozen)             \
    X(statistics) X(running_mean) X(running_variance) X(input_grad) X(addend_grad) X(weight_grad)  \
    X(bias_grad) X(activation_weight_grad) X(across_batch) X(input_moments) X(input_weight)        \
    X(input_bias) X(input_groups) X(input_epsilon) X(input_activation) X(input_negative_slope)     \
    X(exchange) X(export) X(empty) X(current_stream) X(waits) X(allocates)
/* clang-format on */

#define DECLARE_NAME(name) NAME_##name,
typedef enum { NAME_NONE, NAMES(DECLARE_NAME) NAME_COUNT } Name;
#undef DECLARE_NAME

extern PyObject *fal_py_names[NAME_COUNT]; /* interned */

bool fal_py_intern_names(void);

#endif
