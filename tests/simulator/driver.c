/* A libcuda with one GPU, whose memory is the host's and whose modules are PTX. All work is done
 * before a call returns. A fault becomes that call's error, and the GPU stays usable. */
#include "cuda/runtime/driver.h"
#include "tensor_map.h"

#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* The signatures are the driver's. */
/* NOLINTBEGIN(misc-unused-parameters, readability-*) */
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC visibility push(default)

enum { ERROR_NOT_SUPPORTED = 801, ERROR_FAULT = 719, DEFAULT_SHARED = 48 << 10 };

#define X(name, parameters) CUresult name parameters;
DRIVER_FUNCTIONS(X)
#undef X

static struct {
    int version, arch, multiprocessors;
} card;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static jmp_buf failure;
static _Thread_local char message[768];

void fault(const char *format, ...)
{
    char reason[384];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    const Instruction *in = block->instruction;
    if (in)
        snprintf(message, sizeof message, "%s: %s; block %d, warp %d, line %d: %.*s",
                 block->program->kernel->name, reason, block->index, block->warp->index, in->line,
                 (int)min64((i64)strcspn(in->text, ";"), 120), in->text);
    else
        snprintf(message, sizeof message, "%s", reason);
    longjmp(failure, 1);
}

void *allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory)
        fault("the host has no memory for %zu bytes", bytes);
    return memory;
}

static CUresult end(CUresult result)
{
    end_launch();
    pthread_mutex_unlock(&lock);
    return result;
}

/* Runs statements that may fault, and returns. */
#define RETURN_AFTER(...)                                                                          \
    pthread_mutex_lock(&lock);                                                                     \
    if (setjmp(failure))                                                                           \
        return end(ERROR_FAULT);                                                                   \
    __VA_ARGS__;                                                                                   \
    return end(CUDA_SUCCESS)

static int shared_limit(void)
{
    return card.arch == 90   ? MAX_SHARED
           : card.arch == 80 ? 163 << 10
           : card.arch > 80  ? 99 << 10
                             : 64 << 10;
}

/* ---- For the tests --------------------------------------------------------------------------- */

void simulator_configure(int version, int arch, int multiprocessors)
{
    card.version = version;
    card.arch = arch;
    card.multiprocessors = multiprocessors;
}

CUresult simulator_allow(const void *start, size_t bytes, bool writable)
{
    RETURN_AFTER(add_span(start, bytes, writable));
}

CUresult simulator_forbid(const void *start)
{
    RETURN_AFTER(remove_span(start));
}

/* ---- The card -------------------------------------------------------------------------------- */

CUresult cuGetErrorString(CUresult result, const char **text)
{
    *text = result == ERROR_FAULT ? message : "the simulator cannot do that";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int capacity, CUdevice device)
{
    snprintf(name, capacity, "Simulator");
    return CUDA_SUCCESS;
}

/* The clocks are an H100's, and each multiprocessor has the same share of the bandwidth. */
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    const int values[] = {
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = card.arch / 10,
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR] = card.arch % 10,
        [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = card.multiprocessors,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = shared_limit(),
        [CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = (50 << 20) / 132 * card.multiprocessors,
        [CU_DEVICE_ATTRIBUTE_CLOCK_RATE] = 1980000,
        [CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE] = 2619000,
        [CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH] = 5120 * card.multiprocessors / 132,
        [CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED] = 1,
    };
    *value = attribute < COUNT_OF(values) ? values[attribute] : 0;
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *asked, void **answers,
                                CUdeviceptr address)
{
    for (unsigned i = 0; i < count; i++)
        *(unsigned *)answers[i] =
            asked[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE ? CU_MEMORYTYPE_DEVICE : 0;
    return CUDA_SUCCESS;
}

#define ANSWERS(name, parameters, answer)                                                          \
    CUresult name parameters                                                                       \
    {                                                                                              \
        (void)(answer);                                                                            \
        return CUDA_SUCCESS;                                                                       \
    }

ANSWERS(cuInit, (unsigned flags), 0)
ANSWERS(cuDriverGetVersion, (int *version), *version = card.version)
ANSWERS(cuDeviceGetCount, (int *count), *count = 1)
ANSWERS(cuDeviceGet, (CUdevice * device, int ordinal), *device = 0)
ANSWERS(cuDevicePrimaryCtxRetain, (CUcontext * context, CUdevice device), *context = &card)
ANSWERS(cuDevicePrimaryCtxRelease_v2, (CUdevice device), 0)
ANSWERS(cuCtxPushCurrent_v2, (CUcontext context), cluster.follows_caller = true)
ANSWERS(cuCtxPopCurrent_v2, (CUcontext * context), *context = &card)
ANSWERS(cuMemPoolCreate, (CUmemoryPool * pool, const CUmemPoolProps *properties), *pool = &card)
ANSWERS(cuMemPoolDestroy, (CUmemoryPool pool), 0)
ANSWERS(cuMemPoolSetAttribute, (CUmemoryPool pool, CUmemPool_attribute attribute, void *value), 0)
ANSWERS(cuMemcpyAsync, (CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream),
        memcpy((void *)to, (void *)from, bytes))
ANSWERS(cuStreamCreate, (CUstream * stream, unsigned flags), *stream = &card)
ANSWERS(cuStreamDestroy_v2, (CUstream stream), 0)
ANSWERS(cuStreamSynchronize, (CUstream stream), 0)
ANSWERS(cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags), 0)
ANSWERS(cuStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus *status), *status = 0)
ANSWERS(cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode * mode), 0)
ANSWERS(cuEventCreate, (CUevent * event, unsigned flags), *event = &card)
ANSWERS(cuEventDestroy_v2, (CUevent event), 0)
ANSWERS(cuEventRecord, (CUevent event, CUstream stream), 0)
ANSWERS(cuEventSynchronize, (CUevent event), 0)

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent stop)
{
    return ERROR_NOT_SUPPORTED;
}

