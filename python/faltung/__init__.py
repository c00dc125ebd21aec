"""Convolution and normalisation in 1D to 3D, with gradients, on NVIDIA GPUs and CPUs."""

from ._C import VERSION as _VERSION
from ._C import UnsupportedError
from ._conv import InputNorm, bias_grad, conv, conv_input_grad, conv_transpose, conv_weight_grad
from ._devices import algorithms, devices, get_num_threads, info, set_num_threads
from ._matrix import gemm, gemv, ger
from ._norm import NormGrads, moments, norm, norm_grad
from ._plans import Candidate, Explanation, explain, prepare

__version__ = _VERSION

__all__ = [
    "Candidate",
    "Explanation",
    "InputNorm",
    "NormGrads",
    "UnsupportedError",
    "algorithms",
    "bias_grad",
    "conv",
    "conv_input_grad",
    "conv_transpose",
    "conv_weight_grad",
    "devices",
    "explain",
    "gemm",
    "gemv",
    "ger",
    "get_num_threads",
    "info",
    "moments",
    "norm",
    "norm_grad",
    "prepare",
    "set_num_threads",
]
