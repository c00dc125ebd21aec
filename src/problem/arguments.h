/* Checks that many public functions share, and the reading of structs that begin with `size`. */
#ifndef FAL_PROBLEM_ARGUMENTS_H
#define FAL_PROBLEM_ARGUMENTS_H

#include "base/error.h"

/* Returns from the calling function if the argument is NULL. */
#define REQUIRE(argument)                                                                          \
    do {                                                                                           \
        if (!(argument))                                                                           \
            return FAIL(FAL_INVALID_VALUE, "%s is NULL, but must be given", #argument);            \
    } while (0)

/* Each fills a struct of this version from the caller's, which may be older or newer. Fields that
 * the caller's lacks get their defaults; so do all if a `conv`, `norm` or `options` is NULL. */
fal_status fal_read_conv(const fal_conv *given, fal_conv *conv);
fal_status fal_read_options(const fal_options *given, fal_options *options);
fal_status fal_read_norm(const fal_norm *given, fal_norm *norm);
fal_status fal_read_input_norm(const fal_input_norm *given, fal_input_norm *norm);
fal_status fal_read_norm_grads(const fal_norm_grads *grads, fal_norm_grads *copy);
fal_status fal_read_context_options(const fal_context_options *given, fal_context_options *options);
fal_status fal_read_allocator(const fal_allocator *given, fal_allocator *allocator);
fal_status fal_read_request(const fal_request *request, fal_request *copy);
fal_status fal_read_buffers(const fal_buffers *buffers, fal_buffers *copy);

#endif
