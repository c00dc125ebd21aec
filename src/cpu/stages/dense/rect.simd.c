/* The inlined functions take `type` and `stride` as constants in the common cases, so that each
 * gets a loop without branches. Transposed rectangles pass through squares of LANES vectors. */
#include "cpu/stages/dense/rect.h"

#include "base/integers.h"
#include "cpu/stages/vector_epilogue.h"

/* A transposed result is written in pieces of this many elements, which fill whole cache lines. */
enum { BUFFER_PITCH = 64 };

INLINE int part(int64_t left)
{
    return (int)min64(left, LANES);
}

INLINE int64_t type_bytes(fal_type type)
{
    return type == REAL_TYPE ? (int64_t)sizeof(Real) : (int64_t)sizeof(uint16_t);
}

static Vector load_strided(fal_type type, const void *data, int64_t offset, int64_t stride,
                           int count)
{
    if (stride == 0)
        return vec_broadcast(vec_load_as(type, data, offset, 1)[0]);
    if (stride != 2)
        return vec_gather_as(type, data, offset, stride, count);
    const int span = 2 * count - 1;
    return vec_even(vec_load_as(type, data, offset, part(span)),
                    span > LANES ? vec_load_as(type, data, offset + LANES, span - LANES)
                                 : vec_zero());
}

INLINE Vector load_vector(fal_type type, const void *data, int64_t offset, int64_t stride,
                          int count)
{
    return stride == 1 ? vec_load_as(type, data, offset, count)
                       : load_strided(type, data, offset, stride, count);
}

INLINE void load_lines(const Rect rect, fal_type type, int64_t stride)
{
    const Access from = rect.tensors[MOVED];
    const int64_t whole = rect.length / LANES * LANES;
    const int rest = (int)(rect.length - whole);
    for (int64_t line = 0; line < rect.lines; line++) {
        const int64_t offset = from.offset + line * from.across;
        Real *to = (Real *)rect.tile + line * rect.pitch;
        for (int64_t i = 0; i < whole; i += LANES) {
            prefetch_line(from.data, (offset + i * stride + rect.next) * type_bytes(type));
            vec_store(to + i, load_vector(type, from.data, offset + i * stride, stride, LANES));
        }
        if (rest > 0) {
            prefetch_line(from.data, (offset + whole * stride + rect.next) * type_bytes(type));
            const Vector last = load_vector(type, from.data, offset + whole * stride, stride, rest);
            vec_store_as(REAL_TYPE, to, whole, last, rect.padded ? LANES : rest);
        }
    }
}

/* Loads `length` elements from `first` on, of `lines` lines from `line` on. */
INLINE void load_square(const Rect *rect, fal_type type, int64_t stride, int64_t first,
                        int64_t line, int length, int lines)
{
    const Access *from = &rect->tensors[MOVED];
    Vector square[LANES];
    int64_t offset = from->offset + first * from->along + line * stride;
    UNROLL
    for (int i = 0; i < LANES; i++, offset += from->along) {
        square[i] = vec_zero();
        /* Hides how the offset came about, or the compiler keeps one for each row, on the stack. */
        __asm__("" : "+r"(offset));
        if (i < length) {
            prefetch_line(from->data, (offset + rect->next) * type_bytes(type));
            square[i] = load_vector(type, from->data, offset, stride, lines);
        }
    }
    vec_transpose(square);
    offset = line * rect->pitch + first;
    UNROLL
    for (int j = 0; j < LANES; j++, offset += rect->pitch) {
        __asm__("" : "+r"(offset));
        if (j < lines)
            vec_store_as(REAL_TYPE, rect->tile, offset, square[j], rect->padded ? LANES : length);
    }
}

INLINE void load_squares(const Rect rect, fal_type type, int64_t stride, bool common)
{
    for (int64_t first = 0; first < rect.length; first += LANES) {
        const int length = part(rect.length - first);
        for (int64_t next = 0; next < rect.lines; next += LANES) {
            /* A last square that overlaps the one before costs less than a part of one. */
            const int64_t line = max64(0, min64(next, rect.lines - LANES));
            const int lines = part(rect.lines - line);
            if (common && length == LANES && lines == LANES)
                load_square(&rect, type, stride, first, line, LANES, LANES);
            else
                load_square(&rect, type, stride, first, line, length, lines);
        }
    }
}

INLINE void load_as(fal_type type, const Rect *rect, int64_t stride, bool common)
{
    if (rect->transposed)
        load_squares(*rect, type, stride, common);
    else
        load_lines(*rect, type, stride);
}

static void load(const Rect *rect)
{
    const Access *from = &rect->tensors[MOVED];
    const int64_t stride = rect->transposed ? from->across : from->along;
    if (stride != 1)
        load_as(from->type, rect, stride, false);
    else
        WITH_CONSTANT_TYPE(load_as, from->type, rect, 1, true);
}

