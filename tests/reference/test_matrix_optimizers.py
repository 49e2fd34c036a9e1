"""Shampoo against Meta's trajectories, SOAP against float64, and Muon against PyTorch's."""

import ctypes
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import optimizers as exact

import weft

NUMBERS = "lr beta1 beta2 eps weight_decay block_size precondition_start precondition_every"


@pytest.fixture(scope="module")
def trajectory():
    build = Path(os.environ["WEFT_BUILD"])
    subprocess.run(["cmake", "--build", build, "--target", "optimizer_probe"], check=True)
    probe = ctypes.CDLL(str(build / "lib" / "liboptimizer_probe.so")).probe_train

    def train(name, initial, gradients, numbers):
        values, weights = np.array(gradients, np.float32), np.array(initial, np.float32)
        numbers = np.array(numbers, float)
        assert not probe(
            name == "soap", values.ctypes, weights.ctypes, *values.shape, numbers.ctypes
        )
        return values

    return train


def test_shampoo_follows_metas_trajectories(shared, trajectory):
    recorded = json.loads((shared / "reference" / "shampoo.json").read_text())
    settings = recorded["settings"]
    assert (settings["graft_beta2"], settings["graft_eps"]) == (settings["beta2"], settings["eps"])
    numbers = [settings[name] for name in NUMBERS.split()]
    assert recorded["cases"]
    for case in recorded["cases"]:
        ours = trajectory("shampoo", case["initial"], case["gradients"], numbers)
        np.testing.assert_allclose(ours, case["weights_after_each_step"], rtol=0, atol=1e-5)


def test_soap_follows_float64(trajectory):
    """The gradients are random, so the factors' eigenvectors are well determined."""
    weights, *gradients = np.random.default_rng(0).normal(size=(31, 14, 12)).astype(np.float32)
    numbers = [0.01, exact.BETA1, exact.BETA2, exact.EPS, exact.DECAY, 8, 4, 3]
    soap = exact.Blocked(lambda: exact.Soap(4, 3), 8)
    for ours, gradient in zip(
        trajectory("soap", weights, gradients, numbers), gradients, strict=True
    ):
        weights = weights - 0.01 * (soap(gradient.astype(float)) + exact.DECAY * weights)
        np.testing.assert_allclose(ours, weights, rtol=0, atol=1e-5)


def test_muon_is_as_near_to_pytorchs_as_bf16_allows(monkeypatch):
    """PyTorch's own code, with and without its rounding to bf16, says how near that is."""
    settings = {"model.preset": "micro", "optimizer.name": "muon", "optimizer.lr": 0.01}
    settings |= {"optimizer.beta1": 0.95, "optimizer.grad_clip": 0, "run.threads": 1}
    with weft.Engine(settings) as engine:
        names = [name for name in engine.parameters if name.endswith("_proj.weight")]
        start = [engine.read_parameter(name) for name in names]
        gradients = []
        for step in range(4):
            engine.fwd_bwd(weft.Batch(np.random.default_rng(step).integers(0, 1024, (4, 128))))
            gradients.append([engine.read_gradient(name) for name in names])
            engine.update()
        ours = [engine.read_parameter(name) for name in names]

    def pytorchs():
        tensors = [torch.tensor(values) for values in start]
        muon = torch.optim.Muon(tensors, lr=0.01, adjust_lr_fn="match_rms_adamw")
        for step in gradients:
            for tensor, gradient in zip(tensors, step, strict=True):
                tensor.grad = torch.tensor(gradient)
            muon.step()
        return [tensor.numpy() for tensor in tensors]

    rounded = pytorchs()
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.double)
    for origin, own, in_bf16, in_fp64 in zip(start, ours, rounded, pytorchs(), strict=True):
        moved = np.linalg.norm(in_fp64 - origin)
        assert np.linalg.norm(own - in_fp64) < 1e-4 * moved
        assert np.linalg.norm(own - in_bf16) < 1.01 * np.linalg.norm(in_fp64 - in_bf16)
