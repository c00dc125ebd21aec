#include "cuda/engines/depthwise/tiling.h"

#include "base/integers.h"

#include <stdlib.h>

/* The most tiles that a box has along the depth and the height. */
enum { BOX_SIDE = 4 };

/* From this many bytes on, a pixel's channels are a good run for a warp, and boxes may be narrow.
 */
enum { WIDE_PIXEL = 64 };

/* The greatest power of two that divides both, where `limit` is one. */
static int common_power(int64_t value, int limit)
{
    const int64_t both = value | limit;
    return (int)(both & -both);
}

/* Moves the axes that do nothing outermost. Returns the number of the others, or 1 for none. */
static int squeeze(Problem *problem)
{
    int first = AXES;
    for (int a = AXES - 1; a >= 0; a--) {
        if (axis_is_unit(&problem->axes[a]) || --first == a)
            continue;
        const Axis idle = problem->axes[first];
        problem->axes[first] = problem->axes[a];
        problem->axes[a] = idle;
        for (Role role = INPUT; role < ROLES; role++) {
            int64_t *strides = problem->layouts[role].strides + SPATIAL;
            strides[first] = strides[a];
            strides[a] = 0;
        }
    }
    return (int)max64(1, AXES - first);
}

static VectorWidths widths_of(const Layout *layout, int64_t row)
{
    VectorWidths widths = {0};
    if (layout->strides[CHANNEL] == 1)
        widths.across = fal_dense_vector(layout, CHANNEL);
    if (layout->strides[SPATIAL + WIDTH] == 1)
        widths.along = common_power(row, fal_dense_vector(layout, SPATIAL + WIDTH));
    return widths;
}

void fal_depthwise_pass(const Problem *problem, const Chip *chip, DepthwisePass *pass)
{
    const bool backward = problem->pass == FAL_INPUT_GRAD;
    *pass = (DepthwisePass){
        .problem = *problem,
        .chip = chip,
        .element_bytes = (int)fal_type_size(problem->type),
        .sum_bytes = (int)sum_size(problem),
        .backward = backward,
        .weight_grad = result_role(problem) == WEIGHT,
        .sources = source_channels(problem),
        .targets = result_channels(problem),
        .roles = {source_role(problem), backward ? INPUT : OUTPUT, ADDEND},
    };
    pass->rank = squeeze(&pass->problem);
    for (int a = 0; a < AXES; a++) {
        const Axis *axis = &pass->problem.axes[a];
        pass->source_size[a] = backward ? axis->output : axis->input;
        pass->target_size[a] = backward ? axis->input : axis->output;
    }

    const Layout *layouts = pass->problem.layouts;
    for (int form = 0; form < ROW_FORMS; form++) {
        const int64_t *size = form == ROW_SOURCE ? pass->source_size : pass->target_size;
        pass->widths[form] = widths_of(&layouts[pass->roles[form]], size[WIDTH]);
    }
    const int64_t *strides = layouts[pass->roles[ROW_TARGET]].strides;
    pass->channels_inner =
        strides[CHANNEL] == 1 ||
        (strides[CHANNEL] != 0 && llabs(strides[CHANNEL]) < llabs(strides[SPATIAL + WIDTH]));
}

bool fal_depthwise_accumulates_borders(const DepthwisePass *pass, int a)
{
    const Axis *axis = &pass->problem.axes[a];
    const int64_t end = axis_span(axis) - axis->before;
    return pass->backward && pass->problem.padding_mode != FAL_PAD_ZEROS &&
           (axis->before > 0 || end > axis->input);
}

static void place_window(AxisMap *map)
{
    const int tile_step = map->tile > 1 ? map->spacing * map->scale : 0;
    const int tap_step = map->window_taps > 1 ? map->dilation : 0;
    const int start = map->dynamic ? 0 : map->start;
    const int end = start + (map->tile - 1) * tile_step + (map->window_taps - 1) * tap_step;
    map->low = (int)ceil_div(start, map->divisor);
    map->unit = map->divisor > 1 ? 1 : (int)max64(1, gcd64(tile_step, tap_step));
    map->slots = ((int)floor_div(end, map->divisor) - map->low) / map->unit + 1;
}

AxisTiling fal_depthwise_axis(const DepthwisePass *pass, int a, int tile, bool looped, int row)
{
    const Axis *axis = &pass->problem.axes[a];
    const bool backward = pass->backward;
    AxisMap map = {
        .taps = (int)axis->taps,
        .scale = backward ? 1 : (int)axis->stride,
        .dilation = (int)axis->dilation,
        .start = (int)(backward ? axis->before - axis_reach(axis) + 1 : -axis->before),
        .divisor = backward ? (int)axis->stride : 1,
        .tile = tile,
        .spacing = 1,
        .window_taps = looped ? 1 : (int)axis->taps,
        .accumulates_borders = fal_depthwise_accumulates_borders(pass, a),
    };
    map.dynamic = looped && (map.accumulates_borders || map.divisor > 1);
    if (tile > 1 && looped)
        map.spacing = map.divisor;
    else if (tile > 1 && axis->stride == 1 && (a != WIDTH || row == ROW_SPACED))
        map.spacing = map.dilation;

    int64_t size = pass->target_size[a];
    if (a == WIDTH && row == ROW_SHIFTED)
        size += CHUNK_BYTES / pass->element_bytes - 1;
    const int64_t span = (int64_t)tile * map.spacing;
    const int64_t tiles = size / span * map.spacing + min64(size % span, map.spacing);
    const int fmas = looped ? tile : tile * map.taps / map.divisor;
    place_window(&map);
    return (AxisTiling){
        .map = map,
        .tiles = tiles,
        .fmas = fmas,
        .used = (int)min64(map.slots, fmas),
    };
}

