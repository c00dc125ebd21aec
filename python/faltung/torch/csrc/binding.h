/* faltung.torch._binding: one pass of a convolution or a norm, in one call from Python.
 *
 * It needs none of PyTorch's headers or symbols. Tensors, streams and workspace come through the
 * DLPack exchange table of torch.Tensor. Functions that return bool have raised an exception when
 * they give false, unless they say otherwise.
 */
#ifndef FAL_TORCH_BINDING_H
#define FAL_TORCH_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "faltung.h"

#include <dlpack/dlpack.h>

/* ---- Refusals (module.c) --------------------------------------------------------------------- */

/* Raises RefusedError, which leaves the call to PyTorch, and gives false. */
bool fal_torch_refuse(const char *reason);

/* The same for a failure of the library. */
bool fal_torch_check(fal_status status);

/* ---- Tensors and memory (tensors.c) ---------------------------------------------------------- */

bool fal_torch_import(void);

/* Whether the object is an ordinary, non-empty tensor whose values lie in its memory, of a type and
 * on a kind of device that the library has. If so, it is viewed. It never raises. */
bool fal_torch_is_plain(PyObject *object, fal_tensor *tensor, DLDevice *device);

bool fal_torch_view(PyObject *object, fal_tensor *tensor, DLDevice *device);

/* Refuses a tensor that is not on that device. */
bool fal_torch_view_on(DLDevice device, PyObject *object, fal_tensor *tensor);

/* Refuses all but an ordinary int64 scalar on that device. None gives NULL. */
bool fal_torch_view_count(DLDevice device, PyObject *object, int64_t **count);

/* A new tensor as `tensor` describes it, which then becomes its view. It comes from
 * function(shape, strides, dtype). */
PyObject *fal_torch_empty(PyObject *function, DLDevice where, fal_tensor *tensor);

bool fal_torch_stream(DLDevice device, fal_stream *stream);

/* PyTorch's allocator, for one call. It works without the GIL, and must not move. */
typedef struct {
    fal_allocator allocator;
    DLDevice device;
    struct Block *blocks;
} Workspace;

void fal_torch_workspace(DLDevice device, Workspace *workspace);

/* ---- Settings (module.c) --------------------------------------------------------------------- */

/* Sets the options that PyTorch's settings decide, and gives the context, or NULL. */
fal_context *fal_torch_prepare(PyObject *settings, DLDevice device, Workspace *workspace,
                               fal_options *options);

/* ---- Norms (norm.c) -------------------------------------------------------------------------- */

PyObject *fal_torch_norm(PyObject *module, PyObject *const *args, Py_ssize_t count);

/* ---- Layers (layer.c) ------------------------------------------------------------------------ */

/* What a Layer (_layer.py) holds. */
typedef struct {
    fal_conv conv;
    bool channels_last;
    bool allow_tf32;
    bool fast_transforms;
} Layer;

bool fal_torch_read_layer(PyObject *tuple, PyObject *upsample, int axes, Layer *layer);

/* Reads a kind of norm, or None. */
bool fal_torch_read_kind(PyObject *name, fal_norm_kind *kind);

/* Reads an activation, or None, and its slope. */
bool fal_torch_read_activation(PyObject *name, PyObject *slope, fal_activation *activation,
                               double *negative_slope);

/* Reads the shape of a gradient. */
bool fal_torch_read_shape(PyObject *sizes, int rank, fal_tensor *tensor);

/* ---- Fusions (fusion.c) ---------------------------------------------------------------------- */

enum { FUSED_TENSORS = 8 };

/* What a Fusion (_layer.py) holds and the options do not. They point into it. */
typedef struct {
    fal_tensor tensors[FUSED_TENSORS];
    fal_input_norm input_norm;
    const fal_tensor *shift;
    PyObject *out, *upsample; /* or None */
} Fusion;

/* The tuple may be None. */
bool fal_torch_read_fusion(PyObject *tuple, DLDevice device, Fusion *fusion, fal_options *options);

#endif
