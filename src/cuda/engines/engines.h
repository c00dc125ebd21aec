/* The engines of a GPU. Each has a folder here. */
#ifndef FAL_CUDA_ENGINES_ENGINES_H
#define FAL_CUDA_ENGINES_ENGINES_H

#include "plan/engine.h"

extern const Engine fal_gpu_halo;
extern const Engine fal_gpu_implicit;
extern const Engine fal_gpu_portable;
extern const Engine fal_gpu_tiled;
extern const Engine fal_gpu_banded;
extern const Engine fal_gpu_depthwise;
extern const Engine fal_gpu_filter;
extern const Engine fal_gpu_box;
extern const Engine fal_gpu_winograd;
extern const Engine fal_gpu_fft;
extern const Engine fal_gpu_cudnn;
extern const Engine fal_gpu_gemm;
extern const Engine fal_gpu_direct;
extern const Engine fal_gpu_upsample;
extern const Engine fal_gpu_norm;

/* Ends with NULL. Of two with the same estimate, the planner takes the first. */
extern const Engine *const fal_gpu_engines[];

#endif
