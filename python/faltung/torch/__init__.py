"""Faltung under PyTorch: for a whole model or process, as layers, and as functions."""

import torch as _torch

if _torch.__version__ < "2.10":
    raise ImportError(
        f"faltung.torch needs PyTorch 2.10 or later, but this is {_torch.__version__}"
    )

from . import _compile as _compile
from . import _operators as _operators
from ._compare import Comparison, LayerComparison, compare
from ._convert import convert, revert
from ._enable import disable, enable
from ._functional import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from ._fusion.functional import conv, conv_transpose
from ._layers import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from ._norm import operators as _norm_operators  # noqa: F401
from ._norm.functional import norm
from ._norm.layer import Norm
from ._prepare import prepare
from ._record import Call, Record, record

__all__ = [
    "Call",
    "Comparison",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "LayerComparison",
    "Norm",
    "Record",
    "compare",
    "conv",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "convert",
    "disable",
    "enable",
    "norm",
    "prepare",
    "record",
    "revert",
]
