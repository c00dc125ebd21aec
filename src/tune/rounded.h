/* The CPU's cost models search for milliseconds, which is too long for a size that comes only once.
 * So they search at the end of the size's bucket, and what they find there is remembered. */
#ifndef FAL_TUNE_ROUNDED_H
#define FAL_TUNE_ROUNDED_H

#include "problem/problem.h"

enum { EXACT_END = 32 }; /* up to here every size counts, for its fit with vectors and tiles */

/* The same layer, with its batch and its outputs along each axis rounded up to the ends of their
 * buckets. These are finer than those of tuning results, since nothing is compiled or timed for
 * them. A problem that would grow too large stays as it is. */
Problem fal_rounded_problem(const Problem *problem);

/* Gives the tensors of a resized copy of the problem their strides. Their dimensions keep their
 * order and direction, and those that followed each other without a gap still do. False if one is
 * too large. */
bool fal_restride(const Problem *problem, Problem *resized);

#endif
