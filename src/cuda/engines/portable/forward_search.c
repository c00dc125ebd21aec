/* Lists the configs of forward.cu that are worth an estimate. */
#include "base/integers.h"
#include "cuda/engines/portable/forward_tiling.h"

typedef struct {
    PortablePass pass;
    const Chip *chip;
    Shortlist *shortlist;
} Search;

static void propose_config(const void *user, const PortableConfig *config)
{
    const Search *search = user;
    PortableForwardTiling tiling;
    if (fal_portable_forward_tile(&search->pass, search->chip, config, &tiling))
        fal_shortlist_add(search->shortlist,
                          &(Candidate){config->config,
                                       fal_portable_forward_seconds(&search->pass, &tiling),
                                       tiling.packed, .workspace = search->pass.workspace});
}

/* A block of channels is whole steps, or all of a few channels. */
static void propose_block_c(const Search *search, PortableConfig config)
{
    enum { MAX_BLOCK_C = 64 };
    const int channels = search->pass.operand.channels;
    const int64_t size_n = (int64_t)search->pass.channels * search->pass.phases_in_n;
    int last = 0;
    for (int most = STEP_K; most <= MAX_BLOCK_C; most *= 2) {
        config.block_c = (int)round_up(ceil_div(channels, ceil_div(channels, most)), STEP_K);
        if (config.block_c != last && config.block_c * config.taps <= MAX_STEPS * STEP_K)
            fal_portable_each_block_n(config, size_n, propose_config, search);
        last = config.block_c;
    }
    config.block_c = channels;
    if (channels % STEP_K != 0 && channels < MAX_BLOCK_C / 2 && config.taps > 1)
        fal_portable_each_block_n(config, size_n, propose_config, search);
}

static void propose_block_m(const Search *search, PortableConfig config, BoxTile tile)
{
    enum { MIN_BLOCK_M = 64, MAX_BLOCK_M = 512 };
    const int units = fal_portable_units(&search->pass.problem, search->chip);
    for (int rows = MIN_BLOCK_M; rows <= MAX_BLOCK_M; rows *= 2) {
        if (!fal_box_tile_choose(&search->pass.operand, rows, &tile))
            continue;
        for (int dim = 0; dim < PIXEL_DIMS; dim++)
            config.box[dim] = tile.box[dim];
        for (config.warps = 4; config.warps <= 8; config.warps *= 2) {
            config.mmas_m = rows / FRAGMENT_M / config.warps;
            for (config.unit = UNIT_FMA; config.unit <= UNIT_WGMMA; config.unit++)
                if (units >> config.unit & 1 && config.mmas_m >= 1 && config.mmas_m <= 4)
                    propose_block_c(search, config);
        }
    }
}

void fal_portable_forward_propose(const Problem *problem, const Device *device,
                                  Shortlist *shortlist)
{
    Search search = {.chip = chip_of(device), .shortlist = shortlist};
    const PortableConfig *wanted = (const PortableConfig *)fal_shortlist_wanted(shortlist);
    if (wanted) {
        if (fal_portable_pass(problem, search.chip, wanted->phases_in_n, &search.pass))
            propose_config(&search, wanted);
        return;
    }
    for (int phases_in_n = 0; phases_in_n <= AXES; phases_in_n++) {
        if (!fal_portable_pass(problem, search.chip, phases_in_n, &search.pass))
            continue;
        const int most = MAX_STEPS * STEP_K / (int)min64(search.pass.operand.channels, STEP_K);
        BoxTile tile = {0};
        for (int taps = 1; taps <= most; taps++)
            if (fal_portable_tap_block(&search.pass.operand, taps, tile.tap_block))
                propose_block_m(&search, (PortableConfig){.taps = taps, .phases_in_n = phases_in_n},
                                tile);
    }
}
