"""Every family computes what transformers does, from its folders and back into them."""

import json
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import torch_llama as reference
import transformers
from families import (
    FAMILIES,
    GEMMA_ROPES,
    LONGROPE,
    YARN,
    assert_same_greedy_tokens,
    family_config,
    make_family,
    randomise,
)
from llama_shapes import RAGGED
from safetensors.torch import load_file, save_file

from weft import Batch, Engine

DATA = ["data.path=data.jsonl", "data.seq_len=150"]
pytestmark = pytest.mark.transformers4_slow
every_family = pytest.mark.parametrize("name", FAMILIES)


@pytest.fixture
def rows(weft):
    """Packed, with documents that are longer than any window here and cross tiles of keys."""
    reference.write_documents("data.jsonl", RAGGED)
    return reference.read_rows(weft, "model.preset=micro", *DATA)


def edit_config(remove=(), **changes):
    path = Path("model/config.json")
    config = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: config[key] for key in config if key not in remove}))


def assert_weft_reads(weft, model, rows):
    actual = reference.read_evaluation(weft, "model.path=model", *DATA)
    reference.assert_same_evaluation(actual, reference.evaluate(model, rows))


def export(folder="export", **settings):
    with Engine({"model.path": "model", **settings}) as engine:
        engine.export(folder)
    return Path(folder)


@every_family
@pytest.mark.transformers4
def test_loss_and_every_gradient(weft, rows, name):
    model = make_family("model", name)
    assert_weft_reads(weft, model, rows)
    batch = Batch(**{key: [row[key] for row in rows] for key in rows[0]})
    with Engine({"model.path": "model"}) as engine:
        engine.compile(*batch.shape)
        engine.fwd_bwd(batch)
        actual = {key: engine.read_gradient(key) for key in engine.parameters}
    reference.assert_same_tensors(actual, reference.gradients(model, rows), tolerance=2e-5)


@every_family
def test_greedy_tokens(name):
    assert_same_greedy_tokens(make_family("model", name))


@every_family
def test_exports_load_everywhere(weft, rows, transformers4, name):
    model = make_family("model", name)
    expected = reference.evaluate(model, rows)
    folder = export()
    saved, exported = (load_file(f"{path}/model.safetensors") for path in ("model", folder))
    torch.testing.assert_close(exported, saved, rtol=0, atol=0)
    for actual in (
        transformers4(folder, rows),
        reference.evaluate(reference.load_llama(folder), rows),
        reference.read_evaluation(weft, f"model.path={folder}", *DATA),
    ):
        reference.assert_same_evaluation(actual, expected)


@pytest.mark.parametrize("name", ["phi3", "gpt2"])
def test_fused_parameters_are_written_and_read_as_they_are_stored(name):
    weights = reference.weights_of(make_family("model", name))
    with Engine({"model.config": "model/config.json"}) as engine:
        for key, values in weights.items():
            engine.write_parameter(key, values)
        read = {key: engine.read_parameter(key) for key in engine.parameters}
        engine.export("export")
    reference.assert_same_tensors(read, weights, tolerance=0)
    exported = reference.weights_of(reference.load_llama("export"))
    reference.assert_same_tensors(exported, weights, tolerance=0)


OLDER_CONFIGS = {
    "qwen2": {"rope_theta": 10000.0, "rope_scaling": None},
    "qwen2_yarn": {
        "rope_theta": YARN["rope_theta"],
        "rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128},
        **{"sliding_window": 11, "max_window_layers": 0},
    },
    "gemma3": {
        "rope_theta": GEMMA_ROPES["full_attention"]["rope_theta"],
        "rope_local_base_freq": GEMMA_ROPES["sliding_attention"]["rope_theta"],
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        "sliding_window_pattern": 2,
    },
    "phi3_longrope": {
        "rope_theta": LONGROPE["rope_theta"],
        "partial_rotary_factor": LONGROPE["partial_rotary_factor"],
        "rope_scaling": {"type": "longrope"}
        | {key: LONGROPE[key] for key in ("short_factor", "long_factor")},
    },
}


@pytest.mark.parametrize("name", OLDER_CONFIGS)
def test_configs_of_transformers_4_are_read(weft, rows, name):
    model = make_family("model", name)
    edit_config(remove=["rope_parameters", "layer_types"], **OLDER_CONFIGS[name])
    assert_weft_reads(weft, model, rows)


SIZES = {*reference.SMALL, "n_embd", "n_layer", "n_head"} - {
    "max_position_embeddings",
    "tie_word_embeddings",
}


@pytest.mark.parametrize("name", ["mistral", "qwen2", "qwen3", "gemma3", "phi3", "gpt2"])
def test_each_family_has_its_own_defaults(weft, rows, name):
    sizes = {key: value for key, value in family_config(name).to_dict().items() if key in SIZES}
    if name == "gemma3":
        sizes |= {"num_hidden_layers": 7, "sliding_window": 11}  # the sixth sees everything
    if name == "phi3":
        sizes["pad_token_id"] = None
    model_type = FAMILIES[name][0]
    config = transformers.AutoConfig.for_model(model_type, **sizes)
    randomise(transformers.AutoModelForCausalLM.from_config(config)).save_pretrained("model")
    Path("model/config.json").write_text(json.dumps({"model_type": model_type, **sizes}))
    assert_weft_reads(weft, reference.load_llama("model"), rows)

    written = json.loads((export() / "config.json").read_text())
    known = config.to_dict()
    shared = written.keys() & known.keys() - {
        "architectures",
        "dtype",
        "rope_parameters",
        "n_inner",
    }
    assert {key: written[key] for key in shared if known[key] is not None} == {
        key: known[key] for key in shared if known[key] is not None
    }


