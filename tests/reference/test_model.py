"""The model's gradients, log-probabilities and greedy tokens are those of transformers."""

import numpy as np
import pytest
import torch
import torch_llama as reference
from llama_shapes import RAGGED, ROPES, SHAPES

from weft import NO_TARGET, Batch, Engine

MODELS = SHAPES | {f"rope_{name}": {"rope_parameters": rope} for name, rope in ROPES.items()}
pytestmark = pytest.mark.transformers4_slow


@pytest.fixture(params=MODELS)
def model(request):
    """Also saved in model/."""
    return reference.load_llama(reference.make_llama("model", **MODELS[request.param]))


@pytest.fixture
def engine(model):
    with Engine({"model.path": "model"}) as engine:
        yield engine


@pytest.fixture
def rows(weft, model):
    reference.write_documents("data.jsonl", RAGGED, model.config.vocab_size)
    return reference.read_rows(weft, "model.path=model", "data.path=data.jsonl", "data.seq_len=97")


def as_batch(rows):
    return Batch(**{key: [row[key] for row in rows] for key in rows[0]})


def test_every_gradient(model, engine, rows):
    batch = as_batch(rows)
    engine.compile(*batch.shape)
    engine.fwd_bwd(batch)
    actual = {name: engine.read_gradient(name) for name in engine.parameters}
    reference.assert_same_tensors(actual, reference.gradients(model, rows), tolerance=2e-5)


def test_every_log_probability(model, engine, rows):
    batch = as_batch(rows)
    engine.compile(*batch.shape)
    actual = engine.score(batch).logprobs[batch.targets != NO_TARGET]
    expected = reference.target_logprobs(model, rows).detach().numpy()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)


def test_greedy_tokens(model, engine):
    generator = np.random.default_rng(0)
    prompts = [generator.integers(model.config.vocab_size, size=size) for size in (1, 7, 60)]
    samples = engine.generate(prompts, max_tokens=24, temperature=0)
    for prompt, sample in zip(prompts, samples, strict=True):
        ids = torch.tensor(prompt)[None]
        expected = model.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=24, do_sample=False
        )
        assert sample.ids.tolist() == expected[0, len(prompt) :].tolist()
