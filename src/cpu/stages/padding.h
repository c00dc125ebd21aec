/* Padding, as the CPU's kernels need it. */
#ifndef FAL_CPU_STAGES_PADDING_H
#define FAL_CPU_STAGES_PADDING_H

#include "cpu/simd/elements.h"
#include "shared/padding.h"

/* Whether the gradient of the padding has to be added to the input's. */
static inline bool needs_borders(const Problem *problem)
{
    return problem->pass == FAL_INPUT_GRAD && problem->padding_mode != FAL_PAD_ZEROS;
}

/* The padding value, as an element of this type would hold it. */
static inline double rounded_padding_value(fal_type type, const Operands *operands)
{
    double element;
    double value;
    const Strip strip = {.data = &element, .type = type, .count = 1};
    fal_store_doubles(&strip, &operands->padding_value);
    fal_load_doubles(&strip, &value);
    return value;
}

#endif