@pytest.mark.parametrize("name", ["qwen2", "gemma3", "gpt2"])
def test_a_random_start_is_drawn_as_transformers_draws_it(name):
    config = family_config(name)
    config.save_pretrained("model")
    expected = reference.weights_of(transformers.AutoModelForCausalLM.from_config(config))
    with Engine({"model.config": "model"}) as engine:
        for key, weight in expected.items():
            actual = engine.read_parameter(key)
            if weight.ndim == 1:
                np.testing.assert_array_equal(actual, weight, err_msg=key)
            else:
                assert actual.std() == pytest.approx(weight.std(), rel=0.15), key


def test_a_token_outside_the_window_changes_nothing():
    make_family("model", "mistral", sliding_window=4, num_hidden_layers=1)
    ids = np.array([[first, *range(20, 31)] for first in (7, 8)])
    with Engine({"model.path": "model"}) as engine:
        engine.compile(*ids.shape)
        scored = engine.score(Batch(ids, targets=np.full_like(ids, 9))).logprobs
        prompts = [row[:length] for row in ids for length in range(1, 13)]
        samples = engine.generate(prompts, max_tokens=1, temperature=0)
        longer = engine.generate(list(ids[:, :5]), max_tokens=7, temperature=0, stop_ids=[0])
    generated = np.reshape([sample.logprobs[0] for sample in samples], ids.shape)
    for first, second in (scored, generated):
        assert (first == second).tolist() == [False] * 4 + [True] * 8
    np.testing.assert_array_equal(longer[0].logprobs, longer[1].logprobs)


def test_gpt2_as_it_was_published(weft, rows):
    """With no prefix, with its masks among the tensors, and with dropout left to the defaults."""
    model = make_family("model", "gpt2")
    tensors = load_file("model/model.safetensors")
    tensors = {key.removeprefix("transformer."): value.clone() for key, value in tensors.items()}
    tensors["h.0.attn.bias"] = torch.ones(1, 1, 160, 160, dtype=torch.uint8)
    tensors["h.1.attn.masked_bias"] = torch.tensor(-1e4)
    save_file(tensors, "model/model.safetensors")
    edit_config(remove=["attn_pdrop"], embd_pdrop=0.0)
    assert_weft_reads(weft, model, rows)
    messages = weft("train", "run.dir=run", "model.path=model", "train.steps=1", *DATA).stderr
    assert '"attn_pdrop", which is off' in messages
    assert '"resid_pdrop", which is off' in messages
    assert "embd_pdrop" not in messages
    assert "does not use" not in messages

    save_file(tensors | {"transformer.ln_f.bias": torch.ones(48)}, "model/model.safetensors")
    assert "the same tensor" in weft("eval", "model.path=model", *DATA, check=False).stderr


def test_the_language_model_of_a_gemma3_folder(weft, rows):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 1, "image_size": 28, "patch_size": 14}
    config = transformers.Gemma3Config(
        text_config=family_config("gemma3"), vision_config=vision, mm_tokens_per_image=4
    )
    model = randomise(transformers.Gemma3ForConditionalGeneration(config)).eval()
    model.save_pretrained("model")
    assert_weft_reads(weft, model, rows)
    assert "only its language model" in weft("eval", "model.path=model", *DATA).stderr
    exported = reference.load_llama(export())
    assert isinstance(exported, transformers.Gemma3ForCausalLM)
    assert_weft_reads(weft, exported, rows)


@pytest.mark.parametrize(
    ("name", "words"), [("gpt2", "embeddings for only 160"), ("phi3_longrope", "longrope")]
)
@pytest.mark.parametrize("command", ["train", "eval"])
def test_rows_beyond_the_positions_are_refused(weft, name, words, command):
    make_family("model", name)
    reference.write_documents("data.jsonl", [200])
    settings = [command, "model.path=model", "data.path=data.jsonl"]
    result = weft(*settings, "data.seq_len=161", check=False)
    assert result.returncode == 2
    assert words in result.stderr
    assert "data.seq_len" in result.stderr
    weft(*settings, "train.steps=1")


@pytest.mark.parametrize(
    ("generation", "expected"),
    [(None, [5, 7]), ({"eos_token_id": [9, 5], "top_k": 3}, [5, 9, 7]), ({"eos_token_id": 7}, 7)],
)
def test_an_export_stops_at_the_tokenizers_end_token(generation, expected):
    make_family("model", "gpt2")
    Path("model/generation_config.json").unlink()
    if generation:
        Path("model/generation_config.json").write_text(json.dumps(generation))
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {
        piece: index for index, piece in enumerate([*alphabet[:7], "<end>", *alphabet[7:]])
    }
    tokenizer = tokenizers.ByteLevelBPETokenizer(vocabulary, [])
    tokenizer.add_special_tokens(["<end>"])
    tokenizer.save("model/tokenizer.json")
    Path("model/tokenizer_config.json").write_text(json.dumps({"eos_token": "<end>"}))
    written = json.loads((export() / "generation_config.json").read_text())
    assert written["eos_token_id"] == expected
    assert written.get("top_k") == (generation or {}).get("top_k")


@pytest.mark.parametrize("name", ["Llama-3.1-8B", "Qwen3-0.6B"])
def test_published_configs_have_their_parameter_counts(weft, shared, name):
    folder = shared / "data/configs" / name
    with torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(folder)
        expected = transformers.AutoModelForCausalLM.from_config(config).num_parameters()
    assert f" {expected:,} parameters" in weft("plan", f"model.config={folder}").stdout
