/* The core of a box that is longer than the output: the taps that all windows of a line share. They
 * are cut out of the padded axis, and added up once, from the input itself. */
#ifndef FAL_SHARED_BOX_PARAMS_H
#define FAL_SHARED_BOX_PARAMS_H

#include "base/kernel_types.h"

/* The core holds each element of the input from `first` to before `end` so many times. */
typedef struct {
    i64 first, end, times;
} Repeats;

/* The number of repeats changes only beside the input's ends, and where the core starts or ends. */
enum { MAX_REPEATS = 5 };

typedef struct {
    i64 taps;   /* 0 if there is no core */
    i64 blanks; /* of them, that hold the padding value */
    i64 skip;   /* what the cut adds to the positions that follow the first window */
    Repeats repeats[MAX_REPEATS];
    int count;
} BoxCore;

#endif
