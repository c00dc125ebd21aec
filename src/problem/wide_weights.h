/* Float32 weights beside 16-bit images, for an engine that cannot round them as it packs: a copy
 * that rounds them, and the pass that reads this copy. */
#ifndef FAL_PROBLEM_WIDE_WEIGHTS_H
#define FAL_PROBLEM_WIDE_WEIGHTS_H

#include "problem/problem.h"

/* The copy, as a norm's forward pass that does nothing else. */
Problem fal_rounding_of_weights(const Problem *problem);
Problem fal_with_rounded_weights(const Problem *problem);

/* The room for the copy. What follows it stays aligned to whole cache lines. */
size_t fal_rounded_weight_bytes(const Problem *problem);

#endif
