/* What a tiling of the weight gradient costs. The prices are cycles of one multiprocessor, and a
 * least-squares fit to times on an H200. */
#include "base/integers.h"
#include "cuda/engines/implicit/weight_grad_tiling.h"

#include <math.h>

/* What L2 delivers to one multiprocessor alone, and to each when all of them fetch. */
FITTED(MOST_BYTES_PER_CYCLE, 52);
FITTED(BUSY_BYTES_PER_CYCLE, 44);

FITTED(OPERAND_BYTES_PER_CYCLE, 96); /* of shared memory; TMA takes the rest */
FITTED(STEP_CYCLES, 20);             /* a stage's barriers */

/* A consumer holds two stages at times. Of three, too few are then in flight to keep L2 busy. */
FITTED(THREE_STAGE_RATE, 0.8);

/* Storing one result, and the extra cost where its neighbours in memory are other taps. */
FITTED(STORE_CYCLES, 0.25);
FITTED(SCATTER_CYCLES, 0.5);

/* Splits in a cluster: its barriers, and each accumulator that a block reads. */
FITTED(SPLIT_CYCLES, 1100);
FITTED(EXCHANGE_CYCLES, 0.13);

FITTED(WAVE_SECONDS, 2e-6);     /* starting a wave of blocks, and filling their pipelines */
FITTED(REDUCE_SECONDS, 7.5e-6); /* the kernel that adds the partials, besides its traffic */

static double step_cycles(const Problem *problem, const GradConfig *config,
                          const GradTiling *tiling, double busy)
{
    const int parts = config->block_n / tiling->n;
    const double subtile =
        fmax(wgmma_cycles(config->block_n),
             operand_bytes(parts * WGMMA_M + config->block_n) / OPERAND_BYTES_PER_CYCLE);
    const int element = element_bytes(problem);
    const double multiplying =
        subtile * config->consumers * config->subtiles * config->block_k * element / WGMMA_K_BYTES;

    const double a_boxes = fmin((double)tiling->block_m / config->a_box, (double)tiling->a_boxes);
    const double b_boxes = (double)tiling->b_boxes / config->multicast;
    const double bytes = (a_boxes * config->a_box + b_boxes * tiling->b_box) * element;
    const double lines =
        a_boxes * line_cycles(round_up(problem->in_channels * element, MAX_ALIGNMENT)) +
        b_boxes * line_cycles(round_up(problem->out_channels * element, MAX_ALIGNMENT));
    const double rate = fmin(MOST_BYTES_PER_CYCLE, BUSY_BYTES_PER_CYCLE / busy);
    const double fetching =
        fmax(bytes / rate, lines) * config->block_k / (tiling->stages > 3 ? 1 : THREE_STAGE_RATE);
    return overlapped(multiplying, fetching) + STEP_CYCLES;
}

double fal_implicit_grad_seconds(const Problem *problem, const Chip *chip, const GradConfig *config,
                                 const GradTiling *tiling, int64_t splits)
{
    const int64_t blocks = tiling->m_tiles * tiling->n_tiles * splits;
    const int64_t waves =
        ceil_div(blocks / config->split_k, clusters_at_once(chip, config->split_k));
    const double busy = (double)blocks / (double)(waves * chip->multiprocessors);
    const double steps = (double)ceil_div(tiling->steps, splits);
    const bool scatters = config->split_k_waves == 0 && fal_implicit_grad_taps_inner(problem);
    const double results = (double)tiling->block_m * config->block_n;
    const double cycles = steps * step_cycles(problem, config, tiling, busy) +
                          (STORE_CYCLES + SCATTER_CYCLES * scatters) * results / config->split_k +
                          (config->split_k > 1 ? SPLIT_CYCLES + EXCHANGE_CYCLES * results : 0);
    const double gemm = overlapped((double)waves * (cycles / chip->clock + WAVE_SECONDS),
                                   fal_problem_bytes(problem) / chip->bandwidth);
    const double partials =
        (double)splits * (double)fal_implicit_grad_split_size(problem) * sizeof(float);
    return gemm + (config->split_k_waves ? REDUCE_SECONDS + partials / chip->bandwidth : 0);
}
