/* The depthwise microkernels. A microtile of 8 to 16 target pixels, one vector each, stays in
 * registers while the source slides past it, one tap group after the other. In the forward pass
 * it holds the accumulators. In the weight gradient it holds the output gradient, and each tap
 * has an accumulator. Lanes are never added to each other. */
#include "cpu/engines/depthwise/slide.h"

#include "base/integers.h"
#include "cpu/stages/vector_epilogue.h"

INLINE fal_type type_of(bool narrow)
{
    return TAKES_NARROW && narrow ? FAL_BFLOAT16 : REAL_TYPE;
}

/* Where one block of a microtile lies, or a pair of them. */
typedef struct {
    void *target;
    Real *weights;
    const void *source;
    fal_type source_type;
    int lanes;
    int pixel; /* the first */
} Place;

INLINE Place place_of(Kernel kernel, const KernelCall *call, fal_type source_type, int64_t pixel,
                      int64_t block)
{
    const Tile *target = &call->target;
    const Tile *source = &call->source;
    return (Place){
        .target = element_at(type_of(call->narrow_target), target->data,
                             pixel * target->step + block * target->block),
        .weights = (Real *)call->weights.data + block * call->weights.block,
        .source =
            element_at(source_type, source->data, pixel * source->step + block * source->block),
        .source_type = source_type,
        .lanes =
            (int)min64((int64_t)vectors_per_pixel(kernel) * LANES, target->lanes - block * LANES),
        .pixel = (int)pixel,
    };
}

INLINE Slide start_slide(Kernel kernel, const KernelCall *call, Place place, const TapGroup *group)
{
    return (Slide){
        .kernel = kernel,
        .source = element_at(place.source_type, place.source, group->source),
        .type = place.source_type,
        .lanes = place.lanes,
        .weights = place.weights + group->weight,
        .source_step = call->source.step,
        .weight_step = call->weights.step,
        .weight_block = call->weights.block,
        .clipped = !has_columns(kernel),
        .pixel = (uint32_t)(place.pixel - group->first),
        .pixels = (uint32_t)(group->end - group->first),
    };
}

/* Runs the groups from `group` on that have so many taps, and returns their end. */
INLINE const TapGroup *run_alike(Kernel kernel, Vector *microtile, int pixels, int taps,
                                 const KernelCall *call, Place place, const TapGroup *group,
                                 const TapGroup *end)
{
    const bool has_long_groups = kernel == FORWARD_COLUMNS && HAS_LONG_MICROTILES;
    if ((pixels == NARROW_FILTER_MICROTILE && taps > NARROW_FILTER_TAPS) ||
        (pixels == MEDIUM_MICROTILE && taps > MEDIUM_GROUP_TAPS) ||
        (!has_long_groups && taps > MAX_GROUP_TAPS))
        __builtin_unreachable();
    do
        run_group(microtile, pixels, taps, start_slide(kernel, call, place, group));
    while (++group < end && group->taps == taps);
    return group;
}

INLINE void run_groups(Kernel kernel, Vector *microtile, int pixels, const KernelCall *call,
                       Place place, int first, int count)
{
    const TapGroup *end = call->tap_groups + first + count;
    for (const TapGroup *at = call->tap_groups + first; at < end;) {
        /* clang-format off */
        switch (at->taps) {
        case 1: at = run_alike(kernel, microtile, pixels, 1, call, place, at, end); break;
        case 2: at = run_alike(kernel, microtile, pixels, 2, call, place, at, end); break;
        case 3: at = run_alike(kernel, microtile, pixels, 3, call, place, at, end); break;
        case 4: at = run_alike(kernel, microtile, pixels, 4, call, place, at, end); break;
        case 5: at = run_alike(kernel, microtile, pixels, 5, call, place, at, end); break;
        case 6: at = run_alike(kernel, microtile, pixels, 6, call, place, at, end); break;
        case 7: at = run_alike(kernel, microtile, pixels, 7, call, place, at, end); break;
        case 8: at = run_alike(kernel, microtile, pixels, 8, call, place, at, end); break;
        case 9: at = run_alike(kernel, microtile, pixels, 9, call, place, at, end); break;
        case 10: at = run_alike(kernel, microtile, pixels, 10, call, place, at, end); break;
        case 11: at = run_alike(kernel, microtile, pixels, 11, call, place, at, end); break;
        case 12: at = run_alike(kernel, microtile, pixels, 12, call, place, at, end); break;
        default: at = run_alike(kernel, microtile, pixels, LONG_GROUP_TAPS, call, place, at, end);
        }
        /* clang-format on */
    }
}

