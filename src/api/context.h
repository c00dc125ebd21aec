/* A context joins the parts: a device with its engines, an allocator, and a cache of plans. */
#ifndef FAL_API_CONTEXT_H
#define FAL_API_CONTEXT_H

#include "api/plan_cache.h"

struct fal_context {
    Device *device;
    fal_allocator allocator; /* without functions, the device's own */
    bool tuning;             /* FALTUNG_TUNE: as if every call asked for it */
    PlanCache *plans;
};

/* Makes a context for an open device. It owns the device from then on, and closes it on failure.
 * `options` and its allocator have been read. */
fal_status fal_context_adopt(Device *device, const fal_context_options *options,
                             fal_context **context);

#endif
