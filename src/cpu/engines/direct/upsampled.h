/* The direct engine's way with a layer that upsamples. It needs no workspace, and serves only where
 * the `upsample` engine lacks its own. */
#ifndef FAL_CPU_ENGINES_DIRECT_UPSAMPLED_H
#define FAL_CPU_ENGINES_DIRECT_UPSAMPLED_H

#include "plan/engine.h"

double fal_upsampled_seconds(const Problem *problem);
void fal_upsampled_prepare(const Prepared *plan);
fal_status fal_upsampled_run(const Prepared *plan, const Operands *operands);

#endif
