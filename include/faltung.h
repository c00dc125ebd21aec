/* Faltung: convolution and normalisation in 1D to 3D, with gradients, on NVIDIA GPUs and CPUs.
 *
 * docs/contract.md says what each call computes, refuses and promises. In short:
 *
 *  - A function that can fail returns a fal_status and, when it refuses, changes nothing.
 *  - Contexts and plans may be shared between threads.
 *  - On a GPU, calls queue work on a stream and return. On the CPU they return when it is done.
 *  - A struct that begins with `size` may gain fields at its end. Start from its _INIT macro.
 *  - An enum may gain values. Take any status but FAL_OK for a failure.
 */
#ifndef FALTUNG_H
#define FALTUNG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__)
#define FAL_API __attribute__((visibility("default")))
#else
#define FAL_API
#endif

#define FAL_VERSION "0.2.0"

/* The version of the library that is running, which may be newer than FAL_VERSION. */
FAL_API const char *fal_version(void);

/* ---- Errors ---------------------------------------------------------------------------------- */

typedef enum fal_status {
    FAL_OK = 0,
    FAL_INVALID_VALUE = 1, /* a bad shape, size, option or pointer */
    FAL_INVALID_TYPE = 2,  /* an unknown element type, or types that don't go together */
    FAL_UNSUPPORTED = 3,   /* the algorithm that was asked for declines this problem */
    FAL_OUT_OF_MEMORY = 4,
    FAL_UNAVAILABLE = 5,  /* no such device, driver or compiler, or no usable cache folder */
    FAL_DEVICE_ERROR = 6, /* the driver or the compiler failed */
} fal_status;

/* The message of this thread's latest failure. Read it before any other call, except those that
 * destroy or release: even a call that succeeds may replace it. */
FAL_API const char *fal_last_error(void);

/* ---- Tensors --------------------------------------------------------------------------------- */

typedef enum fal_type {
    FAL_FLOAT64 = 1,
    FAL_FLOAT32 = 2,
    FAL_FLOAT16 = 3,
    FAL_BFLOAT16 = 4,
} fal_type;

#define FAL_MAX_RANK 8
#define FAL_MAX_AXES 3 /* spatial axes of a convolution */

/* A view of memory on the context's device. The axes of an input or output are always
 * (batch, channel, spatial...), and the batch axis may be missing. Layout is only strides.
 * Start from fal_tensor_make: strides that are left 0 describe a broadcast of one element.
 * This struct never grows. */
typedef struct fal_tensor {
    void *data; /* the element whose indices are all 0 */
    fal_type type;
    int rank;
    int64_t shape[FAL_MAX_RANK];
    int64_t strides[FAL_MAX_RANK]; /* in elements; those of an input may be zero or negative */
} fal_tensor;

/* A dense tensor with its axes in the order of `shape`, which is channels first. `data` may be NULL
 * and be set later. A bad type, rank or shape is refused by the call that is given the tensor. */
FAL_API fal_tensor fal_tensor_make(void *data, fal_type type, int rank, const int64_t *shape);

/* The bytes to allocate for a tensor: those from its lowest element to the end of its highest. It
 * is 0 for an empty tensor, and for one that every call refuses. */
FAL_API size_t fal_tensor_bytes(const fal_tensor *tensor);

/* Bytes per element, or 0 for an unknown type. */
FAL_API size_t fal_type_size(fal_type type);

/* Sets the strides of a dense tensor from its shape, and gives its size if `bytes` is not NULL.
 * fal_tensor_dense orders the axes as they are listed, which is channels first;
 * fal_tensor_channels_last makes axis 1 the innermost. */
FAL_API fal_status fal_tensor_dense(fal_tensor *tensor, size_t *bytes);
FAL_API fal_status fal_tensor_channels_last(fal_tensor *tensor, size_t *bytes);

/* ---- Contexts -------------------------------------------------------------------------------- */

/* One device, with its plans, compiled kernels and allocator. */
typedef struct fal_context fal_context;

