/* The text of one kernel: a few constants, followed by one of the embedded files. */
#ifndef FAL_CUDA_RUNTIME_SOURCE_H
#define FAL_CUDA_RUNTIME_SOURCE_H

#include "faltung.h"

typedef struct {
    const char *name; /* of the kernel fal_NAME: "tiled_pack" is in engines/tiled/pack.cu */
    int shared_bytes; /* of dynamic shared memory */
    bool awaits;      /* it calls grid_dependency_wait, so it may start before that has ended */
    bool loads_bias;  /* by ld.global.nc, so it must not start before its writer has ended */
    bool prepares;    /* it only fills a part of the workspace, for a later kernel of the call */
    bool reads_early; /* its operands, before it waits; so it starts early only behind the former */
    size_t length;    /* of the prelude; not below its capacity if it has overflowed */
    char prelude[6144];
} Source;

/* Whether the kernel is compiled for programmatic dependent launch, which came with sm_90. */
static inline bool starts_early(const Source *source, int arch)
{
    return source->awaits && arch >= 90;
}

__attribute__((format(printf, 2, 3))) void fal_source_print(Source *source, const char *format,
                                                            ...);

/* Adds `constexpr int name = value;`. */
void fal_source_define(Source *source, const char *name, int64_t value);

typedef struct {
    const char *name;
    int64_t value;
} Constant;

void fal_source_define_all(Source *source, const Constant *constants, int count);

/* Adds `constexpr int name(int i)`, since device code cannot index a constant array in a loop. */
void fal_source_define_list(Source *source, const char *name, const int *values, int count);

/* Defines CLUSTER_DIMS, the kernel's attribute for clusters of so many blocks. */
void fal_source_define_cluster(Source *source, int blocks);

/* Adds the operand lists that device/wgmma.cuh needs for a wgmma of this N. */
void fal_source_define_wgmma(Source *source, int n);

#endif
