#include "cpu/engines/engines.h"

const Engine *const fal_cpu_engines[] = {
    &fal_cpu_depthwise, &fal_cpu_box,      &fal_cpu_fir,       &fal_cpu_fft,
    &fal_cpu_gemm,      &fal_cpu_winograd, &fal_cpu_winograd2, &fal_cpu_direct,
    &fal_cpu_bf16,      &fal_cpu_upsample, &fal_cpu_norm,      NULL,
};
