/* Which tilings of weight_grad.cu are worth proposing. */
#include "base/integers.h"
#include "cuda/engines/halo/weight_grad_tiling.h"

enum { SPLIT_TRIES = 4 };

/* Picks split-K. More splits fill whole waves of blocks, but each has partials to write. */
static Candidate split_work(const Problem *problem, const Chip *chip,
                            const WeightGradConfig *config, const WeightGradTiling *tiling,
                            size_t limit)
{
    const size_t split_bytes = (size_t)tiling->split_size * sizeof(float);
    const int64_t most = max64(1, min64(tiling->tile_count, (int64_t)(limit / split_bytes)));
    Candidate best = {.config = config->config};
    for (int extra = 0; extra < SPLIT_TRIES; extra++) {
        const int64_t waves = ceil_div(tiling->work_tiles, chip->multiprocessors) + extra;
        const int64_t splits = min64(waves * chip->multiprocessors / tiling->work_tiles, most);
        const double seconds = fal_halo_weight_grad_seconds(problem, chip, config, tiling, splits);
        if (extra == 0 || seconds < best.seconds) {
            best.seconds = seconds;
            best.workspace = (size_t)splits * split_bytes;
        }
    }
    return best;
}

static void propose_tiles(const Problem *problem, const Chip *chip, WeightGradConfig config,
                          Shortlist *shortlist)
{
    for (config.columns = 16; config.columns <= 64; config.columns *= 2)
        for (config.rows = 1; config.rows <= 16; config.rows *= 2) {
            WeightGradTiling tiling;
            if (fal_shortlist_skips(shortlist, &config.config) ||
                !fal_halo_weight_grad_tile(problem, chip, &config, &tiling))
                continue;
            const Candidate candidate =
                split_work(problem, chip, &config, &tiling, fal_shortlist_limit(shortlist));
            fal_shortlist_add(shortlist, &candidate);
        }
}

/* The widest block of channels that is more than half full, or the narrowest there is. */
static int64_t widest_block(int64_t channels)
{
    return min64(max64(2 * channels - 1, 16), 64);
}

void fal_halo_weight_grad_propose(const Problem *problem, const Device *device,
                                  Shortlist *shortlist)
{
    WeightGradConfig config = {0};
    for (config.a_block = 16; config.a_block <= widest_block(problem->in_channels);
         config.a_block *= 2)
        for (config.b_block = 16; config.b_block <= widest_block(problem->out_channels);
             config.b_block *= 2) {
            config.planes = 1;
            propose_tiles(problem, chip_of(device), config, shortlist);
            config.planes = (int32_t)problem->axes[DEPTH].taps;
            if (config.planes > 1)
                propose_tiles(problem, chip_of(device), config, shortlist);
        }
}