/* NVRTC calls this in any driver that it finds, to reach the driver's own cache. */
CUresult cuGetExportTable(const void **table, const void *id)
{
    return ERROR_NOT_SUPPORTED;
}

/* ---- Memory ---------------------------------------------------------------------------------- */

static void *allocate_aligned(size_t bytes, u8 fill)
{
    void *memory = aligned_alloc(256, round_up((i64)bytes, 256));
    if (!memory)
        fault("the host has no memory for %zu bytes", bytes);
    return memset(memory, fill, bytes);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool pool,
                                 CUstream stream)
{
    RETURN_AFTER(*address = (uintptr_t)allocate_aligned(bytes, (u8)POISON),
                 add_span((void *)*address, bytes, true));
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    RETURN_AFTER(remove_span((void *)address), free((void *)address));
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes)
{
    return cuMemAllocFromPoolAsync(address, bytes, NULL, NULL);
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
    return cuMemFreeAsync(address, NULL);
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, uint32_t rank,
                                void *address, const uint64_t *sizes, const uint64_t *strides,
                                const uint32_t *box, const uint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill)
{
    RETURN_AFTER(encode_map(map, &(Encoding){type, rank, address, sizes, strides, box, steps, NULL,
                                             NULL, interleave, swizzle, fill}));
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap *map, CUtensorMapDataType type, uint32_t rank,
                                 void *address, const uint64_t *sizes, const uint64_t *strides,
                                 const int *lower, const int *upper, uint32_t channels,
                                 uint32_t pixels, const uint32_t *steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill)
{
    const u32 box[] = {channels, pixels};
    RETURN_AFTER(encode_map(map, &(Encoding){type, rank, address, sizes, strides, box, steps, lower,
                                             upper, interleave, swizzle, fill}));
}

/* ---- Kernels --------------------------------------------------------------------------------- */

static void save(const Program *program, const char *ptx)
{
    const char *folder = getenv("FALTUNG_SIM_PTX");
    char path[4096];
    if (!folder || !program->kernel)
        return;
    snprintf(path, sizeof path, "%s/%s.ptx", folder, program->kernel->name);
    FILE *file = fopen(path, "w");
    if (file) {
        fputs(ptx, file);
        fclose(file);
    }
}

static CUresult load(CUmodule *module, const char *ptx)
{
    RETURN_AFTER(*module = allocate_aligned(sizeof(Program), 0), parse(*module, ptx));
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    *module = NULL;
    const CUresult result = load(module, image);
    if (*module)
        save(*module, image);
    if (*module && result != CUDA_SUCCESS) {
        cuModuleUnload(*module);
        *module = NULL;
    }
    return result;
}

CUresult cuModuleUnload(CUmodule module)
{
    free_program(module);
    free(module);
    return CUDA_SUCCESS;
}

static size_t static_bytes(const Program *program)
{
    return program->shared_end - SHARED_START;
}

static void find_kernel(Program *program, const char *name)
{
    if (!program->kernel || strcmp(program->kernel->name, name) != 0)
        fault("%s is not the module's last kernel", name);
    if (static_bytes(program) > DEFAULT_SHARED)
        fault("%s has too much static shared memory", name);
    program->max_dynamic_bytes = DEFAULT_SHARED - (int)static_bytes(program);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    RETURN_AFTER(find_kernel(module, name), *function = module);
}

static void allow_shared(Program *program, int bytes)
{
    if (bytes > shared_limit() - (int)static_bytes(program))
        fault("%s asks for too much shared memory: %d bytes", program->kernel->name, bytes);
    program->max_dynamic_bytes = bytes;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value)
{
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        return CUDA_SUCCESS;
    RETURN_AFTER(allow_shared(function, value));
}

static bool starts_early(const CUlaunchConfig *config)
{
    for (const CUlaunchAttribute *at = config->attrs; at < config->attrs + config->numAttrs; at++)
        if (at->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
            return at->value.programmaticStreamSerializationAllowed;
    return false;
}

static int cluster_blocks(const Program *program, const CUlaunchConfig *config)
{
    for (const CUlaunchAttribute *at = config->attrs; at < config->attrs + config->numAttrs; at++)
        if (at->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            return (int)at->value.clusterDim.x;
    return program->cluster_blocks ? program->cluster_blocks : 1;
}

static void start(Program *program, const CUlaunchConfig *config, void **arguments)
{
    const u32 blocks = config->gridDimX;
    const u32 threads = config->blockDimX;
    const u32 shared_bytes = config->sharedMemBytes;
    const Function *kernel = program->kernel;
    const u32 max_threads = program->max_threads ? program->max_threads : MAX_THREADS;
    if (blocks < 1 || blocks > INT32_MAX || threads < 1 ||
        threads > min64(max_threads, MAX_THREADS))
        fault("%s cannot run %u blocks of %u threads", kernel->name, blocks, threads);
    if (shared_bytes > (u32)program->max_dynamic_bytes)
        fault("%s asks for too much shared memory: %u bytes", kernel->name, shared_bytes);
    for (int i = 0; i < kernel->argument_count; i++)
        memcpy((void *)kernel->arguments[i].address, arguments[i], kernel->arguments[i].bytes);
    launch(program, (int)blocks, cluster_blocks(program, config), (int)threads, shared_bytes,
           starts_early(config));
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments,
                          void **extra)
{
    if (config->gridDimY * config->gridDimZ * config->blockDimY * config->blockDimZ != 1 || extra)
        return ERROR_NOT_SUPPORTED;
    RETURN_AFTER(start(function, config, arguments));
}

/* NOLINTEND(misc-unused-parameters, readability-*) */
