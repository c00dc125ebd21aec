#include "problem/tensor.h"

#include "base/integers.h"
#include "problem/arguments.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static const struct {
    const char *name;
    size_t size;
} types[] = {
    [FAL_FLOAT64] = {"float64", 8},
    [FAL_FLOAT32] = {"float32", 4},
    [FAL_FLOAT16] = {"float16", 2},
    [FAL_BFLOAT16] = {"bfloat16", 2},
};

size_t fal_type_size(fal_type type)
{
    return (unsigned)type < COUNT_OF(types) ? types[type].size : 0;
}

const char *fal_type_name(fal_type type)
{
    return types[type].name;
}

Tuple fal_tuple(const int64_t *values, int count)
{
    Tuple tuple = {"("};
    size_t length = 1;
    for (int i = 0; i < count; i++)
        length += (size_t)snprintf(tuple.text + length, sizeof tuple.text - length, "%s%" PRId64,
                                   i > 0 ? ", " : "", values[i]);
    tuple.text[length] = ')';
    return tuple;
}

static fal_status check_shape(Named named)
{
    const fal_tensor *tensor = named.tensor;
    if (!tensor)
        return FAIL(FAL_INVALID_VALUE, "%s is NULL, but must be a tensor", named.name);
    int64_t bytes = (int64_t)fal_type_size(tensor->type);
    if (bytes == 0)
        return FAIL(FAL_INVALID_TYPE,
                    "%s has type %d, but must be float64, float32, float16 or bfloat16", named.name,
                    (int)tensor->type);
    if (tensor->rank < 0 || tensor->rank > FAL_MAX_RANK)
        return FAIL(FAL_INVALID_VALUE, "%s has rank %d, but a rank must be from 0 to %d",
                    named.name, tensor->rank, FAL_MAX_RANK);

    for (int d = 0; d < tensor->rank; d++) {
        if (tensor->shape[d] < 0)
            return FAIL(FAL_INVALID_VALUE, "%s has shape %s, but a size must not be negative",
                        named.name, SHAPE_TEXT(tensor));
        /* Products of an empty tensor's other sizes must not overflow either. */
        if (__builtin_mul_overflow(bytes, max64(tensor->shape[d], 1), &bytes) || bytes > MAX_EXTENT)
            return FAIL(FAL_INVALID_VALUE,
                        "%s has shape %s, whose size overflows; it must be at most 2^60 bytes",
                        named.name, SHAPE_TEXT(tensor));
    }
    return FAL_OK;
}

/* Gives the bytes from the tensor's lowest element to the end of its highest. */
static fal_status measure_span(Named named, int64_t *result)
{
    TRY(check_shape(named));
    const fal_tensor *tensor = named.tensor;
    *result = 0;
    if (fal_tensor_elements(tensor) == 0)
        return FAL_OK;

    const int64_t element = (int64_t)fal_type_size(tensor->type);
    int64_t span = element;
    for (int d = 0; d < tensor->rank; d++) {
        int64_t bytes = 0;
        if (__builtin_mul_overflow(tensor->strides[d], (tensor->shape[d] - 1) * element, &bytes) ||
            bytes < span - MAX_EXTENT || bytes > MAX_EXTENT - span)
            return FAIL(FAL_INVALID_VALUE,
                        "%s has shape %s and strides %s, whose span overflows; it must be at most "
                        "2^60 bytes",
                        named.name, SHAPE_TEXT(tensor), STRIDES_TEXT(tensor));
        span += llabs(bytes);
    }
    *result = span;
    return FAL_OK;
}

fal_status fal_tensor_check(Named named)
{
    int64_t span = 0;
    return measure_span(named, &span);
}

size_t fal_tensor_bytes(const fal_tensor *tensor)
{
    int64_t span = 0;
    return measure_span((Named){"tensor", tensor}, &span) == FAL_OK ? (size_t)span : 0;
}