INLINE void sum_blocks(Kernel kernel, Vector *acc, int pixels, const KernelCall *call, Place place)
{
    const int vectors = pixels * vectors_per_pixel(kernel);
    Vector totals[MAX_MICROTILE];
    for (int first = 0;; first += BLOCK_GROUPS) {
        const int left = call->group_count - first;
        UNROLL
        for (int i = 0; i < vectors; i++)
            acc[i] = vec_zero();
        run_groups(kernel, acc, pixels, call, place, first, (int)min64(left, BLOCK_GROUPS));
        if (first > 0) {
            UNROLL
            for (int i = 0; i < vectors; i++)
                acc[i] += totals[i];
        }
        if (left <= BLOCK_GROUPS)
            return;
        UNROLL
        for (int i = 0; i < vectors; i++)
            totals[i] = acc[i];
        __asm__("" : "+m"(totals)); /* keeps them out of the registers */
    }
}

INLINE void store_microtile(fal_type type, const Vector *acc, int pixels, int64_t wanted,
                            Place place, int64_t step)
{
    if (wanted >= pixels && place.lanes == LANES) {
        UNROLL
        for (int i = 0; i < pixels; i++) {
            vec_store_as(type, place.target, 0, acc[i], LANES);
            place.target = advance(type, place.target, step);
        }
        return;
    }
    UNROLL
    for (int i = 0; i < pixels; i++)
        if (i < wanted)
            vec_store_as(type, place.target, i * step, acc[i], place.lanes);
}

INLINE void store_pairs(const KernelCall *call, const Vector *acc, int pixels, int64_t wanted,
                        Place place)
{
#if VECTOR_BYTES == 64 && !defined(SIMD_DOUBLE)
    if (call->narrow_target) {
        const int64_t step = call->target.step;
        UNROLL
        for (int64_t i = 0; i < pixels;
             i++, place.target = advance(FAL_BFLOAT16, place.target, step))
            if (i < wanted)
                vec_store_alternate_bfloat16(place.target, acc[2 * i], acc[2 * i + 1], place.lanes);
        return;
    }
#endif
    UNROLL
    for (int64_t i = 0; i < pixels; i++) {
        Real *stage = (Real *)place.target + i * call->target.step;
        if (i < wanted)
            vec_store_part(stage, vec_zip_low(acc[2 * i], acc[2 * i + 1]),
                           (int)min64(place.lanes, LANES));
        if (i < wanted && place.lanes > LANES)
            vec_store_part(stage + call->target.block, vec_zip_high(acc[2 * i], acc[2 * i + 1]),
                           place.lanes - LANES);
    }
}

INLINE void load_microtile(fal_type type, Vector *targets, int pixels, Place place, int64_t step)
{
    UNROLL
    for (int i = 0; i < pixels; i++) {
        targets[i] = load_lanes(type, place.target, place.lanes);
        place.target = advance(type, place.target, step);
    }
}

/* A zero tap changes a sum only by making a NaN of it. So the sums of a microtile that has one are
 * formed again, in the same order but without those taps. */
