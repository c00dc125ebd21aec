#include "cuda/runtime/open.h"

#include "base/error.h"
#include "base/integers.h"
#include "base/store.h"
#include "cuda/runtime/kernel.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The shares of the rated clock and bandwidth that an H100 sustains. */
static const double CLOCK_SHARE = 0.85;
static const double BANDWIDTH_SHARE = 0.9;

/* What the default allocator keeps for later calls once it has been released. */
static const uint64_t POOL_KEEPS = 256 << 20;

/* Takes away the instructions and the shared memory that an older architecture lacks. */
static fal_status obey_setting(Gpu *gpu)
{
    static const int settings[] = {75, 80, 86, 89};
    const char *text = getenv("FALTUNG_CUDA_ARCH");
    gpu->real_arch = gpu->chip.arch;
    if (!text || !*text)
        return FAL_OK;
    for (const int *arch = settings; arch < settings + COUNT_OF(settings); arch++) {
        char name[16];
        snprintf(name, sizeof name, "sm_%d", *arch);
        if (strcmp(text, name) != 0)
            continue;
        if (*arch < gpu->real_arch) {
            gpu->chip.arch = *arch;
            gpu->chip.rates = fal_typical_chip(*arch)->rates;
            gpu->chip.shared_bytes =
                (int)min64(gpu->chip.shared_bytes, fal_typical_chip(*arch)->shared_bytes);
        }
        return FAL_OK;
    }
    return FAIL(FAL_INVALID_VALUE,
                "FALTUNG_CUDA_ARCH is \"%.100s\", but must be sm_75, sm_80, sm_86 or sm_89", text);
}

static fal_status query_chip(CUdevice handle, Chip *chip)
{
    int major = 0;
    int minor = 0;
    int kilohertz = 0;
    int memory_kilohertz = 0;
    int bus_bits = 0;
    const struct {
        CUdevice_attribute attribute;
        int *value;
    } questions[] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &chip->multiprocessors},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &chip->shared_bytes},
        {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, &chip->cache_bytes},
        {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, &kilohertz},
        {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, &memory_kilohertz},
        {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, &bus_bits},
    };
    for (int i = 0; i < COUNT_OF(questions); i++)
        TRY(DRIVER(cuDeviceGetAttribute, questions[i].value, questions[i].attribute, handle));

    /* Memory moves data on both edges of its clock. Integrated GPUs may report none at all. */
    const double rated = 2 * 1e3 * memory_kilohertz * bus_bits / 8;
    chip->arch = major * 10 + minor;
    chip->clock = kilohertz > 0 ? CLOCK_SHARE * 1e3 * kilohertz : 1e9;
    chip->bandwidth = rated > 0 ? BANDWIDTH_SHARE * rated : 1e11;
    chip->rates = fal_typical_chip(chip->arch)->rates;
    chip->launch_seconds = fal_typical_chip(chip->arch)->launch_seconds;
    return FAL_OK;
}

static void describe(Gpu *gpu, const char *hardware, const char *driver)
{
    char cache[512];
    char planned[64] = "";
    if (gpu->chip.arch != gpu->real_arch)
        snprintf(planned, sizeof planned, ", planned as sm_%d", gpu->chip.arch);
    if (gpu->nvrtc.via_ptx)
        snprintf(planned + strlen(planned), sizeof planned - strlen(planned),
                 ", from the PTX of sm_%d", gpu->nvrtc.arch);
    snprintf(gpu->device.hardware, sizeof gpu->device.hardware, "%s,sm_%d,%d", hardware,
             gpu->chip.arch, gpu->chip.multiprocessors);
    snprintf(gpu->device.info, sizeof gpu->device.info,
             "hardware: %s\narchitecture: sm_%d%s\nmultiprocessors: %d\ndriver: %s\n"
             "compiler: NVRTC %d.%d, %.512s\ncache: %s\n",
             hardware, gpu->real_arch, planned, gpu->chip.multiprocessors, driver, gpu->nvrtc.major,
             gpu->nvrtc.minor, gpu->nvrtc.path,
             fal_store_root(cache, sizeof cache) ? cache : "none");
}

