#include "cuda/engines/engines.h"

const Engine *const fal_gpu_engines[] = {
    &fal_gpu_halo,     &fal_gpu_implicit,  &fal_gpu_portable, &fal_gpu_tiled,
    &fal_gpu_banded,   &fal_gpu_depthwise, &fal_gpu_filter,   &fal_gpu_box,
    &fal_gpu_winograd, &fal_gpu_fft,       &fal_gpu_cudnn,    &fal_gpu_gemm,
    &fal_gpu_direct,   &fal_gpu_upsample,  &fal_gpu_norm,     NULL,
};
