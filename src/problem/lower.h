/* From the caller's request for a pass of a layer or a norm, or a matrix product, to a Call. */
#ifndef FAL_PROBLEM_LOWER_H
#define FAL_PROBLEM_LOWER_H

#include "problem/call.h"

/* Checks a request that has been read, and lowers it. If it is a one-call function's, messages
 * name the gradients as such. The request's own `options` are not used, and the problem's
 * `threads` are left for the caller to set. */
fal_status fal_lower_layer(const fal_request *request, const fal_options *options, bool one_call,
                           Call *call);

/* As fal_lower_layer, for FAL_GEMM, FAL_GEMV and FAL_GER. */
fal_status fal_lower_matrices(const fal_request *request, const fal_options *options, bool one_call,
                              Call *call);

/* As fal_lower_layer, for the passes of a norm, and for FAL_MOMENTS. */
fal_status fal_lower_norm(const fal_request *request, const fal_options *options, bool one_call,
                          Call *call);
fal_status fal_lower_moments(const fal_request *request, const fal_options *options, bool one_call,
                             Call *call);

#endif
