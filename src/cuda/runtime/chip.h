/* All that planning knows of a GPU's hardware. */
#ifndef FAL_CUDA_RUNTIME_CHIP_H
#define FAL_CUDA_RUNTIME_CHIP_H

#include "plan/cost.h"

/* The same on every GPU from Turing on. */
enum {
    WARP = 32,
    SECTOR_BYTES = 32,          /* that the caches and the memory move at a time */
    SM_REGISTERS = 1 << 16,     /* of a multiprocessor */
    BLOCK_RESERVED_BYTES = 1024 /* of shared memory, that the driver adds to each block's */
};

/* The peak FMAs of one multiprocessor in a cycle. Tensor cores do half as many in TF32 as in 16
 * bits. */
typedef struct {
    double float32, float64;
    double tensor_float64, tensor_16_bit;
} Rates;

typedef struct {
    int arch; /* the compute capability, such as 90 */
    int multiprocessors;
    int shared_bytes;      /* the most that one block may have */
    int cache_bytes;       /* of L2 */
    double clock;          /* cycles per second, under load */
    double bandwidth;      /* bytes per second, that a copy reaches */
    double launch_seconds; /* from a kernel's launch to its first work */
    Rates rates;
} Chip;

/* The best known card of an architecture. One that is not known counts as a GeForce. */
const Chip *fal_typical_chip(int arch);

#endif
