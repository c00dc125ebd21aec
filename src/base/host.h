/* What the system and the container allow this process. /proc and /sys are looked for under `root`,
 * which is "" except in tests. */
#ifndef FAL_BASE_HOST_H
#define FAL_BASE_HOST_H

#include <stdbool.h>
#include <stddef.h>

/* The processors in its affinity mask. */
int fal_affinity_count(void);

/* The processors that it may use, by that mask and its container's quota. */
int fal_processor_count(void);

/* The tightest quota of its control group and those above it, in whole processors; very many if
 * there is none. */
int fal_processor_quota(const char *root);

/* The processes of a distributed job on this host, as torchrun tells them; otherwise 0 of 1. */
typedef struct {
    int own, count;
} Ranks;

Ranks fal_local_ranks(void);

/* The memory that it may still take, by the system's account and its container's limit. */
size_t fal_free_host_bytes(const char *root);

/* Whether it could map this much more now, under `ulimit -v`, `ulimit -d` or strict overcommit.
 * This comes before calls into libraries that end the process when an allocation fails. */
bool fal_host_has_room(size_t bytes);

#endif
