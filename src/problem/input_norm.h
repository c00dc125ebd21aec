/* The norm that a forward pass applies to its input: its checks, and its two steps apart. */
#ifndef FAL_PROBLEM_INPUT_NORM_H
#define FAL_PROBLEM_INPUT_NORM_H

#include "problem/call.h"
#include "problem/channels.h"

/* Checks the request's input norm, if it has one, and adds it to a call that is otherwise lowered.
 * `input` describes the layer's input. */
fal_status fal_lower_input_norm(const fal_input_norm *given, const Channels *input,
                                size_t alignment, Call *call);

/* The norm alone, which writes a dense copy of the input, and the convolution of that copy. */
Problem fal_norm_of_input(const Problem *problem);
Problem fal_without_input_norm(const Problem *problem);

/* The room for that copy. What follows it stays aligned to whole cache lines. */
size_t fal_normalised_bytes(const Problem *problem);

#endif
