"""The plan interface of faltung.h, through the functions that the extension module exports."""

import ctypes
import functools
import warnings
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p, pointer

import torch

import faltung
import faltung._C
from faltung._devices import library_path

from .. import simulator
from . import input_norm
from .case import ACTIVATIONS, RESULT, TYPES

INVALID_VALUE, INVALID_TYPE, UNSUPPORTED, OUT_OF_MEMORY, UNAVAILABLE = range(1, 6)
PADDINGS = (None, "valid", "full", "half", "same", "causal")
PADDING_MODES = ("zeros", "reflect", "replicate", "circular", "symmetric")
PRECISIONS = ("default", "tf32", "strict")
FIELDS = {"x": "input", "w": "weight", "bias": "bias", "y": "output"}
IN_OPTIONS = ("addend", "scale", "activation_weight", "moments")


def _fields(*groups):
    return [(name, kind) for kind, names in groups for name in names.split()]


class Tensor(ctypes.Structure):
    _fields_ = _fields((c_void_p, "data"), (c_int, "type rank"), (c_int64 * 8, "shape strides"))


class ContextOptions(ctypes.Structure):
    _fields_ = _fields(
        (c_size_t, "size"),
        (c_void_p, "allocator parallel_for thread_count threads_user"),
        (c_char_p, "library_path"),
    )


class Conv(ctypes.Structure):
    _fields_ = _fields(
        (c_size_t, "size"),
        (c_int64 * 3, "stride dilation before after output_padding"),
        (c_int64, "groups"),
        (c_int, "padding padding_mode transposed flip"),
        (c_int64 * 3, "upsample"),
        (c_double, "padding_value"),
        (c_int, "skip_zero_taps reserved"),
    )


class InputNorm(ctypes.Structure):
    _fields_ = _fields(
        (c_size_t, "size"),
        (POINTER(Tensor), "moments weight bias"),
        (c_int64, "groups"),
        (c_double, "epsilon negative_slope"),
        (c_int, "activation"),
    )


class Options(ctypes.Structure):
    _fields_ = _fields(
        (c_size_t, "size"),
        (c_double, "alpha beta"),
        (POINTER(Tensor), "addend"),
        (c_double, "negative_slope"),
        (c_int, "activation precision"),
        (c_char_p, "algorithm"),
        (c_size_t, "workspace_limit"),
        (c_void_p, "stream allocator"),
        (c_int, "tune fast_transforms deterministic prefetch trusted_pointers"),
        (POINTER(Tensor), "scale activation_weight moments"),
        (POINTER(InputNorm), "input_norm"),
    )


class Norm(ctypes.Structure):
    _fields_ = _fields(
        (c_size_t, "size"),
        (c_int, "kind frozen"),
        (c_int64, "groups"),
        (c_double, "epsilon momentum"),
        (POINTER(Tensor), "statistics running_mean running_variance"),
        (c_void_p, "batch_count"),
    )


class NormGrads(ctypes.Structure):
    _fields_ = _fields(
        (c_size_t, "size"), (POINTER(Tensor), "input addend weight bias activation_weight")
    )


class Request(ctypes.Structure):
    _fields_ = _fields(
        (c_size_t, "size"),
        (c_int, "compute"),
        (POINTER(Conv), "conv"),
        (POINTER(Tensor), "input weight bias output"),
        (POINTER(Options), "options"),
        (c_size_t, "alignment"),
        (POINTER(Norm), "norm"),
        (POINTER(NormGrads), "grads"),
    )


class Buffers(ctypes.Structure):
    _fields_ = _fields(
        (c_size_t, "size"),
        (c_void_p, "input weight bias output addend packed_weight workspace"),
        (c_size_t, "workspace_bytes"),
        (c_void_p, "scale activation_weight moments statistics running_mean running_variance"),
        (c_void_p, "input_grad addend_grad weight_grad bias_grad activation_weight_grad"),
        (c_void_p, "input_moments input_weight input_bias batch_count"),
    )


class Candidate(ctypes.Structure):
    _fields_ = _fields(
        (c_char_p, "algorithm declined config"),
        (c_double, "estimate"),
        (c_size_t, "workspace"),
        (ctypes.c_bool, "chosen"),
    )


Visit = ctypes.CFUNCTYPE(None, c_void_p, POINTER(Candidate))

library = ctypes.CDLL(faltung._C.__file__)
library.fal_last_error.restype = c_char_p
library.fal_context_algorithm.restype = c_char_p
library.fal_plan_algorithm.restype = c_char_p
library.fal_plan_workspace.restype = c_size_t
library.fal_plan_packed_size.restype = c_size_t
library.fal_plan_destroy.restype = None


class StatusError(Exception):
    def __init__(self, status, message):
        super().__init__(f"status {status}: {message}")
        self.status = status


def check(status):
    if status == UNSUPPORTED:
        raise faltung.UnsupportedError(library.fal_last_error().decode())
    if status:
        raise StatusError(status, library.fal_last_error().decode())


