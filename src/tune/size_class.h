/* A size class is one layer on all images or volumes of roughly one size: each axis is either the
 * same, or within a factor of COARSE_GROWTH. */
#ifndef FAL_TUNE_SIZE_CLASS_H
#define FAL_TUNE_SIZE_CLASS_H

#include "tune/choose.h"

enum { CLASS_SAMPLES = 48 };

/* The same for all members of a class, and 0 for a goal that has none. It has one on a device that
 * compiles, if its size seems to come from the data, and so is likely to change. */
uint64_t fal_class_hash(const Lookup *lookup);

/* One of CLASS_SAMPLES goals that are spread over the class, and are the same for all its
 * members. False if it would be too large. */
bool fal_class_sample(const Goal *goal, int index, Goal *sample);

#endif
