/* The depthwise microkernels. A microtile of 8 to 16 target pixels, one vector each, stays in
 * registers while the source slides past it, one tap group after the other. In the forward pass
 * it holds the accumulators. In the weight gradient it holds the output gradient, and each tap
 * has an accumulator. Lanes are never added to each other. */
#include "cpu/engines/depthwise/kernels.h"

#include "base/integers.h"
#include "cpu/stages/vector_epilogue.h"

/* With 32 registers a microtile may be longer. The usual image sizes are multiples of one of these.
 */
enum { HAS_LONG_MICROTILES = VECTOR_REGISTERS >= 32, LONG_MICROTILE = 14, MAX_MICROTILE = 16 };

/* Only with vectors of 16 floats are the conversions few enough to pay for more kernels. */
enum { TAKES_NARROW = LANES == 16 };

INLINE fal_type type_of(bool narrow)
{
    return TAKES_NARROW && narrow ? FAL_BFLOAT16 : REAL_TYPE;
}

INLINE char *element_at(fal_type type, const void *data, int64_t offset)
{
    return (char *)data + offset * (int64_t)(type == REAL_TYPE ? sizeof(Real) : sizeof(uint16_t));
}

/* Hides where a pointer came from. Otherwise compilers keep every multiple of the step, and run out
 * of registers. */
INLINE char *advance(fal_type type, const void *pointer, int64_t step)
{
    char *next = element_at(type, pointer, step);
    __asm__("" : "+r"(next));
    return next;
}

/* Where one block of a microtile lies. */
typedef struct {
    void *target;
    Real *weights;
    const void *source;
    fal_type source_type;
    int lanes;
} Place;

INLINE Place place_of(const KernelCall *call, fal_type source_type, int64_t pixel, int64_t block)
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
        .lanes = (int)min64(LANES, target->lanes - block * LANES),
    };
}

typedef enum { FORWARD, FORWARD_SCALARS, WEIGHT_GRAD } Kernel;

INLINE Vector load_weight(Kernel kernel, const Real *from)
{
    return kernel == FORWARD_SCALARS ? vec_broadcast(*from) : vec_load(from);
}

/* One tap group in one block. */
typedef struct {
    const void *source;
    fal_type type;
    Real *weights;
    int64_t source_step, weight_step;
} Slide;

INLINE Vector next_value(Slide *slide)
{
    const Vector value = vec_load_as(slide->type, slide->source, 0, LANES);
    slide->source = advance(slide->type, slide->source, slide->source_step);
    return value;
}

INLINE void forward_group(Kernel kernel, Vector *acc, int pixels, int taps, Slide slide)
{
    Vector weights[LONG_GROUP_TAPS];
    UNROLL
    for (int tap = 0; tap < taps; tap++)
        weights[tap] = load_weight(kernel, slide.weights + tap * slide.weight_step);
    UNROLL
    for (int i = 0; i < pixels + taps - 1; i++) {
        const Vector value = next_value(&slide);
        UNROLL
        for (int tap = 0; tap < taps; tap++)
            if (i >= tap && i - tap < pixels)
                acc[i - tap] = vec_fma(value, weights[tap], acc[i - tap]);
    }
}

INLINE void weight_grad_group(const Vector *targets, int pixels, int taps, Slide slide)
{
    /* Few taps are too few chains of FMAs to hide the latency, so even and odd pixels get their
     * own. */
    const int chains = taps <= 3 || (HAS_LONG_MICROTILES && taps <= 5) ? 2 : 1;
    Vector acc[2][MAX_GROUP_TAPS];
    UNROLL
    for (int i = 0; i < pixels + taps - 1; i++) {
        const Vector value = next_value(&slide);
        UNROLL
        for (int tap = 0; tap < taps; tap++) {
            const int pixel = i - tap;
            if (pixel < 0 || pixel >= pixels)
                continue;
            Vector *sum = &acc[pixel % chains][tap];
            if (pixel < chains)
                *sum = value * targets[pixel];
            else
                *sum = vec_fma(value, targets[pixel], *sum);
        }
    }
    UNROLL
    for (int tap = 0; tap < taps; tap++) {
        Real *total = slide.weights + tap * slide.weight_step;
        if (chains > 1 && pixels > 1)
            acc[0][tap] += acc[1][tap];
        vec_store(total, vec_load(total) + acc[0][tap]);
    }
}

