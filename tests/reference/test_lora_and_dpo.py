"""LoRA against PEFT, and DPO against its formula in PyTorch."""

import copy
import json
from pathlib import Path

import peft
import pytest
import torch
import torch_llama as reference
from families import make_family
from llama_shapes import RAGGED
from safetensors.numpy import load_file

from weft import Batch, Engine

DATA = ["data.path=data.jsonl", "data.seq_len=150"]

# A family, and PEFT's options. Phi-3 and GPT-2 store several projections as one.
ADAPTERS = {
    "all": ("qwen2", {"target_modules": "all-linear"}),
    "some": ("mistral", {"target_modules": ["v_proj", "down_proj"], "layers_to_transform": [1]}),
    "tied_head": ("qwen3", {"target_modules": ["q_proj", "lm_head"], "use_rslora": True}),
    "head": ("mistral", {"target_modules": ["lm_head"]}),
    "embeddings": (
        "mistral",
        {"target_modules": ["o_proj"], "modules_to_save": ["embed_tokens", "lm_head"]},
    ),
    "fused": ("phi3", {"target_modules": "all-linear"}),
    "transposed": ("gpt2", {"target_modules": "all-linear", "fan_in_fan_out": True}),
}
pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning"),  # PEFT's, about tied heads
    pytest.mark.transformers4_slow,
]


@pytest.fixture
def rows(weft):
    reference.write_documents("data.jsonl", RAGGED)
    return reference.read_rows(weft, "model.preset=micro", *DATA)


def weft_name(name):
    name = name.removeprefix("base_model.model.")
    return name.replace(".modules_to_save.default", "").replace(".default", "")


def load_adapter(folder):
    return peft.PeftModel.from_pretrained(reference.load_llama("model"), folder)


@pytest.mark.parametrize("case", ADAPTERS)
def test_pefts_adapter_gives_pefts_gradients_and_exports_both_ways(rows, case):
    family, options = ADAPTERS[case]
    torch.manual_seed(0)
    config = peft.LoraConfig(r=3, lora_alpha=5, init_lora_weights=False, **options)
    model = peft.get_peft_model(make_family("model", family), config).eval()
    model.save_pretrained("theirs")
    trained = {
        weft_name(n): weight for n, weight in model.named_parameters() if weight.requires_grad
    }
    loss = -reference.target_logprobs(model, rows).mean()
    gradients = torch.autograd.grad(loss, list(trained.values()))
    expected = {name: gradient.numpy() for name, gradient in zip(trained, gradients, strict=True)}

    batch = Batch(**{key: [row[key] for row in rows] for key in rows[0]})
    with Engine({"model.path": "theirs"}) as engine:
        assert engine.model.trained_parameters == sum(value.size for value in expected.values())
        engine.compile(*batch.shape)
        engine.fwd_bwd(batch)
        actual = {name: engine.read_gradient(name) for name in expected}
        reference.assert_same_tensors(actual, expected, tolerance=2e-5)
        engine.update(0.01)
        engine.eval_step(batch)
        live = engine.eval_finish()
        scores = engine.score(batch)
        engine.export("merged")
        engine.export_adapter("ours")
    assert live["loss"] < loss.item() - 0.01
    for exported in (reference.load_llama("merged"), load_adapter("ours")):
        reference.assert_same_evaluation(reference.evaluate(exported, rows), live)
        theirs = reference.target_logprobs(exported, rows).detach().numpy()
        assert scores.logprobs[batch.targets != -100] == pytest.approx(theirs, abs=2e-5)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama_biases", []),
        ("gpt2", []),
        ("qwen3", ["model.lora.targets=[k_proj,lm_head]"]),
        ("qwen3", ["model.lora.train_embeddings=true"]),
    ],
)
def test_a_runs_adapter_loads_in_peft(weft, rows, family, settings):
    start = reference.evaluate(make_family("model", family), rows)
    run = ["model.lora.rank=4", "run.dir=run", "train.steps=5", "optimizer.lr=0.01"]
    weft("train", "model.path=model", *DATA, *run, *settings)
    merged = reference.evaluate(reference.load_llama("run/model"), rows)
    assert merged["loss"] < start["loss"] - 0.05
    reference.assert_same_evaluation(reference.evaluate(load_adapter("run/adapter"), rows), merged)
    config = json.loads(Path("run/adapter/adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == str(Path("model").resolve())


def scores_of(model, rows):
    """The sum of each document's log-probabilities, as [pairs, 2]."""
    sums = []
    for ids, targets in reference.pieces(rows):
        logits = model(input_ids=ids[None], use_cache=False).logits[0]
        sums.append(-torch.nn.functional.cross_entropy(logits, targets, reduction="sum"))
    return torch.stack(sums).view(-1, 2)


def test_dpo_follows_its_formula(weft):
    """Under plain SGD, the distance that the weights move is the gradient itself."""
    beta, rate, steps, words = 0.3, 0.05, 4, ["red", "wool", "loom", "thread", "weaves"]
    pairs = [
        {
            "prompt": f"{i} {words[i % 5]}? ",
            "chosen": " ".join(words[: 1 + i % 4]),
            "rejected": "no",
        }
        for i in range(40)
    ]
    Path("pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    Path("text.txt").write_text(" ".join(words * 20))
    weft("train", "model.preset=micro", "data.path=text.txt", "train.steps=1", "run.dir=words")
    reference.make_llama("model", vocab_size=300)
    data = ["model.path=model", "tokenizer.path=words/model", "data.path=pairs.jsonl"]
    data += ["data.seq_len=64", "train.objective=dpo", "train.batch_size=3"]
    optimizer = ["optimizer.name=sgd", f"optimizer.lr={rate}", "optimizer.schedule=constant"]
    optimizer += ["optimizer.weight_decay=0", "optimizer.grad_clip=0", "train.micro_batch_size=2"]
    weft("train", *data, *optimizer, f"dpo.beta={beta}", f"train.steps={steps}", "run.dir=run")

    model = reference.load_llama("model")
    frozen, origin = copy.deepcopy(model), reference.weights_of(model)
    sgd = torch.optim.SGD(model.parameters(), rate)
    batches = reference.in_batches(reference.read_rows(weft, *data), 3)[:steps]
    for batch, logged in zip(batches, reference.read_metrics("run"), strict=True):
        rewards = beta * (scores_of(model, batch) - scores_of(frozen, batch).detach())
        loss = -torch.nn.functional.logsigmoid(rewards[:, 0] - rewards[:, 1]).mean()
        sgd.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), float("inf"))
        sgd.step()
        assert logged["loss"] == pytest.approx(loss.item(), abs=1e-5)
        assert logged["grad_norm"] == pytest.approx(norm.item(), rel=1e-4)
        assert logged["chosen_reward"] == pytest.approx(rewards[:, 0].mean().item(), abs=1e-4)
    trained = load_file("run/model/model.safetensors")
    reference.assert_same_tensors(trained, reference.weights_of(model), 1e-4, origin)
