/* Lists the configs of the banded engine that are worth an estimate. */
#include "base/integers.h"
#include "cuda/engines/banded/tiling.h"

#include <stddef.h>

enum { MAX_HEIGHT_PARTS = 16 };

/* How much the estimate of a config grows when one with the same block is better. Tuning then
 * tries different blocks before it tries different tiles for one. */
static const double RUNNER_UP = 1.1;

/* The search among the configs of one block. */
typedef struct {
    const BandedPass *pass;
    const Chip *chip;
    Shortlist *shortlist;
    Candidate best; /* not yet on the shortlist; without seconds until a config fits */
} Search;

static bool consider(Search *search, const BandedConfig *config)
{
    BandedTiling tiling;
    if (!fal_banded_tile(search->pass, search->chip, config, &tiling) ||
        !fal_banded_schedule(search->pass, search->chip, config, &tiling))
        return false;
    if (search->shortlist && borrows_another(search->shortlist, &config->config, sizeof(Config)))
        return true;
    Candidate other = {
        .config = config->config, .seconds = tiling.seconds, .workspace = tiling.workspace};
    const Candidate best = search->best;
    if (best.seconds == 0 || other.seconds < best.seconds) {
        search->best = other;
        other = best;
    }
    other.seconds *= RUNNER_UP;
    if (search->shortlist && other.seconds > 0)
        fal_shortlist_add(search->shortlist, &other);
    return true;
}

/* Tries the two coarsest ways to cut the filter that fit. */
static void consider_parts(Search *search, BandedConfig config)
{
    const BandedPass *pass = search->pass;
    const int64_t most = pass->weight_grad ? min64(pass->axes[HEIGHT].taps, MAX_HEIGHT_PARTS) : 1;
    if (search->shortlist &&
        borrows_another(search->shortlist, &config.config, offsetof(BandedConfig, height_parts)))
        return;
    int found = 0;
    for (config.height_parts = 1; config.height_parts <= most && found < 2; config.height_parts++)
        found += consider(search, &config);
}

static void consider_tiles(Search *search, int channels, int warps)
{
    /* These divide the usual sizes: powers of 2, and 3 or 7 times one. */
    static const int heights[] = {1, 2, 3, 4, 6, 7, 8, 14};
    const bool flat = search->pass->flat;
    const int strips = flat ? 16 * (int)max64(1, warps / channels) : 16;
    for (int strips_w = flat ? strips : 1; strips_w <= strips; strips_w *= 2)
        for (int i = 0; i < COUNT_OF(heights); i++)
            consider_parts(search,
                           (BandedConfig){.config = {{channels, warps, strips_w, heights[i]}}});
}

bool fal_banded_search(const BandedPass *pass, const Chip *chip, Shortlist *shortlist)
{
    /* Channels and warps. Channels first needs only the small blocks. Channels last needs the
     * others, to take whole sectors of a pixel as far as they fit. */
    enum { SMALL = 3 };
    static const int blocks[][2] = {{1, 4}, {2, 4},  {4, 4},  {2, 8},   {4, 8},  {4, 16},
                                    {8, 8}, {8, 16}, {16, 8}, {16, 16}, {32, 8}, {32, 16}};
    const bool first = pass->input.order == ORDER_FIRST && pass->output.order == ORDER_FIRST;
    bool found = false;
    for (int b = first ? 0 : SMALL; b < (first ? SMALL : COUNT_OF(blocks)); b++) {
        Search search = {.pass = pass, .chip = chip, .shortlist = shortlist};
        consider_tiles(&search, blocks[b][0], blocks[b][1]);
        if (search.best.seconds == 0)
            continue;
        if (!shortlist)
            return true;
        fal_shortlist_add(shortlist, &search.best);
        found = true;
    }
    return found;
}
