/* Which tilings of the forward kernel are worth proposing. */
#include "base/integers.h"
#include "cuda/engines/implicit/forward_tiling.h"

enum { MIN_CONSUMERS = 2, MAX_CONSUMERS = 3, MAX_SUBTILES = 4 };

typedef struct {
    ImplicitPass pass;
    const Chip *chip;
    Shortlist *shortlist;
    const ImplicitConfig *wanted;
} Search;

static bool propose_config(const Search *search, const ImplicitConfig *config)
{
    ImplicitTiling tiling;
    if (!fal_implicit_tile(&search->pass, search->chip, config, &tiling))
        return false;
    if (config->split_k > 1 && !search->wanted && implicit_waves(search->chip, config, &tiling) > 1)
        return false;
    Candidate candidate = {
        .config = config->config,
        .seconds = fal_implicit_seconds(&search->pass, search->chip, config, &tiling),
        .packed = search->pass.packed,
    };
    fal_moments_surcharge(search->pass.problem, search->chip, moments_walk(config, &tiling),
                          &candidate);
    fal_shortlist_add(search->shortlist, &candidate);
    return true;
}

static void propose_splits(const Search *search, ImplicitConfig config)
{
    for (config.split_k = 1; config.split_k <= MAX_CLUSTER_BLOCKS; config.split_k *= 2)
        if (!propose_config(search, &config))
            return;
}

static void propose_loads(const Search *search, ImplicitConfig config)
{
    const int64_t channels = search->pass.source_channels;
    const int least = WGMMA_K_BYTES / search->pass.element;
    for (config.block_k = LINE_BYTES / search->pass.element; config.block_k >= least;
         config.block_k /= 2) {
        if (config.block_k > least && config.block_k / 2 >= channels)
            continue;
        for (config.resident = 0; config.resident <= 1; config.resident++)
            for (config.multicast = MULTICAST_NONE; config.multicast <= MULTICAST_INPUT;
                 config.multicast++)
                propose_splits(search, config);
    }
}

static void propose_consumers(const Search *search, ImplicitConfig config)
{
    const ImplicitConfig *wanted = search->wanted;
    for (config.consumers = MIN_CONSUMERS; config.consumers <= MAX_CONSUMERS; config.consumers++)
        for (config.subtiles = 1; config.subtiles <= MAX_SUBTILES; config.subtiles++)
            for (config.pingpong = 0; config.pingpong <= 1; config.pingpong++)
                if (!wanted ||
                    (wanted->consumers == config.consumers && wanted->subtiles == config.subtiles))
                    propose_loads(search, config);
}

/* block_n is 16 or a multiple of 32, and the smallest that gives its number of N blocks. */
static void propose_block_n(const Search *search, ImplicitConfig config)
{
    int64_t last = 0;
    for (config.block_n = 16; config.block_n <= MAX_WGMMA_N;
         config.block_n += 32 - config.block_n % 32) {
        const int64_t n_blocks = ceil_div(search->pass.result_channels, config.block_n);
        if (n_blocks != last && (!search->wanted || search->wanted->block_n == config.block_n))
            propose_consumers(search, config);
        last = n_blocks;
    }
}

void fal_implicit_forward_propose(const Problem *problem, const Device *device,
                                  Shortlist *shortlist)
{
    Search search = {
        .chip = chip_of(device),
        .shortlist = shortlist,
        .wanted = (const ImplicitConfig *)fal_shortlist_wanted(shortlist),
    };
    for (int slide = 0; slide <= 1; slide++)
        if (!fal_implicit_pass(problem, slide, &search.pass))
            propose_block_n(&search,
                            (ImplicitConfig){.slide = slide, .moments = has_moments(problem)});
}
