/* The local Winograd transforms, with channels in the lanes. A plane of up to 4x4 vectors is
 * transformed in registers, with constant coefficients. The third axis is applied as the plane is
 * loaded, so that no value is stored twice. */
#include "cpu/stages/dense/winograd2.h"

#include "cpu/simd/vector.h"

enum { SIDE = MOST_PIECE_TAPS + 1 };

/* A row for each point, and in the first two a matrix for each r. */
static const float SOURCE_ROWS[MOST_PIECE_TAPS][SIDE][SIDE] = {
    {{1, 0}, {0, 1}},
    {{1, -1, 0}, {0, -1, 1}, {0, 1, 0}},
    {{1, 0, -1, 0}, {0, -1, 0, 1}, {0, 1, 1, 0}, {0, -1, 1, 0}},
};
static const float FILTER_ROWS[MOST_PIECE_TAPS][SIDE][SIDE] = {
    {{1}, {1}},
    {{1, 0}, {0, 1}, {2, 2}},
    {{1, 0, 0}, {0, 0, 1}, {1, 1, 1}, {1, -1, 1}},
};
static const float TARGET_ROWS[SIDE][SIDE] = {{1, 0}, {0, 1}, {0.5F, 0.5F}, {0.5F, -0.5F}};

INLINE bool reads_points(Map map)
{
    return map == TO_TARGET || map == TO_FILTER;
}

INLINE int side_length(Map map, int taps, bool of_points)
{
    if (of_points || map == FROM_SOURCE || taps == 0)
        return taps + 1;
    return map == FROM_FILTER || map == TO_FILTER ? taps : 2;
}

INLINE int read_count(Map map, int taps)
{
    return side_length(map, taps, reads_points(map));
}

INLINE int written_count(Map map, int taps)
{
    return side_length(map, taps, !reads_points(map));
}

INLINE Real coefficient(Map map, int taps, int written, int read)
{
    const int point = reads_points(map) ? read : written;
    const int value = reads_points(map) ? written : read;
    if (taps == 0)
        return 1;
    if (map == FROM_TARGET || map == TO_TARGET)
        return TARGET_ROWS[point][value];
    if (map == FROM_SOURCE)
        return SOURCE_ROWS[taps - 1][point][value];
    return FILTER_ROWS[taps - 1][point][value];
}

/* Terms with a coefficient of 0 are left out, or a NaN would pass through them. */
INLINE Vector map_line(Map map, int taps, int written, const Vector *line, int step)
{
    Vector sum = vec_zero();
    bool empty = true;
    UNROLL
    for (int i = 0; i < read_count(map, taps); i++) {
        const Real factor = coefficient(map, taps, written, i);
        const Vector x = line[(int64_t)i * step];
        if (factor == 0)
            continue;
        sum = empty          ? x * factor
              : factor == 1  ? sum + x
              : factor == -1 ? sum - x
                             : vec_fma(x, vec_broadcast(factor), sum);
        empty = false;
    }
    return sum;
}

/* The planes whose weighted sum is one plane of the outer axis's transform. */
typedef struct {
    int count;
    int64_t offsets[SIDE];
    Real factors[SIDE];
} Planes;

static Planes find_planes(const Sweep *sweep, int written)
{
    Planes planes = {0};
    for (int i = 0; i < read_count(sweep->map, sweep->taps[0]); i++) {
        planes.offsets[planes.count] = i * sweep->from_steps[0];
        planes.factors[planes.count] =
            coefficient(sweep->map, sweep->taps[0], written, i) * (Real)sweep->scale;
        planes.count += planes.factors[planes.count] != 0;
    }
    return planes;
}

/* Hides how an address came about, or the compiler keeps one for each value, on the stack. */
INLINE Real *step_on(const Real *address, int64_t step)
{
    address += step;
    __asm__("" : "+r"(address));
    return (Real *)address;
}

INLINE Vector load_value(Map map, const Real *from)
{
    const Vector x = vec_load(from);
    return map == FROM_FILTER ? (Vector)((LaneNumbers)x | (LaneNumbers)(x == vec_zero())) : x;
}