INLINE void run_group(Kernel kernel, Vector *microtile, int pixels, int taps, Slide slide)
{
    const bool has_long_groups = kernel == FORWARD_SCALARS && HAS_LONG_MICROTILES;
    if ((pixels == MEDIUM_MICROTILE && taps > MEDIUM_GROUP_TAPS) ||
        (!has_long_groups && taps > MAX_GROUP_TAPS))
        __builtin_unreachable();
    if (kernel == WEIGHT_GRAD)
        weight_grad_group(microtile, pixels, taps, slide);
    else
        forward_group(kernel, microtile, pixels, taps, slide);
}

INLINE void run_groups(Kernel kernel, Vector *microtile, int pixels, const KernelCall *call,
                       Place place, int first, int count)
{
    const int64_t source_step = call->source.step;
    const int64_t weight_step = call->weights.step;
    const TapGroup *end = call->tap_groups + first + count;
    for (const TapGroup *group = call->tap_groups + first; group < end; group++) {
        const Slide slide = {element_at(place.source_type, place.source, group->source),
                             place.source_type, place.weights + group->weight, source_step,
                             weight_step};
        /* clang-format off */
        switch (group->taps) {
        case 1: run_group(kernel, microtile, pixels, 1, slide); break;
        case 2: run_group(kernel, microtile, pixels, 2, slide); break;
        case 3: run_group(kernel, microtile, pixels, 3, slide); break;
        case 4: run_group(kernel, microtile, pixels, 4, slide); break;
        case 5: run_group(kernel, microtile, pixels, 5, slide); break;
        case 6: run_group(kernel, microtile, pixels, 6, slide); break;
        case 7: run_group(kernel, microtile, pixels, 7, slide); break;
        case 8: run_group(kernel, microtile, pixels, 8, slide); break;
        case 9: run_group(kernel, microtile, pixels, 9, slide); break;
        case 10: run_group(kernel, microtile, pixels, 10, slide); break;
        case 11: run_group(kernel, microtile, pixels, 11, slide); break;
        case 12: run_group(kernel, microtile, pixels, 12, slide); break;
        default: run_group(kernel, microtile, pixels, LONG_GROUP_TAPS, slide); break;
        }
        /* clang-format on */
    }
}

