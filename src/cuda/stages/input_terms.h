/* The host's side of device/input_norm.cuh: a small kernel writes each channel's terms to the end
 * of the workspace. There is none for a problem without an input norm. */
#ifndef FAL_CUDA_STAGES_INPUT_TERMS_H
#define FAL_CUDA_STAGES_INPUT_TERMS_H

#include "cuda/stages/launches.h"

/* What a thread takes to normalise one element, for cost models. An operation of the special
 * function unit counts as `special` instructions. */
double fal_input_norm_instructions(fal_activation activation, double special);

void fal_source_define_input_norm(Source *source, const Problem *problem);

/* Adds the table to a workspace that is otherwise complete, and the time of writing it. */
void fal_input_terms_surcharge(const Problem *problem, Candidate *candidate);

/* Acquires input_terms.cu as the plan's TERMS_KERNEL. */
fal_status fal_input_terms_prepare(const Prepared *plan);

/* Precedes the main kernel, whose `params` it fills in. */
fal_status fal_input_terms_launch(const Prepared *plan, const Operands *operands,
                                  InputNormParams *params);

#endif
