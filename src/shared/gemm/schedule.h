/* A pass as explicit GEMMs, for any BLAS. In each group the three tensors are matrices:
 *
 *     input (pixels by terms)    weight (filters by terms)    output (pixels by filters)
 *
 * A pixel is an output position of a sample, a filter is an output channel, and a term is a tap
 * of an input channel. Each pass multiplies two of them to get the third. K is the index that
 * the result lacks, and the result's layout decides which of the others is M and which N.
 *
 * A pass runs in slices, which are boxes of these indices that fit the workspace. A tensor whose
 * strides make a matrix may be used in place. Any other is staged in the workspace. */
#ifndef FAL_SHARED_GEMM_SCHEDULE_H
#define FAL_SHARED_GEMM_SCHEDULE_H

#include "plan/engine.h"

enum { MATRICES = OUTPUT + 1 };

/* Each has the value of the role whose matrix lacks it. So K is the result's role. */
typedef enum { FILTERS = INPUT, PIXELS = WEIGHT, TERMS = OUTPUT } Index;

/* The group and those indices are mixed-radix numbers with these digits. Slices never cut taps. */
enum {
    DIGIT_GROUP,
    DIGIT_SAMPLE,
    DIGIT_PIXEL,
    DIGIT_FILTER = DIGIT_PIXEL + AXES,
    DIGIT_CHANNEL,
    DIGIT_TAP,
    DIGITS = DIGIT_TAP + AXES,
};

enum { INDEX_DIGITS = 1 + AXES };

typedef struct {
    bool staged;
    fal_type type;   /* that the BLAS sees */
    Index inner;     /* along which elements are neighbours */
    int64_t leading; /* the stride of the other index */
    int64_t group_step, split_step;
    int64_t start; /* bytes into the workspace */
} Storage;

typedef struct {
    /* A `flipped` input gradient has become a forward pass, whose negative dilations flip the
     * taps. */
    Problem problem;
    bool flipped;
    bool col2im;         /* the result is an input without patches, and col2im writes it */
    bool channels_inner; /* terms are ordered (taps, channel), not (channel, taps) */
    bool by_sample;      /* each sample has GEMMs of its own */
    bool pads_terms;     /* the GEMMs take whole rows of terms, with their padding of zeros */
    fal_type operand_type, sum_type;

    /* With `col2im`, these two count the input's positions in place of the pixels. */
    int64_t sizes[DIGITS];
    int64_t slice[DIGITS];

    int64_t extents[DIGITS];         /* of the largest slice's matrices */
    int64_t steps[MATRICES][DIGITS]; /* in the tensors */
    Storage storage[MATRICES];
    int64_t block_k, splits; /* split-K: a weight gradient has partials for each block of pixels */
    int64_t items;           /* slices of the result */
    int64_t rounds;          /* slices of K, for each item */
    int64_t scratch;         /* bytes at the start of the workspace */
    int64_t bytes;           /* of workspace, the scratch included */
} Schedule;

/* What a device and its BLAS ask of a schedule. */
typedef struct {
    fal_type operand_type; /* that the BLAS reads */
    bool pads_rows;        /* its gather fills the padding of a staged row with zeros */
    int64_t longest_k;     /* that one GEMM may add up within the contract's bound */
    int64_t least_pixels;  /* of a slice, below which GEMMs get slow */
    int64_t tiles;         /* of a result that it takes to keep the BLAS busy */
    int64_t items;         /* slices that run at once, each in its own part of the workspace */
    int64_t least_scratch, most_scratch; /* bytes of workspace for the BLAS itself */
    int64_t slack;                       /* bytes, to align the workspace */
    double (*seconds)(const Problem *problem, const Device *device, const Schedule *schedule);
} Traits;

/* Matrices and scratch start on multiples of this, counted from the workspace. */
enum { MATRIX_ALIGNMENT = 256 };

/* Rows of staged matrices start on multiples of this many elements: 16 bytes or more. */
enum { ROW_MULTIPLE = 8 };

/* The digits of an index, the innermost first. Returns their number. */
int fal_index_digits(const Schedule *schedule, Index index, int digits[INDEX_DIGITS]);

/* The size of an index in a slice with these extents, and in one GEMM of that slice. */
int64_t fal_index_size(const Schedule *schedule, Index index, const int64_t extents[DIGITS]);
int64_t fal_gemm_size(const Schedule *schedule, Index index, const int64_t extents[DIGITS]);

/* The same, but of the terms with any padding. */
int64_t fal_blas_size(const Schedule *schedule, Index index, const int64_t extents[DIGITS]);

/* The elements of a matrix in the largest slice. */
double fal_slice_elements(const Schedule *schedule, Role role);

bool fal_matrix_has_digit(Role role, int digit);

/* Whether a digit is part of K, and not of the result. */
bool fal_digit_is_summed(const Schedule *schedule, int digit);

static inline Index outer_index(const Schedule *schedule, Role role)
{
    return (Index)(FILTERS + PIXELS + TERMS - role - schedule->storage[role].inner);
}

static inline bool leaves_input(const Axis *axis)
{
    return axis->before != 0 || axis->dilation < 0 || axis_span(axis) > axis->input;
}

/* Whether every input position lies in exactly one window, as in a patch embedding. */
static inline bool has_patches(const Problem *problem)
{
    bool tiled = true;
    for (const Axis *axis = problem->axes; axis < problem->axes + AXES; axis++)
        tiled &= !leaves_input(axis) && axis->dilation == 1 &&
                 (axis->output == 1 || axis->stride == axis->taps) &&
                 axis->output * axis->taps == axis->input;
    return tiled;
}

#endif
