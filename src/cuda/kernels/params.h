/* The kernels' parameters, as both the host's C and the device's C++ read them. */
#ifndef FAL_CUDA_KERNELS_PARAMS_H
#define FAL_CUDA_KERNELS_PARAMS_H

typedef long long i64;

/* The values of fal_type, fal_activation and fal_padding_mode. */
enum { TYPE_NONE, TYPE_FLOAT64, TYPE_FLOAT32, TYPE_FLOAT16, TYPE_BFLOAT16 };
enum { ACTIVATION_NONE, ACTIVATION_RELU, ACTIVATION_LEAKY_RELU, ACTIVATION_SILU, ACTIVATION_GELU };
enum { PAD_ZEROS, PAD_REFLECT, PAD_REPLICATE, PAD_CIRCULAR };

/* How a tensor can be moved: one element at a time, or 16 bytes of a row or of a pixel at a time.
 */
enum { ORDER_ANY, ORDER_FIRST, ORDER_LAST };

/* A tensor as (batch, channel, depth, height, width), or the like for a weight. */
typedef struct {
    void *data;
    i64 strides[5];
} View;

/* A divisor for numbers below 2^31, with what turns the division into a product and a shift. */
typedef struct {
    unsigned value, multiplier, shift;
} Divisor;

/* A number in the type that sums are kept in. */
typedef union {
    double f64;
    float f32;
} Scalar;

/* out = activation(alpha * sum + bias + beta * addend) */
typedef struct {
    View out;
    View addend; /* without data if there is none */
    const void *bias;
    i64 bias_stride;
    Scalar alpha, beta, negative_slope;
    int out_type, bias_type, activation;
} Result;

/* A divisor of up to SUM_THREADS, for numbers below that: the quotient is x * inverse >> 16. */
typedef struct {
    int value, inverse;
} SmallDivisor;

/* One of the weight's dimensions, as the second stage of its gradient cuts it into boxes. */
typedef struct {
    i64 size;
    unsigned boxes;
    SmallDivisor extent;                  /* of a box */
    SmallDivisor read_place, write_place; /* the threads from one index to the next */
} SumDim;

typedef struct {
    Result result;
    const void *partials; /* element 0 of the first split */
    i64 strides[5];       /* within a split */
    SumDim dims[5];
    i64 split_stride;
    int splits;
    int volume;  /* of a box */
    int teams;   /* threads that share an element's splits: a power of two */
    int repeats; /* boxes along dimension 0 that count as one: 1 or SUM_REPEATS */
} SumParams;

enum { SUM_THREADS = 256, SUM_REPEATS = 8 };

typedef struct {
    i64 input, output, taps, stride, dilation, before;
    i64 whole_strides, rest; /* the dilation, divided by the stride */
} DirectAxis;

typedef struct {
    Result result;
    View source; /* the input, or in the input gradient the output's gradient */
    View weight; /* as (result channel, source channel, taps...) */
    i64 weight_group_stride;
    DirectAxis axes[3];
    i64 groups, source_channels, result_channels;
    i64 tiles;  /* of result channels, in a group */
    i64 pixels; /* of one sample of the result */
    i64 items;
    int padding_mode;
    int channels_inner; /* neighbouring threads take neighbouring channels, not pixels */
} GatherParams;

typedef struct {
    Result result;
    View input, output;
    void *partials; /* [split][weight]; NULL with a single split, which writes the result */
    DirectAxis axes[3];
    i64 batch, in_channels, out_channels;
    i64 in_tiles, out_tiles; /* in a group */
    i64 taps, weights;
    i64 jobs, splits;
    i64 step[4]; /* between a thread's positions, as digits of (batch, depth, height, width) */
    int padding_mode;
} ReduceParams;

enum { DIRECT_THREADS = 128, DIRECT_TILE = 4 };

typedef struct {
    View source; /* with the axes merged that continue each other */
    void *copy;
    Divisor sizes[3];
    Divisor blocks; /* of STAGE_CHANNELS */
    unsigned channels, pixels;
} StageParams;

/* What a warp copies, and the warps of a block. */
enum { STAGE_CHANNELS = 32, STAGE_PIXELS = 64, STAGE_WARPS = 4 };

typedef struct {
    Result result;
    View padded; /* sums */
    i64 sizes[5];
    i64 before[3], last[3]; /* the padded input runs from -before to last */
    i64 count;
    int padding_mode, channels_inner;
} FoldParams;

enum { FOLD_THREADS = 256 };

/* The axes of the halo engine's arrays are depth, height, width. */
typedef struct {
    Result result;
    const void *weights; /* packed */
    int channels;        /* of the result */
    int size[3];         /* of the result */
    int before[3];
    int input_depth;
    int chunks, blocks; /* of input and of output channels */
    int tiles[3];       /* along each axis; a tile is `slab` planes deep */
    int slab;
    int jobs;
} HaloForwardParams;

typedef struct {
    View weight; /* as (output channel, input channel, taps...) of the forward pass */
    void *packed;
    unsigned cells;
    /* A thread's number has a digit for each dimension: pairs of columns, cells, and taps. */
    Divisor places[5], sizes[5];
    int out_channels, in_channels;
    Divisor block, chunk; /* in columns and in cells */
    int chunks;
    int fold;    /* the depth taps that share a product: one, or all */
    int permute; /* order the output channels for channels-last stores */
} HaloPackParams;

enum { PACK_THREADS = 256 };

typedef struct {
    float *partials; /* [split][depth tap][width tap][A channel][height tap][B channel] */
    i64 split_stride;
    int a_blocks, b_blocks;
    int splits;
    int start[3]; /* the offset of tap 0: in B along the height, and in A along the other axes */
    int depth_dilation;
    int tiles[3];
    int tile_count;
} HaloWeightGradParams;

#endif
