/* The checked, canonical form of a call: all that an engine gets to know.
 *
 * A problem is a pass of one ordinary convolution with three spatial axes,
 *
 *     output[n, k, o] = sum over c and t of
 *                       weight[k, c, t] * input[n, c, o * stride + t * dilation - before]
 *
 * with k and c in the same group, and the input extended past both its ends by the padding mode.
 * A gradient is named after the tensor that it belongs to. Missing axes are the outer ones and have
 * size 1, `flip` has become negative weight strides, and a transposed layer has had its input and
 * output exchanged. So any pass may have a bias and an activation, and neither size along an axis
 * follows from the other.
 *
 * Or it is a pass of a norm, or FAL_MOMENTS. Its axes are then pointwise, and merged into the
 * innermost wherever all its tensors allow. Both channel counts are those of a group, the precision
 * is the default, and the input is never empty.
 */
#ifndef FAL_PROBLEM_PROBLEM_H
#define FAL_PROBLEM_PROBLEM_H

#include "faltung.h"

enum { AXES = 3, DEPTH = 0, HEIGHT = 1, WIDTH = 2 };

/* The dimensions of the input and output. Those of the weight are (output channel, input channel
 * within the group, taps...), and a per-channel tensor has only strides[CHANNEL]. */
enum { DIMS = 2 + AXES, BATCH = 0, CHANNEL = 1, SPATIAL = 2 };

typedef enum {
    INPUT,
    WEIGHT, /* a norm has none */
    OUTPUT, /* in a norm's backward pass, its gradient */
    BIAS,
    ADDEND,
    SCALE, /* a norm's weight */
    ACTIVATION_WEIGHT,
    /* These two are dense, with all means before all biased variances, and have the accumulators'
     * type. The strides in their layouts are 0. */
    MOMENTS,       /* (2, moment_samples, channels), of a convolution's result or of the input */
    STATISTICS,    /* (2, channels) in a batch norm, and (2, batch, groups) in a group norm */
    INPUT_MOMENTS, /* of a convolution's input norm, and as dense; then its weight and its bias */
    INPUT_SCALE,
    INPUT_BIAS,
    RUNNING_MEAN,
    RUNNING_VARIANCE,
    BATCH_COUNT, /* one int64_t; its layout has FAL_FLOAT64 for the size */
    INPUT_GRAD,
    ADDEND_GRAD,
    SCALE_GRAD,
    BIAS_GRAD,
    ACTIVATION_WEIGHT_GRAD,
    ROLES
} Role;

enum { MAX_ALIGNMENT = 16 };   /* bytes; no engine gains from more */
enum { COPY_ALIGNMENT = 256 }; /* of a tensor's copy in the workspace: whole cache lines */

typedef struct {
    int64_t input, output; /* sizes */
    int64_t taps, stride, dilation;
    int64_t before; /* not negative, except in a phase */
} Axis;

typedef struct {
    fal_type type;         /* 0 if the problem has no such tensor */
    int32_t alignment;     /* bytes that divide the pointer: a power of two up to MAX_ALIGNMENT */
    int64_t strides[DIMS]; /* in elements, and 0 along a dimension of size 1 */
} Layout;

/* A plain value without padding bytes, so that problems can be hashed and compared as memory.
 *
 * The result is never empty, but the sum may be: `batch` or a channel count can be 0, and the
 * pointers of the empty tensors are then NULL. The addend is present exactly if beta is not 0.
 * FAL_BIAS_GRAD is a weight gradient with no input tensor, which counts as all ones: it has one
 * group, one input channel and one tap, and writes the weight.
 *
 * No size, padded size or span of bytes exceeds 2^60. What has no effect is canonical: one tap has
 * dilation 1, one output has stride 1, and the mode is zeros if no window leaves the input. */
typedef struct {
    fal_pass pass;
    fal_type type; /* of the tensors that are multiplied; in a norm, the narrower of its two */
    fal_padding_mode padding_mode;
    fal_activation activation;
    fal_precision precision;
    fal_norm_kind norm; /* an instance norm is a group norm, and other kinds have one group */
    fal_activation input_activation; /* a convolution's `norm` and this apply to its input */
    int32_t threads;                 /* that a run may use on the host */
    int32_t upsample[AXES]; /* 1, or 2 to repeat each input; Axis.input is the size as stored */
    bool scaled;            /* alpha is other than 1 */
    bool frozen;            /* a batch norm goes by its running statistics */
    bool batch_moments;     /* MOMENTS takes all samples together, and there are several */
    bool shared_activation_weight; /* one value, with stride 0, serves several channels */
    bool padding_filled;           /* the mode is zeros, but padding_value is not 0 */
    bool skips_zero_taps;
    bool unused[6];
    int64_t batch, groups;
    int64_t in_channels, out_channels; /* per group */
    int64_t input_group;               /* the channels that share a mean in an input norm */
    Axis axes[AXES];
    Layout layouts[ROLES];
} Problem;

/* What changes from run to run. */
typedef struct {
    void *data[ROLES]; /* the elements at index 0; the addend may be the result */
    double alpha, beta, negative_slope;
    double padding_value; /* as the caller gave it, not yet rounded to the problem's type */
    double epsilon, momentum, input_slope;
    const void *packed; /* the weights, if the candidate packs them; data[WEIGHT] is then unset */
    void *workspace;
    fal_stream stream;
} Operands;

/* Whether the problem is no convolution, but a norm's pass or FAL_MOMENTS. */
static inline bool is_norm_problem(const Problem *problem)
{
    return problem->pass >= FAL_NORM_FORWARD;
}

/* The tensor that a convolution's pass writes. */
static inline Role result_role(const Problem *problem)
{
    return problem->pass == FAL_FORWARD ? OUTPUT : problem->pass == FAL_INPUT_GRAD ? INPUT : WEIGHT;
}

