/* A lowered call: its problem, and what it takes to run that on the caller's tensors. */
#ifndef FAL_PROBLEM_CALL_H
#define FAL_PROBLEM_CALL_H

#include "problem/overlap.h"
#include "problem/tensor.h"

#include <string.h>

/* All that the choice of a plan depends on. */
typedef struct {
    Problem problem;
    size_t limit;                        /* bytes, of workspace and packed weights together */
    bool default_limit;                  /* the limit is the one that this problem has by default */
    bool fast_transforms, deterministic; /* as in fal_options */
    const char *algorithm;               /* never NULL; the caller's memory */
} Goal;

static inline bool is_same_goal(const Goal *a, const Goal *b)
{
    return a->limit == b->limit && a->fast_transforms == b->fast_transforms &&
           a->deterministic == b->deterministic &&
           memcmp(&a->problem, &b->problem, sizeof(Problem)) == 0 &&
           strcmp(a->algorithm, b->algorithm) == 0;
}

/* How one of a problem's tensors lies around the pointer that the caller gives for it. */
typedef struct {
    const char *name; /* as the caller knows it; NULL if it is absent or empty */
    Role source;      /* the caller's pointer, by the names of fal_buffers */
    void *requested;  /* that pointer in the request, which only a one-call function follows */
    int64_t shift;    /* bytes from there to the element that engines know as the first */
    int64_t low;      /* bytes from there to the lowest element */
    int64_t span;     /* bytes from the lowest element to the end of the highest */
    int64_t step;     /* bytes from one of the call's repeats to the next */
} Argument;

/* A set of roles. Most calls have three of the many, so loops go over the set. */
typedef uint32_t Roles;

#define ROLE(role) ((Roles)1 << (role))
#define FOR_EACH_ROLE(role, set)                                                                   \
    for (Roles role##s_left = (set), role;                                                         \
         role##s_left && ((role) = (Roles)__builtin_ctz(role##s_left), true);                      \
         role##s_left &= role##s_left - 1)

typedef struct {
    Goal goal;
    Argument arguments[ROLES];
    Roles tensors; /* that have elements */
    Roles results; /* those of them that are written */
    double alpha, beta, negative_slope, padding_value, epsilon, momentum, input_slope;
    int64_t repeats; /* runs of the problem; above 1 only for some batches of matrices */
    bool trusted;    /* the device is known to reach the tensors */
    bool is_matrix;  /* so the problem's weight need not be the caller's */
} Call;

/* With empty results there is nothing to do. */
static inline bool call_is_empty(const Call *call)
{
    return call->results == 0;
}

/* Whether the problem is fit for an engine. That of an empty call is not, nor a norm's without
 * samples, whose results are all zeros. */
static inline bool call_needs_engine(const Call *call)
{
    const Problem *problem = &call->goal.problem;
    return !call_is_empty(call) && !(is_norm_problem(problem) && problem->batch == 0);
}

/* Starts a call that has no tensors yet, with what all passes take from the options. */
void fal_call_start(const fal_options *options, Call *call);

/* The workspace limit of a problem that has none in its options. */
size_t fal_default_limit(const Problem *problem);

/* Sets the workspace limit, once the problem is complete. */
void fal_call_set_limit(const fal_options *options, Call *call);

/* A checked tensor on its way into a call. */
typedef struct {
    Named named;      /* its tensor may be NULL */
    Role source;      /* as in Argument */
    int axis_count;   /* the last so many axes are spatial */
    bool flipped;     /* along those */
    size_t alignment; /* as in fal_request */
} Placement;

/* Gives the call its layout and argument for one role. */
void fal_call_add(const Placement *placement, Role role, Call *call);

/* The elements of a tensor that is not empty, the lowest of them at `start`. */
Region fal_call_region(const Call *call, Role role, uintptr_t start);

/* Refuses a checked result of at most DIMS axes, if two of its elements may be one. */
fal_status fal_check_distinct(Named result);

#endif
