/* What both the host's C and the GPU's C++ know, where faltung.h cannot be included. */
#ifndef FAL_BASE_KERNEL_TYPES_H
#define FAL_BASE_KERNEL_TYPES_H

typedef long long i64;

/* The values of fal_type, fal_activation, fal_padding_mode and fal_norm_kind. */
enum { TYPE_NONE, TYPE_FLOAT64, TYPE_FLOAT32, TYPE_FLOAT16, TYPE_BFLOAT16 };
enum {
    ACTIVATION_NONE,
    ACTIVATION_RELU,
    ACTIVATION_LEAKY_RELU,
    ACTIVATION_SILU,
    ACTIVATION_GELU,
    ACTIVATION_GELU_TANH,
    ACTIVATION_PRELU,
    ACTIVATION_SNAKE,
    ACTIVATION_COUNT
};
enum { PAD_ZEROS, PAD_REFLECT, PAD_REPLICATE, PAD_CIRCULAR, PAD_SYMMETRIC };
enum { NORM_NONE, NORM_BATCH, NORM_GROUP, NORM_INSTANCE, NORM_LAYER, NORM_RMS, NORM_L2 };

/* Of all but the first. */
#define ACTIVATION_NAMES "relu", "leaky_relu", "silu", "gelu", "gelu_tanh", "prelu", "snake"

enum { MAX_PHASES = 32 }; /* of a strided input gradient along one axis; see shared/phases.h */

#endif