INLINE Vector load_beside(bool present, const Access *from, int64_t line, int64_t i, int count)
{
    if (!present)
        return vec_zero();
    const int64_t offset = from->offset + line * from->across + i * from->along;
    if (from->along == 0 && from->type == REAL_TYPE)
        return vec_broadcast(((const Real *)from->data)[offset]);
    return load_vector(from->type, from->data, offset, from->along, count);
}

/* `bare` promises a dense result, and an epilogue of alpha alone. */
INLINE void store_vector(const Rect *rect, const Epilogue *epilogue, fal_type type, bool bare,
                         int64_t line, int64_t i, int count)
{
    const Access *tensors = rect->tensors;
    const Access *to = &tensors[MOVED];
    const EpilogueInputs inputs = {
        load_beside(epilogue->has_bias, &tensors[MOVED_BIAS], line, i, count),
        load_beside(epilogue->has_addend, &tensors[MOVED_ADDEND], line, i, count),
        load_beside(epilogue->has_scale, &tensors[MOVED_SCALE], line, i, count),
        load_beside(has_activation_weight(epilogue), &tensors[MOVED_ACTIVATION_WEIGHT], line, i,
                    count),
    };
    const Vector values = vec_epilogue(
        epilogue, vec_load((const Real *)rect->tile + line * rect->pitch + i), &inputs);

    const int64_t offset = to->offset + line * to->across;
    if (bare || to->along == 1) {
        prefetch_line(to->data, (offset + i + rect->next) * type_bytes(type));
        vec_store_as(type, to->data, offset + i, values, count);
    } else {
        vec_scatter_as(type, to->data, offset + i * to->along, to->along, values, count);
    }
}

INLINE void store_lines_as(const Rect rect, const Epilogue epilogue, fal_type type, bool bare)
{
    const int64_t whole = rect.length / LANES * LANES;
    for (int64_t line = 0; line < rect.lines; line++) {
        for (int64_t i = 0; i < whole; i += LANES)
            store_vector(&rect, &epilogue, type, bare, line, i, LANES);
        if (whole < rect.length)
            store_vector(&rect, &epilogue, type, bare, line, whole, (int)(rect.length - whole));
    }
}

static void store_lines(const Rect *rect, const Epilogue *epilogue)
{
    const Access *to = &rect->tensors[MOVED];
    const bool bare = to->along == 1 && is_scaling(epilogue);
    const Epilogue scaling = {.alpha = epilogue->alpha};
    if (bare && to->type == REAL_TYPE)
        store_lines_as(*rect, scaling, REAL_TYPE, true);
    else if (bare && to->type == FAL_BFLOAT16)
        store_lines_as(*rect, scaling, FAL_BFLOAT16, true);
    else if (bare)
        store_lines_as(*rect, scaling, to->type, true);
    else
        store_lines_as(*rect, *epilogue, to->type, false);
}

/* Turns one vector's worth of `lines` lines into LANES lines that are STRIP apart. */
static void transpose_to_buffer(const Real *from, int64_t pitch, int64_t lines, Real *to)
{
    for (int64_t line = 0; line < lines; line += LANES) {
        Vector square[LANES];
        UNROLL
        for (int j = 0; j < LANES; j++)
            square[j] = vec_load(from + min64(line + j, lines - 1) * pitch);
        vec_transpose(square);
        UNROLL
        for (int64_t i = 0; i < LANES; i++)
            vec_store(to + i * BUFFER_PITCH + line, square[i]);
    }
}

static void store_transposed(const Rect *rect, const Epilogue *epilogue)
{
    _Alignas(Vector) Real buffer[LANES * BUFFER_PITCH];
    Rect transposed = *rect;
    transposed.tile = buffer;
    transposed.pitch = BUFFER_PITCH;
    for (int64_t first = 0; first < rect->length; first += LANES) {
        for (int64_t line = 0; line < rect->lines; line += BUFFER_PITCH) {
            transposed.lines = part(rect->length - first);
            transposed.length = min64(BUFFER_PITCH, rect->lines - line);
            transpose_to_buffer((const Real *)rect->tile + line * rect->pitch + first, rect->pitch,
                                transposed.length, buffer);
            for (int i = 0; i < MOVED_TENSORS; i++) {
                const Access *old = &rect->tensors[i];
                transposed.tensors[i].offset =
                    old->offset + first * old->along + line * old->across;
                transposed.tensors[i].along = old->across;
                transposed.tensors[i].across = old->along;
            }
            store_lines(&transposed, epilogue);
        }
    }
}

static void store(const Rect *rect, const Operands *operands, fal_activation activation)
{
    Epilogue epilogue = make_epilogue(operands, activation);
    epilogue.has_bias = rect->tensors[MOVED_BIAS].type;
    epilogue.has_addend = rect->tensors[MOVED_ADDEND].type;
    epilogue.has_scale = rect->tensors[MOVED_SCALE].type;
    if (rect->transposed)
        store_transposed(rect, &epilogue);
    else
        store_lines(rect, &epilogue);
}

const Mover SIMD_NAME(fal_mover) = {load, store};
