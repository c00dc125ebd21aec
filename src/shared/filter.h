/* Filters: forward passes in which each output channel reads one input channel. */
#ifndef FAL_SHARED_FILTER_H
#define FAL_SHARED_FILTER_H

#include "plan/capabilities.h"

/* What an engine for filters can do. Stride and dilation are left to `depthwise`. */
enum {
    FILTER_FEATURES = CAN_ALL_TYPES | CAN_STRICT | CAN_EPILOGUE |
                      (CAN_GEOMETRY & ~(CAN_STRIDE | CAN_DILATION)) | CAN_WIDE_PADDING |
                      CAN_PADDING_VALUE | CAN_SKIP_ZERO_TAPS
};

/* The same problem with its batch and axes arranged for a kernel whose vectors lie along the width.
 * That is the innermost axis in memory, unless it is very short. Of the other two, the height has
 * taps if only one does. Neighbours that the filter does not span are merged, and channels that
 * share their filter count as one more such axis. */
Problem fal_arrange_filter(const Problem *problem);

/* For an arranged problem whose innermost axis was too short, like the colours of a photo: makes it
 * part of the width, whose taps are then dilated. Gives its size, or else 1. Padding modes must
 * move so many neighbours together. */
int fal_interleave_pixels(Problem *problem);

static inline bool is_single_channel(const Problem *problem)
{
    return problem->groups == 1 && problem->in_channels == 1 && problem->out_channels == 1;
}

#endif
