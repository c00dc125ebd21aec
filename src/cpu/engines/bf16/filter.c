/* Packs the filter as B. Weights are staged as rows of one panel's target channels, in whichever
 * order reads the filter in runs. The rows are then zipped into tiles. */
#include "cpu/engines/bf16/worker.h"

#include <string.h>

enum { STAGE_ROWS = 2 * MAX_TAPS };

/* One slab of a part. `copy` has its first weight, the stage and the panel's columns. */
typedef struct {
    Copy copy;
    int64_t slab, channels;
    uint16_t *tiles;
} Slab;

static Zip zip_into(const Slab *slab, const Tap *tap, int64_t later_slabs)
{
    const int64_t step = tap->step + (slab->slab + later_slabs) * tap->slab_steps;
    return (Zip){.to = slab->tiles + step * 2 * TILE_ELEMENTS,
                 .pitch = PANEL,
                 .pairs = TILE,
                 .half = TILE_ELEMENTS};
}

/* Under merged taps this packs all slabs. */
static void pack_tap_by_tap(const Worker *worker, const Slab *slab)
{
    const Tiling *tiling = worker->tiling;
    const View *view = &tiling->shape->views[FILTER];
    const int64_t merged = is_merged(tiling) ? tiling->shape->axes[INNER].taps : 1;
    Copy copy = slab->copy;
    copy.rows = slab->channels;
    copy.row_stride = view->strides[SOURCES];
    for (const Tap *tap = worker->plan->taps; tap < worker->plan->taps + tiling->taps; tap++) {
        for (int64_t i = 0; i < merged; i++) {
            copy.from = slab->copy.from + tap->weight + i * view->strides[INNER];
            copy.to = slab->copy.to + i * slab->channels * PANEL;
            worker->plan->move->copy(&copy);
        }
        for (int64_t row = 0; row < merged * slab->channels; row += SLAB) {
            Zip zip = zip_into(slab, tap, row / SLAB);
            zip.from = slab->copy.to + row * PANEL;
            zip.rows = merged * slab->channels - row;
            worker->plan->move->zip(&zip);
        }
    }
}

/* The taps are one run, forwards or backwards. The stage has it for a few channels at a time. */
static void pack_runs_of_taps(const Worker *worker, const Slab *slab, int64_t direction)
{
    const Tiling *tiling = worker->tiling;
    const int64_t stride = tiling->shape->views[FILTER].strides[SOURCES];
    const int64_t lowest = direction < 0 ? 1 - tiling->taps : 0;
    int64_t together = SLAB;
    while (together > 2 && together * tiling->taps > STAGE_ROWS / 2)
        together /= 2;
    for (int64_t first = 0; first < SLAB; first += together) {
        const int64_t channels = min64(together, slab->channels - first);
        const int64_t joined = stride == tiling->taps ? channels : 1;
        Copy copy = slab->copy;
        copy.rows = joined * tiling->taps;
        copy.row_stride = 1;
        for (int64_t i = 0; i < channels; i += joined, copy.to += copy.rows * PANEL) {
            copy.from = slab->copy.from + (first + i) * stride + lowest;
            worker->plan->move->copy(&copy);
        }
        for (const Tap *tap = worker->plan->taps; tap < worker->plan->taps + tiling->taps; tap++) {
            Zip zip = zip_into(slab, tap, 0);
            zip.from = slab->copy.to + (tap->weight - lowest) * PANEL;
            zip.to += first * TILE;
            zip.rows = channels;
            zip.pitch = tiling->taps * PANEL;
            zip.pairs = together / 2;
            worker->plan->move->zip(&zip);
        }
    }
}

void fal_bf16_pack_filter(const Worker *worker, int64_t part, uint16_t *to)
{
    _Alignas(LINE_BYTES) uint16_t stage[STAGE_ROWS * PANEL];
    const Tiling *tiling = worker->tiling;
    const View *view = &tiling->shape->views[FILTER];
    const int64_t direction = is_merged(tiling) ? 0 : fal_bf16_tap_run(tiling, view);
    Block block;
    const int64_t panel = place_block(tiling, SOURCES, TARGETS, part, &block);
    const int64_t target = panel % filter_panels(tiling) * PANEL;
    const uint16_t *weights = elements_of(worker, FILTER, panel / filter_panels(tiling)) +
                              target * view->strides[TARGETS];
    Slab slab = {
        .copy = {.to = stage,
                 .columns = min64(PANEL, tiling->totals[TARGETS] - target),
                 .column_stride = view->strides[TARGETS],
                 .pitch = PANEL,
                 .padded = true},
        .tiles = to + SLAB,
    };
    const int64_t channels = is_merged(tiling) ? tiling->shape->sources : block.count[SOURCES];
    if (ceil_div(block.count[SOURCES], SLAB) < tiling->slabs) /* the rest is measured too */
        memset(to, 0, (size_t)filter_part_size(tiling) * sizeof *to);
    for (int64_t done = 0; done < channels; done += slab.channels, slab.slab++) {
        slab.channels = is_merged(tiling) ? channels : min64(SLAB, channels - done);
        slab.copy.from = weights + (block.first[SOURCES] + done) * view->strides[SOURCES];
        if (direction)
            pack_runs_of_taps(worker, &slab, direction);
        else
            pack_tap_by_tap(worker, &slab);
    }
    const Magnitudes magnitudes =
        worker->plan->move->measure(slab.tiles, filter_part_size(tiling) / SLAB - 1);
    memcpy(to, &magnitudes, sizeof magnitudes);
}
