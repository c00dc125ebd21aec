/* How the box engine divides a problem. A tile has some windows along the filter's axis, and some
 * lines across it. */
#ifndef FAL_CPU_ENGINES_BOX_TILING_H
#define FAL_CPU_ENGINES_BOX_TILING_H

#include "cpu/engines/box/kernels.h"
#include "cpu/runtime/spread.h"
#include "shared/box.h"

/* The last rows of a scratch across rows, if the box has a core. */
enum { CORE_TOTAL, CORE_RECENT, CORE_LOADED, CORE_ROWS };

typedef struct {
    Problem problem; /* arranged, so that `along` is the height or the width; without its core */
    BoxCore core;
    const BoxKernels *kernels;
    int along, real_bytes, lanes;
    int64_t shape[DIMS], tile[DIMS], tiles[DIMS]; /* of the output */
    int64_t pitch;                                /* reals in a row of the scratch */
    int64_t scratch_bytes;                        /* of a thread */
    Work work;
} BoxTiling;

/* The workspace is aligned to a cache line. */
void fal_cpu_box_run(const Prepared *plan, const BoxTiling *tiling, const Operands *operands,
                     char *workspace);

#endif
