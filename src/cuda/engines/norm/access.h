/* How the kernels walk a norm's tensors: the order of the axes, and the vectors. */
#ifndef FAL_CUDA_ENGINES_NORM_ACCESS_H
#define FAL_CUDA_ENGINES_NORM_ACCESS_H

#include "cuda/engines/norm/params.h"
#include "cuda/runtime/chip.h"
#include "cuda/runtime/source.h"
#include "problem/problem.h"

static const Role TENSOR_ROLES[NORM_TENSORS] = {INPUT, OUTPUT, ADDEND, INPUT_GRAD, ADDEND_GRAD};

typedef struct {
    NormParams params; /* with sizes and strides alone */
    int rank;          /* the number of digits */
    bool across, ragged;
    int vector;
    int types[NORM_TENSORS];      /* 0 for a tensor that is absent */
    int vectorized[NORM_TENSORS]; /* otherwise it is read or written element by element */
} Access;

static inline bool has_role(const Problem *problem, Role role)
{
    return problem->layouts[role].type != 0;
}

/* Whether the norm takes statistics of its input. */
static inline bool has_statistics(const Problem *problem)
{
    return problem->pass == FAL_MOMENTS || (problem->norm != FAL_NORM_NONE && !problem->frozen);
}

static inline bool has_parameter_grads(const Problem *problem)
{
    return has_role(problem, SCALE_GRAD) || has_role(problem, BIAS_GRAD) ||
           has_role(problem, ACTIVATION_WEIGHT_GRAD);
}

static inline double norm_elements(const Access *access)
{
    const NormParams *params = &access->params;
    return (double)params->samples * (double)params->channels * (double)params->pixels;
}

/* With the longest vector that the tensors allow. */
Access fal_norm_access(const Problem *problem);

/* Where channels are short runs of pixels that follow each other, as in a batch of small images
 * with channels first, makes one long row of channels of them. False if the access is not of that
 * kind. */
bool fal_norm_flatten(const Problem *problem, Access *access);

/* The items of a sample along each digit, and in all. */
int64_t fal_norm_items(const Access *access, NormTiling *tiling);

/* The bytes of one element in each of the tensors from `first` to `last` that are present. */
int fal_norm_bytes(const Access *access, int first, int last);

/* The ring buffer of ring.cuh. With no stages there is none. */
typedef struct {
    int stages;
    int items;   /* of a thread in each stage, for each tensor */
    int tensors; /* a bit for each that is read through it */
    int start;   /* the bytes of dynamic shared memory before it */
} Ring;

int64_t fal_norm_stage_bytes(const Access *access, const Ring *ring);

/* The stages that fit if `resident` blocks share a multiprocessor, each with `static_bytes`. */
int fal_norm_fitting_stages(const Access *access, const Ring *ring, const Chip *chip, int resident,
                            int static_bytes);

/* Adds its constants, and sets the dynamic shared memory. */
void fal_norm_define_ring(Source *source, const Access *access, const Ring *ring);

/* Begins the source of a kernel that reaches the first `tensors` tensors. */
Source fal_norm_source(const char *name, const Problem *problem, const Access *access, int tensors);

#endif
