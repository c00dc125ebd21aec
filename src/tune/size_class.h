/* A size class is one layer on all images or volumes of roughly one size, whose rows are aligned
 * alike: each axis is either the same, or within a factor of COARSE_GROWTH. Classes that differ
 * only in that alignment are siblings. */
#ifndef FAL_TUNE_SIZE_CLASS_H
#define FAL_TUNE_SIZE_CLASS_H

#include "tune/choose.h"

enum { CLASS_SAMPLES = 64, CLASS_SIBLINGS = 64 };

/* Whether the device compiles, and the goal's size seems to come from the data, and so is likely to
 * change. */
bool fal_has_size_class(const Lookup *lookup);

/* One of CLASS_SAMPLES goals that are spread over the class, and are the same for all its
 * members. False if it would be too large. */
bool fal_class_sample(const Goal *goal, int index, Goal *sample);

/* The same for all members of a class, and 0 if its first sample would be too large. */
uint64_t fal_class_hash(const Lookup *lookup, const Goal *member);

/* The indices up to CLASS_SIBLINGS give members of all siblings and of the class itself, most of
 * them several times. Each is the same for all those classes. False as above. */
bool fal_class_sibling(const Goal *goal, int index, Goal *member);

#endif