/* A CUstream or cudaStream_t, where NULL is the default stream. The CPU ignores streams. */
typedef void *fal_stream;

/* Device memory in stream order: a block is first used by work queued on `stream` after
 * `allocate`, and last used by work queued on it before `release`. */
typedef struct fal_allocator {
    size_t size;
    void *user;
    /* Returns a block aligned to 16 bytes or more, or NULL. */
    void *(*allocate)(void *user, size_t bytes, fal_stream stream);
    void (*release)(void *user, void *block, fal_stream stream);
} fal_allocator;

/* clang-format off */
#define FAL_ALLOCATOR_INIT {sizeof(fal_allocator), NULL, NULL, NULL}
/* clang-format on */

/* Calls task(argument, i) once for each i in [0, count), in any order and on any threads, and
 * returns when all have returned. Tasks never wait for each other. */
typedef void fal_parallel_for(void *user, int count, void (*task)(void *argument, int index),
                              void *argument);

typedef struct fal_context_options {
    size_t size;
    const fal_allocator *allocator; /* copied; NULL for the library's own */
    /* Give both to run CPU work on the caller's threads instead of the library's pool. */
    fal_parallel_for *parallel_for;
    int (*thread_count)(void *user);
    void *threads_user;
    /* Folders, separated by colons, to search for vendor libraries before the system's. A copy that
     * the process has loaded already comes first. */
    const char *library_path;
} fal_context_options;

/* clang-format off */
#define FAL_CONTEXT_OPTIONS_INIT {sizeof(fal_context_options), NULL, NULL, NULL, NULL, NULL}
/* clang-format on */

/* Opens "cpu", "cuda" (which is "cuda:0"), "cuda:N", or "auto": the first GPU if one can be used,
 * and otherwise the CPU. An architecture such as "sm_90" opens a GPU that need not be present: it
 * makes plans and fills the kernel cache, but runs nothing. `options` may be NULL. */
FAL_API fal_status fal_context_create(const char *device, const fal_context_options *options,
                                      fal_context **context);

/* Its plans must have been destroyed, and its work must have finished. Accepts NULL. */
FAL_API void fal_context_destroy(fal_context *context);

/* The device's name, such as "cpu" or "cuda:0". This text and the next two last as long as the
 * context. */
FAL_API const char *fal_context_device(const fal_context *context);

/* Lines of "key: value" for people: the hardware, the libraries in use, the cache. This and
 * fal_context_algorithm load the vendor libraries of all engines. */
FAL_API const char *fal_context_info(const fal_context *context);

/* The name of the device's engine number `index`, or NULL past the last. An engine whose library
 * is missing is left out. */
FAL_API const char *fal_context_algorithm(const fal_context *context, int index);

/* Sets the size of the library's thread pool for later plans; 0 is one thread for each processor
 * that the process may use. It has no effect on a GPU, or beside the caller's parallel_for. */
FAL_API fal_status fal_context_set_threads(fal_context *context, int count);

/* The host threads that a plan made now may use; 1 on a GPU. */
FAL_API int fal_context_threads(const fal_context *context);

/* ---- Buffers, streams and events ------------------------------------------------------------- */

/* Device memory from the context's allocator, in stream order. 0 bytes give NULL. */
FAL_API fal_status fal_allocate(fal_context *context, size_t bytes, fal_stream stream,
                                void **block);
FAL_API fal_status fal_release(fal_context *context, void *block, fal_stream stream);

/* Queues a copy between host and device memory, in any direction. Host memory must stay valid,
 * and holds its result, only once the stream has been synchronized. */
FAL_API fal_status fal_copy(fal_context *context, void *to, const void *from, size_t bytes,
                            fal_stream stream);

/* A new stream does not wait for the default stream. On the CPU it is NULL. */
FAL_API fal_status fal_stream_create(fal_context *context, fal_stream *stream);
FAL_API fal_status fal_stream_destroy(fal_context *context, fal_stream stream);
FAL_API fal_status fal_stream_synchronize(fal_context *context, fal_stream stream);

