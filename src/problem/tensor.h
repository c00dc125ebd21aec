/* Checks and descriptions of the caller's tensors. */
#ifndef FAL_PROBLEM_TENSOR_H
#define FAL_PROBLEM_TENSOR_H

#include "faltung.h"

/* No size, padded size or span of bytes exceeds this, so that sums of a few fit an int64_t. */
#define MAX_EXTENT (INT64_C(1) << 60)

/* A tensor, and what its caller knows it as. */
typedef struct {
    const char *name;
    const fal_tensor *tensor;
} Named;

/* Such as "float32", for a known type. */
const char *fal_type_name(fal_type type);

/* Refuses NULL, an unknown type, a rank or size that no tensor has, and extents that overflow. */
fal_status fal_tensor_check(Named named);

/* Refuses a type other than the model's. With `may_widen`, float32 may stand beside a 16-bit type.
 */
fal_status fal_tensor_check_type(Named named, Named model, bool may_widen);

/* Refuse a shape other than the model's, and a type or shape. */
fal_status fal_tensor_check_shape(Named named, Named model);
fal_status fal_tensor_check_like(Named named, Named model);

/* The functions below take checked tensors. */
int64_t fal_tensor_elements(const fal_tensor *tensor);
bool fal_tensor_same_shape(const fal_tensor *a, const fal_tensor *b);

/* Whether the strides leave no doubt that the channels lie inside the spatial axes after them. */
bool fal_tensor_is_channels_last(const fal_tensor *tensor, int channel_axis);

/* Sets dense strides in the axes' order, but with `innermost` last unless that is -1. */
void fal_dense_strides(int rank, const int64_t *shape, int innermost, int64_t *strides);

/* Such as "(2, 3, 5)". A result's text lasts until the end of the expression that asked for it. */
typedef struct {
    char text[FAL_MAX_RANK * 22 + 2];
} Tuple;

Tuple fal_tuple(const int64_t *values, int count);

#define SHAPE_TEXT(tensor) (fal_tuple((tensor)->shape, (tensor)->rank).text)
#define STRIDES_TEXT(tensor) (fal_tuple((tensor)->strides, (tensor)->rank).text)

#endif
