/* The cost model of the GPU's gemm engine. */
#include "base/integers.h"
#include "cuda/engines/gemm/launch.h"

#include <math.h>
#include <stdlib.h>

FITTED(CALL_SECONDS, 1.2e-5); /* to launch a GEMM, for which cuBLAS also picks a kernel */

FITTED(BANDWIDTH_SHARE, 0.8);  /* of a plain copy's */
FITTED(GATHER_CYCLES, 0.1);    /* of a multiprocessor, for an element read alone */
FITTED(EPILOGUE_CYCLES, 0.23); /* for a result */
FITTED(COL2IM_CYCLES, 1.5);    /* for a term, and for each axis of a result */

/* cuBLAS has only its older tensor core kernels for rows that start or end off 16 bytes. They reach
 * these shares of the usual rate and bandwidth. */
FITTED(MISALIGNED_RATE, 0.15);
FITTED(MISALIGNED_BANDWIDTH, 0.33);
FITTED(PAIRED_GAIN, 1.7); /* if they still hold whole pairs of elements */

/* Hopper's tensor cores take TF32 only with K innermost. Each other operand leaves this share. */
FITTED(TRANSPOSED_TF32_RATE, 0.72);

/* Where tiles are few, cuBLAS splits K. So its rate falls only with this power of their number. */
FITTED(IDLE_POWER, 0.66);

enum {
    LEAST_TILE = 32, /* cuBLAS's tiles of a result are between these two on a side */
    TILE = 128,
    RAMP_K = 64, /* a tile's prologue and epilogue cost as much as this much of K */
};

static bool on_tensor_cores(const Problem *problem)
{
    return fal_type_size(problem->type) == 2 || problem->precision == FAL_PRECISION_TF32;
}

/* The shares of the peak that cuBLAS sustains on large matrices. */
FITTED(FLOAT64_SHARE, 0.88);
FITTED(PEAK_SHARE, 0.77);

/* Of one multiprocessor. */
static double flops_per_cycle(const Problem *problem, const Chip *chip)
{
    const Rates *rates = &chip->rates;
    if (problem->type == FAL_FLOAT64)
        return 2 * FLOAT64_SHARE * fmax(rates->float64, rates->tensor_float64);
    if (problem->type != FAL_FLOAT32)
        return 2 * PEAK_SHARE * rates->tensor_16_bit;
    const bool tf32 = problem->precision == FAL_PRECISION_TF32 && chip->arch >= 80;
    return 2 * PEAK_SHARE * (tf32 ? rates->tensor_16_bit / 2 : rates->float32);
}

/* In bytes. */
static int64_t row_alignment(const Schedule *schedule, Role role)
{
    const Storage *storage = &schedule->storage[role];
    int64_t bits = storage->leading | storage->group_step |
                   fal_blas_size(schedule, storage->inner, schedule->extents);
    if (schedule->by_sample && !storage->staged)
        bits |= schedule->steps[role][DIGIT_SAMPLE];
    return gcd64(llabs(bits % MAX_ALIGNMENT) * (int64_t)fal_type_size(schedule->operand_type),
                 MAX_ALIGNMENT);
}

static double element_bytes(const Schedule *schedule, Role role)
{
    return (double)fal_type_size(schedule->storage[role].type);
}

static double gemm_seconds(const Schedule *schedule, const Chip *chip)
{
    const Role result = result_role(&schedule->problem);
    const Batching batching = fal_slice_batching(schedule);
    double rate = flops_per_cycle(&schedule->problem, chip) * chip->clock * chip->multiprocessors;
    const bool hopper_tf32 = chip->arch == 90 && schedule->problem.type == FAL_FLOAT32 &&
                             on_tensor_cores(&schedule->problem);
    double bytes = 0;
    int64_t alignment = MAX_ALIGNMENT;
    for (Role role = 0; role <= OUTPUT; role++) {
        const int64_t passes = role == result ? schedule->splits * (1 + (schedule->rounds > 1)) : 1;
        bytes +=
            fal_slice_elements(schedule, role) * element_bytes(schedule, role) * (double)passes;
        alignment = min64(alignment, row_alignment(schedule, role));
        if (hopper_tf32 && role != result && schedule->storage[role].inner != (Index)result)
            rate *= TRANSPOSED_TF32_RATE;
    }
    if (alignment < MAX_ALIGNMENT && on_tensor_cores(&schedule->problem)) {
        const double pairs =
            alignment >= 2 * (int64_t)fal_type_size(schedule->operand_type) ? PAIRED_GAIN : 1;
        rate *= MISALIGNED_RATE * pairs;
        bytes /= MISALIGNED_BANDWIDTH * pairs;
    }

    /* Narrow results waste part of each tile, and small ones leave multiprocessors idle. */
    double used = 1;
    double tiles = (double)batching.count;
    for (int i = 1; i < MATRICES; i++) {
        const int64_t size =
            fal_gemm_size(schedule, (Index)((result + i) % MATRICES), schedule->extents);
        const double padded = (double)round_up(size, LEAST_TILE);
        used *= (double)size / padded * sqrt(fmin(padded / TILE, 1));
        tiles *= ceil(padded / (0.5 * TILE));
    }
    used *= pow(fmin(tiles / chip->multiprocessors, 1), IDLE_POWER);
    used *= (double)schedule->block_k / (double)(schedule->block_k + RAMP_K);

    const double flops = 2 * fal_slice_elements(schedule, result) *
                         (double)fal_index_size(schedule, (Index)result, schedule->extents);
    return (double)batching.calls * CALL_SECONDS +
           fmax(flops / (rate * used), bytes / (BANDWIDTH_SHARE * chip->bandwidth));
}

/* The bytes that memory delivers for each element of a tensor, read along its matrix's rows. */
static double fetched_bytes(const Schedule *schedule, Role role)
{
    const double element = (double)fal_type_size(schedule->problem.layouts[role].type);
    int digits[INDEX_DIGITS];
    const int count = fal_index_digits(schedule, schedule->storage[role].inner, digits);
    for (int i = 0; i < count; i++)
        if (schedule->extents[digits[i]] > 1)
            return fmin(element * (double)llabs(schedule->steps[role][digits[i]]), SECTOR_BYTES);
    return element;
}

static double move_seconds(const Schedule *schedule, Role role, const Chip *chip)
{
    const Problem *problem = &schedule->problem;
    const double elements = fal_slice_elements(schedule, role);
    const double fetched = fetched_bytes(schedule, role);
    const double share = role == INPUT ? 1 / (double)fal_problem_taps(problem) : 1;
    double bytes = element_bytes(schedule, role) + share * fetched;
    double cycles = GATHER_CYCLES * fmax(1, fetched / 4);
    if (role == result_role(problem)) {
        bytes += element_bytes(schedule, role) * (double)(schedule->splits - 1) +
                 (problem->layouts[ADDEND].type ? share * fetched : 0);
        cycles = schedule->col2im ? COL2IM_CYCLES * (1 + AXES * share) : EPILOGUE_CYCLES;
    }
    return chip->launch_seconds + elements * fmax(bytes / (BANDWIDTH_SHARE * chip->bandwidth),
                                                  cycles / (chip->clock * chip->multiprocessors));
}

double fal_gpu_gemm_seconds(const Problem *problem, const Device *device, const Schedule *schedule)
{
    (void)problem;
    const Chip *chip = chip_of(device);
    double seconds =
        (double)schedule->items * (double)schedule->rounds * gemm_seconds(schedule, chip);
    for (Role role = 0; role <= OUTPUT; role++)
        seconds += fal_move_count(schedule, role) * move_seconds(schedule, role, chip);
    return seconds;
}