/* A point in a stream's work. On a GPU it is a CUevent or cudaEvent_t. */
typedef void *fal_event;

FAL_API fal_status fal_event_create(fal_context *context, fal_event *event);
FAL_API fal_status fal_event_destroy(fal_context *context, fal_event event);
FAL_API fal_status fal_event_record(fal_context *context, fal_event event, fal_stream stream);

/* Makes later work on `stream` wait for `event`. The host does not wait. */
FAL_API fal_status fal_stream_wait(fal_context *context, fal_stream stream, fal_event event);

/* Waits for `end`, and gives the time from `start` to it. */
FAL_API fal_status fal_event_seconds(fal_context *context, fal_event start, fal_event end,
                                     double *seconds);

/* ---- Geometry -------------------------------------------------------------------------------- */

/* With reach = dilation * (taps - 1) + 1: */
typedef enum fal_padding {
    FAL_PADDING_EXPLICIT = 0, /* as `before` and `after` say; beside a name they must be 0 */
    FAL_PADDING_VALID = 1,    /* none */
    FAL_PADDING_FULL = 2,     /* reach - 1 on both sides */
    FAL_PADDING_HALF = 3,     /* reach / 2 on both sides */
    FAL_PADDING_SAME = 4,     /* ceil(size / stride) outputs; transposed, size * stride */
    FAL_PADDING_CAUSAL = 5,   /* reach - 1 before the first spatial axis; SAME on the others */
} fal_padding;

/* Padding may exceed the size, and the pattern then repeats. */
typedef enum fal_padding_mode {
    FAL_PAD_ZEROS = 0,     /* 0 0 | a b c | 0 0, or the layer's padding_value */
    FAL_PAD_REFLECT = 1,   /* c b | a b c | b a */
    FAL_PAD_REPLICATE = 2, /* a a | a b c | c c */
    FAL_PAD_CIRCULAR = 3,  /* b c | a b c | a b */
    FAL_PAD_SYMMETRIC = 4, /* b a | a b c | c b */
} fal_padding_mode;

/* A layer. Its weights are (out channels, in channels / groups, taps...) or, if it is transposed,
 * (in channels, out channels / groups, taps...), and their rank gives the number of spatial axes.
 * The arrays list those axes outermost first; further entries are ignored. Wherever a layer is
 * passed, NULL stands for FAL_CONV_INIT. */
typedef struct fal_conv {
    size_t size;
    int64_t stride[FAL_MAX_AXES];
    int64_t dilation[FAL_MAX_AXES];
    int64_t before[FAL_MAX_AXES];
    int64_t after[FAL_MAX_AXES];
    int64_t output_padding[FAL_MAX_AXES]; /* transposed layers only */
    int64_t groups;
    fal_padding padding;
    fal_padding_mode padding_mode;
    int transposed;
    int flip; /* reverse the taps: true convolution instead of cross-correlation */

    /* A transposed layer takes none of the rest. */
    int64_t upsample[FAL_MAX_AXES]; /* 2 repeats each input, before padding; 0 and 1 do not */
    double padding_value;           /* what FAL_PAD_ZEROS pads with */
    int skip_zero_taps; /* in the forward pass, a tap whose weight is 0 is not in the window */
    int reserved;       /* must be 0 */
} fal_conv;

/* clang-format off */
#define FAL_CONV_INIT                                                                              \
    {sizeof(fal_conv), {1, 1, 1}, {1, 1, 1}, {0, 0, 0}, {0, 0, 0}, {0, 0, 0}, 1,                   \
     FAL_PADDING_EXPLICIT, FAL_PAD_ZEROS, 0, 0, {0, 0, 0}, 0.0, 0, 0}
/* clang-format on */

/* Each describes one tensor of a layer from the other two: type, shape, dense strides and a NULL
 * pointer. It is channels last if either of the two clearly is. The input and the weight are
 * refused where several shapes would fit. For the weight, both tensors need their batch axis. */
FAL_API fal_status fal_conv_output_shape(const fal_conv *conv, const fal_tensor *input,
                                         const fal_tensor *weight, fal_tensor *output);
