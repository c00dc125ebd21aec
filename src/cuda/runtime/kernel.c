#include "cuda/runtime/kernel.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/integers.h"
#include "base/workers.h"
#include "cuda/runtime/compiler.h"
#include "plan/device_calls.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Beyond this many, kernels that no plan holds are unloaded. Each takes some tens of KiB. */
enum { CAPACITY = 1024 };

/* The first driver whose graphs can hold a kernel that starts early. */
enum { EARLY_START_DRIVER = 12030 };

struct Kernel {
    Kernel *next; /* towards the least recently acquired */
    uint64_t hash;
    int references;
    enum { EMPTY, BUILDING, READY } state;
    CUmodule module; /* NULL on an absent GPU */
    CUfunction function;
    bool starts_early;
    char *rejection; /* the compiler's message, which it would only repeat, or NULL */
    Source source;
};

struct KernelCache {
    pthread_mutex_t lock;
    pthread_cond_t built;
    Kernel *first;
    int count;
};

/* The kernels that a thread has asked for and that were not ready. It has a reference to each. */
typedef struct {
    int depth; /* of the nested batches */
    int count;
    Kernel **kernels;
} Batch;

static _Thread_local Batch batch;
static _Thread_local unsigned new_kernels;

static fal_status load(Gpu *gpu, Kernel *kernel, const void *image)
{
    char entry[64];
    snprintf(entry, sizeof entry, "fal_%s", kernel->source.name);
    CUmodule module = NULL;
    kernel->starts_early =
        starts_early(&kernel->source, gpu->chip.arch) && fal_driver.version >= EARLY_START_DRIVER;
    TRY(fal_gpu_enter_relaxed(gpu));
    fal_status status = DRIVER(cuModuleLoadData, &module, image);
    if (status == FAL_OK)
        status = DRIVER(cuModuleGetFunction, &kernel->function, module, entry);
    if (status == FAL_OK && kernel->source.shared_bytes > 0)
        status =
            DRIVER(cuFuncSetAttribute, kernel->function,
                   CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel->source.shared_bytes);
    if (status == FAL_OK)
        kernel->module = module;
    else if (module)
        fal_driver.cuModuleUnload(module);
    fal_gpu_leave_relaxed(gpu);
    return status;
}

static fal_status build(Gpu *gpu, Kernel *kernel)
{
    void *image = NULL;
    if (kernel->rejection)
        return FAIL(FAL_DEVICE_ERROR, "%s", kernel->rejection);
    fal_status status = fal_compile(&gpu->nvrtc, gpu->chip.arch, &kernel->source, &image);
    if (status == FAL_DEVICE_ERROR)
        kernel->rejection = strdup(fal_last_error());
    if (status == FAL_OK && gpu->context)
        status = load(gpu, kernel, image);
    free(image);
    return status;
}

static void discard(Gpu *gpu, Kernel *kernel)
{
    if (kernel && kernel->module && fal_gpu_enter_relaxed(gpu) == FAL_OK) {
        fal_driver.cuModuleUnload(kernel->module);
        fal_gpu_leave_relaxed(gpu);
    }
    if (kernel)
        free(kernel->rejection);
    free(kernel);
}

/* Unlinks the least recently acquired kernel that no plan holds, if the cache is over full. */
static Kernel *evict(KernelCache *cache)
{
    Kernel **last = NULL;
    for (Kernel **link = &cache->first; cache->count > CAPACITY && *link; link = &(*link)->next)
        if ((*link)->references == 0)
            last = link;
    if (!last)
        return NULL;
    Kernel *kernel = *last;
    *last = kernel->next;
    cache->count--;
    return kernel;
}

/* Finds or adds the entry for a source, moves it to the front, and takes a reference. */
static Kernel *reference(KernelCache *cache, const Source *source)
{
    const uint64_t hash = fal_hash(0, source->prelude, strlen(source->prelude));
    Kernel **link = &cache->first;
    while (*link && ((*link)->hash != hash || strcmp((*link)->source.name, source->name) != 0 ||
                     strcmp((*link)->source.prelude, source->prelude) != 0))
        link = &(*link)->next;

    Kernel *kernel = *link;
    if (kernel) {
        *link = kernel->next;
    } else {
        kernel = malloc(sizeof *kernel);
        if (!kernel)
            return NULL;
        *kernel = (Kernel){.hash = hash, .state = EMPTY, .source = *source};
        cache->count++;
        new_kernels++;
    }
    kernel->next = cache->first;
    cache->first = kernel;
    kernel->references++;
    return kernel;
}

/* With the cache's lock held. False if there is no memory. */
static bool add_to_batch(Kernel *kernel)
{
    for (int i = 0; i < batch.count; i++)
        if (batch.kernels[i] == kernel)
            return true;
    const size_t bytes = (batch.count + 1U) * sizeof(Kernel *);
    Kernel **grown = (Kernel **)realloc((void *)batch.kernels, bytes);
    if (!grown)
        return false;
    batch.kernels = grown;
    batch.kernels[batch.count++] = kernel;
    kernel->references++;
    return true;
}

typedef struct {
    Gpu *gpu;
    Kernel **kernels;
    bool waits; /* for a kernel that another thread is building */
} Builds;

/* Builds a kernel, unless another thread does. If that one fails, one that has waited tries too. */
static fal_status make_ready(void *argument, size_t index)
{
    const Builds *builds = argument;
    KernelCache *cache = builds->gpu->kernels;
    Kernel *kernel = builds->kernels[index];
    fal_status status = FAL_OK;

    pthread_mutex_lock(&cache->lock);
    while (builds->waits && kernel->state == BUILDING)
        pthread_cond_wait(&cache->built, &cache->lock);
    if (kernel->state == EMPTY) {
        kernel->state = BUILDING;
        pthread_mutex_unlock(&cache->lock);
        status = build(builds->gpu, kernel);
        pthread_mutex_lock(&cache->lock);
        kernel->state = status == FAL_OK ? READY : EMPTY;
        pthread_cond_broadcast(&cache->built);
    }
    pthread_mutex_unlock(&cache->lock);
    return status;
}