INLINE void sum_blocks(Kernel kernel, Vector *acc, int pixels, const KernelCall *call, Place place)
{
    Vector totals[MAX_MICROTILE];
    for (int first = 0;; first += BLOCK_GROUPS) {
        const int left = call->group_count - first;
        UNROLL
        for (int i = 0; i < pixels; i++)
            acc[i] = vec_zero();
        run_groups(kernel, acc, pixels, call, place, first, (int)min64(left, BLOCK_GROUPS));
        if (first > 0) {
            UNROLL
            for (int i = 0; i < pixels; i++)
                acc[i] += totals[i];
        }
        if (left <= BLOCK_GROUPS)
            return;
        UNROLL
        for (int i = 0; i < pixels; i++)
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

INLINE void load_microtile(fal_type type, Vector *targets, int pixels, Place place, int64_t step)
{
    UNROLL
    for (int i = 0; i < pixels; i++) {
        targets[i] = vec_load_as(type, place.target, 0, place.lanes);
        place.target = advance(type, place.target, step);
    }
}

/* A zero tap changes a sum only by making a NaN of it. So the sums of a microtile that has one are
 * formed again, in the same order but without those taps. */
__attribute__((noinline)) static void sum_without_zero_taps(Kernel kernel, Vector *totals,
                                                            int pixels, const KernelCall *call,
                                                            Place place)
{
    for (int first = 0; first < call->group_count; first += BLOCK_GROUPS) {
        Vector acc[MAX_MICROTILE] = {0};
        const TapGroup *end = call->tap_groups + min64(first + BLOCK_GROUPS, call->group_count);
        for (const TapGroup *group = call->tap_groups + first; group < end; group++) {
            for (int tap = 0; tap < group->taps; tap++) {
                const Vector weight =
                    load_weight(kernel, place.weights + group->weight + tap * call->weights.step);
                for (int i = 0; i < pixels; i++) {
                    const Vector value =
                        vec_load_as(place.source_type, place.source,
                                    group->source + (i + tap) * call->source.step, LANES);
                    acc[i] = vec_fma(vec_unless_zero(weight, value), weight, acc[i]);
                }
            }
        }
        for (int i = 0; i < pixels; i++)
            totals[i] = first > 0 ? acc[i] + totals[i] : acc[i];
    }
}

INLINE void skip_zero_taps(Kernel kernel, Vector *acc, int pixels, const KernelCall *call,
                           Place place)
{
    Vector total = acc[0];
    UNROLL
    for (int i = 1; i < pixels; i++)
        total += acc[i];
    if (!vec_has_nan(total))
        return;
    Vector again[MAX_MICROTILE]; /* so that `acc` stays in registers */
    sum_without_zero_taps(kernel, again, pixels, call, place);
    UNROLL
    for (int i = 0; i < pixels; i++)
        acc[i] = again[i];
}

/* These two take `pixels` pixels from `first` on, in all blocks, and return their end. */
INLINE int64_t forward_microtile(Kernel kernel, fal_type source_type, const KernelCall *call,
                                 int64_t first, int pixels)
{
    for (int64_t block = 0; block * LANES < call->target.lanes; block++) {
        prefetch_step(&call->prefetch[0]);
        prefetch_step(&call->prefetch[1]);
        const Place place = place_of(call, source_type, first, block);
        Vector acc[MAX_MICROTILE];
        sum_blocks(kernel, acc, pixels, call, place);
        if (call->skips_zero_taps)
            skip_zero_taps(kernel, acc, pixels, call, place);
        if (call->scaled) {
            const Epilogue first_half = {
                .alpha = (Real)call->alpha, .has_bias = true, .has_scale = call->scale};
            const EpilogueInputs inputs = {.bias = vec_load(place.weights + call->bias),
                                           .scale = vec_load(place.weights + call->scale)};
            UNROLL
            for (int i = 0; i < pixels; i++)
                acc[i] = vec_epilogue(&first_half, acc[i], &inputs);
        }
        const int64_t wanted = call->target.count - first;
        if (kernel == FORWARD && type_of(call->narrow_target) != REAL_TYPE)
            store_microtile(FAL_BFLOAT16, acc, pixels, wanted, place, call->target.step);
        else
            store_microtile(REAL_TYPE, acc, pixels, wanted, place, call->target.step);
    }
    return first + pixels;
}

INLINE int64_t weight_grad_microtile(fal_type source_type, const KernelCall *call, int64_t first,
                                     int pixels)
{
    for (int64_t block = 0; block * LANES < call->target.lanes; block++) {
        prefetch_step(&call->prefetch[0]);
        prefetch_step(&call->prefetch[1]);
        const Place place = place_of(call, source_type, first, block);
        Vector targets[MAX_MICROTILE];
        if (type_of(call->narrow_target) != REAL_TYPE)
            load_microtile(FAL_BFLOAT16, targets, pixels, place, call->target.step);
        else
            load_microtile(REAL_TYPE, targets, pixels, place, call->target.step);
        run_groups(WEIGHT_GRAD, targets, pixels, call, place, 0, call->group_count);
    }
    return first + pixels;
}

static int microtile_for(int64_t left)
{
    if (left <= MIN_MICROTILE || !HAS_LONG_MICROTILES)
        return MIN_MICROTILE;
    return left < LONG_MICROTILE || left % LONG_MICROTILE == 0 ? LONG_MICROTILE : MAX_MICROTILE;
}

/* The pixels that medium microtiles take: as many as leave the others within the padded source. */
static int64_t medium_pixels(int64_t count)
{
    const int64_t padded = round_up(count, MIN_MICROTILE);
    int64_t pixels = padded / MEDIUM_MICROTILE * MEDIUM_MICROTILE;
    while (pixels + round_up(max64(count - pixels, 0), MIN_MICROTILE) > padded)
        pixels -= MEDIUM_MICROTILE;
    return pixels;
}

/* The last microtile of an exact call starts early, and writes some pixels again. */
INLINE void write_target(Kernel kernel, fal_type source_type, const KernelCall *call)
{
    const int64_t count = call->target.count;
    int64_t done = 0;
    if (kernel == FORWARD_SCALARS && !HAS_LONG_MICROTILES && call->medium)
        for (const int64_t end = medium_pixels(count); done < end;)
            done = forward_microtile(kernel, source_type, call, done, MEDIUM_MICROTILE);
    while (done < count) {
        int pixels = microtile_for(count - done);
        if (kernel == FORWARD && call->exact) {
            pixels = pixels <= count ? pixels : count >= MIN_MICROTILE ? MIN_MICROTILE : 1;
            done = min64(done, count - pixels);
        }
        if (pixels == 1)
            done = forward_microtile(kernel, source_type, call, done, 1);
        else if (pixels == MIN_MICROTILE || !HAS_LONG_MICROTILES)
            done = forward_microtile(kernel, source_type, call, done, MIN_MICROTILE);
        else if (pixels == LONG_MICROTILE)
            done = forward_microtile(kernel, source_type, call, done, LONG_MICROTILE);
        else
            done = forward_microtile(kernel, source_type, call, done, MAX_MICROTILE);
    }
}

static void forward(const KernelCall *call)
{
    write_target(FORWARD, REAL_TYPE, call);
}

static void forward_narrow(const KernelCall *call)
{
    write_target(FORWARD, FAL_BFLOAT16, call);
}

static void forward_scalars(const KernelCall *call)
{
    write_target(FORWARD_SCALARS, REAL_TYPE, call);
}

/* Its microtiles fit exactly: a spare pixel, even one of zeros, would turn an infinity into a NaN.
 */
INLINE void read_target(fal_type source_type, const KernelCall *call)
{
    for (int64_t done = 0; done < call->target.count;) {
        const int64_t left = call->target.count - done;
        if (HAS_LONG_MICROTILES && left >= LONG_MICROTILE && left != MAX_MICROTILE)
            done = weight_grad_microtile(source_type, call, done, LONG_MICROTILE);
        else if (left >= 8)
            done = weight_grad_microtile(source_type, call, done, 8);
        else if (left >= 4)
            done = weight_grad_microtile(source_type, call, done, 4);
        else if (left == 3)
            done = weight_grad_microtile(source_type, call, done, 3);
        else
            done = weight_grad_microtile(source_type, call, done, 1);
    }
}

static void weight_grad(const KernelCall *call)
{
    read_target(REAL_TYPE, call);
}

static void weight_grad_narrow(const KernelCall *call)
{
    read_target(FAL_BFLOAT16, call);
}

const DepthwiseKernels SIMD_NAME(fal_depthwise_kernels) = {
    .forward = forward,
    .forward_scalars = forward_scalars,
    .weight_grad = weight_grad,
    .forward_narrow = TAKES_NARROW ? forward_narrow : NULL,
    .weight_grad_narrow = TAKES_NARROW ? weight_grad_narrow : NULL,
};