FAL_API fal_status fal_conv_input_shape(const fal_conv *conv, const fal_tensor *output,
                                        const fal_tensor *weight, fal_tensor *input);
FAL_API fal_status fal_conv_weight_shape(const fal_conv *conv, const fal_tensor *input,
                                         const fal_tensor *output, fal_tensor *weight);

/* Multiplications plus additions in any one pass of the layer, products with padding included. */
FAL_API fal_status fal_conv_flops(const fal_conv *conv, const fal_tensor *input,
                                  const fal_tensor *weight, double *flops);

/* ---- Computing ------------------------------------------------------------------------------- */

typedef enum fal_activation {
    FAL_ACTIVATION_NONE = 0,
    FAL_ACTIVATION_RELU = 1,
    FAL_ACTIVATION_LEAKY_RELU = 2,
    FAL_ACTIVATION_SILU = 3,
    FAL_ACTIVATION_GELU = 4, /* the erf form */
    FAL_ACTIVATION_GELU_TANH = 5,
    /* These take `activation_weight`, which is `a` here. */
    FAL_ACTIVATION_PRELU = 6, /* x if it is positive, and otherwise a x */
    FAL_ACTIVATION_SNAKE = 7, /* x + sin(a x)^2 / (a + 1e-9) */
} fal_activation;

typedef enum fal_precision {
    FAL_PRECISION_DEFAULT = 0,
    FAL_PRECISION_TF32 = 1,   /* float32 products may be rounded to TF32 */
    FAL_PRECISION_STRICT = 2, /* only plain sums of each result's own products */
} fal_precision;

/* The larger of 256 MiB and the size of the call's three tensors together. */
#define FAL_WORKSPACE_DEFAULT SIZE_MAX

/* Makes a forward pass convolve activation(norm(input) * weight + bias), rounded to the input's
 * type and then padded. Some engines do that as they load. All others need the workspace for a
 * normalised copy of the input, which the default limit then includes. */
typedef struct fal_input_norm {
    size_t size;
    /* The input's; see fal_moments. Those of each sample make this an instance or group norm, and
     * those of all samples together a batch norm. */
    const fal_tensor *moments;
    const fal_tensor *weight; /* these two are like a layer's bias, and may be NULL */
    const fal_tensor *bias;
    int64_t groups; /* of a group norm; with 0 each channel is on its own */
    double epsilon;
    double negative_slope;
    fal_activation activation; /* one that takes no weight */
} fal_input_norm;

/* clang-format off */
#define FAL_INPUT_NORM_INIT                                                                        \
    {sizeof(fal_input_norm), NULL, NULL, NULL, 0, 1e-5, 0.01, FAL_ACTIVATION_NONE}
/* clang-format on */

/* A convolution writes activation(alpha * scale * sum + bias + beta * addend). Wherever options are
 * passed, NULL stands for FAL_OPTIONS_INIT. */
typedef struct fal_options {
    size_t size;
    double alpha;
    double beta;               /* with 0, the addend is never read */
    const fal_tensor *addend;  /* of the result's shape and type; NULL is the result itself */
    double negative_slope;     /* of FAL_ACTIVATION_LEAKY_RELU */
    fal_activation activation; /* the forward pass and norms only */
    fal_precision precision;
    /* NULL or "auto" lets the planner choose. Otherwise an engine's name, or "engine:config" with
     * a config that fal_explain lists. Configs may differ from one version to the next. */
    const char *algorithm;
    size_t workspace_limit; /* in bytes; with the planner's choice 0 works, but see the contract */
    /* Making a plan uses these two only to tune. Its runs bring their own stream and workspace. */
    fal_stream stream;
    const fal_allocator *allocator; /* for this call's workspace; NULL is the context's */
    /* If the cache has no tuning result for this kind of problem, time the best candidates on
     * scratch memory and store one. That waits for the stream, and is left out during a capture. */
    int tune;
    /* Lets the planner choose FFTs, large Winograd transforms and cuDNN. They can be several times
     * as fast, but rounding errors, NaNs and infinities then reach outputs beyond their windows. */
    int fast_transforms;
    /* The plan depends on the problem and the machine alone: nothing is tuned, stored results are
     * ignored, and a call whose workspace cannot be allocated fails. */
    int deterministic;
    /* A one-call function checks its arguments, but touches no tensor and computes nothing. It only
     * starts to compile the kernels of its untuned plan in the background. Plans ignore this. */
    int prefetch;
    /* The caller vouches that the device can reach all tensors, so a one-call function does not ask
     * the driver. That saves half a microsecond for each. */
    int trusted_pointers;

    /* For the forward pass, and each may be NULL. The first two have the types that a bias may. */
    const fal_tensor *scale;             /* (channels) */
    const fal_tensor *activation_weight; /* (channels) or (1) */
    const fal_tensor *moments; /* gets those of the result as it is stored; see fal_moments */
    const fal_input_norm *input_norm; /* not in a transposed layer */
} fal_options;

