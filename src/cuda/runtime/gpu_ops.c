/* The device interface on the CUDA driver: its context, memory, streams and events. */
#include "base/error.h"
#include "base/integers.h"
#include "cuda/runtime/kernel.h"
#include "cuda/runtime/open.h"

#include <stdlib.h>

static void close_gpu(Device *device)
{
    Gpu *gpu = (Gpu *)device;
    fal_kernel_cache_destroy(gpu);
    if (gpu->pool)
        fal_driver.cuMemPoolDestroy(gpu->pool);
    if (gpu->context)
        fal_driver.cuDevicePrimaryCtxRelease_v2(gpu->handle);
    free(gpu);
}

static fal_status enter(Device *device)
{
    const Gpu *gpu = (Gpu *)device;
    if (!gpu->context)
        return FAIL(FAL_UNAVAILABLE,
                    "the device \"%s\" only plans and compiles; open \"cuda\" to run",
                    device->name);
    fal_kernel_follow_caller();
    return DRIVER(cuCtxPushCurrent_v2, gpu->context);
}

static void leave(Device *device)
{
    (void)device;
    CUcontext context = NULL;
    fal_driver.cuCtxPopCurrent_v2(&context);
}

static int threads(const Device *device)
{
    (void)device;
    return 1;
}

/* Pinned and managed memory will do. Plain host memory and another GPU's would fault, and a fault
 * ends all CUDA work in the process. */
static bool reaches(Device *device, const void *pointer)
{
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    unsigned type = 0;
    unsigned managed = 0;
    int ordinal = 0;
    void *answers[] = {&type, &managed, &ordinal};
    if (fal_driver.cuPointerGetAttributes(COUNT_OF(asked), asked, answers, (uintptr_t)pointer) !=
        CUDA_SUCCESS)
        return true; /* the driver is in trouble, which the launch will report */
    if (type == CU_MEMORYTYPE_DEVICE && !managed)
        return ordinal == ((Gpu *)device)->ordinal;
    return type != 0;
}

static bool capturing(Device *device, fal_stream stream)
{
    (void)device;
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    /* The question fails on the default stream while a stream that it waits for is captured. */
    return fal_driver.cuStreamIsCapturing(stream, &status) != CUDA_SUCCESS ||
           status != CU_STREAM_CAPTURE_STATUS_NONE;
}

static fal_status stall(Device *device, double seconds, const void *ballast, fal_stream stream)
{
    enum { THREADS = 256 };
    int step = 2 * SECTOR_BYTES;
    const Grid grid = {max64(1, (int64_t)device->ballast_bytes / step / THREADS), THREADS};
    long long cycles = (long long)(seconds * chip_of(device)->clock);
    Kernel *kernel = NULL;
    fal_status status = fal_kernels_acquire(device, 1, &(Source){.name = "stall"}, &kernel);
    if (status == FAL_OK)
        status = enter(device);
    if (status == FAL_OK) {
        status =
            fal_kernel_launch(kernel, grid, (void *[]){&cycles, (void *)&ballast, &step}, stream);
        leave(device);
    }
    fal_kernels_release(device, 1, &kernel);
    return status;
}

/* Allocating from a pool while another stream is being captured is safe, but needs the relaxed
 * capture mode. On the captured stream itself it becomes a node of the graph. Without a pool a
 * graph can own no memory, so a captured call goes on to a plan that needs none. */
static fal_status allocate(Device *device, size_t bytes, fal_stream stream, void **block)
{
    CUmemoryPool pool = ((Gpu *)device)->pool;
    if (!pool && capturing(device, stream))
        return FAIL(FAL_OUT_OF_MEMORY, "%s has no memory pools, so it cannot allocate in a capture",
                    device->name);
    CUdeviceptr address = 0;
    fal_gpu_relax(true);
    const fal_status status = pool ? DRIVER(cuMemAllocFromPoolAsync, &address, bytes, pool, stream)
                                   : DRIVER(cuMemAlloc_v2, &address, bytes);
    fal_gpu_relax(false);
    if (status == FAL_OK)
        *block = (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
    return status;
}

/* cuMemFree is not ordered in a stream, so the host waits for the work that may use the block. */
static fal_status release_unpooled(Device *device, void *block, fal_stream stream)
{
    if (capturing(device, stream))
        return FAIL(FAL_UNSUPPORTED, "%s has no memory pools, so it cannot release in a capture",
                    device->name);
    const fal_status waited = DRIVER(cuStreamSynchronize, stream);
    TRY(DRIVER(cuMemFree_v2, (uintptr_t)block));
    return waited;
}

static fal_status release(Device *device, void *block, fal_stream stream)
{
    fal_gpu_relax(true);
    const fal_status status = ((Gpu *)device)->pool
                                  ? DRIVER(cuMemFreeAsync, (uintptr_t)block, stream)
                                  : release_unpooled(device, block, stream);
    fal_gpu_relax(false);
    return status;
}

static fal_status copy(void *to, const void *from, size_t bytes, fal_stream stream)
{
    return DRIVER(cuMemcpyAsync, (uintptr_t)to, (uintptr_t)from, bytes, stream);
}

static fal_status stream_create(fal_stream *stream)
{
    return DRIVER(cuStreamCreate, stream, CU_STREAM_NON_BLOCKING);
}

static fal_status stream_destroy(fal_stream stream)
{
    return DRIVER(cuStreamDestroy_v2, stream);
}

static fal_status stream_synchronize(fal_stream stream)
{
    return DRIVER(cuStreamSynchronize, stream);
}

static fal_status stream_wait(fal_stream stream, fal_event event)
{
    return DRIVER(cuStreamWaitEvent, stream, event, 0);
}

static fal_status event_create(fal_event *event)
{
    return DRIVER(cuEventCreate, event, 0);
}

static fal_status event_destroy(fal_event event)
{
    return DRIVER(cuEventDestroy_v2, event);
}

static fal_status event_record(fal_event event, fal_stream stream)
{
    return DRIVER(cuEventRecord, event, stream);
}

static fal_status event_seconds(fal_event start, fal_event end, double *seconds)
{
    float milliseconds = 0;
    TRY(DRIVER(cuEventSynchronize, start));
    TRY(DRIVER(cuEventSynchronize, end));
    TRY(DRIVER(cuEventElapsedTime, &milliseconds, start, end));
    *seconds = milliseconds * 1e-3;
    return FAL_OK;
}

const DeviceOps fal_gpu_ops = {
    .close = close_gpu,
    .enter = enter,
    .leave = leave,
    .threads = threads,
    .begin_batch = fal_kernels_begin_batch,
    .end_batch = fal_kernels_end_batch,
    .new_kernels = fal_kernels_count_new,
    .reaches = reaches,
    .capturing = capturing,
    .stall = stall,
    .relax = fal_gpu_relax,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .stream_synchronize = stream_synchronize,
    .stream_wait = stream_wait,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .event_seconds = event_seconds,
};
