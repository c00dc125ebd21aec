/* Box filters: one broadcast weight along one axis, which leaves the other axes alone. */
#ifndef FAL_SHARED_BOX_H
#define FAL_SHARED_BOX_H

#include "shared/box_params.h"
#include "shared/filter.h"

/* Why the problem is no box filter, or NULL. */
const char *fal_why_no_box(const Problem *problem);

/* The axis that a box filter spans. */
static inline int box_axis(const Problem *problem)
{
    return problem->axes[DEPTH].taps > 1 ? DEPTH : problem->axes[HEIGHT].taps > 1 ? HEIGHT : WIDTH;
}

/* Shortens the box to the output's length, and gives what was cut out. The windows that remain are
 * moved next to the input, to where the padding looks the same. */
BoxCore fal_cut_box(Problem *problem);

/* The part of the input that a core holds, or an empty one. */
static inline Repeats core_extent(const BoxCore *core)
{
    return core->count ? (Repeats){core->repeats[0].first, core->repeats[core->count - 1].end, 1}
                       : (Repeats){0};
}

#endif
