/* The kind of a problem: all that a tuning result is kept under. */
#ifndef FAL_TUNE_KEY_H
#define FAL_TUNE_KEY_H

#include "plan/device.h"
#include "problem/call.h"

#include <string.h>

enum { KEY_CAPACITY = 1536 };

/* Up to this size, the fit of the tiles decides, and each bucket ends at twice the one before.
 * Above it only the amount of work does, and buckets grow faster. */
enum { FINE_BUCKETS_END = 512, COARSE_GROWTH = 8 };

/* The largest size that shares its results with this one. */
int64_t fal_bucket_end(int64_t size);

/* One line of printable ASCII: words of the form name=value. */
typedef struct {
    size_t length;
    char text[KEY_CAPACITY];
} Key;

void fal_key_of(const Device *device, const Goal *goal, Key *key);

/* Whether a key's text is of this version and of the device's hardware, and for no more threads
 * than the device has. */
bool fal_key_suits(const Device *device, const char *text, size_t bytes);

/* The part of the text that is about the problem, and not about the machine. */
static inline const char *key_problem(const Key *key)
{
    const char *start = strstr(key->text, " pass=");
    return start ? start + 1 : key->text;
}

#endif
