/* What a tiling of weight_grad.cu costs, in cycles of one multiprocessor. */
#include "base/integers.h"
#include "cuda/engines/halo/weight_grad_tiling.h"

FITTED(BATCH_CYCLES, 200);  /* a consumer loads a batch of A, and waits for its MMAs */
FITTED(STAGE_CYCLES, 30);   /* a stage's barriers */
FITTED(FETCH_CYCLES, 1500); /* the latency of a stage's loads */

/* A stage takes as long as the busiest of the tensor cores, shared memory, one consumer and the
 * fetch.
 */
static double stage_cycles(const Problem *problem, const WeightGradConfig *config,
                           const WeightGradTiling *tiling)
{
    const Axis *width = &problem->axes[WIDTH];
    const int columns = (int)problem->axes[HEIGHT].taps * config->b_block;
    const double steps = config->rows * config->columns / 16.0;
    double a_reads = 1; /* channels first, a tap with an odd shift reads A twice */
    for (int tap = 0; tiling->a.box.order == ORDER_FIRST && tap < width->taps; tap++)
        a_reads += (double)((tiling->a_lead + tap * width->dilation) % 2) / (double)width->taps;

    const double fetched =
        tiling->runs * (config->planes * box_bytes(&tiling->a.box) + box_bytes(&tiling->b.box));
    const double shared = fetched + steps * (tiling->consumers * operand_bytes(columns) +
                                             tiling->slices * operand_bytes(16) * a_reads);
    const double mma_cycles = steps * wgmma_cycles(columns);
    const double multiplying =
        overlapped(tiling->consumers * mma_cycles, shared / SHARED_BYTES_PER_CYCLE);
    const double consumer = mma_cycles + steps / tiling->batch * BATCH_CYCLES;
    const double fetching =
        overlapped(tiling->runs * (config->planes * fetch_cycles(&tiling->a.box) +
                                   fetch_cycles(&tiling->b.box)),
                   FETCH_CYCLES / (tiling->stages - 1));
    return overlapped(overlapped(multiplying, consumer), fetching) + STAGE_CYCLES;
}

double fal_halo_weight_grad_seconds(const Problem *problem, const Chip *chip,
                                    const WeightGradConfig *config, const WeightGradTiling *tiling,
                                    int64_t splits)
{
    const double stage = stage_cycles(problem, config, tiling) / chip->clock;
    const double block =
        (double)ceil_div(tiling->tile_count, splits) * stage + chip->launch_seconds;
    const double computing =
        (double)ceil_div(tiling->work_tiles * splits, chip->multiprocessors) * block;
    const double partials = (double)splits * (double)tiling->split_size * sizeof(float);
    const double reducing = chip->launch_seconds + 2 * partials / chip->bandwidth; /* out and in */
    return overlapped(computing, fal_problem_bytes(problem) / chip->bandwidth) + reducing;
}
