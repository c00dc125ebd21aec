#include "cpu/stages/dense/move.h"

#include <stdlib.h>

/* With fewer elements on either side, a square costs more than its elements one by one. */
enum { LEAST_TRANSPOSED = 3 };

static const Span SINGLE = {1, 1, {1, 1, 1}};

static bool is_result(const Shape *shape, int factor)
{
    return factor == (shape->writes_filter ? FILTER : TARGET);
}

/* Repeated elements say nothing about the order of memory. */
static uint64_t distance(const Span *span)
{
    return (uint64_t)llabs(span->tensors[MOVED]) - 1;
}

static void reverse(Move *move, Span *span)
{
    move->tile_offset += (span->count - 1) * span->tile;
    span->tile = -span->tile;
    for (int i = 0; i < MOVED_TENSORS; i++) {
        move->offsets[i] += (span->count - 1) * span->tensors[i];
        span->tensors[i] = -span->tensors[i];
    }
}

/* Keeps the spans after the first sorted by their distance. */
static void insert(Move *move, Span span)
{
    if (span.tensors[MOVED] < 0)
        reverse(move, &span);
    int place = move->span_count++;
    for (; place > 1 && distance(&move->spans[place - 1]) > distance(&span); place--)
        move->spans[place] = move->spans[place - 1];
    move->spans[place] = span;
}

static bool continues(const Span *inner, const Span *outer)
{
    bool same = outer->tile == inner->tile * inner->count;
    for (int i = 0; i < MOVED_TENSORS; i++)
        same = same && outer->tensors[i] == inner->tensors[i] * inner->count;
    return same;
}

static void join_spans(Move *move)
{
    int kept = 1;
    for (int i = 1; i < move->span_count; i++) {
        const Span span = move->spans[i];
        if (continues(&move->spans[kept - 1], &span))
            move->spans[kept - 1].count *= span.count;
        else if (continues(&move->spans[0], &span))
            move->spans[0].count *= span.count;
        else
            move->spans[kept++] = span;
    }
    move->span_count = kept;
}

void fal_move_arrange(const Shape *shape, int factor, const Box *box, const Tile *tile, Move *move)
{
    static const Role beside[MOVED_TENSORS] = {[MOVED_BIAS] = BIAS,
                                               [MOVED_ADDEND] = ADDEND,
                                               [MOVED_SCALE] = SCALE,
                                               [MOVED_ACTIVATION_WEIGHT] = ACTIVATION_WEIGHT};
    const bool stores = is_result(shape, factor);
    move->views[MOVED] = &shape->views[factor];
    for (int i = MOVED + 1; i < MOVED_TENSORS; i++)
        move->views[i] = stores && shape->views[beside[i]].type ? &shape->views[beside[i]] : NULL;
    move->tile_offset = 0;
    move->spans[0] = SINGLE;
    move->span_count = 1;
    move->padded = tile->padded;
    for (int i = 0; i < MOVED_TENSORS; i++) {
        const View *view = move->views[i];
        move->offsets[i] = view ? view->origin + box->group * view->group_stride : 0;
    }
    for (int dim = 0; dim < BOX_DIMS; dim++) {
        const Range *range = &box->ranges[dim];
        Span span = {.count = range->count, .tile = tile->strides[dim]};
        for (int i = 0; i < MOVED_TENSORS; i++) {
            const int64_t stride = move->views[i] ? move->views[i]->strides[dim] : 0;
            move->offsets[i] += range->first * stride;
            span.tensors[i] = range->count > 1 ? range->step * stride : 0;
        }
        if (span.count > 1 && span.tile == 1)
            move->spans[0] = span;
        else if (span.count > 1)
            insert(move, span);
    }
    join_spans(move);
    if (move->span_count == 1)
        move->spans[move->span_count++] = SINGLE;
    const Span *along = &move->spans[0];
    const Span *across = &move->spans[1];
    move->transposed = distance(across) < (stores ? 1 : 2) && distance(across) < distance(along) &&
                       along->tensors[MOVED] != 0 &&
                       min64(along->count, across->count) >= LEAST_TRANSPOSED;
}

