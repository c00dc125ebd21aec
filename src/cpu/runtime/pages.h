/* A large result is often new memory, whose pages are only mapped when they are first written. A
 * prefetch maps nothing, so each one into such a page walks the page tables anew, which in a
 * virtual machine can take longer than the convolution. */
#ifndef FAL_CPU_RUNTIME_PAGES_H
#define FAL_CPU_RUNTIME_PAGES_H

#include "cpu/runtime/spread.h"

/* Has the system map a result, if there is one that is large, without gaps, and new, in huge pages
 * if it allows them. No byte changes, and no more threads are used than for `work`. */
void fal_cpu_map_tensor(const Prepared *plan, const Operands *operands, Role role, Work work);

static inline void fal_cpu_map_result(const Prepared *plan, const Operands *operands, Work work)
{
    fal_cpu_map_tensor(plan, operands, result_role(plan->problem), work);
}

#endif
