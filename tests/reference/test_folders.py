"""Folders as transformers writes them are read correctly, and exports go back the same way."""

import json
import math
from pathlib import Path

import pytest
import torch
import torch_llama as reference
from llama_shapes import ROPES, SHAPES
from safetensors.torch import load_file, save_file

DATA = ["data.path=data.jsonl", "data.seq_len=256"]
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
WEIGHTS = "model/model.safetensors"
UP = "model.layers.1.mlp.up_proj.weight"
pytestmark = pytest.mark.transformers4_slow


@pytest.fixture(autouse=True)
def rows():
    """Writes data.jsonl. Each document fits a row, so the reference needs nothing from Weft."""
    return [
        {"input_ids": ids, "targets": [*ids[1:], -100], "segment_ids": [1] * len(ids)}
        for ids in reference.write_documents("data.jsonl", [150, 2, 61, 30])
    ]


def edit_config(remove=(), **changes):
    path = Path("model/config.json")
    config = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: config[key] for key in config if key not in remove}))


def edit_weights(edit):
    tensors = {name: tensor.clone() for name, tensor in load_file(WEIGHTS).items()}
    edit(tensors)
    save_file(tensors, WEIGHTS, metadata={"format": "pt"})


def make_with_rope(rope, style):
    """Saves a model in model/, its config in one of the styles found on the hub, and returns it."""
    model = reference.random_llama(rope_parameters=dict(ROPES[rope]), head_dim=32)
    model.save_pretrained("model")
    if style == "5" and reference.IS_VERSION_4:
        edit_config(remove=["rope_theta", "rope_scaling"], rope_parameters=ROPES[rope])
    if style != "5":
        scaling = dict(ROPES[rope])
        theta = scaling.pop("rope_theta")
        if style == "early_4":
            scaling["type"] = scaling.pop("rope_type")
        edit_config(
            remove=["rope_parameters", "dtype"],
            rope_theta=theta,
            rope_scaling=None if rope == "default" else scaling,
            torch_dtype="float32",
        )
    return model


def assert_weft_reads(weft, model, rows):
    actual = reference.read_evaluation(weft, "model.path=model", *DATA)
    reference.assert_same_evaluation(actual, reference.evaluate(model, rows))
    assert actual["perplexity"] == pytest.approx(math.exp(actual["loss"]), rel=1e-5)


def assert_refused(weft, *words):
    result = weft("eval", "model.path=model", *DATA, check=False)
    assert result.returncode in (1, 2)
    assert result.stdout == ""
    assert any(word in result.stderr for word in words), result.stderr


def train_and_export(weft, *settings):
    weft("train", "run.dir=run", "model.path=model", "train.steps=2", *DATA, *settings)
    return reference.read_evaluation(weft, "model.path=run/model", *DATA)


@pytest.mark.parametrize("style", ["5", "4", "early_4"])
@pytest.mark.parametrize("rope", ROPES)
def test_rope_is_read(weft, rows, rope, style):
    assert_weft_reads(weft, make_with_rope(rope, style), rows)


@pytest.mark.parametrize("rope", ROPES)
def test_these_models_notice_a_wrong_rope(rows, rope):
    def loss(parameters):
        model = reference.random_llama(rope_parameters=parameters, head_dim=32)
        return reference.evaluate(model, rows)["loss"]

    theta = 10000.0 if rope == "default" else ROPES[rope]["rope_theta"]
    ignored = {"rope_type": "default", "rope_theta": theta}
    assert abs(loss(dict(ROPES[rope])) - loss(ignored)) > 1e-3


@pytest.mark.parametrize("style", ["5", "4"])
@pytest.mark.parametrize("rope", ROPES)
def test_rope_is_exported(weft, rows, read_export, rope, style):
    model = make_with_rope(rope, style)
    own = train_and_export(weft, "optimizer.lr=0")
    reference.assert_same_evaluation(own, reference.evaluate(model, rows))
    reference.assert_same_evaluation(read_export("run/model", rows), own)

    config = json.loads(Path("run/model/config.json").read_text())
    assert config["rope_parameters"] == ROPES[rope]
    assert config["rope_theta"] == ROPES[rope]["rope_theta"]


@pytest.mark.parametrize("shape", ["tied", "awkward"])
def test_shapes_are_exported(weft, rows, read_export, shape):
    reference.make_llama("model", **SHAPES[shape])
    own = train_and_export(weft, "optimizer.lr=1e-2")
    reference.assert_same_evaluation(read_export("run/model", rows), own)


def test_a_model_started_from_a_config_is_exported(weft, rows, read_export):
    reference.make_llama("model")
    weft("train", "run.dir=run", "model.config=model/config.json", "train.steps=5", *DATA)
    own = reference.read_evaluation(weft, "model.path=run", *DATA)
    reference.assert_same_evaluation(read_export("run/model", rows), own)