/* Chooses the vectors of a form whose origins are multiples of `alignment`. */
static void choose_vectors(const DepthwisePass *pass, int which, int alignment, RowForm *form)
{
    const VectorWidths *widths = &pass->widths[which];
    const int64_t step = pass->problem.layouts[pass->roles[which]].strides[SPATIAL + WIDTH];
    const int along = widths->along ? common_power(alignment, widths->along) : 1;
    form->order = ORDER_ANY;
    form->width = 1;
    if (widths->across) {
        form->order = ORDER_LAST;
        form->width = common_power(form->channels, widths->across);
    } else if (along > 1 && form->unit == 1 && form->padding_mode == PAD_ZEROS) {
        form->order = ORDER_FIRST;
        form->width = along;
    }

    /* Other steps than these may change with the image's size, and would each need a kernel. */
    const int64_t channels =
        pass->problem.groups * (which == ROW_SOURCE ? pass->sources : pass->targets);
    form->step = step == 1 || (step == channels && channels <= UINT16_MAX) ? (int)step : 0;
}

static void choose_forms(const DepthwisePass *pass, Tiling *tiling)
{
    const int32_t *config = tiling->config.values;
    const AxisMap *x = &tiling->axes[WIDTH].map;
    const bool shifted = config[FIELD_ROW] == ROW_SHIFTED;
    const int alignment = shifted ? pass->widths[ROW_TARGET].along : x->spacing > 1 ? 1 : x->tile;
    for (int which = ROW_TARGET; which < ROW_FORMS; which++) {
        RowForm *form = &tiling->forms[which];
        *form = (RowForm){.channels = tiling->tile_c,
                          .unit = x->spacing,
                          .slots = x->tile,
                          .underhangs = shifted};
        choose_vectors(pass, which, alignment, form);
    }
    if (shifted) {
        tiling->forms[ROW_TARGET].order = ORDER_FIRST;
        tiling->forms[ROW_TARGET].width = CHUNK_BYTES / pass->element_bytes;
    }

    RowForm *source = &tiling->forms[ROW_SOURCE];
    *source = (RowForm){
        .channels = config[FIELD_GROUPS] * config[FIELD_SOURCES],
        .low = x->low,
        .unit = x->unit,
        .slots = x->slots,
        .padding_mode = pass->backward ? PAD_ZEROS : (int)pass->problem.padding_mode,
        .underhangs = shifted || x->dynamic || x->accumulates_borders,
    };
    const int advance = x->dynamic ? 1 : alignment * x->scale / x->divisor;
    choose_vectors(pass, ROW_SOURCE, x->window_taps < x->taps ? advance | x->dilation : advance,
                   source);
}

static void choose_digits(const DepthwisePass *pass, Tiling *tiling)
{
    const AxisTiling *axes = tiling->axes;
    int64_t *digits = tiling->digits;
    const int64_t pixel = tiling->c_tiles * tiling->tile_c * pass->element_bytes;
    const bool narrow = pass->rank > 1 && pass->channels_inner && pixel >= WIDE_PIXEL;
    digits[DIGIT_NEAR_X] = narrow ? 1 : axes[WIDTH].tiles;
    digits[DIGIT_BOX_Z] = axes[DEPTH].map.taps > 1 ? common_power(axes[DEPTH].tiles, BOX_SIDE) : 1;
    digits[DIGIT_BOX_Y] =
        !narrow || axes[HEIGHT].map.taps == 1 ? 1 : common_power(axes[HEIGHT].tiles, BOX_SIDE);
    digits[DIGIT_X] = narrow ? axes[WIDTH].tiles : 1;
    digits[DIGIT_Y] = axes[HEIGHT].tiles / digits[DIGIT_BOX_Y];
    digits[DIGIT_Z] = axes[DEPTH].tiles / digits[DIGIT_BOX_Z];
}

void fal_depthwise_complete(const DepthwisePass *pass, Tiling *tiling)
{
    const int32_t *config = tiling->config.values;
    tiling->tile_c = config[FIELD_GROUPS] * config[FIELD_TARGETS];
    tiling->c_tiles = pass->problem.groups * pass->targets / tiling->tile_c;
    tiling->threads = config[FIELD_WARPS] * WARP;
    tiling->tiles = pass->problem.batch;
    tiling->windows = pass->sources / config[FIELD_SOURCES];
    tiling->window_weights = tiling->tile_c * config[FIELD_SOURCES];
    for (int a = 0; a < AXES; a++) {
        const AxisMap *map = &tiling->axes[a].map;
        tiling->tiles *= tiling->axes[a].tiles;
        tiling->windows *= map->window_taps > 1 ? 1 : map->taps;
        tiling->window_weights *= map->window_taps;
    }
    choose_forms(pass, tiling);
    choose_digits(pass, tiling);
}

Tiling fal_depthwise_tiling(const DepthwisePass *pass, const Config *config)
{
    const int32_t *values = config->values;
    Tiling tiling = {.config = *config};
    for (int a = 0; a < AXES; a++)
        tiling.axes[a] = fal_depthwise_axis(pass, a, values[FIELD_TILE + a],
                                            values[FIELD_LOOPED] >> a & 1, values[FIELD_ROW]);
    fal_depthwise_complete(pass, &tiling);
    return tiling;
}
