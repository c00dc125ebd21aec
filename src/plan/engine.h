/* An engine is one algorithm on one kind of device. A new one is a new file or folder, and a row in
 * its device's table. All its functions may be called from many threads at once. */
#ifndef FAL_PLAN_ENGINE_H
#define FAL_PLAN_ENGINE_H

#include "plan/capabilities.h"

#include <string.h>

typedef struct Device Device;

enum { CONFIG_FIELDS = 13, MAX_CANDIDATES = 32 };

/* After the engine's fields comes one of the planner's: 1 if a first plan normalises the input. */
enum { FIELD_NORM_FIRST = CONFIG_FIELDS };

/* An engine's choices for a problem, such as its tiles; unused fields are 0. A config should not
 * spell out the batch or image size, so that one found good for a size serves its neighbours. */
typedef struct {
    int32_t values[CONFIG_FIELDS + 1];
} Config;

typedef struct {
    Config config;
    double seconds;   /* the cost model's estimate, packing included; engines compete by it */
    size_t packed;    /* bytes of packed weights, or 0 if runs read the weights as they are */
    size_t workspace; /* bytes, besides the packed weights */

    /* The planner sets these. It asks an engine for a convolution without its moments, which are
     * then left to a second plan, and asks again with them if the engine takes that. `prepare` and
     * `run` get the problem that the candidate was proposed for. */
    bool leaves_moments;
    size_t moments_workspace; /* bytes of that plan, which reuses the workspace */
    /* Likewise an input norm may be left to a first plan. These bytes then come before all others,
     * and hold its result and its workspace. */
    size_t norm_workspace;
    /* So may the rounding of wide weights. These bytes hold the copy, before the packed weights. */
    size_t rounded_weights;
} Candidate;

/* Collects an engine's best candidates that fit the caller's workspace limit. */
typedef struct Shortlist Shortlist;

void fal_shortlist_add(Shortlist *shortlist, const Candidate *candidate);

/* The only config that will be taken, or NULL. An engine with a long search can skip the rest. */
const Config *fal_shortlist_wanted(const Shortlist *shortlist);

/* Whether that rules this config out. */
bool fal_shortlist_skips(const Shortlist *shortlist, const Config *config);

/* The wanted config of an image or a volume, or NULL. It may be another size's. So an engine that
 * fits configs to the size, or keeps only the best of some, adds this one wherever it can run. */
const Config *fal_shortlist_borrowed(const Shortlist *shortlist);

/* Whether a config is borrowed, and differs from this one in its first `bytes`. */
static inline bool borrows_another(const Shortlist *shortlist, const Config *config, size_t bytes)
{
    const Config *borrowed = fal_shortlist_borrowed(shortlist);
    return borrowed && memcmp(borrowed, config, bytes) != 0;
}

/* An estimate above this is of no use to the caller, so an engine need not search for it. */
double fal_shortlist_cutoff(const Shortlist *shortlist);

/* The bytes that `packed` and `workspace` may have together, for engines that work in slices. */
size_t fal_shortlist_limit(const Shortlist *shortlist);

/* For an engine that wraps another: the candidates that follow get the time and the workspace of
 * `extra` on top of their own, and its first config field. False if none of them could be taken. */
bool fal_shortlist_surcharge(Shortlist *shortlist, const Candidate *extra);

/* What the engine's `open` gave. NULL unless the engine is `opt_in`. */
void *fal_shortlist_shared(const Shortlist *shortlist);

typedef struct {
    const Problem *problem;
    const Candidate *candidate;
    Device *device;
    void *state;  /* the engine's own: `state_size` bytes, zeroed before `prepare` */
    void *shared; /* what the engine's `open` gave */
    size_t limit; /* of the workspace, under which the candidate was proposed */
} Prepared;

/* What an engine needs beyond its device, such as a vendor's library and its handles. */
typedef struct {
    void *shared;
    char about[256]; /* for fal_context_info, such as the library's version and path */
} Opened;

/* How an engine computes one or several passes. */
typedef struct {
    Capabilities can;
    size_t state_size;

    /* For a problem that it is capable of: the limit of size or shape that this exceeds, as a
     * constant string, or NULL. May be NULL if there are no limits. */
    const char *(*check_limits)(const Problem *problem, const Device *device);

    /* Adds its configs for a problem within its limits. This needs no driver. */
    void (*propose)(const Problem *problem, const Device *device, Shortlist *shortlist);

    /* The names of the fields of those configs, ending with NULL. */
    const char *const *(*config_names)(const Problem *problem);

    /* Compiles, and works out all that runs have in common. `release` follows when the plan ends,
     * and also when `prepare` fails. Either may be NULL. */
    fal_status (*prepare)(const Prepared *plan);
    void (*release)(const Prepared *plan);

    /* Fills the candidate's `packed` bytes. NULL if no candidate has any. */
    fal_status (*pack)(const Prepared *plan, const void *weight, void *packed, fal_stream stream);

    /* Allocates nothing, never waits for a GPU, and leaves the state as it is. The packed weights
     * and the workspace are aligned to MAX_ALIGNMENT. */
    fal_status (*run)(const Prepared *plan, const Operands *operands);
} Implementation;

/* Defines a `config_names` that gives the same names for every problem. */
#define CONFIG_NAMES(...)                                                                          \
    static const char *const *config_names(const Problem *problem)                                 \
    {                                                                                              \
        static const char *const names[] = {__VA_ARGS__, NULL};                                    \
        (void)problem;                                                                             \
        return names;                                                                              \
    }

enum { PASSES = FAL_MOMENTS + 1 };

typedef struct {
    const char *name;
    const Implementation *passes[PASSES]; /* by fal_pass; NULL for those that it lacks */

    bool opt_in; /* a candidate only where the caller names it or switches it on */
    /* An output may depend on inputs outside its window, as under a transform. The engine is then a
     * candidate only where the caller names it or sets `fast_transforms`. */
    bool nonlocal;

    /* For a problem that it declines although the caller has named it: the name of the engine that
     * runs in its place, or NULL. May be NULL. */
    const char *(*stand_in)(const Problem *problem, const Device *device);

    /* Large libraries are slow to load, so `open` waits until one of the engine's candidates is
     * about to be chosen, timed or listed; an `opt_in` engine is opened before it is asked
     * anything. It is called once for a context, without the device entered. If it fails, the
     * engine is absent there, and its message says why; but after FAL_OUT_OF_MEMORY it is called
     * again. Either may be NULL. */
    fal_status (*open)(Device *device, Opened *opened);
    void (*close)(Device *device, void *shared);
} Engine;

#endif
