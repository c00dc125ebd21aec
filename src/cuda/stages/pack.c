#include "cuda/stages/pack.h"

#include "base/integers.h"

void fal_pack_describe(Launches *launches, const Problem *problem, bool transposed, int64_t items,
                       const void *layout)
{
    const int64_t *strides = problem->layouts[WEIGHT].strides;
    const int64_t channels[2] = {problem->out_channels, problem->in_channels};
    PackParams params = {
        .weight.strides = {strides[transposed], strides[!transposed]},
        .group_stride = strides[0] * problem->out_channels,
        .sizes = {(unsigned)channels[transposed], (unsigned)channels[!transposed]},
        .groups = (unsigned)problem->groups,
        .items = (unsigned)items,
    };
    for (int i = 0; i < AXES; i++) {
        params.weight.strides[SPATIAL + i] = strides[SPATIAL + i];
        params.sizes[SPATIAL + i] = (unsigned)problem->axes[i].taps;
    }
    launches->pack = params;
    launches->pack_layout = layout;
}

Source fal_pack_source(const char *name, const Problem *problem)
{
    Source source = {.name = name, .prepares = true};
    fal_source_define(&source, "TYPE", problem->type);
    fal_source_define(&source, "WIDE_WEIGHTS", has_wide_weights(problem));
    return source;
}

fal_status fal_pack(const Prepared *plan, const void *weight, void *packed, fal_stream stream)
{
    const Launches *launches = plan->state;
    PackParams params = launches->pack;
    params.weight.data = (void *)weight;
    params.packed = packed;
    const Grid grid = {ceil_div(params.items, PACK_THREADS), PACK_THREADS};
    void *arguments[] = {&params, (void *)launches->pack_layout};
    return fal_kernel_launch(launches->kernels[PACK_KERNEL], grid, arguments, stream);
}
