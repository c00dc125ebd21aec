/* What the engines for Hopper know of it. Cycles are one multiprocessor's. */
#ifndef FAL_CUDA_DEVICE_HOPPER_H
#define FAL_CUDA_DEVICE_HOPPER_H

#include "base/integers.h"
#include "cuda/device/tensor_map.h"
#include "cuda/runtime/gpu.h"

enum {
    HOPPER = 90, /* its compute capability */
    WARPGROUP = 128,
    WGMMA_M = 64,
    MAX_WGMMA_N = 256,
    BARRIER_BYTES = 16,     /* the two mbarriers of a pipeline stage */
    MAX_CLUSTER_BLOCKS = 8, /* the largest portable size */
    LINE_BYTES = 128,       /* of L2, and the most of a swizzled box */
    WGMMA_K_BYTES = 32,     /* the K of one wgmma, in any type */
    /* The tensor cores truncate as they add. A longer K would exceed the error bound of float16 or
       TF32. */
    MAX_MMA_K = 1 << 17,
    MAX_TF32_K = 1 << 15,
};

static inline int64_t max_mma_k(const Problem *problem)
{
    return problem->type == FAL_FLOAT32 ? MAX_TF32_K : MAX_MMA_K;
}

/* The limits of every kernel that is built on TMA. */
const char *fal_hopper_check_limits(const Problem *problem);

/* As algorithms, "halo" and "implicit" also stand for `portable`, except in their own domain: the
 * 16-bit types on Hopper. */
const char *fal_hopper_stand_in(const Problem *problem, const Device *device);

static const double SHARED_BYTES_PER_CYCLE = 128;
static const double L2_BYTES_PER_CYCLE = 28; /* when all multiprocessors read at once */

/* Common to several cost models. */
FITTED(REQUEST_CYCLES, 5.5);        /* L2, for a line of a channels-first box */
FITTED(LINE_CYCLES, 1.6);           /* TMA, for a line of a box */
FITTED(UNALIGNED_LINE_CYCLES, 2.7); /* if that starts within a sector */
FITTED(STRADDLE_CYCLES, 0.6);       /* more if it spans two lines of L2 */
FITTED(CUT_LINE_CYCLES, 0.7);       /* more if the tensor ends within it */
FITTED(OVERLAP_LOSS, 0.12);         /* of two things that take equally long */

/* ptxas never gives this many of a thread's registers to the operands of an MMA. */
enum { RESERVED_REGISTERS = 26 };
enum { EPILOGUE_REGISTERS = 6 }; /* that a forward pass needs besides */

/* The registers of a thread at launch. The consumer warpgroups and the producer divide 512 equally,
 * in multiples of 8. */
static inline int first_registers(int consumers)
{
    return 512 / (consumers + 1) / 8 * 8;
}

/* The registers of a thread after `setmaxnreg`. With one consumer both are 0: it already has all
 * that it can address. */
typedef struct {
    int consumer, producer;
} Registers;

static inline Registers registers_beside(int consumers, int producer)
{
    return (Registers){
        ((consumers + 1) * first_registers(consumers) - producer) / consumers / 8 * 8, producer};
}

static inline Registers split_registers(int consumers)
{
    return consumers == 1 ? (Registers){0, 0}
                          : registers_beside(consumers, consumers == 2 ? 40 : 32);
}

/* Whether a consumer's thread can hold so many accumulators and operands. */
static inline bool consumer_holds(Registers registers, int count)
{
    return count + RESERVED_REGISTERS <= (registers.consumer ? registers.consumer : 255);
}

/* ptxas wants the registers of any one MMA to fit those that a thread starts with. */
static inline bool wgmma_fits(int consumers, int registers)
{
    return registers + RESERVED_REGISTERS <= first_registers(consumers);
}

/* Of blocks that each fill a multiprocessor. A cluster lies within one GPC, and their sizes differ
 * from card to card. So larger clusters leave more multiprocessors idle. */
static inline int64_t clusters_at_once(const Chip *chip, int blocks)
{
    const int usable = chip->multiprocessors - (blocks > 2 ? 4 + 2 * blocks : 0);
    return usable > blocks ? usable / blocks : 1;
}

/* One wgmma of 64 x n keeps the tensor cores busy for this long, */
static inline double wgmma_cycles(int n)
{
    return n / 2.0;
}

/* and reads this much shared memory for an operand with `lines` rows or columns. */
static inline double operand_bytes(int lines)
{
    return (double)WGMMA_K_BYTES * lines;
}

/* What L2 takes to deliver a box. The lines of a channels-first box lie far apart, and each costs a
 * request however short it is. */
static inline double fetch_cycles(const Box *box)
{
    const double by_bytes = box_bytes(box) / L2_BYTES_PER_CYCLE;
    const double by_lines =
        box->order == ORDER_FIRST ? REQUEST_CYCLES * box->channels * box->rows : 0;
    return by_bytes > by_lines ? by_bytes : by_lines;
}

/* What TMA takes on average for a line of `line` bytes, where boxes cover pixels of `pixel` bytes
 * that lie `pitch` apart. */
static inline double line_cycles(int64_t line, int64_t pixel, int64_t pitch)
{
    const int64_t straddling = max64(min64(line, pixel) - gcd64(pitch, LINE_BYTES), 0);
    return (pitch % SECTOR_BYTES ? UNALIGNED_LINE_CYCLES : LINE_CYCLES) +
           STRADDLE_CYCLES * (double)straddling / LINE_BYTES +
           (pixel % line ? CUT_LINE_CYCLES / (double)ceil_div(pixel, line) : 0);
}

/* A consumer holds two stages at times. Of three, too few are then in flight to keep L2 busy. */
FITTED(THREE_STAGE_RATE, 0.6);

static inline double fetch_rate(int stages)
{
    return stages > 3 ? 1 : THREE_STAGE_RATE;
}

/* The time of two things that overlap, though never perfectly. */
static inline double overlapped_with_loss(double a, double b, double loss)
{
    const double longer = a > b ? a : b;
    const double ratio = (a + b - longer) / longer;
    return longer * (1 + loss * ratio * ratio);
}

static inline double overlapped(double a, double b)
{
    return overlapped_with_loss(a, b, OVERLAP_LOSS);
}

#endif