bool fal_move_is_needless(const Tiling *tiling, int factor, const Box *box)
{
    const Machine *machine = &tiling->machine;
    const View *view = &tiling->shape->views[factor];
    const Tile *tile = &tiling->plain[factor];
    const int64_t channels = box->ranges[factor == SOURCE ? SOURCES : TARGETS].count;
    /* Vectors must not reach past the box. */
    bool same = tiling->points == 1 && tiling->method.along != ALONG_POSITIONS &&
                !(tile->padded && channels % machine->lanes != 0) &&
                !is_result(tiling->shape, factor) &&
                view->type == (machine->type == FAL_FLOAT64 ? FAL_FLOAT64 : FAL_FLOAT32);
    for (int dim = 0; dim < BOX_DIMS && same; dim++) {
        const Range *range = &box->ranges[dim];
        same = range->count == 1 || range->step * view->strides[dim] == tile->strides[dim];
    }
    return same;
}

/* The next rectangle. A single one that transposes pixels looks ahead among those. */
static int64_t next_elements(const Move *move)
{
    enum { PIXELS_AHEAD = 64 };
    const Span *spans = move->spans;
    if (move->span_count > 2)
        return spans[2].tensors[MOVED];
    const bool is_stream = move->transposed && spans[0].tensors[MOVED] == spans[1].count;
    return is_stream && spans[0].count / 2 > PIXELS_AHEAD ? PIXELS_AHEAD * spans[1].count : 0;
}

static Rect first_rect(const Move *move, const Operands *operands, fal_type type)
{
    static const float one = 1;
    static const double wide_one = 1;
    const Span *spans = move->spans;
    Rect rect = {
        .length = spans[0].count,
        .lines = spans[1].count,
        .pitch = spans[1].tile,
        .transposed = move->transposed,
        .padded = move->padded,
        .next = next_elements(move),
    };
    for (int i = 0; i < MOVED_TENSORS; i++)
        if (move->views[i])
            rect.tensors[i] = (Access){operands->data[move->views[i]->role], move->views[i]->type,
                                       move->offsets[i], spans[0].tensors[i], spans[1].tensors[i]};
    /* The source of a bias gradient. */
    if (!rect.tensors[MOVED].type)
        rect.tensors[MOVED] = type == FAL_FLOAT64
                                  ? (Access){.data = (void *)&wide_one, .type = FAL_FLOAT64}
                                  : (Access){.data = (void *)&one, .type = FAL_FLOAT32};
    return rect;
}

static void shift(Move *move, Rect *rect, const Span *span, int64_t steps)
{
    move->tile_offset += steps * span->tile;
    for (int i = 0; i < MOVED_TENSORS; i++)
        rect->tensors[i].offset += steps * span->tensors[i];
}

void fal_move(const Tiling *tiling, const Operands *operands, int factor, const Box *box,
              const Tile *tile, char *memory)
{
    const Machine *machine = &tiling->machine;
    const Mover *mover = SIMD_PICK(fal_mover, machine->isa, machine->type);
    Move move;
    fal_move_arrange(tiling->shape, factor, box, tile, &move);
    Rect rect = first_rect(&move, operands, machine->type);
    int64_t index[BOX_DIMS + 1] = {0};
    for (;;) {
        rect.tile = memory + move.tile_offset * machine->real_bytes;
        if (is_result(tiling->shape, factor))
            mover->store(&rect, operands, tiling->shape->activation);
        else
            mover->load(&rect);

        int s = 2;
        for (; s < move.span_count && ++index[s] == move.spans[s].count; s++) {
            shift(&move, &rect, &move.spans[s], 1 - index[s]);
            index[s] = 0;
        }
        if (s == move.span_count)
            return;
        shift(&move, &rect, &move.spans[s], 1);
    }
}
