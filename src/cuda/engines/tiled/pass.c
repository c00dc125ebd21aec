#include "cuda/engines/tiled/pass.h"

#include "base/integers.h"
#include "cuda/engines/tiled/engine.h"
#include "cuda/stages/borders.h"
#include "shared/phases.h"

TiledPass fal_tiled_pass(const Problem *problem)
{
    const bool backward = problem->pass == FAL_INPUT_GRAD;
    TiledPass pass = {
        .problem = fal_tiled_arrange(problem),
        .backward = backward,
        .source = source_role(problem),
        .result = result_role(problem),
        .source_channels = (int)source_channels(problem),
        .result_channels = (int)result_channels(problem),
        .merged = 1,
    };
    pass.workspace = fal_extend_to_borders(&pass.problem);
    pass.padded = pass.workspace > 0;
    pass.result_bytes = (int)fal_type_size(pass.problem.layouts[pass.result].type);
    for (int i = 0; i < AXES; i++)
        pass.sizes[i] = backward ? pass.problem.axes[i].input : pass.problem.axes[i].output;

    /* `strict` allows no MMAs on the zeros off the diagonal. */
    const int64_t widest = max64(problem->in_channels, problem->out_channels);
    if (problem->precision != FAL_PRECISION_STRICT && widest < CELL)
        pass.merged = (int)min64(CELL / widest, problem->groups);
    pass.bundles = (int)ceil_div(problem->groups, pass.merged);
    return pass;
}

static void take_all_taps(PassAxis *result)
{
    result->pack.phases = result->phases;
    result->pack.total = (int)result->axis.taps;
    result->pack.tap_step = 1;
    result->ranges = (PhaseRanges){.count = {(unsigned short)result->axis.taps}};
}

static PassAxis forward_axis(const Axis *axis, int phases)
{
    PassAxis result = {.axis = *axis, .phases = phases, .gaps = phases > 1};
    Axis *gemm = &result.axis;
    gemm->output = ceil_div(axis->output, phases);
    gemm->stride *= phases;
    if (phases > 1) {
        gemm->dilation = gcd64(axis->stride, axis->dilation);
        gemm->taps = ((phases - 1) * axis->stride + axis_reach(axis) - 1) / gemm->dilation + 1;
    }
    result.pack.per_tap = (int)gemm->dilation;
    result.pack.per_phase = (int)-axis->stride;
    take_all_taps(&result);
    return result;
}

static PassAxis backward_axis(const Axis *axis, int phases_in_n)
{
    const int stride = (int)axis->stride;
    const int times = phases_in_n ? phases_in_n : 1;
    const Phases phases = fal_axis_phases(axis);
    /* The window's taps are as far apart as all offsets allow. Each further copy of the phases
     * starts one position later. */
    int64_t spacing = times > 1;
    for (const PhaseTaps *own = phases.each; own < phases.each + stride; own++)
        spacing = gcd64(gcd64(spacing, own->offset), own->taps > 1 ? phases.dilation : 0);
    spacing = max64(spacing, 1);

    PassAxis result = {
        .axis = {axis->output, ceil_div(axis->input, (int64_t)stride * times),
                 (phases.reach + times - 2) / spacing + 1, times, spacing, phases.before},
        .phases = stride * times,
        .pack = {.per_tap = (int)(-stride * spacing),
                 .per_phase = 1,
                 .offset = (int)(axis->before + stride * phases.before),
                 .phases = 1,
                 .tap_step = (int)max64(phases.dilation / spacing, 1)},
    };
    for (int p = 0; p < result.phases; p++) {
        const PhaseTaps *own = &phases.each[p % stride];
        result.gaps |= own->taps < result.axis.taps;
        result.ranges.first[p] = (unsigned short)((own->offset + p / stride) / spacing);
        result.ranges.count[p] = (unsigned short)own->taps;
        result.pack.total += (int)own->taps;
    }
    if (phases_in_n)
        take_all_taps(&result);
    return result;
}

PassAxis fal_tiled_pass_axis(const TiledPass *pass, int index, int phases_in_n)
{
    const Axis *axis = &pass->problem.axes[index];
    PassAxis result = pass->backward ? backward_axis(axis, phases_in_n)
                                     : forward_axis(axis, phases_in_n ? phases_in_n : 1);
    result.pack.dilation = (int)axis->dilation;
    return result;
}
