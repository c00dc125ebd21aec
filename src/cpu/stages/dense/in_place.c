/* With channels last and vectors along targets, a GEMM finds the pixels of both images through its
 * tables. So where a block lies inside a tensor of reals, the tensor can be its tile: the source is
 * not packed, and the microkernel stores the result itself. */
#include "cpu/stages/dense/worker.h"

#include <stdlib.h>

static bool has_real_pixels(const Tiling *tiling, int factor)
{
    const View *view = &tiling->shape->views[factor];
    return tiling->method.along == ALONG_TARGETS && !tiling->shape->writes_filter &&
           tiling->points == 1 && view->strides[factor == SOURCE ? SOURCES : TARGETS] == 1 &&
           (int)fal_type_size(view->type) == tiling->machine.real_bytes;
}

/* K must run along the channels first: pixels that lie far apart compete for a few cache sets. */
bool fal_reads_in_place(const Tiling *tiling)
{
    const int64_t *filter = tiling->tiles[FILTER].strides;
    int64_t taps = 1;
    for (int a = 0; a < GRID; a++)
        taps *= tiling->sizes[TAPS + a];
    return has_real_pixels(tiling, SOURCE) && (taps == 1 || filter[SOURCES] < filter[INNER]);
}

bool fal_writes_in_place(const Tiling *tiling)
{
    const Shape *shape = tiling->shape;
    const View *bias = &shape->views[BIAS];
    return has_real_pixels(tiling, TARGET) && tiling->k_blocks == 1 &&
           shape->targets % tiling->machine.lanes == 0 && shape->border_mode == FAL_PAD_ZEROS &&
           !shape->skips_zero_taps && !shape->activation && !shape->views[ADDEND].type &&
           !shape->views[SCALE].type &&
           (!bias->type ||
            (bias->type == shape->views[TARGET].type && bias->strides[TARGETS] == 1));
}

static char *element(const Worker *worker, int role, int64_t group, int64_t offset)
{
    const View *view = &worker->tiling->shape->views[role];
    return reals_at(worker, worker->operands->data[view->role],
                    view->origin + group * view->group_stride + offset);
}

/* False if the box leaves the image, or spans more than the tables can count. */
static bool place_box(const Worker *worker, int factor, const Box *box, Image *image)
{
    const Shape *shape = worker->tiling->shape;
    const int64_t *strides = shape->views[factor].strides;
    const int channel = factor == SOURCE ? SOURCES : TARGETS;
    int64_t offset = box->ranges[channel].first;
    int64_t span = box->ranges[channel].count;
    Image placed = {.in_place = true};
    placed.strides[channel] = 1;
    for (int a = 0; a < GRID; a++) {
        const Range *range = &box->ranges[a];
        const int64_t length = (range->count - 1) * range->step;
        if (range->first < 0 || range->first + length >= image_size(shape, factor, a))
            return false;
        offset += range->first * strides[a];
        span += length * llabs(strides[a]);
        placed.strides[a] = range->count > 1 ? range->step * strides[a] : 0;
    }
    if (span > INT32_MAX)
        return false;
    placed.data = element(worker, factor, box->group, offset);
    *image = placed;
    return true;
}

bool fal_place_source(const Worker *worker, const Block *block, Image *image)
{
    if (!fal_reads_in_place(worker->tiling))
        return false;
    const Box box = fal_source_box(worker->tiling, block);
    return place_box(worker, SOURCE, &box, image);
}

bool fal_place_target(const Worker *worker, const Block *block, Image *image)
{
    const Tiling *tiling = worker->tiling;
    if (!worker->stores || worker->operands->alpha != 1 || !fal_writes_in_place(tiling))
        return false;
    const int64_t channel = block->first[TARGET_CHANNELS];
    Box box = {block->group, {[TARGETS] = {channel, block->count[TARGET_CHANNELS], 1}}};
    for (int a = 0; a < GRID; a++) {
        const int64_t last = (block->count[POSITIONS + a] - 1) * tiling->shape->axes[a].spacing;
        box.ranges[a] = (Range){first_target(tiling, block, a), last + block->count[PHASES + a], 1};
    }
    if (!place_box(worker, TARGET, &box, image))
        return false;
    for (int a = 0; a < GRID; a++) {
        image->phase_strides[a] = image->strides[a];
        image->strides[a] *= block->count[POSITIONS + a] > 1 ? tiling->shape->axes[a].spacing : 0;
    }
    if (tiling->shape->views[BIAS].type)
        image->bias = element(worker, BIAS, block->group, channel);
    return true;
}
