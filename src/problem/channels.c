#include "problem/channels.h"

#include "base/error.h"
#include "base/kernel_types.h"

#include <inttypes.h>
#include <math.h>

static const char *const activation_names[] = {"none", ACTIVATION_NAMES};

fal_status fal_check_epsilon(const char *name, double epsilon)
{
    if (isfinite(epsilon) && epsilon >= 0)
        return FAL_OK;
    return FAIL(FAL_INVALID_VALUE, "%s is %g, but must be finite and not negative", name, epsilon);
}

fal_status fal_check_per_channel(Named named, const Channels *channels)
{
    const fal_tensor *tensor = named.tensor;
    if (!tensor)
        return FAL_OK;
    TRY(fal_tensor_check_type(named, channels->typed, true));
    if (tensor->rank == 1 && tensor->shape[0] == channels->count)
        return FAL_OK;
    return FAIL(FAL_INVALID_VALUE,
                "%s has shape %s, but must be (%" PRId64 "), one value for each channel of %s",
                named.name, SHAPE_TEXT(tensor), channels->count, channels->name);
}

fal_status fal_check_activation_weight(fal_activation activation, Named weight,
                                       const Channels *channels)
{
    const fal_tensor *tensor = weight.tensor;
    const bool needed = takes_weight(activation);
    if (needed != (tensor != NULL))
        return FAIL(FAL_INVALID_VALUE, "%s is %s, but activation \"%s\" %s", weight.name,
                    needed ? "missing" : "given", activation_names[activation],
                    needed ? "needs one" : "takes none");
    if (!tensor)
        return FAL_OK;
    TRY(fal_tensor_check_type(weight, channels->typed, true));
    if (tensor->rank == 1 && (tensor->shape[0] == channels->count || tensor->shape[0] == 1))
        return FAL_OK;
    return FAIL(FAL_INVALID_VALUE,
                "%s has shape %s, but must be (%" PRId64 "), one value for each channel of %s, or "
                "(1)",
                weight.name, SHAPE_TEXT(tensor), channels->count, channels->name);
}

fal_status fal_check_statistics(Named named, const Channels *channels, const fal_tensor *wanted,
                                const char *meaning)
{
    const fal_tensor *tensor = named.tensor;
    if (!tensor)
        return FAL_OK;
    const fal_type narrow = channels->typed.tensor->type;
    const fal_type type = narrow == FAL_FLOAT64 ? FAL_FLOAT64 : FAL_FLOAT32;
    if (tensor->type != type)
        return FAIL(FAL_INVALID_TYPE, "%s has type %s, but beside %s of type %s it must be %s",
                    named.name, fal_type_name(tensor->type), channels->typed.name,
                    fal_type_name(narrow), fal_type_name(type));
    if (!fal_tensor_same_shape(tensor, wanted))
        return FAIL(FAL_INVALID_VALUE, "%s has shape %s, but must be %s: %s", named.name,
                    SHAPE_TEXT(tensor), SHAPE_TEXT(wanted), meaning);

    int64_t dense[FAL_MAX_RANK];
    fal_dense_strides(tensor->rank, tensor->shape, -1, dense);
    for (int d = 0; d < tensor->rank; d++)
        if (tensor->strides[d] != dense[d] && tensor->shape[d] > 1 &&
            fal_tensor_elements(tensor) > 0)
            return FAIL(FAL_INVALID_VALUE, "%s has strides %s, but must be dense, with strides %s",
                        named.name, STRIDES_TEXT(tensor), fal_tuple(dense, tensor->rank).text);
    return FAL_OK;
}

fal_status fal_check_moments(Named moments, const Channels *channels)
{
    if (!moments.tensor)
        return FAL_OK;
    const bool together = moments.tensor->rank == 3 && moments.tensor->shape[1] == 1;
    const fal_tensor wanted = {.rank = 3,
                               .shape = {2, together ? 1 : channels->batch, channels->count}};
    TRY(fal_check_statistics(moments, channels, &wanted,
                             "mean and variance, the samples or 1 for all of them, the channels"));
    if (together && channels->batch == 0)
        return FAIL(FAL_INVALID_VALUE, "%s has shape %s, but the empty batch of %s has no mean",
                    moments.name, SHAPE_TEXT(moments.tensor), channels->name);
    return FAL_OK;
}

fal_status fal_refuse_forward_options(const fal_options *options, const char *elsewhere)
{
    if (options->activation != FAL_ACTIVATION_NONE)
        return FAIL(FAL_INVALID_VALUE, "activation is %d, but must be FAL_ACTIVATION_NONE in %s",
                    (int)options->activation, elsewhere);
    const char *name = options->scale               ? "scale"
                       : options->moments           ? "moments"
                       : options->activation_weight ? "activation_weight"
                       : options->input_norm        ? "input_norm"
                                                    : NULL;
    return name ? FAIL(FAL_INVALID_VALUE, "options.%s is given, but must be NULL in %s", name,
                       elsewhere)
                : FAL_OK;
}