/* clang-format off */
#define FAL_OPTIONS_INIT                                                                           \
    {sizeof(fal_options), 1.0, 0.0, NULL, 0.01, FAL_ACTIVATION_NONE, FAL_PRECISION_DEFAULT, NULL,  \
     FAL_WORKSPACE_DEFAULT, NULL, NULL, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL}
/* clang-format on */

/* These find or make a plan, allocate its workspace and run it. The last tensor is the result.
 * All tensors have one type, but beside float16 or bfloat16 the weight, the bias and their
 * gradients may be float32. Such a weight is rounded to the other type first. `bias` may be NULL.
 */
FAL_API fal_status fal_conv_forward(fal_context *context, const fal_conv *conv,
                                    const fal_tensor *input, const fal_tensor *weight,
                                    const fal_tensor *bias, const fal_tensor *output,
                                    const fal_options *options);
FAL_API fal_status fal_conv_input_grad(fal_context *context, const fal_conv *conv,
                                       const fal_tensor *output_grad, const fal_tensor *weight,
                                       const fal_tensor *input_grad, const fal_options *options);
FAL_API fal_status fal_conv_weight_grad(fal_context *context, const fal_conv *conv,
                                        const fal_tensor *input, const fal_tensor *output_grad,
                                        const fal_tensor *weight_grad, const fal_options *options);

/* Sums (batch, channel, spatial...) over all axes but the channel. The batch axis is required, and
 * so are 1 to 3 spatial axes. */
FAL_API fal_status fal_bias_grad(fal_context *context, const fal_tensor *output_grad,
                                 const fal_tensor *bias_grad, const fal_options *options);

/* Matrix products, with the options' alpha, beta and addend, on tensors of one type.
 *
 *  - fal_gemm: (m, k) times (k, n) gives (m, n). With a leading batch axis on `c` and on one or
 *    both operands, it is a batch of products; an operand without one serves them all.
 *  - fal_gemv: (m, k) times (k) gives (m).
 *  - fal_ger: (m) times (n) gives (m, n). */
FAL_API fal_status fal_gemm(fal_context *context, const fal_tensor *a, const fal_tensor *b,
                            const fal_tensor *c, const fal_options *options);
FAL_API fal_status fal_gemv(fal_context *context, const fal_tensor *a, const fal_tensor *x,
                            const fal_tensor *y, const fal_options *options);
FAL_API fal_status fal_ger(fal_context *context, const fal_tensor *x, const fal_tensor *y,
                           const fal_tensor *a, const fal_options *options);

/* ---- Norms ----------------------------------------------------------------------------------- */

/* What shares one mean and variance. */
typedef enum fal_norm_kind {
    FAL_NORM_NONE = 0,     /* nothing is normalised */
    FAL_NORM_BATCH = 1,    /* a channel of all samples */
    FAL_NORM_GROUP = 2,    /* a group of channels of one sample */
    FAL_NORM_INSTANCE = 3, /* a channel of one sample */
    FAL_NORM_LAYER = 4,    /* the channels of one pixel */
    FAL_NORM_RMS = 5,      /* the same, divided by their root mean square and not centred */
    FAL_NORM_L2 = 6,       /* the same, divided by their length, or by epsilon if that is more */
} fal_norm_kind;

