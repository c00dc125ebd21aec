/* Remembers what the cost models have worked out, for the whole process. It is bounded, and forgets
 * what was used least recently. A value must follow from its hash's data alone, so that recalling
 * it changes nothing but the time. Hashes may collide, so a value must be checked before use. */
#ifndef FAL_TUNE_MEMO_H
#define FAL_TUNE_MEMO_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MEMO_BYTES = 64 }; /* the most that a value has */

bool fal_memo_recall(uint64_t hash, void *value, size_t bytes);
void fal_memo_keep(uint64_t hash, const void *value, size_t bytes);

#endif
