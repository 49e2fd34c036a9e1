"""bf16 and int8 on the CPU: their gradients are as near to the exact ones as PyTorch's are when it
rounds in the same places."""

import contextlib
import copy

import numpy as np
import peft
import pytest
import torch
import torch_llama as reference
from families import make_family
from llama_shapes import RAGGED
from torch_int8 import InInt8
from torch_moe import by_expert, make_mixture

from weft import Batch, Engine

BF16 = {"model.precision": "bf16"}
in_either = pytest.mark.parametrize("precision", ["bf16", "int8"])


def slow(value):
    return pytest.param(value, marks=pytest.mark.slow)


@pytest.fixture
def rows(weft):
    reference.write_documents("data.jsonl", RAGGED)
    return reference.read_rows(
        weft, "model.preset=micro", "data.path=data.jsonl", "data.seq_len=150"
    )


def pytorchs(model, rows, precision):
    """The loss and the gradients."""
    model = copy.deepcopy(model)
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    for weight in model.parameters():  # not the buffers, which have the rotary frequencies
        weight.data = weight.data.to(torch.bfloat16 if precision == "bf16" else torch.float32)
    with InInt8(model) if precision == "int8" else contextlib.nullcontext():
        logits = [
            (model(input_ids=ids[None], use_cache=False).logits[0].float(), targets)
            for ids, targets in reference.pieces(rows)
        ]
    losses = [
        torch.nn.functional.cross_entropy(each, targets, reduction="none")[targets >= 0]
        for each, targets in logits
    ]
    loss = torch.cat(losses).mean()
    gradients = torch.autograd.grad(loss, list(trained.values()))
    names = (name.removeprefix("base_model.model.").replace(".default", "") for name in trained)
    return loss.item(), {n: g.float().numpy() for n, g in zip(names, gradients, strict=True)}


def assert_as_near_as_pytorch(model, rows, precision, settings, rename=lambda tensors: tensors):
    loss, exact = pytorchs(model, rows, "fp32")
    their_loss, theirs = pytorchs(model, rows, precision)
    exact, theirs = rename(exact), rename(theirs)
    if precision == "int8":  # the forward passes round the same values
        loss = their_loss
    batch = Batch(**{key: [row[key] for row in rows] for key in rows[0]})
    with Engine(settings | {"model.precision": precision}) as engine:
        engine.compile(*batch.shape)
        engine.fwd_bwd(batch)
        ours = {name: engine.read_gradient(name) for name in exact}
        engine.update(0)
        assert engine.get_metrics(wait=True)[-1]["loss"] == pytest.approx(loss, rel=1e-3)

    def error(tensors, names):
        return np.linalg.norm([np.linalg.norm(tensors[name] - exact[name]) for name in names])

    size = np.linalg.norm([np.linalg.norm(gradient) for gradient in exact.values()])
    assert 1e-4 * size < error(ours, exact) < 1.2 * error(theirs, exact)
    for name in exact:
        assert error(ours, [name]) < 2 * error(theirs, [name]), name


@in_either
@pytest.mark.parametrize(
    "family", ["qwen3", *(slow(name) for name in ("llama_biases", "gemma3", "gpt2"))]
)
def test_dense_gradients(rows, family, precision):
    assert_as_near_as_pytorch(
        make_family("model", family), rows, precision, {"model.path": "model"}
    )


@in_either
def test_the_experts_gradients(rows, precision):
    """Every expert is chosen, since a choice that rounding flips would outweigh all else."""
    model = make_mixture("model", "qwen3_moe", num_experts=3, num_experts_per_tok=3)
    model.set_experts_implementation("eager")  # the grouped one needs wider rows in bf16
    settings = {"model.path": "model", "moe.balance_coef": 0}
    assert_as_near_as_pytorch(
        model, rows, precision, settings, lambda tensors: by_expert(model, tensors)
    )


@in_either
@pytest.mark.parametrize("family", ["qwen2", slow("phi3")])
def test_an_adapters_gradients(rows, family, precision):
    torch.manual_seed(0)
    config = peft.LoraConfig(
        r=3, lora_alpha=5, init_lora_weights=False, target_modules="all-linear"
    )
    model = peft.get_peft_model(make_family("model", family), config).eval()
    model.save_pretrained("adapter")
    assert_as_near_as_pytorch(
        model, rows, precision, {"model.path": "adapter", "model.recompute": 1}
    )


def test_sampled_tokens_have_transformers_probabilities():
    model = make_family("model", "qwen3")
    prompt = np.random.default_rng(0).integers(6, model.config.vocab_size, size=75)
    with Engine({"model.path": "model"} | BF16) as engine:
        (sample,) = engine.generate([prompt], max_tokens=20, stop_ids=[0])
    with torch.no_grad():
        logits = model(input_ids=torch.tensor([[*prompt, *sample.ids[:-1]]])).logits
    expected = logits[0, len(prompt) - 1 :].log_softmax(-1)[range(len(sample.ids)), sample.ids]
    np.testing.assert_allclose(sample.logprobs, expected, rtol=0, atol=0.1)
