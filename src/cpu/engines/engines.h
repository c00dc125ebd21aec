/* The engines of a CPU. Each has a folder here. */
#ifndef FAL_CPU_ENGINES_ENGINES_H
#define FAL_CPU_ENGINES_ENGINES_H

#include "plan/engine.h"

extern const Engine fal_cpu_bf16;
extern const Engine fal_cpu_box;
extern const Engine fal_cpu_depthwise;
extern const Engine fal_cpu_fft;
extern const Engine fal_cpu_fir;
extern const Engine fal_cpu_gemm;
extern const Engine fal_cpu_winograd;
extern const Engine fal_cpu_winograd2;
extern const Engine fal_cpu_direct;
extern const Engine fal_cpu_upsample;
extern const Engine fal_cpu_norm;

/* Ends with NULL. Of two with the same estimate, the planner takes the first. */
extern const Engine *const fal_cpu_engines[];

#endif
