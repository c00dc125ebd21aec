/* The blocked implicit GEMM that the engines `direct`, `winograd` and `winograd2` run on. They
 * differ only in the methods that they propose. README.md has the data flow. */
#ifndef FAL_CPU_STAGES_DENSE_DRIVER_H
#define FAL_CPU_STAGES_DENSE_DRIVER_H

#include "cpu/stages/dense/tiling.h"

/* The state of a plan. */
typedef struct {
    Shape shape;
    Tiling tiling;
    Tiling border; /* for border accumulation, if the shape needs it */
    Tiling plain;  /* for the plain sums that local transforms fall back on */
} Dense;

/* A config says how much of the cache the tiles may fill, in percent; with 0 they are on the
 * stack. The method has no transforms yet. */
Method fal_dense_method(const Device *device, Along along, bool prepacked, int cache_percent);

/* Whether the geometry of one of the problem's axes allows a transform. */
bool fal_dense_can_transform(const Problem *problem, int a);

/* Adds the method as a candidate, if any block fits it, and returns its time. It is left out if
 * that is `known` from a smaller share of the cache, because then the blocks are the same. */
double fal_dense_propose(const Problem *problem, const Device *device, const Method *method,
                         const Config *config, double known, Shortlist *shortlist);

void fal_dense_prepare(const Prepared *plan, const Method *method);
fal_status fal_dense_pack(const Prepared *plan, const void *weight, void *packed,
                          fal_stream stream);
fal_status fal_dense_run(const Prepared *plan, const Operands *operands);

#endif
