#include "problem/arguments.h"

#include "base/kernel_types.h"

#include <string.h>

enum { MAX_STRUCT_BYTES = 4096 }; /* a larger `size` was never set */

typedef struct {
    const char *name, *macro;
    size_t first_end;       /* of the first version's fields */
    size_t alignment, size; /* in this version */
} Sized;

/* `last` is the last field of the struct's first version, and stays so when the struct grows.
 *
 * A caller's padding bytes may hold anything. So a struct that grows must get a larger `sizeof`,
 * and the new fields must leave no padding. They must default to 0, for older libraries' sake. */
#define SIZED(name, type, macro, last)                                                             \
    ((Sized){name, #macro, offsetof(type, last) + sizeof(__typeof__(((type *)NULL)->last)),        \
             _Alignof(type), sizeof(type)})

/* Overwrites the defaults in `copy` with the fields that `given` has. */
static inline fal_status read_sized(Sized kind, const void *given, void *copy)
{
    if (!given)
        return FAL_OK;
    const unsigned char *bytes = given;
    const size_t size = *(const size_t *)given;
    if (size < kind.first_end || size > MAX_STRUCT_BYTES || size % kind.alignment != 0)
        return FAIL(FAL_INVALID_VALUE, "%s.size is %zu, but must be %zu; start from %s", kind.name,
                    size, kind.size, kind.macro);
    for (size_t i = kind.size; i < size; i++)
        if (bytes[i] != 0)
            return FAIL(FAL_INVALID_VALUE,
                        "%s.size is %zu and byte %zu is set, but Faltung " FAL_VERSION
                        " knows only the first %zu bytes; the rest must be 0",
                        kind.name, size, i, kind.size);
    const bool is_first = size < kind.first_end + kind.alignment;
    const size_t known = is_first ? kind.first_end : size < kind.size ? size : kind.size;
    memcpy((char *)copy + sizeof size, bytes + sizeof size, known - sizeof size);
    return FAL_OK;
}

static fal_status check_enum(const char *name, int value, int last, const char *type)
{
    if (value >= 0 && value <= last)
        return FAL_OK;
    return FAIL(FAL_INVALID_VALUE, "%s is %d, but must be a %s, from 0 to %d", name, value, type,
                last);
}

fal_status fal_read_conv(const fal_conv *given, fal_conv *conv)
{
    *conv = (fal_conv)FAL_CONV_INIT;
    TRY(read_sized(SIZED("conv", fal_conv, FAL_CONV_INIT, flip), given, conv));
    if (conv->reserved != 0)
        return FAIL(FAL_INVALID_VALUE, "conv.reserved is %d, but must be 0", conv->reserved);
    TRY(check_enum("padding", (int)conv->padding, FAL_PADDING_CAUSAL, "fal_padding"));
    return check_enum("padding_mode", (int)conv->padding_mode, FAL_PAD_SYMMETRIC,
                      "fal_padding_mode");
}

fal_status fal_read_options(const fal_options *given, fal_options *options)
{
    *options = (fal_options)FAL_OPTIONS_INIT;
    TRY(read_sized(SIZED("options", fal_options, FAL_OPTIONS_INIT, tune), given, options));
    TRY(check_enum("activation", (int)options->activation, ACTIVATION_COUNT - 1, "fal_activation"));
    return check_enum("precision", (int)options->precision, FAL_PRECISION_STRICT, "fal_precision");
}

fal_status fal_read_norm(const fal_norm *given, fal_norm *norm)
{
    *norm = (fal_norm)FAL_NORM_INIT;
    TRY(read_sized(SIZED("norm", fal_norm, FAL_NORM_INIT, batch_count), given, norm));
    return check_enum("kind", (int)norm->kind, FAL_NORM_L2, "fal_norm_kind");
}

fal_status fal_read_input_norm(const fal_input_norm *given, fal_input_norm *norm)
{
    *norm = (fal_input_norm)FAL_INPUT_NORM_INIT;
    TRY(read_sized(SIZED("input_norm", fal_input_norm, FAL_INPUT_NORM_INIT, activation), given,
                   norm));
    return check_enum("input_norm.activation", (int)norm->activation, ACTIVATION_COUNT - 1,
                      "fal_activation");
}

fal_status fal_read_norm_grads(const fal_norm_grads *grads, fal_norm_grads *copy)
{
    REQUIRE(grads);
    *copy = (fal_norm_grads)FAL_NORM_GRADS_INIT;
    return read_sized(SIZED("grads", fal_norm_grads, FAL_NORM_GRADS_INIT, activation_weight), grads,
                      copy);
}

fal_status fal_read_context_options(const fal_context_options *given, fal_context_options *options)
{
    *options = (fal_context_options)FAL_CONTEXT_OPTIONS_INIT;
    TRY(read_sized(SIZED("options", fal_context_options, FAL_CONTEXT_OPTIONS_INIT, library_path),
                   given, options));
    if (!options->parallel_for != !options->thread_count)
        return FAIL(FAL_INVALID_VALUE,
                    "options.%s is NULL, but parallel_for and thread_count must be given together",
                    options->parallel_for ? "thread_count" : "parallel_for");
    return FAL_OK;
}

fal_status fal_read_allocator(const fal_allocator *given, fal_allocator *allocator)
{
    *allocator = (fal_allocator)FAL_ALLOCATOR_INIT;
    TRY(read_sized(SIZED("allocator", fal_allocator, FAL_ALLOCATOR_INIT, release), given,
                   allocator));
    REQUIRE(allocator->allocate);
    REQUIRE(allocator->release);
    return FAL_OK;
}

fal_status fal_read_request(const fal_request *request, fal_request *copy)
{
    REQUIRE(request);
    *copy = (fal_request)FAL_REQUEST_INIT;
    TRY(read_sized(SIZED("request", fal_request, FAL_REQUEST_INIT, alignment), request, copy));
    if ((copy->alignment & (copy->alignment - 1)) != 0)
        return FAIL(FAL_INVALID_VALUE,
                    "alignment is %zu, but must be a power of two or FAL_ALIGNMENT_AS_GIVEN",
                    copy->alignment);
    return check_enum("pass", (int)copy->pass, FAL_MOMENTS, "fal_pass");
}

fal_status fal_read_buffers(const fal_buffers *buffers, fal_buffers *copy)
{
    REQUIRE(buffers);
    *copy = (fal_buffers)FAL_BUFFERS_INIT;
    return read_sized(SIZED("buffers", fal_buffers, FAL_BUFFERS_INIT, workspace_bytes), buffers,
                      copy);
}
