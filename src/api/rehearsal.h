/* A rehearsal finds the kernels of a whole network, so that they can be compiled side by side.
 * While it lasts, the context's one-call functions only note their problems: they leave their
 * results unwritten. So it is no part of the public interface, and is for one thread at a time. */
#ifndef FAL_API_REHEARSAL_H
#define FAL_API_REHEARSAL_H

#include "faltung.h"

fal_status fal_rehearsal_begin(fal_context *context);

/* Ends the rehearsal, even if it fails, and compiles the untuned plan of each noted problem. */
fal_status fal_rehearsal_end(fal_context *context);

#endif
