"""Mixtures of experts compute what transformers does, and their losses what the docs say."""

import json
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import torch_llama as reference
import torch_moe
import transformers
from families import assert_same_greedy_tokens
from llama_shapes import RAGGED
from safetensors.torch import load_file, save_file
from torch_moe import MIXTURES, by_expert, make_mixture

from weft import Batch, CrossEntropy, Engine, LossOutput

DATA = ["data.path=data.jsonl", "data.seq_len=150"]
LOSSES_OFF = {"moe.balance_coef": 0}
BALANCE, Z = 0.7, 0.2  # large enough for a mistake in either to show in every gradient
LOSSES_ON = {"moe.balance_coef": BALANCE, "moe.z_coef": Z}
every_mixture = pytest.mark.parametrize("name", MIXTURES)


@pytest.fixture
def rows(weft):
    reference.write_documents("data.jsonl", RAGGED)
    return reference.read_rows(weft, "model.preset=micro", *DATA)


def batch_of(rows):
    return Batch(**{key: [row[key] for row in rows] for key in rows[0]})


def take_step(rows, settings, loss=None, part=None):
    """The gradients and the metrics of one step, in passes of `part` rows."""
    with Engine({"model.path": "model", **settings}) as engine:
        engine.compile(*batch_of(rows).shape)
        if loss:
            engine.set_loss(loss)
        for some in reference.in_batches(rows, part or len(rows)):
            engine.fwd_bwd(batch_of(some))
        gradients = {key: engine.read_gradient(key) for key in engine.parameters}
        engine.update(0)
        return gradients, engine.get_metrics(wait=True)[-1]


@every_mixture
@pytest.mark.parametrize("fused", [pytest.param(False, marks=pytest.mark.transformers4), True])
def test_loss_and_every_gradient_from_either_layout(rows, name, fused):
    model = make_mixture("model", name, fused)
    assert (
        any(key.endswith("gate_up_proj") for key in load_file("model/model.safetensors")) == fused
    )
    actual, metrics = take_step(rows, LOSSES_OFF)
    reference.assert_same_evaluation(metrics, reference.evaluate(model, rows))
    reference.assert_same_tensors(actual, by_expert(model, reference.gradients(model, rows)), 2e-5)


def per_token(seen):
    total, targets = seen.logprobs.sum(dtype=np.float64), seen.has_target.sum()
    return LossOutput(-total, targets, np.where(seen.has_target, -1, 0))


def per_sample(seen):
    shares = np.zeros(seen.batch.shape)
    for row, segments in enumerate(seen.batch.segment_ids):
        for segment in set(segments[seen.has_target[row]]):
            members = (segments == segment) & seen.has_target[row]
            shares[row, members] = 1 / members.sum()
    total = -(shares * seen.logprobs).sum()
    return LossOutput(total, shares.sum(), -shares, row_weights=shares.sum(axis=1))


@pytest.mark.parametrize(
    ("name", "per", "loss", "part", "settings"),
    [
        ("mixtral", "token", None, None, {}),
        ("qwen3_moe", "token", None, 1, {"model.compile": False}),
        ("qwen3_mixed", "token", None, 2, {"model.recompute": 1}),
        ("mixtral", "sample", CrossEntropy(per="sample"), 2, {"model.recompute": 0.5}),
        ("qwen3_moe", "token", per_token, 2, {"model.recompute": 1}),
        ("mixtral", "sample", per_sample, 2, {}),
    ],
)
def test_the_routers_losses_follow_their_formulas(rows, name, per, loss, part, settings):
    model = make_mixture("model", name)
    expected = torch_moe.losses(model, rows, per)
    actual, metrics = take_step(rows, LOSSES_ON | settings, loss, part)
    for key, value in expected.items():
        assert metrics[key] == pytest.approx(value.item(), rel=1e-5), key
    total = expected["loss"] + BALANCE * expected["balance_loss"] + Z * expected["z_loss"]
    reference.assert_same_tensors(actual, torch_moe.gradients(model, total), 2e-5)


