/* Which tilings of forward.cu are worth proposing. */
#include "base/integers.h"
#include "cuda/engines/halo/forward_tiling.h"

static void propose_tiles(const Problem *problem, const Forward *pass, const Chip *chip,
                          ForwardConfig config, Shortlist *shortlist)
{
    for (config.consumers = 2; config.consumers <= 3; config.consumers++)
        for (config.patches = 1; config.patches <= 4; config.patches *= 2)
            for (config.patches_w = 1; config.patches_w <= 8; config.patches_w *= 2) {
                /* A linear tile's shape matters only to the stores. */
                const bool repeats = pass->linear && config.patches_w != config.patches;
                ForwardTiling tiling;
                if (repeats || fal_shortlist_skips(shortlist, &config.config) ||
                    !fal_halo_forward_tile(pass, chip, &config, &tiling))
                    continue;
                Candidate candidate = {.config = config.config,
                                       .seconds =
                                           fal_halo_forward_seconds(pass, chip, &config, &tiling),
                                       .packed = tiling.packed};
                fal_moments_surcharge(problem, chip, moments_walk(&config, &tiling), &candidate);
                fal_input_terms_surcharge(problem, &candidate);
                fal_shortlist_add(shortlist, &candidate);
            }
}

void fal_halo_forward_propose(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    const Forward pass = fal_halo_forward_of(problem);
    const int64_t widest_n = min64(round_up(pass.out_channels, 32), 128);
    const int least_k = WGMMA_K_BYTES / pass.element;
    const int64_t widest_k = min64(max64(2 * pass.in_channels - 1, least_k), (int64_t)4 * least_k);
    const int least_n = pass.out_channels <= NARROW_N && !pass.moments ? NARROW_N : 32;
    ForwardConfig config = {.moments = pass.moments};
    for (config.block_n = least_n; config.block_n <= widest_n;
         config.block_n += 32 - config.block_n % 32)
        for (config.block_k = least_k; config.block_k <= widest_k; config.block_k *= 2)
            for (config.depth_in_n = 0; config.depth_in_n <= 1; config.depth_in_n++)
                for (config.resident = 0; config.resident <= 1; config.resident++)
                    propose_tiles(problem, &pass, chip_of(device), config, shortlist);
}
