#include "cuda/engines/norm/access.h"

#include "base/integers.h"
#include "cuda/device/views.h"

#include <stdlib.h>

enum { LONGEST_RUN = 256 }; /* of pixels, that is worth flattening */

static bool has_samples(const Problem *problem)
{
    return problem->pass == FAL_MOMENTS ? !problem->batch_moments : problem->norm == FAL_NORM_GROUP;
}

static int64_t stride_of(const Problem *problem, int tensor, int dim)
{
    return problem->layouts[TENSOR_ROLES[tensor]].strides[dim];
}

/* Appends a dimension to the digits, or merges it into the last if all tensors allow. */
static void add_digit(const Problem *problem, int dim, int64_t size, Access *access)
{
    NormParams *params = &access->params;
    const int last = access->rank - 1;
    bool merges = last >= 0;
    for (int t = 0; t < NORM_TENSORS && merges; t++)
        merges =
            stride_of(problem, t, dim) == params->tensors[t].digits[last] * params->sizes[last];
    params->pixels *= size;
    if (merges) {
        params->sizes[last] *= size;
        return;
    }
    for (int t = 0; t < NORM_TENSORS; t++)
        params->tensors[t].digits[access->rank] = stride_of(problem, t, dim);
    params->sizes[access->rank++] = size;
}

/* The order of the pixels is free, so they go as the input has them in memory. */
static void list_digits(const Problem *problem, const int64_t shape[DIMS], Access *access)
{
    int order[DIMS];
    int count = 0;
    for (int dim = DIMS - 1; dim >= 0; dim--) {
        if (dim == CHANNEL || shape[dim] == 1 || (dim == BATCH && has_samples(problem)))
            continue;
        int place = count++;
        for (; place > 0 && llabs(stride_of(problem, TENSOR_X, order[place - 1])) >
                                llabs(stride_of(problem, TENSOR_X, dim));
             place--)
            order[place] = order[place - 1];
        order[place] = dim;
    }
    for (int i = 0; i < count; i++)
        add_digit(problem, order[i], shape[order[i]], access);
    if (count == 0)
        add_digit(problem, SPATIAL + WIDTH, 1, access);
}

/* The bitwise or of a tensor's strides from one row of vectors to another, less those of `origin`.
 */
static int64_t row_bits(const Access *access, const NormTensor *tensor, const NormTensor *origin)
{
    int64_t bits =
        (tensor->sample - origin->sample) | (access->across ? tensor->digits[0] - origin->digits[0]
                                                            : tensor->channel - origin->channel);
    for (int i = 1; i < access->rank; i++)
        bits |= tensor->digits[i] - origin->digits[i];
    return bits;
}

static bool runs_forwards(const Problem *problem, int tensor)
{
    for (int dim = 0; dim < DIMS; dim++)
        if (stride_of(problem, tensor, dim) < 0)
            return false;
    return true;
}

static void choose_vector(const Problem *problem, Access *access)
{
    const NormTensor *tensors = access->params.tensors;
    const int64_t row = access->across ? access->params.channels : access->params.sizes[0];
    int64_t aligned = row;
    int64_t ragged = MAX_ALIGNMENT;
    for (int t = 0; t < NORM_TENSORS; t++) {
        if (!access->types[t])
            continue;
        const int64_t size = (int64_t)fal_type_size(access->types[t]);
        access->vectorized[t] = (access->across ? tensors[t].channel : tensors[t].digits[0]) == 1;
        const int64_t start =
            (access->vectorized[t] ? problem->layouts[TENSOR_ROLES[t]].alignment : MAX_ALIGNMENT) /
            size;
        aligned |= start;
        ragged |= start;
        if (access->vectorized[t]) {
            aligned |= row_bits(access, &tensors[t], &(NormTensor){0});
            ragged |= row_bits(access, &tensors[t], tensors) | !runs_forwards(problem, t);
        }
    }
    aligned &= -aligned;
    ragged &= -ragged;
    /* Masks pay where they make vectors more than twice as long. */
    access->ragged = access->vectorized[TENSOR_X] && !access->across && !is_per_pixel(problem) &&
                     ragged > 2 * aligned && row >= 2 * ragged;
    access->vector = (int)(access->ragged ? ragged : access->vectorized[TENSOR_X] ? aligned : 1);
}