@functools.cache
def context(device):
    if device == "sim":
        simulator.start()
        # Autograd looks for GPUs once, and would warn of this driver.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.cuda.is_available()
        device = "cuda"
    handle = c_void_p()
    options = ContextOptions(ctypes.sizeof(ContextOptions), library_path=library_path().encode())
    check(library.fal_context_create(device.encode(), byref(options), byref(handle)))
    return handle


def algorithms(device):
    names = []
    while name := library.fal_context_algorithm(context(device), len(names)):
        names.append(name.decode())
    return names


def request(case, tensors, algorithm):
    """The fal_request of a case, whose `tensors` map each role to a `memory.Placed`."""
    described = {role: pointer(_tensor(case, role, placed)) for role, placed in tensors.items()}
    options = Options(
        size=ctypes.sizeof(Options),
        alpha=case.alpha,
        beta=case.beta,
        **{role: described.pop(role, None) for role in IN_OPTIONS},
        negative_slope=case.negative_slope,
        activation=ACTIVATIONS.index(case.activation),
        precision=PRECISIONS.index(case.precision),
        fast_transforms=case.fast_transforms,
        algorithm=algorithm.encode(),
        workspace_limit=-1 if case.workspace_limit is None else case.workspace_limit,
    )
    if case.input_norm:
        options.input_norm = pointer(_input_norm(case, described))
    pointers = [placed.pointer | 16 for placed in tensors.values()]
    return Request(
        size=ctypes.sizeof(Request),
        compute=list(RESULT).index(case.compute),
        conv=None if case.compute == "bias_grad" else pointer(_conv(case)),
        options=pointer(options),
        alignment=min(address & -address for address in pointers),
        **{FIELDS[role]: tensor for role, tensor in described.items()},
    )


def _input_norm(case, described):
    return InputNorm(
        ctypes.sizeof(InputNorm),
        *(described.pop(role, None) for role in input_norm.ROLES),
        groups=input_norm.groups_of(case) or 0,
        epsilon=input_norm.epsilon_of(case),
        negative_slope=input_norm.SLOPE,
        activation=ACTIVATIONS.index(case.input_activation),
    )


def _tensor(case, role, placed):
    start = int(case.lacks_batch(role))
    shape, strides = tuple(placed.view.shape[start:]), tuple(placed.strides[start:])
    return Tensor(placed.pointer, TYPES.index(case.type_of(role)) + 1, len(shape), shape, strides)


def _conv(case):
    named = isinstance(case.padding, str)
    return Conv(
        size=ctypes.sizeof(Conv),
        stride=case.per_axis("stride"),
        dilation=case.per_axis("dilation"),
        before=() if named else tuple(axis.before for axis in case.axes),
        after=() if named else tuple(axis.after for axis in case.axes),
        output_padding=case.per_axis("output_padding"),
        groups=case.groups,
        padding=PADDINGS.index(case.padding) if named else 0,
        padding_mode=PADDING_MODES.index(case.padding_mode),
        transposed=case.transposed,
        flip=case.flip,
        upsample=case.per_axis("upsample"),
        padding_value=float(case.padding_value),
        skip_zero_taps=case.skip_zero_taps,
    )


def buffers(tensors, workspace):
    return Buffers(
        size=ctypes.sizeof(Buffers),
        workspace=workspace.pointer,
        workspace_bytes=workspace.count,
        **{FIELDS.get(role, role): placed.pointer for role, placed in tensors.items()},
    )


def explain(device, request, only_chosen=False):
    """The (engine, config) pairs that would serve a request, best first."""
    found = []

    @Visit
    def visit(_, candidate):
        if not candidate[0].declined and (candidate[0].chosen or not only_chosen):
            found.append((candidate[0].algorithm.decode(), candidate[0].config.decode()))

    check(library.fal_explain(context(device), byref(request), visit, None))
    return found


def prepare(device, requests):
    """Compiles the kernels of many requests at once."""
    count = len(requests)
    plans = (c_void_p * count)()
    listed = (POINTER(Request) * count)(*map(pointer, requests))
    check(library.fal_plan_create_many(context(device), c_size_t(count), listed, plans))
    for plan in plans:
        library.fal_plan_destroy(c_void_p(plan))


class Plan:
    """A fal_plan for a `with` block. It works on the default stream, as PyTorch does here."""

    def __init__(self, device, request):
        self.handle = c_void_p()
        check(library.fal_plan_create(context(device), byref(request), byref(self.handle)))
        self.algorithm = library.fal_plan_algorithm(self.handle).decode()
        self.workspace = library.fal_plan_workspace(self.handle)
        self.packed_size = library.fal_plan_packed_size(self.handle)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        library.fal_plan_destroy(self.handle)

    def pack_weights(self, weight, packed):
        check(library.fal_plan_pack_weights(self.handle, c_void_p(weight), c_void_p(packed), None))

    def run(self, buffers):
        check(library.fal_plan_run(self.handle, byref(buffers), None))