/* Some virtual GPUs have no pools. */
static fal_status create_pool(Gpu *gpu)
{
    int supported = 0;
    TRY(DRIVER(cuDeviceGetAttribute, &supported, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
               gpu->handle));
    if (!supported)
        return FAL_OK;

    const CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu->ordinal}};
    uint64_t keeps = POOL_KEEPS;
    int allowed = 0;
    TRY(fal_gpu_enter_relaxed(gpu));
    fal_status status = DRIVER(cuMemPoolCreate, &gpu->pool, &properties);
    if (status == FAL_OK)
        status =
            DRIVER(cuMemPoolSetAttribute, gpu->pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keeps);
    /* Otherwise the driver may make a stream wait for another, to reuse that one's memory. */
    if (status == FAL_OK)
        status = DRIVER(cuMemPoolSetAttribute, gpu->pool,
                        CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, &allowed);
    fal_gpu_leave_relaxed(gpu);
    return status;
}

static fal_status attach(Gpu *gpu, int ordinal, const char *library_path)
{
    int count = 0;
    TRY(fal_driver_load());
    TRY(DRIVER(cuDeviceGetCount, &count));
    if (ordinal >= count)
        return FAIL(FAL_UNAVAILABLE, "device is \"cuda:%d\", but the driver finds %d GPU%s",
                    ordinal, count, count == 1 ? "" : "s");

    char hardware[128];
    gpu->ordinal = ordinal;
    TRY(DRIVER(cuDeviceGet, &gpu->handle, ordinal));
    TRY(DRIVER(cuDeviceGetName, hardware, sizeof hardware, gpu->handle));
    TRY(query_chip(gpu->handle, &gpu->chip));
    TRY(obey_setting(gpu));
    TRY(fal_nvrtc_load(&gpu->nvrtc, gpu->real_arch, fal_driver.version, library_path));
    TRY(DRIVER(cuDevicePrimaryCtxRetain, &gpu->context, gpu->handle));
    TRY(create_pool(gpu));

    char driver[64];
    snprintf(driver, sizeof driver, "CUDA %d.%d%s", fal_driver.version / 1000,
             fal_driver.version % 1000 / 10, gpu->pool ? "" : ", without memory pools");
    snprintf(gpu->device.name, sizeof gpu->device.name, "cuda:%d", ordinal);
    describe(gpu, hardware, driver);
    return FAL_OK;
}

static fal_status imagine(Gpu *gpu, int arch, const char *library_path)
{
    gpu->chip = *fal_typical_chip(arch);
    gpu->chip.arch = arch;
    TRY(obey_setting(gpu));
    TRY(fal_nvrtc_load(&gpu->nvrtc, arch, 0, library_path));
    snprintf(gpu->device.name, sizeof gpu->device.name, "sm_%d", arch);
    describe(gpu, "none", "none");
    return FAL_OK;
}

static fal_status open_gpu(fal_status (*fill)(Gpu *, int, const char *), int number,
                           const fal_context_options *options, Device **device)
{
    Gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu)
        return FAIL(FAL_OUT_OF_MEMORY, "no host memory for a device");
    gpu->device.ops = &fal_gpu_ops;
    gpu->device.compiles = true;
    fal_status status = fal_kernel_cache_create(&gpu->kernels);
    if (status == FAL_OK)
        status = fill(gpu, number, options->library_path);
    gpu->device.arch = gpu->chip.arch;
    gpu->device.ballast_bytes = (size_t)(1.5 * gpu->chip.cache_bytes);
    if (status == FAL_OK)
        *device = &gpu->device;
    else
        fal_gpu_ops.close(&gpu->device);
    return status;
}

fal_status fal_gpu_open(int ordinal, const fal_context_options *options, Device **device)
{
    return open_gpu(attach, ordinal, options, device);
}

fal_status fal_gpu_open_absent(int arch, const fal_context_options *options, Device **device)
{
    return open_gpu(imagine, arch, options, device);
}
