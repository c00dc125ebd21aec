#include "api/context.h"

#include "api/prefetch.h"
#include "base/log.h"
#include "plan/registry.h"
#include "problem/arguments.h"

#include <stdlib.h>

const char *fal_version(void)
{
    return FAL_VERSION;
}

fal_status fal_context_adopt(Device *device, const fal_context_options *options,
                             fal_context **context)
{
    fal_context *made = calloc(1, sizeof *made);
    PlanCache *plans = made && fal_registry_create(device, options->library_path) == FAL_OK
                           ? fal_plan_cache_create()
                           : NULL;
    if (!plans) {
        free(made);
        fal_registry_destroy(device);
        device->ops->close(device);
        return FAIL(FAL_OUT_OF_MEMORY, "no host memory for a context");
    }
    made->device = device;
    made->plans = plans;
    device->synchronous = fal_switched_on("FALTUNG_SYNC");
    made->tuning = fal_switched_on("FALTUNG_TUNE");
    if (options->allocator)
        made->allocator = *options->allocator;
    *context = made;
    return FAL_OK;
}

fal_status fal_context_create(const char *device, const fal_context_options *options,
                              fal_context **context)
{
    REQUIRE(device);
    REQUIRE(context);
    fal_context_options read;
    fal_allocator allocator;
    TRY(fal_read_context_options(options, &read));
    if (read.allocator) {
        TRY(fal_read_allocator(read.allocator, &allocator));
        read.allocator = &allocator;
    }
    Device *opened = NULL;
    TRY(fal_device_open(device, &read, &opened));
    return fal_context_adopt(opened, &read, context);
}

void fal_context_destroy(fal_context *context)
{
    if (!context)
        return;
    fal_prefetch_withdraw(context->device);
    fal_plan_cache_destroy(context->plans);
    for (fal_plan *plan = context->device->captured; plan;) {
        fal_plan *next = plan->next_captured;
        fal_plan_drop(plan);
        plan = next;
    }
    fal_registry_destroy(context->device);
    context->device->ops->close(context->device);
    free(context);
}

const char *fal_context_device(const fal_context *context)
{
    return context ? context->device->name : "";
}

const char *fal_context_info(const fal_context *context)
{
    return context ? fal_registry_info(context->device) : "";
}

const char *fal_context_algorithm(const fal_context *context, int index)
{
    if (!context || index < 0)
        return NULL;
    for (const Engine *const *row = context->device->engines; *row; row++)
        if (fal_registry_open(context->device, *row, NULL) == FAL_OK && index-- == 0)
            return (*row)->name;
    return NULL;
}

fal_status fal_context_set_threads(fal_context *context, int count)
{
    REQUIRE(context);
    if (count < 0)
        return FAIL(FAL_INVALID_VALUE,
                    "the thread count is %d, but must be positive, or 0 for all processors", count);
    Device *device = context->device;
    return device->ops->set_threads ? device->ops->set_threads(device, count) : FAL_OK;
}

int fal_context_threads(const fal_context *context)
{
    return context ? context->device->ops->threads(context->device) : 0;
}
