#include "cuda/engines/depthwise/borders.h"

#include "base/integers.h"

#include <math.h>

/* How much longer a border's pixel takes than any other, where its neighbours in memory are not in
 * the border. */
FITTED(COLUMN_SLOWDOWN, 2);

/* Of an unrolled window, whose loads overlap. */
enum { MAX_TAPS = 32, MAX_WEIGHTS = 100 };

DepthwisePass fal_depthwise_interior(const DepthwisePass *pass)
{
    DepthwisePass interior = *pass;
    interior.problem.padding_mode = FAL_PAD_ZEROS;
    return interior;
}

Tiling fal_depthwise_border_tiling(const DepthwisePass *pass, const Config *first)
{
    Config config = {.values = {[FIELD_TILE + DEPTH] = 1,
                                [FIELD_TILE + HEIGHT] = 1,
                                [FIELD_TILE + WIDTH] = 1,
                                [FIELD_WARPS] = 4,
                                [FIELD_BLOCKS] = 4}};
    for (int field = FIELD_GROUPS; field <= FIELD_SOURCES; field++)
        config.values[field] = first->values[field];
    int64_t weights = (int64_t)config.values[FIELD_GROUPS] * config.values[FIELD_TARGETS] *
                      config.values[FIELD_SOURCES];
    for (int a = WIDTH; a >= DEPTH; a--) {
        const Axis *axis = &pass->problem.axes[a];
        if (axis->stride > 1 || axis->taps > MAX_TAPS || weights * axis->taps > MAX_WEIGHTS)
            config.values[FIELD_LOOPED] |= 1 << a;
        else
            weights *= axis->taps;
    }
    return fal_depthwise_tiling(pass, &config);
}

Border fal_depthwise_narrow(const DepthwisePass *pass, int a, Tiling *tiling)
{
    const Axis *axis = &pass->problem.axes[a];
    const fal_padding_mode mode = pass->problem.padding_mode;
    const int64_t most = mode == FAL_PAD_REPLICATE ? 1 : axis->input;
    const int64_t before = min64(max64(axis->before, 0), most);
    const int64_t after = min64(max64(axis_span(axis) - axis->before - axis->input, 0), most);
    const int64_t low = mode == FAL_PAD_CIRCULAR ? after : before;
    const int64_t inset = mode == FAL_PAD_REFLECT;
    const int64_t gap = axis->input - 2 * inset - before - after;
    if (gap <= 0)
        return (Border){0};
    tiling->axes[a].tiles = before + after;
    fal_depthwise_complete(pass, tiling);
    return (Border){.inset = inset, .low = low, .gap = gap};
}

double fal_depthwise_border_seconds(const DepthwisePass *pass, const Config *first)
{
    const Tiling whole = fal_depthwise_border_tiling(pass, first);
    if (whole.tiles > (INT32_MAX - whole.threads) / whole.c_tiles)
        return INFINITY;
    const double for_all = fal_depthwise_estimate(pass, &whole).seconds;
    double seconds = 0;
    for (int a = 0; a < AXES; a++) {
        if (!fal_depthwise_accumulates_borders(pass, a))
            continue;
        Tiling part = whole;
        fal_depthwise_narrow(pass, a, &part);
        const double slowdown = a == WIDTH && !pass->channels_inner ? COLUMN_SLOWDOWN : 1;
        seconds += pass->chip->launch_seconds +
                   slowdown * for_all * (double)part.tiles / (double)whole.tiles;
    }
    return seconds;
}
