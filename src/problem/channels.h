/* Checks of the small tensors beside an image, which convolutions and norms share. */
#ifndef FAL_PROBLEM_CHANNELS_H
#define FAL_PROBLEM_CHANNELS_H

#include "problem/tensor.h"

/* The image that such tensors belong to. */
typedef struct {
    const char *name;
    int64_t batch, count;
    Named typed; /* the tensor whose type they follow */
} Channels;

static inline bool takes_weight(fal_activation activation)
{
    return activation == FAL_ACTIVATION_PRELU || activation == FAL_ACTIVATION_SNAKE;
}

fal_status fal_check_epsilon(const char *name, double epsilon);

/* The functions below take checked tensors, and accept one that is NULL. */

/* One value for each channel. */
fal_status fal_check_per_channel(Named named, const Channels *channels);

/* There must be one just if the activation takes it: for each channel, or for all. */
fal_status fal_check_activation_weight(fal_activation activation, Named weight,
                                       const Channels *channels);

/* Dense, of the accumulators' type and of the shape of `wanted`, which is that of `meaning`. */
fal_status fal_check_statistics(Named named, const Channels *channels, const fal_tensor *wanted,
                                const char *meaning);

/* As fal_moments takes them. */
fal_status fal_check_moments(Named moments, const Channels *channels);

/* Refuses the options that are for a forward pass alone, in a call that is `elsewhere`. */
fal_status fal_refuse_forward_options(const fal_options *options, const char *elsewhere);

#endif
