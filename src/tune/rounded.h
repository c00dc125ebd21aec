/* The CPU's cost models search for milliseconds, which is too long for a size that comes only once.
 * So they search at the end of the size's bucket, and what they find there is remembered. */
#ifndef FAL_TUNE_ROUNDED_H
#define FAL_TUNE_ROUNDED_H

#include "problem/problem.h"

/* The same layer, with its batch and its outputs along each axis rounded up to the ends of their
 * buckets. These are finer than those of tuning results, since nothing is compiled or timed for
 * them. A problem that would grow too large stays as it is. */
Problem fal_rounded_problem(const Problem *problem);

#endif
