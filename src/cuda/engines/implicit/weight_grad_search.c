/* Which tilings of the weight gradient are worth proposing. */
#include "base/integers.h"
#include "cuda/engines/implicit/weight_grad_tiling.h"

enum { MAX_CONSUMERS = 3, MAX_SUBTILES = 5, MAX_WAVES = 4, MIN_A_BOX = 16 };

typedef struct {
    const Problem *problem;
    const Chip *chip;
    GradSources sources;
    Shortlist *shortlist;
    const GradConfig *wanted;
    size_t split_bytes;
} Search;

/* The tensor cores truncate as they add, which costs a sum of n terms up to n / 2^28 of its value.
 * These lengths keep that well below the result's own rounding. */
static int64_t max_terms(const Problem *problem)
{
    return problem->type == FAL_BFLOAT16 ? MAX_MMA_K : MAX_MMA_K / 4;
}

static void add(const Search *search, const GradConfig *config, const GradTiling *tiling,
                int64_t splits)
{
    const Candidate candidate = {
        .config = config->config,
        .seconds = fal_implicit_grad_seconds(search->problem, search->chip, &search->sources,
                                             config, tiling, splits),
        .workspace = config->split_k_waves ? (size_t)splits * search->split_bytes : 0,
    };
    fal_shortlist_add(search->shortlist, &candidate);
}

/* split_k_waves counts from the last wave that the limit on a split's K already demands. */
static void propose_splits(const Search *search, GradConfig config)
{
    GradTiling tiling;
    if (!fal_implicit_grad_tile(search->problem, search->chip, &search->sources, &config, &tiling))
        return;
    const int64_t blocks = tiling.m_tiles * tiling.n_tiles;
    const int64_t wave = search->chip->multiprocessors;
    const int64_t fewest = ceil_div(tiling.steps * config.block_k, max_terms(search->problem));
    if ((double)max64(fewest, MAX_CLUSTER_BLOCKS) * (double)blocks >
        INT32_MAX - (double)((MAX_WAVES + 1) * wave))
        return;
    for (GradConfig whole = config;
         whole.split_k <= (config.multicast > 1 ? 1 : MAX_CLUSTER_BLOCKS); whole.split_k *= 2) {
        const bool fills =
            blocks <= clusters_at_once(search->chip, whole.split_k) || search->wanted;
        if (whole.split_k >= fewest && whole.split_k <= tiling.steps &&
            (whole.split_k == 1 || fills))
            add(search, &whole, &tiling, whole.split_k);
    }

    const int64_t affordable =
        (int64_t)(fal_shortlist_limit(search->shortlist) / search->split_bytes);
    const int64_t most = min64(tiling.steps, affordable);
    const int64_t demanded = ceil_div(fewest * blocks, wave) - 1;
    int64_t last = 0;
    for (config.split_k_waves = 1; config.split_k_waves <= MAX_WAVES; config.split_k_waves++) {
        const int64_t splits = min64((demanded + config.split_k_waves) * wave / blocks, most);
        if (splits >= fewest && splits != last)
            add(search, &config, &tiling, splits);
        last = splits;
    }
}

static void propose_clusters(const Search *search, GradConfig config)
{
    /* Channels first, a stage's pixels are one swizzled line. */
    const int line = LINE_BYTES / element_bytes(search->problem);
    const bool first =
        search->sources.a_fetch == FETCH_FIRST || search->sources.b_fetch == FETCH_FIRST;
    for (config.multicast = 1; config.multicast <= 2; config.multicast++)
        for (config.block_k = line / 2; config.block_k <= (first ? line : 2 * line);
             config.block_k *= 2)
            propose_splits(search, config);
}

static void propose_consumers(const Search *search, GradConfig config, int64_t subtiles)
{
    const GradConfig *wanted = search->wanted;
    for (config.consumers = 1; config.consumers <= min64(MAX_CONSUMERS, subtiles);
         config.consumers++) {
        const int64_t most = min64(MAX_SUBTILES, ceil_div(subtiles, config.consumers));
        for (config.subtiles = 1; config.subtiles <= most; config.subtiles++)
            if (!wanted ||
                (wanted->consumers == config.consumers && wanted->subtiles == config.subtiles))
                propose_clusters(search, config);
    }
}

/* A smaller box is worth trying only if it pads the channels less. */
static void propose_a_box(const Search *search, GradConfig config)
{
    const int64_t channels = search->problem->in_channels;
    const int widest = LINE_BYTES / element_bytes(search->problem);
    for (config.a_box = widest; config.a_box >= MIN_A_BOX; config.a_box /= 2) {
        const int64_t padded = round_up(channels, config.a_box);
        if (config.a_box == widest || padded < round_up(channels, 2L * config.a_box))
            propose_consumers(search, config,
                              ceil_div(padded * fal_problem_taps(search->problem), WGMMA_M));
    }
}

void fal_implicit_grad_propose(const Problem *problem, const Device *device, Shortlist *shortlist)
{
    const Search search = {
        .problem = problem,
        .chip = chip_of(device),
        .sources = fal_implicit_grad_sources(problem),
        .shortlist = shortlist,
        .wanted = (const GradConfig *)fal_shortlist_wanted(shortlist),
        .split_bytes = (size_t)fal_implicit_grad_split_size(problem) * sizeof(float),
    };
    int last = 0;
    for (int widest = 64; widest <= MAX_WGMMA_N; widest += 64) {
        const int64_t tiles = ceil_div(problem->out_channels, widest);
        const int block_n =
            (int)round_up(ceil_div(problem->out_channels, tiles), tiles > 1 ? 32 : 8);
        if (block_n != last)
            propose_a_box(&search, (GradConfig){.block_n = block_n, .split_k = 1});
        last = block_n;
    }
}