__attribute__((noinline)) static void sum_without_zero_taps(Kernel kernel, Vector *totals,
                                                            int pixels, const KernelCall *call,
                                                            Place place)
{
    const int halves = vectors_per_pixel(kernel);
    for (int first = 0; first < call->group_count; first += BLOCK_GROUPS) {
        Vector acc[MAX_MICROTILE] = {0};
        const TapGroup *end = call->tap_groups + min64(first + BLOCK_GROUPS, call->group_count);
        for (const TapGroup *group = call->tap_groups + first; group < end; group++) {
            Slide start = start_slide(kernel, call, place, group);
            for (int tap = 0; tap < group->taps; tap++, step_on(&start)) {
                for (int half = 0; half < halves; half++) {
                    const Vector weight = load_weight(&start, tap, half);
                    Slide slide = start;
                    for (int i = half; i < pixels * halves; i += halves, step_on(&slide))
                        if (!is_padding(&slide))
                            acc[i] = vec_fma(vec_unless_zero(weight, load_source(&slide, half)),
                                             weight, acc[i]);
                }
            }
        }
        for (int i = 0; i < pixels * halves; i++)
            totals[i] = first > 0 ? acc[i] + totals[i] : acc[i];
    }
}

INLINE void skip_zero_taps(Kernel kernel, Vector *acc, int pixels, const KernelCall *call,
                           Place place)
{
    const int vectors = pixels * vectors_per_pixel(kernel);
    Vector total = acc[0];
    UNROLL
    for (int i = 1; i < vectors; i++)
        total += acc[i];
    if (!vec_has_nan(total))
        return;
    Vector again[MAX_MICROTILE]; /* so that `acc` stays in registers */
    sum_without_zero_taps(kernel, again, pixels, call, place);
    UNROLL
    for (int i = 0; i < vectors; i++)
        acc[i] = again[i];
}

INLINE void scale(Kernel kernel, Vector *acc, int vectors, const KernelCall *call, Place place)
{
    const Epilogue first_half = {
        .alpha = (Real)call->alpha, .has_bias = true, .has_scale = call->scale};
    UNROLL
    for (int half = 0; half < vectors_per_pixel(kernel); half++) {
        const Real *terms = place.weights + half * call->weights.block;
        const EpilogueInputs inputs = {.bias = vec_load(terms + call->bias),
                                       .scale = vec_load(terms + call->scale)};
        UNROLL
        for (int i = half; i < vectors; i += vectors_per_pixel(kernel))
            acc[i] = vec_epilogue(&first_half, acc[i], &inputs);
    }
}

/* These two take a microtile from pixel `first` on, in all blocks, and return its end. */
INLINE int64_t forward_microtile(Kernel kernel, const KernelCall *call, int64_t first, int vectors)
{
    const int pixels = vectors / vectors_per_pixel(kernel);
    const fal_type source_type = type_of(kernel == FORWARD_PAIRS);
    for (int64_t block = 0; block * LANES < call->target.lanes;
         block += vectors_per_pixel(kernel)) {
        prefetch_step(&call->prefetch[0]);
        prefetch_step(&call->prefetch[1]);
        const Place place = place_of(kernel, call, source_type, first, block);
        Vector acc[MAX_MICROTILE];
        sum_blocks(kernel, acc, pixels, call, place);
        if (call->skips_zero_taps)
            skip_zero_taps(kernel, acc, pixels, call, place);
        if (call->scaled)
            scale(kernel, acc, vectors, call, place);
        const int64_t wanted = call->target.count - first;
        if (kernel == FORWARD_PAIRS)
            store_pairs(call, acc, pixels, wanted, place);
        else if (kernel == FORWARD && type_of(call->narrow_target) != REAL_TYPE)
            store_microtile(FAL_BFLOAT16, acc, pixels, wanted, place, call->target.step);
        else
            store_microtile(REAL_TYPE, acc, pixels, wanted, place, call->target.step);
    }
    return first + pixels;
}

INLINE int64_t weight_grad_microtile(Kernel kernel, fal_type source_type, const KernelCall *call,
                                     int64_t first, int pixels)
{
    for (int64_t block = 0; block * LANES < call->target.lanes; block++) {
        prefetch_step(&call->prefetch[0]);
        prefetch_step(&call->prefetch[1]);
        const Place place = place_of(kernel, call, source_type, first, block);
        Vector targets[MAX_MICROTILE];
        if (type_of(call->narrow_target) != REAL_TYPE)
            load_microtile(FAL_BFLOAT16, targets, pixels, place, call->target.step);
        else
            load_microtile(REAL_TYPE, targets, pixels, place, call->target.step);
        run_groups(kernel, targets, pixels, call, place, 0, call->group_count);
    }
    return first + pixels;
}

