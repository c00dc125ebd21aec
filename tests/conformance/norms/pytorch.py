"""A case as PyTorch's own functions compute it."""

import torch
from torch.nn import functional

from .reference import SNAKE_EPSILON


def results(case, tensors):
    """From tensors of one type. The running statistics are copied, and x gives all others."""
    tensors = {role: tensor.clone() for role, tensor in tensors.items()}
    if case.compute == "norm_forward":
        return tensors | {"y": _forward(case, tensors)}
    roles = [role.removesuffix("_grad").replace("input", "x") for role in case.results]
    leaves = [tensors[role].requires_grad_() for role in roles]
    grads = torch.autograd.grad(_forward(case, tensors), leaves, tensors["y"])
    return dict(zip(case.results, grads, strict=True))


def _forward(case, tensors):
    z = _norm(case, tensors)
    if "addend" in tensors:
        z = z + tensors["addend"]
    if case.activation == "prelu":
        return functional.prelu(z, tensors["activation_weight"])
    if case.activation == "snake":
        a = _per_channel(tensors["activation_weight"], z)
        return z + torch.sin(a * z) ** 2 / (a + SNAKE_EPSILON)
    if case.activation == "leaky_relu":
        return functional.leaky_relu(z, case.negative_slope)
    if case.activation == "gelu_tanh":
        return functional.gelu(z, approximate="tanh")
    return getattr(functional, case.activation)(z) if case.activation else z


def _norm(case, tensors):
    x, epsilon = tensors["x"], case.epsilon
    weight = tensors.get("weight", x.new_ones(case.channels))
    bias = tensors.get("bias", x.new_zeros(case.channels))
    if case.kind == "batch":
        running = tensors.get("running_mean"), tensors.get("running_variance")
        training = not case.frozen
        return functional.batch_norm(x, *running, weight, bias, training, case.momentum, epsilon)
    if case.kind == "instance" and case.size:
        return functional.instance_norm(x, weight=weight, bias=bias, eps=epsilon)
    if case.has_statistics:
        return functional.group_norm(x, case.group_count, weight, bias, epsilon)
    last = x.movedim(1, -1)
    if case.kind == "layer":
        return functional.layer_norm(last, [case.channels], weight, bias, epsilon).movedim(-1, 1)
    if case.kind == "rms":
        return (functional.rms_norm(last, [case.channels], weight, epsilon) + bias).movedim(-1, 1)
    if case.kind == "l2":
        x = functional.normalize(x, eps=epsilon)
    return x * _per_channel(weight, x) + _per_channel(bias, x)


def _per_channel(values, like):
    return values.reshape(-1, *[1] * (like.ndim - 2))
