"""What the moments of a convolution must be, given its result as it was stored."""

import torch

from .oracle import locate

# In roundings of the moments' type. Partial means are rounded, which the variance feels as
# deviation times mean. A plain sum of squares would feel the mean's square.
MEAN_ROUNDINGS = 16
VARIANCE_ROUNDINGS = 64
CROSS_ROUNDINGS = 2


def complaint_about_moments(result, got, dtype):
    sets = (
        result.flatten(2) if got.shape[1] == len(result) else result.movedim(0, 1).flatten(1)[None]
    )
    if sets.numel() == 0:
        return None
    mean = sets.mean(2, keepdim=True)
    mean += (sets - mean).mean(2, keepdim=True)  # so that a constant set is exact
    mean, variance = mean[..., 0], (sets - mean).square().mean(2)
    limits, deviation = torch.finfo(dtype), variance.sqrt()
    cross = deviation * mean.abs()
    slack = limits.eps * torch.stack(
        [
            MEAN_ROUNDINGS * (deviation + mean.abs()),
            VARIANCE_ROUNDINGS * variance + CROSS_ROUNDINGS * cross,
        ]
    )
    expected = torch.stack([mean, variance])
    right = (got - expected).abs() <= (slack + limits.tiny) * (variance > 0)
    right |= variance * sets.shape[2] > limits.max / 64  # the squared deviations overflow
    right = torch.where(sets.isfinite().all(2), right, ~got.isfinite())
    return None if right.all() else f"the moments have {locate(~right, got, expected)}"
