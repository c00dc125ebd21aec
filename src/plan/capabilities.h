/* What a problem needs of an engine, and what an engine says that it can do. The planner refuses
 * all else, so no engine gets a new feature before it has declared it. */
#ifndef FAL_PLAN_CAPABILITIES_H
#define FAL_PLAN_CAPABILITIES_H

#include "problem/problem.h"

typedef enum {
    CAN_FLOAT64 = 1 << 0,
    CAN_FLOAT32 = 1 << 1,
    CAN_TF32 = 1 << 2, /* float32 whose products may be TF32 */
    CAN_FLOAT16 = 1 << 3,
    CAN_BFLOAT16 = 1 << 4,
    CAN_STRICT = 1 << 5, /* no products but each result's own */

    CAN_GROUPS = 1 << 6,
    CAN_STRIDE = 1 << 7,
    CAN_DILATION = 1 << 8,
    CAN_PADDING_MODES = 1 << 9,
    CAN_EMPTY_SUM = 1 << 10,

    CAN_SCALE = 1 << 11,
    CAN_BIAS = 1 << 12,
    CAN_ADDEND = 1 << 13,
    CAN_ACTIVATION = 1 << 14,
    CAN_CHANNEL_SCALE = 1 << 15,
    CAN_ACTIVATION_WEIGHT = 1 << 16,
    CAN_MOMENTS = 1 << 17, /* without it, a second plan works them out from the result */

    CAN_UPSAMPLE = 1 << 18,
    CAN_WIDE_PADDING = 1 << 19, /* see fal_has_wide_padding */
    CAN_PADDING_VALUE = 1 << 20,
    CAN_SKIP_ZERO_TAPS = 1 << 21,
    CAN_WIDE_RESULT = 1 << 22,  /* a float32 image from 16-bit operands, for a nested plan */
    CAN_INPUT_NORM = 1 << 23,   /* without it, a first plan writes a normalised copy */
    CAN_WIDE_WEIGHTS = 1 << 24, /* without it, packing starts with a rounded copy */
} Feature;

/* A new feature joins one of these sets only if all who name the set get it by shared code. */
enum {
    CAN_16_BIT = CAN_FLOAT16 | CAN_BFLOAT16,
    CAN_ALL_TYPES = CAN_FLOAT64 | CAN_FLOAT32 | CAN_TF32 | CAN_16_BIT,
    CAN_GEOMETRY = CAN_GROUPS | CAN_STRIDE | CAN_DILATION | CAN_PADDING_MODES,
    CAN_EPILOGUE = CAN_SCALE | CAN_BIAS | CAN_ADDEND | CAN_ACTIVATION | CAN_CHANNEL_SCALE |
                   CAN_ACTIVATION_WEIGHT,
};

typedef struct {
    unsigned features;
    int min_arch, max_arch; /* compute capabilities, such as 80; 0 is no bound */
} Capabilities;

/* The first thing that the problem needs and the engine lacks, as a constant string, or NULL.
 * A norm's problem needs only its type. */
const char *fal_missing_capability(const Capabilities *can, const Problem *problem, int arch);

#endif
