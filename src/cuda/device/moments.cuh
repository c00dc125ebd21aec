// The partial statistics of a norm. They hold the squared deviations about their own mean, so that
// nothing cancels where the mean is large.
#pragma once
#include "cuda/device/types.cuh"

struct Moments {
    Real count, mean, m2; // m2 is the sum of squared deviations

    INLINE Real variance() const
    {
        return m2 / count;
    }
};

// The pairwise update of Chan, Golub and LeVeque. The mean of an empty part is ignored.
INLINE Moments merge(const Moments &a, const Moments &b)
{
    const Real count = a.count + b.count;
    const Real step = a.count == 0 || b.count == 0 ? 0 : b.mean - a.mean;
    const Real divisor = max(count, Real(1));
    const Real shift =
        step * (TYPE == TYPE_FLOAT64 ? b.count / divisor : __fdividef(b.count, divisor));
    return {count, (a.count == 0 ? b.mean : a.mean) + shift,
            fma(step * shift, a.count, a.m2 + b.m2)};
}
