"""The dense 16-bit layers for which only oneDNN can use a matrix unit of this processor.

Widened to float32 they would take several times as long, so they are left to PyTorch.
"""

import math
import platform
from collections.abc import Sequence

import torch

from ._layer import FORWARD, INPUT_GRAD, Layer, Pass

# With fewer channels in a group, memory sets the time.
DENSE_CHANNELS = 16

# Of the engine bf16.
MAX_TAPS = 512


def _find_units() -> dict[torch.dtype, str]:
    if not torch.backends.mkldnn.is_available():
        return {}
    if platform.machine() == "aarch64":
        return {torch.bfloat16: "BFMMLA"} if torch.ops.mkldnn._is_mkldnn_bf16_supported() else {}
    units = {torch.bfloat16: "AMX"} if torch.cpu._is_amx_tile_supported() else {}
    return units | ({torch.float16: "AMX-FP16"} if torch.cpu._is_amx_fp16_supported() else {})


UNITS = _find_units()


def outdone(compute: Pass, dtype: torch.dtype, weight: Sequence[int], layer: Layer) -> str | None:
    """Why a pass on the CPU with a weight of this shape is left to PyTorch, or None."""
    unit = UNITS.get(dtype)
    if unit == "AMX":
        has_borders = compute is INPUT_GRAD and layer.padding_mode != "zeros"
        lacking = has_borders or math.prod(weight[2:]) > MAX_TAPS
    else:  # on Arm, oneDNN has its unit in the forward pass alone
        lacking = unit == "AMX-FP16" or (unit == "BFMMLA" and compute is FORWARD)
    if not lacking or len(weight) < 3 or not torch.backends.mkldnn.enabled:
        return None
    dense = weight[1] >= DENSE_CHANNELS and weight[0] >= DENSE_CHANNELS * layer.groups
    return f"oneDNN has {unit} for it" if dense else None