INLINE void load_row(Map map, int count, const Planes *planes, const Real *from, int64_t step,
                     Vector row[SIDE])
{
    const int most_planes = map == FROM_SOURCE || map == FROM_TARGET ? 2 : 3;
    const Real *line = step_on(from, planes->offsets[0]);
    UNROLL
    for (int j = 0; j < count; j++)
        row[j] = load_value(map, line + j * step) * planes->factors[0];
    UNROLL
    for (int p = 1; p < most_planes; p++) {
        if (p >= planes->count)
            break;
        line = step_on(from, planes->offsets[p]);
        UNROLL
        for (int j = 0; j < count; j++)
            row[j] = vec_fma(load_value(map, line + j * step), vec_broadcast(planes->factors[p]),
                             row[j]);
    }
}

/* Returns the sum of what it stores. */
INLINE Vector map_plane(Map map, int rows, int columns, const Sweep *sweep, const Planes *planes,
                        const Real *from, Real *to)
{
    Vector plane[SIDE * SIDE];
    UNROLL
    for (int i = 0; i < read_count(map, rows); i++) {
        Vector row[SIDE];
        load_row(map, read_count(map, columns), planes, from, sweep->from_steps[2], row);
        from = step_on(from, sweep->from_steps[1]);
        UNROLL
        for (int j = 0; j < written_count(map, columns); j++)
            plane[i * SIDE + j] = map_line(map, columns, j, row, 1);
    }
    Vector total = vec_zero();
    UNROLL
    for (int j = 0; j < written_count(map, columns); j++) {
        UNROLL
        for (int i = 0; i < written_count(map, rows); i++) {
            const Vector value = map_line(map, rows, i, plane + j, SIDE);
            vec_store(to + i * sweep->to_steps[1], value);
            total = i + j == 0 ? value : total + value;
        }
        to = step_on(to, sweep->to_steps[2]);
    }
    return total;
}

typedef struct {
    const Sweep *sweep;
    const Real *from;
    Real *to;
    Planes planes[SIDE];
    int plane_count;
} Call;

INLINE bool map_windows(const Call *call, Map map, int rows, int columns)
{
    const Sweep sweep = *call->sweep;
    static const Real ones[] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    const Vector last = vec_load_part(ones, sweep.last_lanes);
    Vector total = vec_zero();
    for (int64_t g = 0; g < sweep.groups.count; g++) {
        for (int64_t i = 0; i < sweep.interleaved.count; i++) {
            for (int p = 0; p < call->plane_count; p++) {
                const Planes planes = call->planes[p];
                const Real *from = call->from + g * sweep.groups.from + i * sweep.interleaved.from;
                Real *to = call->to + g * sweep.groups.to + i * sweep.interleaved.to +
                           p * sweep.to_steps[0];
                Vector sum = vec_zero();
                for (int64_t v = 0; v < sweep.vectors.count; v++) {
                    total += sum;
                    sum = map_plane(map, rows, columns, &sweep, &planes,
                                    step_on(from, v * sweep.vectors.from),
                                    step_on(to, v * sweep.vectors.to));
                }
                total += vec_unless_zero(last, sum);
            }
        }
    }
    return map != TO_TARGET || !vec_has_nan(total * 0);
}

INLINE bool dispatch_columns(const Call *call, Map map, int rows)
{
    const int columns = call->sweep->taps[2];
    return columns == 3   ? map_windows(call, map, rows, 3)
           : columns == 2 ? map_windows(call, map, rows, 2)
                          : map_windows(call, map, rows, 1);
}

INLINE bool dispatch_rows(const Call *call, Map map)
{
    const int rows = call->sweep->taps[1];
    return rows == 3   ? dispatch_columns(call, map, 3)
           : rows == 2 ? dispatch_columns(call, map, 2)
           : rows == 1 ? dispatch_columns(call, map, 1)
                       : dispatch_columns(call, map, 0);
}

static bool apply(const Sweep *sweep, const void *from, void *to)
{
    Call call = {sweep, from, to, .plane_count = written_count(sweep->map, sweep->taps[0])};
    for (int p = 0; p < call.plane_count; p++)
        call.planes[p] = find_planes(sweep, p);
    switch (sweep->map) {
    case FROM_SOURCE:
        return dispatch_rows(&call, FROM_SOURCE);
    case FROM_FILTER:
        return dispatch_rows(&call, FROM_FILTER);
    case TO_TARGET:
        return dispatch_rows(&call, TO_TARGET);
    case FROM_TARGET:
        return dispatch_rows(&call, FROM_TARGET);
    default:
        return dispatch_rows(&call, TO_FILTER);
    }
}

const Sweeper SIMD_NAME(fal_sweeper) = {apply};
