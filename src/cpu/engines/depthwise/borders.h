/* Border accumulation: the input gradient under padding that repeats the input, in
 * three steps. The gradient of the padded input goes into the workspace. Each padded position is
 * added to the one that it is a copy of. Then `copy_out`, a layer with one tap of weight 1,
 * takes the inside through the epilogue to the result. */
#ifndef FAL_CPU_ENGINES_DEPTHWISE_BORDERS_H
#define FAL_CPU_ENGINES_DEPTHWISE_BORDERS_H

#include "cpu/runtime/spread.h"
#include "cpu/stages/padding.h"

typedef struct {
    Problem padded, copy_out;
    double bytes; /* of the padded gradient */
    Work work;    /* of the second step */
} Borders;

/* Fails if the padded gradient is too large to address. */
bool fal_depthwise_plan_borders(const Problem *problem, Borders *borders);

/* The operands of the first and of the third step. */
Operands fal_depthwise_padded_operands(const Operands *operands, void *padded);
Operands fal_depthwise_copy_out_operands(const Prepared *plan, const Borders *borders,
                                         const Operands *operands, void *padded);

void fal_depthwise_accumulate_borders(const Prepared *plan, const Borders *borders, void *padded);

#endif
