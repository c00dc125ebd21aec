/* Where the taps lie, in the box and in the filter. */
#include "cpu/engines/bf16/worker.h"

#include <stdlib.h>

typedef struct {
    int64_t row, phase, weight;
} Landing;

static Landing land(const Tiling *tiling, int64_t number)
{
    Landing landing = {0};
    int64_t phases = 1;
    for (int a = INNER; a >= 0; a--) {
        const ShapeAxis *axis = &tiling->shape->axes[a];
        const BoxAxis *box = &tiling->axes[a];
        const int64_t tap = number % separate_taps(tiling, a);
        const int64_t offset = tap_offset(axis, tap) - tap_offset(axis, 0);
        landing.row += box->unfolded ? tap * box->plane_pitch
                                     : offset % axis->stride * box->plane_pitch +
                                           offset / axis->stride * box->pitch;
        landing.phase += modulo(axis->before - tap * axis->dilation, axis->spacing) * phases;
        landing.weight += tap * tiling->shape->views[FILTER].strides[a];
        number /= separate_taps(tiling, a);
        phases *= axis->spacing;
    }
    return landing;
}

void fal_bf16_list_taps(Bf16Plan *plan)
{
    const Tiling *tiling = &plan->tiling;
    Landing landings[MAX_TAPS];
    for (int number = 0; number < tiling->taps; number++)
        landings[number] = land(tiling, number);

    int32_t end = 0;
    for (int phase = 0; phase < tiling->phases; phase++) {
        const int32_t first = end;
        for (const Landing *landing = landings; landing < landings + tiling->taps; landing++)
            if (landing->phase == phase)
                plan->taps[end++] = (Tap){landing->weight, .row = (int32_t)landing->row};
        plan->first_taps[phase + 1] = end;
        for (int32_t i = first; i < end; i++) {
            Tap *tap = &plan->taps[i];
            tap->step = (int16_t)(first * tiling->slabs + i - first);
            tap->slab_steps = (int16_t)(end - first);
            for (int32_t slab = 0; slab < tiling->slabs; slab++) {
                const int32_t step = tap->step + slab * tap->slab_steps;
                plan->steps[step] = (Step){(int32_t)(slab * tiling->slab_rows + tap->row) * SLAB,
                                           step * 2 * TILE_ELEMENTS};
            }
        }
    }
}

int64_t fal_bf16_tap_run(const Tiling *tiling, const View *view)
{
    int64_t stride = 0;
    int64_t taps = 1;
    for (int a = INNER; a >= 0; a--) {
        if (tiling->shape->axes[a].taps == 1)
            continue;
        stride = taps == 1 ? view->strides[a] : stride;
        if (llabs(stride) != 1 || view->strides[a] != stride * taps)
            return 0;
        taps *= tiling->shape->axes[a].taps;
    }
    return stride;
}