/* output = activation(norm(input) * weight + bias + addend), on tensors of (batch, channel) and up
 * to 3 spatial axes. The input and output have one type, or one has float32 and the other 16 bits.
 * Tensors of (channels) have either of those types, or float32 beside 16 bits.
 *
 * The options give the activation with its slope or weight, and the addend, which has the output's
 * type and is added if it is there. Their `moments`, if given, are the input's, and save batch,
 * group and instance norms a pass over it. A norm takes no alpha, beta or scale. */
typedef struct fal_norm {
    size_t size;
    fal_norm_kind kind;
    int frozen;     /* a batch norm uses its running statistics, and only reads them */
    int64_t groups; /* of a group norm, and otherwise 1 */
    double epsilon;
    double momentum; /* the share of this batch in the new running statistics */
    /* Means and then biased variances: dense (2, channels) for a batch norm that is not frozen,
     * and (2, batch, groups or channels) for a group or instance norm, in float32, or in float64
     * beside that. The forward pass writes them if they are given, and the backward pass needs
     * them. Other norms have none. */
    const fal_tensor *statistics;
    /* (channels), both or neither, for a batch norm. Unless that is frozen, the forward pass
     * updates them, with the unbiased variance. */
    const fal_tensor *running_mean;
    const fal_tensor *running_variance;
    /* In the device's memory, or NULL. A pass that updates the running statistics adds 1 to it. */
    int64_t *batch_count;
} fal_norm;

/* What the backward pass writes, each with the shape of the tensor that it belongs to. The first
 * two have that tensor's type too. Those that are NULL are not computed. */
typedef struct fal_norm_grads {
    size_t size;
    const fal_tensor *input;
    const fal_tensor *addend;
    const fal_tensor *weight;
    const fal_tensor *bias;
    const fal_tensor *activation_weight;
} fal_norm_grads;

/* clang-format off */
#define FAL_NORM_INIT {sizeof(fal_norm), FAL_NORM_NONE, 0, 1, 1e-5, 0.1, NULL, NULL, NULL, NULL}
#define FAL_NORM_GRADS_INIT {sizeof(fal_norm_grads), NULL, NULL, NULL, NULL, NULL}
/* clang-format on */

/* `weight` and `bias` may be NULL, and a NULL `norm` stands for FAL_NORM_INIT. The output may be
 * exactly the input or the addend. */
FAL_API fal_status fal_norm_forward(fal_context *context, const fal_norm *norm,
                                    const fal_tensor *input, const fal_tensor *weight,
                                    const fal_tensor *bias, const fal_tensor *output,
                                    const fal_options *options);

/* Takes the forward pass's arguments, and works the activation out again from them. The gradient
 * of the input or that of the addend may be exactly `output_grad`. */
FAL_API fal_status fal_norm_backward(fal_context *context, const fal_norm *norm,
                                     const fal_tensor *input, const fal_tensor *weight,
                                     const fal_tensor *bias, const fal_tensor *output_grad,
                                     const fal_norm_grads *grads, const fal_options *options);

/* The mean and then the biased variance of each channel over its pixels. `moments` is dense, of
 * shape (2, batch, channels) or, to take all samples together, (2, 1, channels). Its type is
 * float32, or float64 beside that. */
FAL_API fal_status fal_moments(fal_context *context, const fal_tensor *input,
                               const fal_tensor *moments, const fal_options *options);

/* ---- Plans ----------------------------------------------------------------------------------- */

/* One problem with its engine chosen and its kernels compiled. It never changes, and a run of it
 * allocates nothing and never waits for the device, so a CUDA graph can capture it. */
typedef struct fal_plan fal_plan;

