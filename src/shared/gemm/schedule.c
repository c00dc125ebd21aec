#include "shared/gemm/schedule.h"

#include "base/integers.h"

int fal_index_digits(const Schedule *schedule, Index index, int digits[INDEX_DIGITS])
{
    if (index == FILTERS) {
        digits[0] = DIGIT_FILTER;
        return 1;
    }
    const bool leads = index == TERMS && schedule->channels_inner;
    digits[leads ? 0 : AXES] = index == TERMS ? DIGIT_CHANNEL : DIGIT_SAMPLE;
    for (int a = 0; a < AXES; a++)
        digits[leads + a] = (index == TERMS ? DIGIT_TAP : DIGIT_PIXEL) + WIDTH - a;
    return INDEX_DIGITS;
}

int64_t fal_index_size(const Schedule *schedule, Index index, const int64_t extents[DIGITS])
{
    int digits[INDEX_DIGITS];
    int64_t size = 1;
    for (int i = fal_index_digits(schedule, index, digits) - 1; i >= 0; i--)
        size *= extents[digits[i]];
    return size;
}

int64_t fal_gemm_size(const Schedule *schedule, Index index, const int64_t extents[DIGITS])
{
    const int64_t size = fal_index_size(schedule, index, extents);
    return index == PIXELS && schedule->by_sample ? size / extents[DIGIT_SAMPLE] : size;
}

int64_t fal_blas_size(const Schedule *schedule, Index index, const int64_t extents[DIGITS])
{
    const int64_t size = fal_gemm_size(schedule, index, extents);
    return index == TERMS && schedule->pads_terms ? round_up(size, ROW_MULTIPLE) : size;
}

double fal_slice_elements(const Schedule *schedule, Role role)
{
    const int64_t *extents = schedule->extents;
    return (double)extents[DIGIT_GROUP] *
           (double)fal_index_size(schedule, schedule->storage[role].inner, extents) *
           (double)fal_index_size(schedule, outer_index(schedule, role), extents);
}

bool fal_matrix_has_digit(Role role, int digit)
{
    const Index index = digit < DIGIT_FILTER ? PIXELS : digit == DIGIT_FILTER ? FILTERS : TERMS;
    return digit == DIGIT_GROUP || index != (Index)role;
}

bool fal_digit_is_summed(const Schedule *schedule, int digit)
{
    return !fal_matrix_has_digit(result_role(&schedule->problem), digit);
}
