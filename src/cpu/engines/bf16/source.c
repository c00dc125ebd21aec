/* Packs the source of a block into its box, row by row and with the padding. A block at the end of
 * an axis gets a whole box too, so that no tile meets what the scratch memory held before. */
#include "cpu/engines/bf16/worker.h"
#include "cpu/stages/padding.h"

#include <string.h>

/* Copies the padded indices from `first` on of one row, which `row` describes, to its rows. */
static void copy_padded(const Worker *worker, Copy row, int64_t first)
{
    const Shape *shape = worker->tiling->shape;
    for (int64_t done = 0; done < row.rows;) {
        const PaddingRun run = padding_run(first + done, shape->axes[INNER].source, shape->padding);
        Copy copy = row;
        copy.rows = row.from ? min64(run.count, row.rows - done) : row.rows;
        copy.from = row.from && !run.blank ? row.from + run.original * row.row_stride : NULL;
        copy.row_stride *= run.direction;
        copy.to += done * row.pitch;
        worker->plan->move->copy(&copy);
        done += copy.rows;
    }
}

static int64_t plane_offset(const Tiling *tiling, int a, int64_t plane)
{
    const ShapeAxis *axis = &tiling->shape->axes[a];
    return tiling->axes[a].unfolded ? tap_offset(axis, plane) : tap_offset(axis, 0) + plane;
}

/* `from` is the row's first channel at index 0, or NULL in the padding. */
static void pack_row(const Worker *worker, const Block *block, const uint16_t *from, uint16_t *to)
{
    const Tiling *tiling = worker->tiling;
    const ShapeAxis *axis = &tiling->shape->axes[INNER];
    const BoxAxis *box = &tiling->axes[INNER];
    const int64_t *strides = tiling->shape->views[SOURCE].strides;
    const int64_t first = block->first[INNER] * axis->stride + tap_offset(axis, 0);
    Copy row = {from,
                to,
                box->length,
                block->count[SOURCES],
                strides[INNER],
                strides[SOURCES],
                SLAB,
                tiling->slab_rows * SLAB,
                true};
    if (!stages_rows(tiling)) {
        copy_padded(worker, row, first);
        return;
    }

    Copy staged = row;
    staged.to = area(worker, STAGE);
    staged.rows = box->unfolded ? source_span(axis, box->length)
                                : (box->length - 1) * axis->stride + box->planes;
    staged.columns = is_merged(tiling) ? tiling->shape->sources : row.columns;
    staged.pitch = is_merged(tiling) ? staged.columns : tiling->sizes[SOURCES];
    staged.slab_pitch = SLAB;
    staged.padded = !is_merged(tiling);
    if (from)
        copy_padded(worker, staged, first);
    row.row_stride = axis->stride * staged.pitch;
    row.column_stride = 1;
    for (int64_t plane = 0; plane < box->planes; plane++, row.to += box->plane_pitch * SLAB) {
        const int64_t index = plane_offset(tiling, INNER, plane) - tap_offset(axis, 0);
        row.from = from ? staged.to + index * staged.pitch : NULL;
        worker->plan->move->copy(&row);
    }
}

/* Notes in the first slab which places of the row at `to` are blank, and whether any are. Narrow
 * padding of the inner axis would fill no strip. */
static bool mark_blanks(const Worker *worker, const Block *block, const uint16_t *to, bool all)
{
    const Tiling *tiling = worker->tiling;
    const ShapeAxis *axis = &tiling->shape->axes[INNER];
    const BoxAxis *box = &tiling->axes[INNER];
    if (!all && (is_merged(tiling) || axis->before < STRIP / 2))
        return false;
    bool *row = (bool *)area(worker, BLANKS) + (to - (const uint16_t *)area(worker, BOX)) / SLAB;
    for (int64_t plane = 0; plane < box->planes; plane++, row += box->plane_pitch) {
        const Inside inside = all ? (Inside){0, 0}
                                  : positions_inside(axis, plane_offset(tiling, INNER, plane),
                                                     block->first[INNER], box->length);
        memset(row, true, (size_t)inside.first);
        memset(row + inside.end, true, (size_t)(box->length - inside.end));
    }
    return true;
}

/* Each outer axis counts its planes fastest, which follows the order of the tensor. Returns
 * whether it has marked blanks. */
static bool pack_rows(const Worker *worker, const Block *block, const uint16_t *source)
{
    const Tiling *tiling = worker->tiling;
    const Shape *shape = tiling->shape;
    bool marked = false;
    int64_t counts[INNER];
    int64_t index[INNER] = {0};
    for (int a = 0; a < INNER; a++)
        counts[a] = tiling->axes[a].length * tiling->axes[a].planes;
    do {
        const uint16_t *from = source;
        uint16_t *to = area(worker, BOX);
        for (int a = 0; a < INNER; a++) {
            const ShapeAxis *axis = &shape->axes[a];
            const BoxAxis *box = &tiling->axes[a];
            const int64_t i = box->planes == 1 ? index[a] : index[a] / box->planes;
            const int64_t plane = index[a] - i * box->planes;
            const PaddingRun run =
                padding_run((block->first[a] + i) * axis->stride + plane_offset(tiling, a, plane),
                            axis->source, shape->padding);
            from =
                from && !run.blank ? from + run.original * shape->views[SOURCE].strides[a] : NULL;
            to += (plane * box->plane_pitch + i * box->pitch) * SLAB;
        }
        pack_row(worker, block, from, to);
        if (skips_blanks(tiling))
            marked |= mark_blanks(worker, block, to, !from);
    } while (next_row(index, counts));
    return marked;
}

/* The rows that round a plane up to an even count, and those after a slab's last plane. */
static void clear_gaps(const Tiling *tiling, uint16_t *slab)
{
    const int64_t used = tiling->axes[0].length * tiling->axes[0].pitch;
    const int64_t plane = tiling->axes[INNER].plane_pitch;
    const int64_t end = tiling->axes[0].planes * tiling->axes[0].plane_pitch;
    for (int64_t row = used; row < end && used < plane; row += plane)
        memset(slab + row * SLAB, 0, LINE_BYTES);
    memset(slab + end * SLAB, 0, (size_t)(tiling->slab_rows - end) * LINE_BYTES);
}

Packed fal_bf16_pack_source(const Worker *worker, const Block *block)
{
    const Tiling *tiling = worker->tiling;
    const int64_t slabs = ceil_div(block->count[SOURCES], SLAB);
    const int64_t offset = block->first[SOURCES] * tiling->shape->views[SOURCE].strides[SOURCES];
    uint16_t *box = area(worker, BOX);
    bool *blanks = area(worker, BLANKS);
    if (skips_blanks(tiling))
        memset(blanks, false, (size_t)tiling->slab_rows);
    const bool marked =
        pack_rows(worker, block, elements_of(worker, SOURCE, block->group) + offset);
    for (int64_t slab = 0; slab < slabs; slab++) {
        clear_gaps(tiling, box + slab * tiling->slab_rows * SLAB);
        if (marked && slab > 0)
            memcpy(blanks + slab * tiling->slab_rows, blanks, (size_t)tiling->slab_rows);
    }
    return (Packed){worker->plan->move->measure(box, slabs * tiling->slab_rows),
                    marked ? blanks : NULL};
}