typedef enum fal_pass {
    FAL_FORWARD = 0,     /* writes `output` from `input`, `weight` and, if given, `bias` */
    FAL_INPUT_GRAD = 1,  /* writes `input` from `output` and `weight` */
    FAL_WEIGHT_GRAD = 2, /* writes `weight` from `input` and `output` */
    FAL_BIAS_GRAD = 3,   /* writes `bias` from `output` */
    /* These write `output` from their first operand in `input` and their second in `weight`, and
     * refuse a `bias`. */
    FAL_GEMM = 4,
    FAL_GEMV = 5,
    FAL_GER = 6,
    FAL_NORM_FORWARD = 7,  /* writes `output` from `input`, by `norm` */
    FAL_NORM_BACKWARD = 8, /* writes `grads`; `output` is the output's gradient */
    FAL_MOMENTS = 9,       /* writes those of `input` to `output` */
} fal_pass;

/* Describes the dense result of FAL_GEMM, FAL_GEMV or FAL_GER, with a NULL pointer. */
FAL_API fal_status fal_matrix_result_shape(fal_pass pass, const fal_tensor *first,
                                           const fal_tensor *second, fal_tensor *result);

/* Each tensor will be aligned as its `data` is now, and to 16 bytes where that is NULL. Such a
 * request stands for the one-call function on the same tensors. */
#define FAL_ALIGNMENT_AS_GIVEN 0

/* What to plan. A gradient stands in the place of the tensor that it belongs to. The tensors'
 * pointers are never followed, and a tensor that a convolution's pass has no use for is ignored.
 * Nothing here needs to outlive the call that takes it. */
typedef struct fal_request {
    size_t size;
    fal_pass pass;
    const fal_conv *conv;
    const fal_tensor *input;
    const fal_tensor *weight;
    const fal_tensor *bias;
    const fal_tensor *output;
    const fal_options *options;
    /* Bytes, a power of two, that all pointers will be multiples of; or FAL_ALIGNMENT_AS_GIVEN. */
    size_t alignment;
    const fal_norm *norm;
    const fal_norm_grads *grads;
} fal_request;

/* clang-format off */
#define FAL_REQUEST_INIT                                                                           \
    {sizeof(fal_request), FAL_FORWARD, NULL, NULL, NULL, NULL, NULL, NULL, 16, NULL, NULL}
/* clang-format on */

/* The memory of one run, named as in the request. */
typedef struct fal_buffers {
    size_t size;
    void *input;
    void *weight;
    void *bias;
    void *output;
    const void *addend;        /* needed if the plan's options had one that is read */
    const void *packed_weight; /* from fal_plan_pack_weights; if given, `weight` is ignored */
    void *workspace;           /* aligned to 16 bytes, and used by one run at a time */
    size_t workspace_bytes;

    /* Those of the options, of the norm and of its gradients. */
    const void *scale;
    const void *activation_weight;
    void *moments;
    void *statistics;
    void *running_mean;
    void *running_variance;
    void *input_grad;
    void *addend_grad;
    void *weight_grad;
    void *bias_grad;
    void *activation_weight_grad;
    const void *input_norm_moments;
    const void *input_norm_weight;
    const void *input_norm_bias;
    int64_t *batch_count;
} fal_buffers;

/* clang-format off */
#define FAL_BUFFERS_INIT                                                                           \
    {sizeof(fal_buffers), NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0,                             \
     NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL}
/* clang-format on */

FAL_API fal_status fal_plan_create(fal_context *context, const fal_request *request,
                                   fal_plan **plan);

/* Makes `count` plans, compiling in parallel and only then tuning. If one fails, none is made. */
FAL_API fal_status fal_plan_create_many(fal_context *context, size_t count,
                                        const fal_request *const *requests, fal_plan **plans);

/* Queues the kernels of a call that may never come, for cores that the option `prefetch` leaves
 * idle. The request is read as for a plan. One that would be tuned is only checked. */
FAL_API fal_status fal_prefetch_guess(fal_context *context, const fal_request *request);

/* Gives up the context's guesses that have not begun, and waits for nothing. Accepts NULL. */
FAL_API void fal_prefetch_drop_guesses(fal_context *context);

