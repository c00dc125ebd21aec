/* What the core needs from a device. Each kind of device starts its own struct with a Device. */
#ifndef FAL_PLAN_DEVICE_H
#define FAL_PLAN_DEVICE_H

#include "plan/engine.h"

/* How soon the kernels of a batch are needed. */
typedef enum {
    NEEDED_NOW,   /* they are compiled side by side, and all are ready at the end */
    NEEDED_LATER, /* this thread compiles, one by one, those that no other has begun */
    NOT_NEEDED,
} Need;

typedef struct {
    void (*close)(Device *device);

    /* The core brackets with these two an engine's `pack` and `run`, and the functions below
     * `threads`. `leave` follows only an `enter` that succeeded, and restores the thread's state.
     * Both may be NULL. */
    fal_status (*enter)(Device *device);
    void (*leave)(Device *device);

    /* The host threads that a run may use. `set_threads` may be NULL. */
    fal_status (*set_threads)(Device *device, int count);
    int (*threads)(const Device *device);

    /* For a device that compiles; all three or none. In a thread's batch, `prepare` only notes its
     * kernels. Batches nest, and the end of the outermost compiles them. `new_kernels` counts those
     * for which this thread has ever been the first of the process to ask. */
    void (*begin_batch)(void);
    fal_status (*end_batch)(Device *device, Need need);
    unsigned (*new_kernels)(void);

    /* Whether the device can reach this memory. NULL where that cannot be told. */
    bool (*reaches)(Device *device, const void *pointer);

    /* Whether work on this stream is being recorded into a graph. May be NULL. */
    bool (*capturing)(Device *device, fal_stream stream);

    /* For tuning; each may be NULL, and is called without the device entered. `stall` keeps a
     * stream busy for a while, on a device that queues its work, and reads the ballast. While a
     * thread is relaxed, it may wait for the device without spoiling the capture of another stream.
     * `free_bytes` is for a device whose allocations may succeed without the memory being there. */
    fal_status (*stall)(Device *device, double seconds, const void *ballast, fal_stream stream);
    void (*relax)(bool relaxed);
    size_t (*free_bytes)(Device *device);

    /* As their namesakes in faltung.h, with the arguments checked. */
    fal_status (*allocate)(Device *device, size_t bytes, fal_stream stream, void **block);
    fal_status (*release)(Device *device, void *block, fal_stream stream);
    fal_status (*copy)(void *to, const void *from, size_t bytes, fal_stream stream);
    fal_status (*stream_create)(fal_stream *stream);
    fal_status (*stream_destroy)(fal_stream stream);
    fal_status (*stream_synchronize)(fal_stream stream);
    fal_status (*stream_wait)(fal_stream stream, fal_event event);
    fal_status (*event_create)(fal_event *event);
    fal_status (*event_destroy)(fal_event event);
    fal_status (*event_record)(fal_event event, fal_stream stream);
    fal_status (*event_seconds)(fal_event start, fal_event end, double *seconds);
} DeviceOps;

enum { MAX_ENGINES = 16 };

typedef struct Registry Registry;

struct Device {
    const DeviceOps *ops;
    const Engine *const *engines; /* ends with NULL; one of them takes every problem */
    int arch;                     /* a GPU's compute capability, such as 90; 0 on a CPU */
    bool compiles;                /* a new config may take a second to prepare */
    size_t ballast_bytes;         /* that `stall` must read to empty the cache */
    char name[32];                /* as fal_context_device gives it */
    char hardware[192];           /* the same for devices that may share tuning results */
    char info[2048];              /* the first lines of fal_context_info */

    /* The rest is the core's, and is set after opening. */
    const char *library_path;   /* the context's option, or NULL */
    Registry *registry;         /* which of the engines are open */
    bool synchronous;           /* FALTUNG_SYNC: wait after each run */
    fal_plan *_Atomic captured; /* a list of the plans that graphs may still use */
};

/* The place of one of the device's engines in its table. */
static inline int engine_row(const Device *device, const Engine *engine)
{
    int row = 0;
    while (device->engines[row] != engine)
        row++;
    return row;
}

/* Opens a device by the name that fal_context_create takes. `options` is complete and checked. */
fal_status fal_device_open(const char *name, const fal_context_options *options, Device **device);

#endif