static int microtile_for(int64_t left)
{
    if (left <= MIN_MICROTILE || !HAS_LONG_MICROTILES)
        return MIN_MICROTILE;
    return left < LONG_MICROTILE || left % LONG_MICROTILE == 0 ? LONG_MICROTILE : MAX_MICROTILE;
}

/* What microtiles of this size take: as many as leave the others within the padded source. */
INLINE int64_t pixels_taken(int64_t count, int microtile)
{
    const int64_t padded = round_up(count, MIN_MICROTILE);
    int64_t pixels = padded / microtile * microtile;
    while (pixels + round_up(max64(count - pixels, 0), MIN_MICROTILE) > padded)
        pixels -= microtile;
    return pixels;
}

INLINE void write_target(Kernel kernel, const KernelCall *call)
{
    const int64_t count = call->target.count;
    int64_t done = 0;
    if (kernel == FORWARD_COLUMNS && !HAS_LONG_MICROTILES && call->medium)
        for (const int64_t end = pixels_taken(count, MEDIUM_MICROTILE); done < end;)
            done = forward_microtile(kernel, call, done, MEDIUM_MICROTILE);
    if (kernel == FORWARD && !HAS_LONG_MICROTILES && call->microtile == NARROW_FILTER_MICROTILE)
        for (const int64_t end = pixels_taken(count, NARROW_FILTER_MICROTILE); done < end;)
            done = forward_microtile(kernel, call, done, NARROW_FILTER_MICROTILE);
    while (done < count) {
        const int vectors = microtile_for((count - done) * vectors_per_pixel(kernel));
        if (vectors == MIN_MICROTILE || call->microtile == MIN_MICROTILE || !HAS_LONG_MICROTILES)
            done = forward_microtile(kernel, call, done, MIN_MICROTILE);
        else if (vectors == LONG_MICROTILE)
            done = forward_microtile(kernel, call, done, LONG_MICROTILE);
        else
            done = forward_microtile(kernel, call, done, MAX_MICROTILE);
    }
}

static void forward(const KernelCall *call)
{
    write_target(FORWARD, call);
}

static void forward_narrow(const KernelCall *call)
{
    write_target(FORWARD_PAIRS, call);
}

static void forward_columns(const KernelCall *call)
{
    write_target(FORWARD_COLUMNS, call);
}

/* Its microtiles fit exactly: a spare pixel, even one of zeros, would turn an infinity into a NaN.
 */
INLINE void read_target(Kernel kernel, fal_type source_type, const KernelCall *call)
{
    for (int64_t done = 0; done < call->target.count;) {
        const int64_t left = call->target.count - done;
        if (HAS_LONG_MICROTILES && left >= LONG_MICROTILE && left != MAX_MICROTILE)
            done = weight_grad_microtile(kernel, source_type, call, done, LONG_MICROTILE);
        else if (left >= 8)
            done = weight_grad_microtile(kernel, source_type, call, done, 8);
        else if (left >= 4)
            done = weight_grad_microtile(kernel, source_type, call, done, 4);
        else if (left == 3)
            done = weight_grad_microtile(kernel, source_type, call, done, 3);
        else
            done = weight_grad_microtile(kernel, source_type, call, done, 1);
    }
}

static void weight_grad(const KernelCall *call)
{
    read_target(WEIGHT_GRAD, REAL_TYPE, call);
}

static void weight_grad_columns(const KernelCall *call)
{
    read_target(WEIGHT_GRAD_COLUMNS, REAL_TYPE, call);
}

static void weight_grad_narrow(const KernelCall *call)
{
    read_target(WEIGHT_GRAD, FAL_BFLOAT16, call);
}

const DepthwiseKernels SIMD_NAME(fal_depthwise_kernels) = {
    .forward = forward,
    .forward_columns = forward_columns,
    .weight_grad = weight_grad,
    .weight_grad_columns = weight_grad_columns,
    .forward_narrow = TAKES_NARROW ? forward_narrow : NULL,
    .weight_grad_narrow = TAKES_NARROW ? weight_grad_narrow : NULL,
    .masks_loads = MASKS_LOADS,
};
