#include "cuda/engines/implicit/forward_tiling.h"

#include "base/integers.h"

enum {
    MIN_STAGES = 3, /* a consumer holds two at times */
    MAX_STAGES = 12,
    GROUP_BYTES = 24 << 10, /* taps with fewer weights than this share a stage */
    MAX_MMAS = 160,         /* of a load; they are unrolled */
};

static bool fit_registers(const ImplicitPass *pass, const ImplicitConfig *config,
                          ImplicitTiling *tiling)
{
    const int acc = config->subtiles * pass->phases_in_n * config->block_n / 2;
    tiling->registers = split_registers(config->consumers);
    return wgmma_fits(config->consumers, config->block_n / 2) &&
           consumer_holds(tiling->registers, acc + EPILOGUE_REGISTERS);
}

/* Takes as many stages as fit. */
static bool fill_shared(const ImplicitPass *pass, const Chip *chip, const ImplicitConfig *config,
                        ImplicitTiling *tiling)
{
    tiling->input_rows = (int)round_up(tiling->subtiles * WGMMA_M + pass->overhang, 8);
    tiling->input_bytes = tiling->input_rows * config->block_k * pass->element;
    tiling->input_pitch = (int)round_up(tiling->input_bytes, TILE_ALIGN);
    tiling->weight_bytes = config->block_n * config->block_k * pass->element;
    tiling->group = 1;
    for (int group = 2; group <= pass->slide; group++)
        if (pass->slide % group == 0 &&
            (config->resident || group * tiling->weight_bytes <= GROUP_BYTES))
            tiling->group = group;

    const int parts = pass->slide / tiling->group;
    const int64_t resident =
        config->resident ? tiling->k_blocks * pass->taps * tiling->weight_bytes : 0;
    if (resident > chip->shared_bytes)
        return false;
    const int stage_bytes = config->resident ? 0 : tiling->group * tiling->weight_bytes;
    tiling->inputs_at = has_scratch(pass) ? config->consumers * CONSUMER_SCRATCH : 0;
    for (tiling->stages = MAX_STAGES; tiling->stages >= MIN_STAGES; tiling->stages--) {
        tiling->inputs = (tiling->stages + parts - 2) / parts + 1;
        tiling->weights_at = tiling->inputs_at + tiling->inputs * tiling->input_pitch;
        tiling->barriers_at = tiling->weights_at + (int)resident + tiling->stages * stage_bytes;
        tiling->shared_bytes =
            tiling->barriers_at + (tiling->stages + 1 + config->consumers) * BARRIER_BYTES;
        if (tiling->shared_bytes <= chip->shared_bytes)
            return true;
    }
    return false;
}

static bool divide_work(const ImplicitPass *pass, const Chip *chip, const ImplicitConfig *config,
                        ImplicitTiling *tiling)
{
    const int across = config->multicast == MULTICAST_INPUT ? tiling->cluster : 1;
    const int64_t n_blocks = ceil_div(pass->result_channels, config->block_n);
    const int64_t cluster_m = (int64_t)tiling->subtiles * WGMMA_M * tiling->cluster / across;
    /* With moments for each sample, no work tile may span two. */
    const bool by_sample = config->moments && moment_samples(pass->problem) > 1;
    tiling->pitch = round_up(pass->pitch, by_sample ? cluster_m : 1);
    const int64_t pixels = tiling->pitch * pass->problem->batch;
    const int64_t tiles = ceil_div(pixels, cluster_m);
    if (n_blocks % across || pixels > MAX_M)
        return false;
    tiling->n_blocks = n_blocks / across;
    int64_t grid = chip->multiprocessors / tiling->cluster;
    grid -= config->resident || config->moments ? grid % tiling->n_blocks : 0;
    if (grid == 0 || (double)tiles * (double)n_blocks * pass->tile_phases * pass->tile_phases +
                             (double)grid * config->consumers >
                         INT32_MAX)
        return false;

    tiling->work_tiles = tiles * tiling->n_blocks * pass->tile_phases;
    tiling->clusters = config->split_k > 1 ? tiling->work_tiles : min64(grid, tiling->work_tiles);
    return true;
}

/* Split-K exchanges the accumulators through the pipeline's buffers, so a cluster has one tile. */
static bool splits_fit(const ImplicitPass *pass, const ImplicitConfig *config,
                       const ImplicitTiling *tiling)
{
    const int64_t acc = (int64_t)tiling->subtiles * WGMMA_M * pass->phases_in_n * config->block_n;
    const int64_t loads = tiling->k_blocks * pass->taps / pass->slide / pass->tile_phases;
    return !(config->pingpong || config->resident || config->multicast || config->moments) &&
           loads >= config->split_k && tiling->work_tiles * config->split_k <= INT32_MAX &&
           acc * (int64_t)sizeof(float) <= tiling->barriers_at - tiling->inputs_at;
}

bool fal_implicit_tile(const ImplicitPass *pass, const Chip *chip, const ImplicitConfig *config,
                       ImplicitTiling *tiling)
{
    *tiling = (ImplicitTiling){
        .subtiles = config->subtiles * (config->pingpong ? 1 : config->consumers),
        .cluster = config->multicast == MULTICAST_NONE ? 1 : 2,
        .k_blocks = ceil_div(pass->source_channels, config->block_k),
    };
    if ((config->resident && config->multicast) || (config->moments && pass->phases_in_n > 1) ||
        pass->slide * config->block_k * pass->element / WGMMA_K_BYTES * config->subtiles > MAX_MMAS)
        return false;
    return fit_registers(pass, config, tiling) && divide_work(pass, chip, config, tiling) &&
           fill_shared(pass, chip, config, tiling) &&
           (config->split_k == 1 || splits_fit(pass, config, tiling));
}