/* Whether such a tensor has one value for each channel. */
static inline bool is_per_channel(Role role)
{
    return role == BIAS || role == SCALE || role == ACTIVATION_WEIGHT ||
           (role >= INPUT_SCALE && role <= RUNNING_VARIANCE) || role >= SCALE_GRAD;
}

/* The size of the middle axis of MOMENTS. */
static inline int64_t moment_samples(const Problem *problem)
{
    return problem->batch_moments ? 1 : problem->batch;
}

static inline bool has_input_norm(const Problem *problem)
{
    return problem->layouts[INPUT_MOMENTS].type != 0;
}

/* Whether the pass reads float32 weights, which it rounds to its 16-bit type. */
static inline bool has_wide_weights(const Problem *problem)
{
    return (problem->pass == FAL_FORWARD || problem->pass == FAL_INPUT_GRAD) &&
           problem->layouts[WEIGHT].type != problem->type;
}

static inline bool has_upsampling(const Problem *problem)
{
    const int32_t *upsample = problem->upsample;
    return upsample[DEPTH] > 1 || upsample[HEIGHT] > 1 || upsample[WIDTH] > 1;
}

/* The size of the input along an axis as the windows see it, without padding. */
static inline int64_t upsampled_size(const Problem *problem, int axis)
{
    return problem->axes[axis].input * (problem->upsample[axis] > 1 ? problem->upsample[axis] : 1);
}

/* The tensor that a forward pass or an input gradient reads beside the weight. */
static inline Role source_role(const Problem *problem)
{
    return problem->pass == FAL_INPUT_GRAD ? OUTPUT : INPUT;
}

/* The channels of a group that such a pass sums over, and those that it writes. */
static inline int64_t source_channels(const Problem *problem)
{
    return problem->pass == FAL_INPUT_GRAD ? problem->out_channels : problem->in_channels;
}

static inline int64_t result_channels(const Problem *problem)
{
    return problem->pass == FAL_INPUT_GRAD ? problem->in_channels : problem->out_channels;
}

/* The accumulators' type, and its bytes. */
static inline fal_type sum_type(const Problem *problem)
{
    return problem->type == FAL_FLOAT64 ? FAL_FLOAT64 : FAL_FLOAT32;
}

static inline size_t sum_size(const Problem *problem)
{
    return problem->type == FAL_FLOAT64 ? sizeof(double) : sizeof(float);
}

/* The input positions that one window spans. */
static inline int64_t axis_reach(const Axis *axis)
{
    return axis->dilation * (axis->taps - 1) + 1;
}

/* The positions of the padded input that all windows span together. */
static inline int64_t axis_span(const Axis *axis)
{
    return (axis->output - 1) * axis->stride + axis_reach(axis);
}

/* Whether some window reaches into the padding, along an axis that is not upsampled. */
static inline bool axis_is_padded(const Axis *axis)
{
    return axis->before > 0 || axis_span(axis) > axis->input;
}

/* Whether each output has just the input at its own position. */
static inline bool axis_is_pointwise(const Axis *axis)
{
    return axis->taps == 1 && axis->stride == 1 && axis->before == 0 && axis->input == axis->output;
}

/* Whether the axis does nothing, like one that the layer lacks. */
static inline bool axis_is_unit(const Axis *axis)
{
    return axis->input == 1 && axis->output == 1 && axis->taps == 1 && axis->before == 0;
}

/* Whether the accumulators are scaled, added to or activated on their way to the result. */
static inline bool has_epilogue(const Problem *problem)
{
    return problem->scaled || problem->layouts[BIAS].type || problem->layouts[ADDEND].type ||
           problem->layouts[SCALE].type || problem->activation != FAL_ACTIVATION_NONE;
}

/* The problem of a first stage, which leaves its bare accumulators for a second. */
Problem fal_without_epilogue(const Problem *problem);

/* A convolution's problem that gives no moments, and the FAL_MOMENTS problem of its result. */
Problem fal_without_moments(const Problem *problem);
Problem fal_moments_of_result(const Problem *problem);

/* The start of a norm's problem, or of FAL_MOMENTS, whose input is that tensor of a convolution. */
Problem fal_pointwise_problem(const Problem *problem, Role role, fal_pass pass);

/* Merges the spatial axes of a norm's problem into the innermost, wherever its tensors allow. */
void fal_merge_pixels(Problem *problem);

/* Whether a window passes the first mirror image or period of the input. */
bool fal_has_wide_padding(const Problem *problem);

/* The sizes of the input, weight or output, with the channels of all groups. Any other role gives
 * those of the output. */
void fal_problem_shape(const Problem *problem, Role role, int64_t shape[DIMS]);

/* The taps of one filter, and the elements of the whole weight. */
int64_t fal_problem_taps(const Problem *problem);
int64_t fal_weight_elements(const Problem *problem);

/* The most elements, of up to 16 bytes, that divide the tensor's address and all strides but that
 * of `dim`; 1 unless that one is dense. */
int fal_dense_vector(const Layout *layout, int dim);

/* Multiplications plus additions, and the bytes of one or all of the three tensors, for cost
 * models. */
double fal_problem_flops(const Problem *problem);
double fal_role_bytes(const Problem *problem, Role role);
double fal_problem_bytes(const Problem *problem);

/* Whether the norm's sets are the channels of each pixel. */
static inline bool is_per_pixel(const Problem *problem)
{
    return problem->norm >= FAL_NORM_LAYER;
}

/* The dimensions of more than one element, innermost first. Returns their number. */
int fal_sort_dims(const int64_t shape[DIMS], const int64_t strides[DIMS], int order[DIMS]);

#endif