def test_on_one_row_of_one_layer_the_balance_loss_is_transformers_own():
    model = make_mixture("model", "mixtral", num_hidden_layers=1, router_aux_loss_coef=0.5)
    ids = torch.arange(40)[None]
    output = model(input_ids=ids, labels=ids, output_router_logits=True)
    actual, metrics = take_step([{"input_ids": ids[0].tolist()}], {})
    assert metrics["balance_loss"] == pytest.approx(output.aux_loss.item(), rel=1e-5)
    reference.assert_same_tensors(actual, torch_moe.gradients(model, output.loss), 2e-5)


@every_mixture
def test_greedy_tokens(name):
    assert_same_greedy_tokens(make_mixture("model", name))


@pytest.mark.parametrize("name", ["mixtral", "qwen3_mixed"])
def test_a_fused_folder_is_exported_for_both_transformers(rows, transformers4, name):
    model = make_mixture("model", name, fused=True)
    with Engine({"model.path": "model"}) as engine:
        engine.export("export")
    exported = {key: value.numpy() for key, value in load_file("export/model.safetensors").items()}
    reference.assert_same_tensors(exported, by_expert(model, reference.weights_of(model)), 0)
    expected = reference.evaluate(model, rows)
    reference.assert_same_evaluation(transformers4("export", rows), expected)
    reference.assert_same_evaluation(
        reference.evaluate(reference.load_llama("export"), rows), expected
    )


def test_the_preset_is_exported_for_both_transformers(weft, rows, read_export):
    weft("train", "model.preset=micro-moe", *DATA, "train.steps=2", "run.dir=run")
    expected = reference.read_evaluation(weft, "model.path=run", *DATA)
    reference.assert_same_evaluation(read_export("run/model", rows), expected)


@pytest.mark.parametrize("model_type", ["mixtral", "qwen3_moe"])
def test_each_family_has_its_own_defaults(weft, rows, model_type):
    sizes = {key: reference.SMALL[key] for key in ("vocab_size", "num_hidden_layers")}
    sizes |= {"hidden_size": 32, "num_attention_heads": 8, "intermediate_size": 12}
    sizes |= {"moe_intermediate_size": 4} if model_type == "qwen3_moe" else {}
    config = transformers.AutoConfig.for_model(model_type, **sizes)
    torch_moe.randomise(transformers.AutoModelForCausalLM.from_config(config)).save_pretrained(
        "model"
    )
    Path("model/config.json").write_text(json.dumps({"model_type": model_type, **sizes}))
    actual = reference.read_evaluation(weft, "model.path=model", *DATA)
    reference.assert_same_evaluation(
        actual, reference.evaluate(reference.load_llama("model"), rows)
    )


EXPERTS = "model.layers.1.mlp.experts"


@pytest.mark.parametrize(
    ("fused", "old", "new", "words"),
    [
        (
            False,
            "4.up_proj.weight",
            "4.upper.weight",
            ["4.upper.weight", "4.up_proj.weight is missing"],
        ),
        (False, "5.up_proj.weight", "6.up_proj.weight", ["6.up_proj.weight", "does not explain"]),
        (True, "gate_up_proj", "gate_and_up", ["gate_and_up", "0.gate_proj.weight is missing"]),
    ],
)
def test_a_renamed_tensor_is_named(weft, rows, fused, old, new, words):
    make_mixture("model", "qwen3_moe", fused)
    tensors = load_file("model/model.safetensors")
    tensors[f"{EXPERTS}.{new}"] = tensors.pop(f"{EXPERTS}.{old}")
    save_file(tensors, "model/model.safetensors")
    message = weft("eval", "model.path=model", *DATA, check=False).stderr
    assert all(word in message for word in words), message


