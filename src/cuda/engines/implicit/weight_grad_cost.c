/* What a tiling of the weight gradient costs. The prices are cycles of one multiprocessor, and a
 * least-squares fit to times on an H200. */
#include "base/integers.h"
#include "cuda/engines/implicit/weight_grad_tiling.h"

#include <math.h>

/* What L2 delivers to one multiprocessor alone, and to each when all of them fetch. */
FITTED(MOST_BYTES_PER_CYCLE, 49);
FITTED(BUSY_BYTES_PER_CYCLE, 44);

FITTED(OPERAND_BYTES_PER_CYCLE, 100); /* of shared memory; TMA takes the rest */
FITTED(PLANE_LINE_CYCLES, 2.8);       /* TMA, for a line of a channels-first box */
FITTED(FETCH_CYCLES, 2300);           /* the latency of a load, which the stages in flight divide */
FITTED(STEP_CYCLES, 43);              /* a stage's barriers */

/* Storing one result, and the extra cost where its neighbours in memory are other taps. */
FITTED(STORE_CYCLES, 0.18);
FITTED(SCATTER_CYCLES, 0.41);

/* Splits in a cluster: its barriers, each block that they wait for, and each accumulator that a
 * block reads. */
FITTED(SPLIT_CYCLES, 860);
FITTED(CLUSTER_BLOCK_CYCLES, 170);
FITTED(EXCHANGE_CYCLES, 0.37);

FITTED(START_SECONDS, 7.6e-7);  /* once for the kernel */
FITTED(WAVE_SECONDS, 1.3e-6);   /* starting a wave of blocks, and filling their pipelines */
FITTED(REDUCE_SECONDS, 7.9e-6); /* the kernel that adds the partials, besides its traffic */

/* What TMA takes for one box of a stage. */
static double box_cycles(const Problem *problem, Role role, int fetch, int channels, int pixels)
{
    const int64_t element = element_bytes(problem);
    const int64_t pixel = (role == INPUT ? problem->in_channels : problem->out_channels) * element;
    const int64_t pitch = problem->layouts[role].strides[SPATIAL + WIDTH] * element;
    return fetch == FETCH_FIRST ? channels * PLANE_LINE_CYCLES
                                : pixels * line_cycles(channels * element, pixel, pitch);
}

static double step_cycles(const Problem *problem, const GradSources *sources,
                          const GradConfig *config, const GradTiling *tiling, double busy)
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
        a_boxes * box_cycles(problem, INPUT, sources->a_fetch, config->a_box, config->block_k) +
        b_boxes * box_cycles(problem, OUTPUT, sources->b_fetch, tiling->b_box, config->block_k);
    const double rate = fmin(MOST_BYTES_PER_CYCLE, BUSY_BYTES_PER_CYCLE / busy);
    const double fetching =
        fmax(bytes * config->block_k / rate, lines) / fetch_rate(tiling->stages);
    return overlapped(multiplying, fmax(fetching, FETCH_CYCLES / (tiling->stages - 1))) +
           STEP_CYCLES;
}

double fal_implicit_grad_seconds(const Problem *problem, const Chip *chip,
                                 const GradSources *sources, const GradConfig *config,
                                 const GradTiling *tiling, int64_t splits)
{
    const int64_t blocks = tiling->m_tiles * tiling->n_tiles * splits;
    const int64_t waves =
        ceil_div(blocks / config->split_k, clusters_at_once(chip, config->split_k));
    const double busy = (double)blocks / (double)(waves * chip->multiprocessors);
    const double steps = (double)ceil_div(tiling->steps, splits);
    const bool scatters = config->split_k_waves == 0 && fal_implicit_grad_taps_inner(problem);
    const double results = (double)tiling->block_m * config->block_n;
    const double exchange =
        SPLIT_CYCLES + CLUSTER_BLOCK_CYCLES * config->split_k + EXCHANGE_CYCLES * results;
    const double cycles = steps * step_cycles(problem, sources, config, tiling, busy) +
                          (STORE_CYCLES + SCATTER_CYCLES * scatters) * results / config->split_k +
                          (config->split_k > 1 ? exchange : 0);
    const double gemm = overlapped((double)waves * (cycles / chip->clock + WAVE_SECONDS),
                                   fal_problem_bytes(problem) / chip->bandwidth);
    const double partials =
        (double)splits * (double)fal_implicit_grad_split_size(problem) * sizeof(float);
    return START_SECONDS + gemm +
           (config->split_k_waves ? REDUCE_SECONDS + partials / chip->bandwidth : 0);
}
