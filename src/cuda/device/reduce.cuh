// Reductions within a block, in a fixed order, of any Value for which `merge` is defined.
#pragma once
#include "cuda/device/types.cuh"

// Merges the rows of a matrix in shared memory into its first, as a tree. The barriers before and
// after are included.
template <int THREADS, class Value>
INLINE void reduce_rows(Value *matrix, int rows, int width)
{
    __syncthreads();
    NO_UNROLL
    while (rows > 1) {
        const int kept = (rows + 1) / 2;
        NO_UNROLL
        for (int i = threadIdx.x; i < (rows - kept) * width; i += THREADS)
            matrix[i] = merge(matrix[i], matrix[i + kept * width]);
        rows = kept;
        __syncthreads();
    }
}

// Merges `width` columns of `rows` values in global memory, where `width` is a power of two. A
// thread gives a function that fetches from column threadIdx.x % width, and gets its total.
template <int THREADS, class Value, class Fetch>
INLINE Value reduce_columns(i64 rows, int width, const Fetch &fetch)
{
    constexpr int IN_FLIGHT = 8;
    __shared__ Value matrix[THREADS];
    const int height = THREADS / width;
    Value total = {};
    NO_UNROLL
    for (i64 row = threadIdx.x / width; row < rows; row += IN_FLIGHT * height) {
        Value values[IN_FLIGHT];
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++)
            values[i] = row + i * height < rows ? fetch(row + i * height) : Value{};
        UNROLL
        for (int step = 1; step < IN_FLIGHT; step *= 2) {
            UNROLL
            for (int i = 0; i < IN_FLIGHT; i += 2 * step)
                values[i] = merge(values[i], values[i + step]);
        }
        total = merge(total, values[0]);
    }
    matrix[threadIdx.x] = total;
    reduce_rows<THREADS>(matrix, int(min(i64(height), rows)), width);
    return matrix[threadIdx.x % width];
}