def test_a_fused_tensor_is_checked(weft, rows):
    make_mixture("model", "qwen3_moe", fused=True)
    tensors = load_file("model/model.safetensors")
    turned = tensors[f"{EXPERTS}.gate_up_proj"].transpose(1, 2).contiguous()
    for change, words in [
        (
            {f"{EXPERTS}.gate_up_proj": turned},
            "is [6, 48, 40], but config.json makes it [6, 40, 48]",
        ),
        ({f"{EXPERTS}.2.down_proj.weight": torch.zeros(48, 20)}, "names for the same tensor"),
    ]:
        save_file(tensors | change, "model/model.safetensors")
        assert words in weft("eval", "model.path=model", *DATA, check=False).stderr


def merge_pairs(model, pairs, scale):
    """The model's fused parameters with Weft's LoRA pairs added, as a function of those."""
    merged = {}
    for key, weight in model.named_parameters():
        parts = by_expert(model, {key: weight.detach()})
        for name in parts:
            a, b = (name.removesuffix("weight") + f"lora_{half}.weight" for half in "AB")
            if a in pairs:
                parts[name] = parts[name] + scale * pairs[b] @ pairs[a]
        merged[key] = torch.cat(list(parts.values())).view_as(weight)
    return merged


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "targets"),
    [
        ("mixtral", "all-linear"),
        pytest.param("qwen3_moe", "all-linear", marks=pytest.mark.slow),
        ("qwen3_mixed", "gate,down_proj"),
    ],
)
def test_lora_has_a_pair_for_each_expert(weft, rows, name, targets):
    model = make_mixture("model", name)
    settings = {"model.lora.rank": 3, "model.lora.alpha": 5, "model.lora.targets": targets}
    generator = torch.Generator().manual_seed(0)
    with Engine({"model.path": "model", **settings, **LOSSES_OFF}) as engine:
        shapes = {key: shape for key, shape in engine.parameters.items() if ".lora_" in key}
        pairs = {
            key: 0.1 * torch.randn(shape, generator=generator) for key, shape in shapes.items()
        }
        for key, values in pairs.items():
            engine.write_parameter(key, values.numpy())
            values.requires_grad_()
        engine.compile(*batch_of(rows).shape)
        engine.fwd_bwd(batch_of(rows))
        actual = {key: engine.read_gradient(key) for key in pairs}
        engine.export("merged")
        engine.export_adapter("adapter")
    assert any(".experts.3." in key for key in pairs)
    assert any(".gate.lora_A" in key for key in pairs) == (targets != "all-linear")

    merged = merge_pairs(model, pairs, 5 / 3)
    logprobs = reference.target_logprobs(
        lambda **inputs: torch.func.functional_call(model, merged, (), inputs), rows
    )
    gradients = torch.autograd.grad(-logprobs.mean(), list(pairs.values()))
    expected = {key: value.numpy() for key, value in zip(pairs, gradients, strict=True)}
    reference.assert_same_tensors(actual, expected, 2e-5)

    live = {"loss": -logprobs.mean().item(), "tokens": len(logprobs)}
    reference.assert_same_evaluation(reference.evaluate(reference.load_llama("merged"), rows), live)
    reference.assert_same_evaluation(
        reference.read_evaluation(weft, "model.path=adapter", *DATA), live
    )
    adapted = peft.PeftModel.from_pretrained(reference.load_llama("model"), "adapter")
    reference.assert_same_evaluation(reference.evaluate(adapted, rows), live)


@pytest.mark.parametrize("name", ["Qwen3-30B-A3B", "Mixtral-8x7B-v0.1"])
def test_published_configs_have_their_parameter_counts(weft, shared, name):
    folder = shared / "data/configs" / name
    with torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(folder)
        expected = transformers.AutoModelForCausalLM.from_config(config).num_parameters()
    result = weft("plan", f"model.config={folder}", "plan.memory_gib=1000")
    assert f" {expected:,} parameters" in result.stdout
    assert "does not use" not in result.stderr
