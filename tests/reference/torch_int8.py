"""docs/precision.md's int8, simulated in PyTorch for the linears of a model's layers."""

import torch
from torch.overrides import TorchFunctionMode


def rounded(x):
    """Along the last dimension."""
    padded = torch.nn.functional.pad(x, (0, -x.shape[-1] % 128))
    pairs = padded.unflatten(-1, (-1, 32, 2, 2))  # blocks, words, halves, bytes
    largest_pair = pairs.abs().sum(-1).amax((-2, -1))
    largest_norm = pairs.square().sum((-3, -1)).sqrt().amax(-1)
    scales = torch.maximum(largest_pair / 127, largest_norm / 176).clamp(min=1e-30)
    scales = scales[..., None, None, None]
    return ((pairs / scales).round() * scales).flatten(-4)[..., : x.shape[-1]]


def multiply(a, b):
    return rounded(a) @ rounded(b.T).T


class Linear(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x, weight)
        return multiply(x, weight.T)

    @staticmethod
    def backward(context, d_out):
        x, weight = context.saved_tensors
        return multiply(d_out, weight), multiply(d_out.T, x)


class InInt8(TorchFunctionMode):
    def __init__(self, model):
        super().__init__()
        self.storages = {
            weight.untyped_storage().data_ptr()
            for name, weight in model.named_parameters()
            if ("layers." in name or ".h." in name) and "lora_" not in name and ".gate." not in name
        }

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.nn.functional.linear:
            x, weight, bias = (*args, None)[:3]
        elif function is torch.addmm:  # GPT-2's
            bias, x, weight = args[0], args[1], args[2].T
        else:
            return function(*args, **kwargs or {})
        if weight.untyped_storage().data_ptr() not in self.storages:
            return function(*args, **kwargs or {})
        out = Linear.apply(x.flatten(0, -2), weight).unflatten(0, x.shape[:-1])
        return out if bias is None else out + bias
