/* The second time that a size class or a sibling of it needs a new kernel, they get the kernels of
 * all their shared configs side by side, which is one wait in the place of many. It changes no
 * plan. */
#ifndef FAL_TUNE_CLASS_MISSES_H
#define FAL_TUNE_CLASS_MISSES_H

#include "tune/choose.h"

/* Notes that the models' plan for the lookup's goal has needed a new kernel. It may compile. */
void fal_note_class_miss(Device *device, const Lookup *lookup);

#endif
