/* Finds matrices in the strides of tensors, and lays out in the workspace those that are staged. */
#ifndef FAL_SHARED_GEMM_LAYOUT_H
#define FAL_SHARED_GEMM_LAYOUT_H

#include "shared/gemm/schedule.h"

/* Sets `steps` and `channels_inner`, and the inner index of each staged matrix, so that a move
 * reads and writes in the same order. `original` is the problem before it was flipped. */
void fal_layout_orient(Schedule *schedule, const Problem *original);

/* Whether some slicing may let the BLAS use this tensor in place. */
bool fal_layout_may_stay(const Schedule *schedule, Role role);

/* For the current extents, sets `by_sample` and the storage of the tensors that stay in place.
 * False if one of them is no matrix. */
bool fal_layout_find_matrices(Schedule *schedule);

/* For the current extents, `splits` and `scratch`, sets the storage of the others, all types, and
 * `bytes`. */
void fal_layout_place_staged(Schedule *schedule);

#endif
