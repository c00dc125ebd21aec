/* How the core calls a device's operations: between `enter` and `leave`. */
#ifndef FAL_PLAN_DEVICE_CALLS_H
#define FAL_PLAN_DEVICE_CALLS_H

#include "plan/device.h"

static inline fal_status enter_device(Device *device)
{
    return device->ops->enter ? device->ops->enter(device) : FAL_OK;
}

/* Has the value `status`, that of the work since enter_device. */
static inline fal_status leave_device(Device *device, fal_status status)
{
    if (device->ops->leave)
        device->ops->leave(device);
    return status;
}

static inline void begin_batch(const Device *device)
{
    if (device->ops->begin_batch)
        device->ops->begin_batch();
}

/* Gives `status`, that of the work since begin_batch, unless a kernel then fails to compile. */
static inline fal_status end_batch(Device *device, Need need, fal_status status)
{
    if (!device->ops->end_batch)
        return status;
    const fal_status compiled =
        device->ops->end_batch(device, status == FAL_OK ? need : NOT_NEEDED);
    return status == FAL_OK ? compiled : status;
}

static inline unsigned count_new_kernels(const Device *device)
{
    return device->ops->new_kernels ? device->ops->new_kernels() : 0;
}

/* The status of one operation: ON_DEVICE(device, stream_synchronize, stream). */
#define ON_DEVICE(device, operation, ...)                                                          \
    ({                                                                                             \
        const fal_status entered = enter_device(device);                                           \
        entered == FAL_OK ? leave_device(device, (device)->ops->operation(__VA_ARGS__)) : entered; \
    })

/* The same for an operation that frees something. It tries twice to enter, since nobody else could
 * try again where the library is the owner. */
#define FREE_ON_DEVICE(device, operation, ...)                                                     \
    (enter_device(device) == FAL_OK ? leave_device(device, (device)->ops->operation(__VA_ARGS__))  \
                                    : ON_DEVICE(device, operation, __VA_ARGS__))

/* As fal_allocate and fal_release, with an allocator that has been read. */
fal_status fal_allocate_with(Device *device, const fal_allocator *allocator, size_t bytes,
                             fal_stream stream, void **block);
fal_status fal_release_with(Device *device, const fal_allocator *allocator, void *block,
                            fal_stream stream);

/* Refuses memory of another device, unless `pointer` is NULL. The device must have been entered. */
fal_status fal_check_reach(Device *device, const char *name, const void *pointer);

#endif