/* Waits for the compiling that guesses and the option `prefetch` have started, in any context. */
FAL_API void fal_prefetch_wait(void);

/* Gives up what has not begun of that, and waits for the rest. Destroying a context does the same
 * for its own share. One of the two must come before the process exits. */
FAL_API void fal_prefetch_cancel(void);

/* Runs that are still queued on a stream are not disturbed. Accepts NULL. */
FAL_API void fal_plan_destroy(fal_plan *plan);

/* The name of the plan's engine, or "none" if its result is empty. */
FAL_API const char *fal_plan_algorithm(const fal_plan *plan);

/* The bytes of workspace that a run needs. One with packed weights needs at least
 * fal_plan_packed_size fewer. */
FAL_API size_t fal_plan_workspace(const fal_plan *plan);

/* Engines that rearrange the weights do so in every run. For weights that don't change, do it once
 * into fal_plan_packed_size bytes of device memory, aligned to 16, and give that to this plan's
 * runs. A size of 0 means that the plan reads the weights as they are, and packing is refused. */
FAL_API size_t fal_plan_packed_size(const fal_plan *plan);
FAL_API fal_status fal_plan_pack_weights(const fal_plan *plan, const void *weight, void *packed,
                                         fal_stream stream);

FAL_API fal_status fal_plan_run(const fal_plan *plan, const fal_buffers *buffers,
                                fal_stream stream);

/* One way to compute a request, or one engine's reason not to. It may gain fields at its end. */
typedef struct fal_candidate {
    const char *algorithm;
    const char *declined; /* why; NULL if the fields below apply */
    const char *config;
    double estimate; /* seconds, by the engine's cost model */
    size_t workspace;
    bool chosen;     /* a plan for this request would use it */
    double measured; /* seconds, when this kind of problem was tuned; 0 if it was not timed */
    /* If chosen, by what: "model", "search" (of this process) or "store". Otherwise NULL. */
    const char *source;
    /* For an engine that only lacks `fast_transforms`, and is estimated to be several times as fast
     * as the chosen one: how many times. Otherwise 0. */
    double fast_transforms_gain;
} fal_candidate;

/* Shows `visit` the candidates, those that were timed first and the best first, and then the
 * engines that declined. For an empty result there are none. Unless it is to tune, it compiles and
 * runs nothing. A candidate and its strings are valid only during its visit. */
FAL_API fal_status fal_explain(fal_context *context, const fal_request *request,
                               void (*visit)(void *user, const fal_candidate *candidate),
                               void *user);

/* ---- The cache on disk ----------------------------------------------------------------------- */

/* The folder of compiled kernels and tuning results, which need not exist; NULL if the environment
 * names none. The text is valid until this thread asks again. */
FAL_API const char *fal_cache_folder(void);

/* The number of tuning results and of kernels, and the bytes of both. */
FAL_API fal_status fal_cache_count(size_t *results, size_t *kernels, size_t *bytes);

/* Removes the tuning results and kernels, and leaves other files in the folder alone. */
FAL_API fal_status fal_cache_clear(void);

/* Gives `write` the tuning results as text, piece by piece. Every later version can import it.
 * After a failure the text lacks its end, and no import takes it. */
FAL_API fal_status fal_cache_export(void (*write)(void *user, const char *text, size_t bytes),
                                    void *user);

/* Adds the results of an export, in place of those for the same problems, and gives their number if
 * `results` is not NULL. A damaged text is refused as a whole. Line ends may be CRLF, and a
 * UTF-8 byte order mark is skipped. */
FAL_API fal_status fal_cache_import(const char *text, size_t bytes, size_t *results);

/* How many results of an export at least one of the contexts can use: those that this version tuned
 * on the same hardware, and on no more threads than the context has. This changes nothing. */
FAL_API fal_status fal_cache_count_usable(const char *text, size_t bytes,
                                          fal_context *const *contexts, size_t context_count,
                                          size_t *results);

#ifdef __cplusplus
}
#endif

#endif