fal_status fal_tensor_check_type(Named named, Named model, bool may_widen)
{
    const fal_type type = named.tensor->type;
    const fal_type wanted = model.tensor->type;
    const bool widens = may_widen && (wanted == FAL_FLOAT16 || wanted == FAL_BFLOAT16);
    if (type == wanted || (widens && type == FAL_FLOAT32))
        return FAL_OK;
    return FAIL(FAL_INVALID_TYPE, "%s has type %s, but must be %s, like %s%s", named.name,
                types[type].name, types[wanted].name, model.name, widens ? ", or float32" : "");
}

fal_status fal_tensor_check_shape(Named named, Named model)
{
    if (fal_tensor_same_shape(named.tensor, model.tensor))
        return FAL_OK;
    return FAIL(FAL_INVALID_VALUE, "%s has shape %s, but must be %s, like %s", named.name,
                SHAPE_TEXT(named.tensor), SHAPE_TEXT(model.tensor), model.name);
}

fal_status fal_tensor_check_like(Named named, Named model)
{
    TRY(fal_tensor_check_type(named, model, false));
    return fal_tensor_check_shape(named, model);
}

int64_t fal_tensor_elements(const fal_tensor *tensor)
{
    int64_t count = 1;
    for (int d = 0; d < tensor->rank; d++)
        count *= tensor->shape[d];
    return count;
}

bool fal_tensor_same_shape(const fal_tensor *a, const fal_tensor *b)
{
    bool same = a->rank == b->rank;
    for (int d = 0; same && d < a->rank; d++)
        same = a->shape[d] == b->shape[d];
    return same;
}

static uint64_t magnitude(int64_t value)
{
    return value < 0 ? -(uint64_t)value : (uint64_t)value;
}

bool fal_tensor_is_channels_last(const fal_tensor *tensor, int channel_axis)
{
    const uint64_t channel_stride = magnitude(tensor->strides[channel_axis]);
    if (tensor->shape[channel_axis] <= 1 || channel_stride == 0)
        return false;
    bool seen = false;
    for (int d = channel_axis + 1; d < tensor->rank; d++) {
        if (tensor->shape[d] <= 1)
            continue;
        if (magnitude(tensor->strides[d]) <= channel_stride)
            return false;
        seen = true;
    }
    return seen;
}

void fal_dense_strides(int rank, const int64_t *shape, int innermost, int64_t *strides)
{
    int64_t stride = 1;
    if (innermost >= 0) {
        strides[innermost] = 1;
        stride = max64(shape[innermost], 1);
    }
    for (int d = rank - 1; d >= 0; d--) {
        if (d != innermost) {
            strides[d] = stride;
            stride *= max64(shape[d], 1);
        }
    }
}

static fal_status make_dense(fal_tensor *tensor, int innermost, size_t *bytes)
{
    REQUIRE(tensor);
    TRY(check_shape((Named){"tensor", tensor}));
    if (tensor->rank <= innermost)
        return FAIL(FAL_INVALID_VALUE, "tensor has rank %d, but needs 2 or more to have channels",
                    tensor->rank);
    fal_dense_strides(tensor->rank, tensor->shape, innermost, tensor->strides);
    if (bytes)
        *bytes = (size_t)fal_tensor_elements(tensor) * fal_type_size(tensor->type);
    return FAL_OK;
}

fal_tensor fal_tensor_make(void *data, fal_type type, int rank, const int64_t *shape)
{
    fal_tensor tensor = {.data = data, .type = type, .rank = rank};
    for (int d = 0; d < rank && d < FAL_MAX_RANK; d++)
        tensor.shape[d] = shape ? shape[d] : -1;
    /* What fails this check fails that of every call, so its strides are never used. */
    if (check_shape((Named){"tensor", &tensor}) == FAL_OK)
        fal_dense_strides(rank, tensor.shape, -1, tensor.strides);
    return tensor;
}

fal_status fal_tensor_dense(fal_tensor *tensor, size_t *bytes)
{
    return make_dense(tensor, -1, bytes);
}

fal_status fal_tensor_channels_last(fal_tensor *tensor, size_t *bytes)
{
    return make_dense(tensor, 1, bytes);
}
