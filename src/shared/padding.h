/* What the padding shows. Where it is wider than the input, its pattern repeats. */
#ifndef FAL_SHARED_PADDING_H
#define FAL_SHARED_PADDING_H

#include "base/integers.h"
#include "problem/problem.h"

/* `count` neighbouring indices of a padded axis, of which the i-th is a copy of the input's
 * original + i * direction; or is blank, and holds the padding value. */
typedef struct {
    int64_t original, count;
    int direction;
    bool blank;
} PaddingRun;

enum { MAX_PADDING_RUNS = 4 }; /* in a period, or in a whole padded axis that has none */

/* The length after which a padded axis repeats, or 0 if it does not. */
static inline int64_t padding_period(int64_t size, fal_padding_mode mode)
{
    if (mode == FAL_PAD_ZEROS || mode == FAL_PAD_REPLICATE)
        return 0;
    return mode == FAL_PAD_CIRCULAR ? size : 2 * (size - (mode == FAL_PAD_REFLECT));
}

/* The run that starts at `index`. It lies wholly before, inside or after the input. */
static inline PaddingRun padding_run(int64_t index, int64_t size, fal_padding_mode mode)
{
    if (index >= 0 && index < size)
        return (PaddingRun){index, size - index, 1, false};
    const int64_t most = index < 0 ? -index : INT64_MAX / 2;
    const int64_t period = padding_period(size, mode);
    if (period == 0 || size == 1)
        return (PaddingRun){index < 0 ? 0 : size - 1, most, 0, mode == FAL_PAD_ZEROS};

    const int64_t rising = size - (mode == FAL_PAD_REFLECT); /* indices of a period */
    const int64_t at = modulo(index, period);
    if (at < rising)
        return (PaddingRun){at, size - at, 1, false};
    const int64_t original = size - 1 - (at - rising);
    return (PaddingRun){original, min64(original + 1, most), -1, false};
}

#endif
