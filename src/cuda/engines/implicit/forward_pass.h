/* A forward pass or an input gradient, as a GEMM that reads a source and writes a result. */
#ifndef FAL_CUDA_ENGINES_IMPLICIT_FORWARD_PASS_H
#define FAL_CUDA_ENGINES_IMPLICIT_FORWARD_PASS_H

#include "cuda/device/hopper.h"
#include "cuda/engines/implicit/forward_params.h"

enum { MAX_M = INT32_MAX - 4096 }; /* tiles overhang */
enum { MAX_FLOAT_PHASES = 4 };     /* of which 8 channels fit the scratch */

typedef struct {
    const Problem *problem;
    bool backward;
    Role source;
    int element;  /* bytes */
    bool k_major; /* an input gradient's weights are packed with K innermost, as TF32 needs */
    int64_t source_channels, result_channels, taps;

    Axis axes[AXES]; /* from the source to the pixels of M, as TMA sees them */
    int64_t pitch;   /* the pixels of a sample */
    int tile_phases; /* the phases that are separate work tiles */
    int slide;       /* the taps along the width that share a load */
    int phases_in_n; /* the phases along the width that share a work tile */
    int overhang;    /* pixels by which that load exceeds its tile */

    bool input_first, output_first;
    int output_vector; /* elements that one store may take */
    size_t packed;     /* 0 if TMA can read the weights in place */
} ImplicitPass;

/* Of the weights as TMA reads them. */
static inline int64_t inner_channels(const ImplicitPass *pass)
{
    return pass->k_major ? pass->problem->out_channels : pass->problem->in_channels;
}

static inline int64_t outer_channels(const ImplicitPass *pass)
{
    return pass->k_major ? pass->problem->in_channels : pass->problem->out_channels;
}

/* Whether results go through shared memory. In float32 they need to only where the accumulators,
 * which are runs of 8 pixels of one phase, would not fill whole sectors. */
static inline bool has_scratch(const ImplicitPass *pass)
{
    return pass->element == HALF_BYTES ||
           (pass->output_first && pass->phases_in_n <= MAX_FLOAT_PHASES &&
            (pass->phases_in_n > 1 || pass->output_vector < vector_of(pass->problem)));
}

/* Whether B is N-major in shared memory. */
static inline bool transposes_weights(const ImplicitPass *pass)
{
    return pass->backward && !pass->k_major;
}

/* Describes the problem with or without sliding taps. Returns why that cannot be, or NULL. */
const char *fal_implicit_pass(const Problem *problem, bool slides, ImplicitPass *pass);

ImplicitAxis fal_implicit_axis(const ImplicitPass *pass, int index);

/* The weights or their packed copy as (inner channel, outer channel, tap), without a box. */
Tiles fal_implicit_weights(const ImplicitPass *pass);

#endif