Access fal_norm_access(const Problem *problem)
{
    int64_t shape[DIMS];
    fal_problem_shape(problem, INPUT, shape);
    Access access = {.params = {
                         .samples = has_samples(problem) ? problem->batch : 1,
                         .channels = shape[CHANNEL],
                         .group = problem->norm == FAL_NORM_GROUP ? problem->in_channels : 1,
                         .repeats = fal_divisor(1),
                         .pixels = 1,
                         .frozen = problem->frozen,
                         .shared_activation_weight = problem->shared_activation_weight,
                     }};
    NormParams *params = &access.params;
    for (int t = 0; t < NORM_TENSORS; t++) {
        NormTensor *tensor = &params->tensors[t];
        access.types[t] = (int)problem->layouts[TENSOR_ROLES[t]].type;
        tensor->sample = has_samples(problem) ? stride_of(problem, t, BATCH) : 0;
        tensor->channel = stride_of(problem, t, CHANNEL);
        tensor->span = 1;
        for (int dim = 0; dim < DIMS; dim++)
            tensor->span += (shape[dim] - 1) * stride_of(problem, t, dim);
    }
    list_digits(problem, shape, &access);
    params->statistics.sets =
        is_per_pixel(problem) ? params->pixels : params->samples * params->channels / params->group;

    params->moments_are_sets = problem->pass == FAL_NORM_FORWARD && has_role(problem, MOMENTS) &&
                               params->group == 1 && moment_samples(problem) == params->samples;

    const NormTensor *x = &params->tensors[TENSOR_X];
    access.across =
        params->channels > 1 && (params->pixels == 1 || llabs(x->channel) < llabs(x->digits[0]));
    choose_vector(problem, &access);
    return access;
}

bool fal_norm_flatten(const Problem *problem, Access *access)
{
    NormParams *params = &access->params;
    const int64_t run = params->sizes[0];
    bool dense = !access->across && !has_samples(problem) && access->rank == 2 &&
                 run <= LONGEST_RUN && params->channels <= INT32_MAX / run;
    for (int t = 0; t < NORM_TENSORS; t++)
        dense &= !access->types[t] || (access->vectorized[t] && params->tensors[t].channel == run);
    if (!dense)
        return false;
    for (int t = 0; t < NORM_TENSORS; t++) {
        params->tensors[t].channel = 1;
        params->tensors[t].digits[0] = params->tensors[t].digits[1];
    }
    params->pixels = params->sizes[0] = params->sizes[1];
    params->channels *= run;
    params->group = run;
    params->repeats = fal_divisor(run);
    params->moments_are_sets = false;
    access->rank = 1;
    access->across = true;
    choose_vector(problem, access);
    return true;
}

int64_t fal_norm_items(const Access *access, NormTiling *tiling)
{
    int64_t items = 1;
    for (int i = 0; i < access->rank; i++) {
        int64_t size = access->params.sizes[i];
        if (i == 0 && !access->across)
            size = ceil_div(size + (access->ragged ? access->vector - 1 : 0), access->vector);
        tiling->digits[i] = fal_divisor(min64(size, INT32_MAX));
        items *= size;
    }
    return items;
}

int fal_norm_bytes(const Access *access, int first, int last)
{
    int bytes = 0;
    for (int t = first; t <= last; t++)
        bytes += (int)fal_type_size(access->types[t]);
    return bytes;
}

int64_t fal_norm_stage_bytes(const Access *access, const Ring *ring)
{
    int64_t bytes = 0;
    for (int t = TENSOR_X; t <= TENSOR_ADDEND; t++)
        bytes += ring->tensors >> t & 1 ? fal_norm_bytes(access, t, t) : 0;
    return bytes * access->vector * ring->items * NORM_THREADS;
}

int fal_norm_fitting_stages(const Access *access, const Ring *ring, const Chip *chip, int resident,
                            int static_bytes)
{
    const int share = (chip->shared_bytes + BLOCK_RESERVED_BYTES) / resident - BLOCK_RESERVED_BYTES;
    const int64_t room = max64(share - static_bytes - ring->start, 0);
    return (int)(room / max64(fal_norm_stage_bytes(access, ring), 1));
}

void fal_norm_define_ring(Source *source, const Access *access, const Ring *ring)
{
    const Constant constants[] = {
        {"STAGES", ring->stages},
        {"STAGE_ITEMS", ring->items},
        {"STAGED_TENSORS", ring->stages ? ring->tensors : 0},
        {"RING_START", ring->start},
    };
    fal_source_define_all(source, constants, COUNT_OF(constants));
    source->shared_bytes = ring->start + (int)(ring->stages * fal_norm_stage_bytes(access, ring));
}

Source fal_norm_source(const char *name, const Problem *problem, const Access *access, int tensors)
{
    const Constant constants[] = {
        {"TYPE", problem->type},
        {"ACTIVATION", tensors > TENSOR_Y ? problem->activation : FAL_ACTIVATION_NONE},
        {"RANK", access->rank},
        {"ACROSS", access->across},
        {"RAGGED", access->ragged},
        {"VECTOR", access->vector},
    };
    int types[NORM_TENSORS] = {0};
    int vectorized[NORM_TENSORS] = {0};
    for (int t = 0; t < tensors; t++) {
        types[t] = access->types[t];
        vectorized[t] = access->vectorized[t];
    }
    Source source = {.name = name, .awaits = true};
    fal_source_define_all(&source, constants, COUNT_OF(constants));
    fal_source_define_list(&source, "tensor_type", types, NORM_TENSORS);
    fal_source_define_list(&source, "is_vectorized", vectorized, NORM_TENSORS);
    return source;
}
