#include "cuda/stages/sum_partials.h"

#include "base/error.h"
#include "base/integers.h"
#include "cuda/device/views.h"
#include "cuda/stages/sum_partials_params.h"

enum {
    MAX_ROW_BITS = 6, /* a row of threads then still reads two sectors */
    FEW_SPLITS = 4,   /* that are not worth a further row of threads */
    LINE = 32,        /* partials, or elements of the result */
};

/* The part of the weight that a block takes. Its dimensions are in the order of the partials. */
typedef struct {
    int64_t shape[DIMS]; /* of the whole weight */
    int extents[DIMS];
    int volume, max_volume;
} SumBox;

Partials fal_dense_partials(const Problem *problem, int64_t splits, const int order[DIMS])
{
    int64_t shape[DIMS];
    fal_problem_shape(problem, WEIGHT, shape);
    Partials partials = {.splits = splits, .split_stride = 1};
    for (int i = 0; i < DIMS; i++) {
        partials.strides[order[i]] = partials.split_stride;
        partials.split_stride *= shape[order[i]];
    }
    return partials;
}

void fal_flip_partials(Partials *partials, const Problem *problem, int axis)
{
    partials->first += (problem->axes[axis].taps - 1) * partials->strides[SPATIAL + axis];
    partials->strides[SPATIAL + axis] *= -1;
}

fal_status fal_acquire_with_sum(const Prepared *plan, const Source *main_source)
{
    Launches *launches = plan->state;
    Source sources[] = {*main_source, {.name = "sum_partials", .awaits = true}};
    fal_source_define(&sources[SUM_KERNEL], "TYPE", plan->problem->type);
    const int count = SUM_KERNEL + (launches->partials.splits > 0);
    return fal_kernels_acquire(plan->device, count, sources, launches->kernels);
}

/* The dimensions, innermost first, and last those of size 1. */
static void sort_dims(const int64_t shape[DIMS], const int64_t strides[DIMS], int order[DIMS])
{
    int count = fal_sort_dims(shape, strides, order);
    for (int dim = 0; dim < DIMS; dim++)
        if (shape[dim] == 1)
            order[count++] = dim;
}

/* Grows the box, as far as it may, until it holds `length` neighbours in this order. Along its
 * dimension 0 it has whole runs. */
static void lengthen(SumBox *box, const int order[DIMS], int64_t length)
{
    for (int i = 0; i < DIMS; i++) {
        int *extent = &box->extents[order[i]];
        const int unit = order[i] == 0 ? SUM_RUN : 1;
        const int others = box->volume / *extent;
        const int64_t wanted = round_up(min64(box->shape[order[i]], length), unit);
        *extent =
            (int)max64(*extent, min64(wanted, (int64_t)box->max_volume / others / unit * unit));
        box->volume = others * *extent;
        length = ceil_div(length, *extent);
    }
}

static SmallDivisor small_divisor(int value)
{
    return (SmallDivisor){value, (1 << SMALL_SHIFT) / value + 1};
}

/* For parameters that have their sizes and the result's strides. Gives the number of boxes. */
static int64_t cut_into_boxes(SumParams *params)
{
    static const int read_order[DIMS] = {0, 1, 2, 3, 4};
    SumBox box = {.extents = {SUM_RUN, 1, 1, 1, 1},
                  .volume = SUM_RUN,
                  .max_volume = SUM_THREADS * SUM_RUN >> params->row_bits};
    int64_t strides[DIMS];
    int write_order[DIMS];
    for (int i = 0; i < DIMS; i++) {
        box.shape[i] = params->dims[i].size;
        strides[i] = params->epilogue.out.strides[i];
    }
    sort_dims(box.shape, strides, write_order);
    lengthen(&box, read_order, LINE);
    lengthen(&box, write_order, LINE);
    lengthen(&box, read_order, box.max_volume);

    int read_place = 1;
    int write_place = 1;
    int64_t boxes = 1;
    for (int i = 0; i < DIMS; i++) {
        SumDim *dim = &params->dims[i];
        dim->boxes = fal_divisor(ceil_div(dim->size, box.extents[i]));
        dim->extent = small_divisor(box.extents[i]);
        dim->read_place = small_divisor(read_place);
        params->dims[write_order[i]].write_place = write_place;
        read_place *= box.extents[i];
        write_place *= box.extents[write_order[i]];
        boxes *= dim->boxes.value;
    }
    params->volume = box.volume;
    return boxes;
}

/* Small weights fill the GPU only if several threads share each element. But a block mostly waits,
 * so a second wave of them would take as long as the first. */
static int choose_row_bits(const Problem *problem, const Chip *chip, int64_t splits)
{
    const int64_t wave = (int64_t)chip->multiprocessors * SUM_RESIDENT * SUM_THREADS * SUM_RUN;
    int bits = 0;
    while (bits < MAX_ROW_BITS && FEW_SPLITS << bits < splits &&
           fal_weight_elements(problem) << (bits + 1) <= wave)
        bits++;
    return bits;
}

fal_status fal_launch_with_sum(const Prepared *plan, const Problem *problem, void **arguments,
                               const Operands *operands)
{
    const Launches *launches = plan->state;
    const Partials *partials = &launches->partials;
    TRY(launch_main(plan, arguments, operands->stream));
    if (partials->splits == 0)
        return FAL_OK;

    const EpilogueParams result = fal_epilogue_params(problem, operands);
    SumParams params = {
        .epilogue = result,
        .partials = (char *)operands->workspace + partials->first * (int64_t)sum_size(problem),
        .splits = (int)partials->splits,
        .split_stride = partials->split_stride,
        .row_bits = choose_row_bits(problem, chip_of(plan->device), partials->splits),
    };
    int64_t shape[DIMS];
    int order[DIMS];
    fal_problem_shape(problem, WEIGHT, shape);
    sort_dims(shape, partials->strides, order);
    int64_t steps = partials->first | partials->split_stride | shape[order[0]];
    for (int i = 0; i < DIMS; i++) {
        const int dim = order[i];
        params.dims[i] = (SumDim){.size = shape[dim], .stride = partials->strides[dim]};
        params.epilogue.out.strides[i] = result.out.strides[dim];
        params.epilogue.addend.strides[i] = result.addend.strides[dim];
        steps |= i > 0 && shape[dim] > 1 ? partials->strides[dim] : 0;
    }
    params.aligned = params.dims[0].stride == 1 && steps % SUM_RUN == 0;
    const Grid grid = {cut_into_boxes(&params), SUM_THREADS};
    return fal_kernel_launch(launches->kernels[SUM_KERNEL], grid, (void *[]){&params},
                             operands->stream);
}