def test_keys_that_are_left_out_take_the_defaults_of_transformers(weft, rows):
    reference.make_llama("model", num_key_value_heads=4)
    optional = ["num_key_value_heads", "head_dim", "rope_parameters", "rms_norm_eps", "hidden_act"]
    edit_config(remove=[*optional, "tie_word_embeddings", "max_position_embeddings"])
    assert_weft_reads(weft, reference.load_llama("model"), rows)


@pytest.mark.parametrize("shard_size", ["1GB", "20KB"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_stored_types_and_shards_are_read(weft, rows, dtype, shard_size):
    reference.random_llama().to(DTYPES[dtype]).save_pretrained("model", max_shard_size=shard_size)
    assert Path("model/model.safetensors.index.json").exists() == (shard_size == "20KB")
    assert_weft_reads(weft, reference.load_llama("model"), rows)


@pytest.mark.parametrize(
    ("stored", "exported"), [("bf16", None), ("fp32", "bf16"), ("fp32", "fp16")]
)
def test_exported_types(weft, rows, read_export, stored, exported):
    model = reference.random_llama().to(DTYPES[stored])
    model.save_pretrained("model")
    choice = [f"model.export_dtype={exported}"] if exported else []
    own = train_and_export(weft, "optimizer.lr=0", *choice)

    dtype = DTYPES[exported or "fp32"]
    expected = {name: weight.detach().to(dtype) for name, weight in model.named_parameters()}
    torch.testing.assert_close(load_file("run/model/model.safetensors"), expected, rtol=0, atol=0)
    config = json.loads(Path("run/model/config.json").read_text())
    assert f"torch.{config['dtype']}" == f"torch.{config['torch_dtype']}" == str(dtype)
    answer = read_export("run/model", rows)
    assert answer["dtype"] == str(dtype)
    reference.assert_same_evaluation(answer, own)


@pytest.mark.parametrize(
    ("config", "word"),
    [
        ({"hidden_act": "gelu"}, "hidden_act"),
        (
            {"rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 4.0}},
            "dynamic",
        ),
    ],
)
def test_other_arithmetic_is_refused_by_name(weft, config, word):
    reference.make_llama("model", **config)
    assert_refused(weft, word)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("partial_rotary_factor", 0.5),
        ("quantization_config", {"quant_method": "gptq", "bits": 4}),
        ("model_type", "granite"),  # Llama's tensors, with scales of its own
    ],
)
def test_other_keys_are_refused_by_name(weft, key, value):
    reference.make_llama("model")
    edit_config(**{key: value})
    assert_refused(weft, key, "granite")


def store_the_tied_head(scale):
    reference.make_llama("model", tie_word_embeddings=True)
    model = reference.load_llama("model")
    head = model.lm_head.weight.detach() * scale
    edit_weights(lambda tensors: tensors.update({"lm_head.weight": head}))
    return model


def test_a_tied_head_that_is_stored_twice_is_one_parameter(weft, rows):
    assert_weft_reads(weft, store_the_tied_head(scale=1), rows)
    train_and_export(weft)
    assert "lm_head.weight" not in load_file("run/model/model.safetensors")


def test_a_tied_head_that_differs_is_reported(weft):
    store_the_tied_head(scale=1.001)
    assert_refused(weft, "lm_head.weight")


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda tensors: tensors.pop(UP), [UP]),
        (lambda tensors: tensors.pop("lm_head.weight"), ["lm_head.weight"]),
        (lambda tensors: tensors.update({"renamed": tensors.pop(UP)}), [UP, "renamed"]),
        (lambda tensors: tensors.update({"model.extra": torch.ones(3)}), ["model.extra"]),
        (lambda tensors: tensors.update({UP: tensors[UP].T.contiguous()}), [UP]),
        (lambda tensors: tensors.update({UP: tensors[UP].to(torch.int8)}), [UP]),
    ],
    ids=["missing", "missing_head", "renamed", "unexplained", "transposed", "integer"],
)
def test_a_wrong_tensor_is_named(weft, edit, words):
    reference.make_llama("model")
    edit_weights(edit)
    assert_refused(weft, *words)


def test_the_rotary_buffers_of_old_checkpoints_are_passed_over(weft, rows):
    model = reference.random_llama()
    model.save_pretrained("model")
    frequencies = model.model.rotary_emb.inv_freq
    for layer in range(model.config.num_hidden_layers):
        name = f"model.layers.{layer}.self_attn.rotary_emb.inv_freq"
        edit_weights(lambda tensors, name=name: tensors.update({name: frequencies}))
    assert_weft_reads(weft, model, rows)