void fal_kernels_begin_batch(void)
{
    batch.depth++;
}

fal_status fal_kernels_end_batch(Device *device, Need need)
{
    if (--batch.depth > 0 || batch.count == 0)
        return FAL_OK;
    const Batch ended = batch;
    batch = (Batch){0};
    Builds builds = {(Gpu *)device, ended.kernels, .waits = need == NEEDED_NOW};
    fal_status status = FAL_OK;
    if (need == NEEDED_NOW)
        status = fal_workers_run((size_t)ended.count, make_ready, &builds);
    for (int i = 0; need == NEEDED_LATER && status == FAL_OK && i < ended.count; i++)
        status = make_ready(&builds, (size_t)i);
    fal_kernels_release(device, ended.count, ended.kernels);
    free((void *)ended.kernels);
    return status;
}

unsigned fal_kernels_count_new(void)
{
    return new_kernels;
}

static fal_status acquire(Gpu *gpu, const Source *source, Kernel **kernel)
{
    KernelCache *cache = gpu->kernels;
    pthread_mutex_lock(&cache->lock);
    *kernel = reference(cache, source);
    const bool noted = *kernel && ((*kernel)->state == READY || add_to_batch(*kernel));
    const char *rejection = *kernel && (*kernel)->state == EMPTY ? (*kernel)->rejection : NULL;
    Kernel *evicted = evict(cache);
    pthread_mutex_unlock(&cache->lock);
    discard(gpu, evicted);
    if (rejection) /* so that the plan's other kernels are not compiled for nothing */
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a referenced kernel is never evicted */
        return FAIL(FAL_DEVICE_ERROR, "%s", rejection);
    return noted ? FAL_OK
                 : FAIL(FAL_OUT_OF_MEMORY, "no host memory for the kernel %s", source->name);
}

fal_status fal_kernels_acquire(Device *device, int count, const Source *sources, Kernel **kernels)
{
    fal_status status = FAL_OK;
    begin_batch(device);
    for (int i = 0; i < count && status == FAL_OK; i++)
        status = acquire((Gpu *)device, &sources[i], &kernels[i]);
    return end_batch(device, NEEDED_NOW, status);
}

void fal_kernels_release(Device *device, int count, Kernel *const *kernels)
{
    KernelCache *cache = ((Gpu *)device)->kernels;
    pthread_mutex_lock(&cache->lock);
    for (int i = 0; i < count; i++)
        if (kernels[i])
            kernels[i]->references--;
    pthread_mutex_unlock(&cache->lock);
}

/* The caller's kernels may still be running when one of ours starts, until one of the call's is
 * launched in the ordinary way, as packing is. */
static _Thread_local bool follows_caller;

/* Whether the only kernels that may still be running are some that prepare. */
static _Thread_local bool follows_preparation;

void fal_kernel_follow_caller(void)
{
    follows_caller = true;
    follows_preparation = false;
}

/* Whether this thread's next launch, which is of this kernel, may overlap the one before it. */
static bool launches_early(const Kernel *kernel)
{
    const Source *source = &kernel->source;
    const bool is_early = kernel->starts_early && !(source->loads_bias && follows_caller) &&
                          (!source->reads_early || follows_preparation);
    follows_caller = follows_caller && is_early;
    follows_preparation = source->prepares && (follows_preparation || !is_early);
    return is_early;
}

fal_status fal_kernel_launch_clusters(const Kernel *kernel, Grid grid, int cluster_blocks,
                                      void **arguments, fal_stream stream)
{
    const bool is_early = launches_early(kernel);
    CUlaunchAttribute attributes[] = {
        {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {1}},
        {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, {.clusterDim = {(unsigned)cluster_blocks, 1, 1}}},
    };
    const CUlaunchConfig config = {
        .gridDimX = (unsigned)min64(grid.blocks, MAX_BLOCKS),
        .gridDimY = 1,
        .gridDimZ = 1,
        .blockDimX = (unsigned)grid.threads,
        .blockDimY = 1,
        .blockDimZ = 1,
        .sharedMemBytes = (unsigned)kernel->source.shared_bytes,
        .hStream = stream,
        .attrs = attributes + !is_early,
        .numAttrs = is_early + (cluster_blocks > 1),
    };
    return DRIVER(cuLaunchKernelEx, &config, kernel->function, arguments, NULL);
}

fal_status fal_kernel_launch(const Kernel *kernel, Grid grid, void **arguments, fal_stream stream)
{
    return fal_kernel_launch_clusters(kernel, grid, 1, arguments, stream);
}

fal_status fal_kernel_cache_create(KernelCache **cache)
{
    *cache = malloc(sizeof **cache);
    if (!*cache)
        return FAIL(FAL_OUT_OF_MEMORY, "no host memory for the kernel cache");
    **cache = (KernelCache){.lock = PTHREAD_MUTEX_INITIALIZER, .built = PTHREAD_COND_INITIALIZER};
    return FAL_OK;
}

void fal_kernel_cache_destroy(Gpu *gpu)
{
    KernelCache *cache = gpu->kernels;
    if (!cache)
        return;
    while (cache->first) {
        Kernel *kernel = cache->first;
        cache->first = kernel->next;
        discard(gpu, kernel);
    }
    pthread_cond_destroy(&cache->built);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

void fal_release_plan_kernels(const Prepared *plan)
{
    fal_kernels_release(plan->device, PLAN_KERNELS, plan->state);
}
