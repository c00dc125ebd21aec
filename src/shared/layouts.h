/* Channels first or last: which a tensor is, and dense temporaries of either. */
#ifndef FAL_SHARED_LAYOUTS_H
#define FAL_SHARED_LAYOUTS_H

#include "problem/problem.h"

/* Whether a tensor's channels lie closer together than its pixels. */
bool fal_channels_inner(const Layout *layout);

/* Gives a tensor this type and a dense, aligned layout. Returns its bytes, which stop growing at a
 * number that no workspace has. */
size_t fal_make_dense(Problem *problem, Role role, fal_type type, bool channels_inner);

#endif
