"""How a whole run's peak memory grows, with tokenizing, loading and exporting included."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
from runs import MODEL, write_records

# A child's peak starts from its parent's size, so the parent is a bare Python.
MEASURE = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss * 1024)
sys.exit(status != 0)
"""
MB = 1e6
BF16 = "model.precision=bf16"
LORA = ("model.lora.rank=16", "model.recompute=1")


@pytest.fixture
def peak(weft):
    def measure(*arguments):
        command = [sys.executable, "-S", "-c", MEASURE, weft.binary, *arguments, "run.threads=2"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False)
        assert result.returncode == 0, result.stderr
        return int(result.stdout.splitlines()[-1])

    return measure


def write_model(**changes):
    Path("model.json").write_text(json.dumps(MODEL | {"num_hidden_layers": 1} | changes))


@pytest.mark.parametrize("precision", [pytest.param("fp32", marks=pytest.mark.slow), "bf16"])
def test_memory_is_linear_in_a_documents_length(peak, precision):
    write_model(num_attention_heads=1, num_key_value_heads=1, intermediate_size=1024)
    job = ("train", "model.config=model.json", "train.batch_size=1", "train.steps=1")
    job += (f"model.precision={precision}", "data.path=one.jsonl")
    peaks = []
    for length in (1000, 5500, 10000):
        write_records("one.jsonl", [{"input_ids": [7] * length}])
        peaks.append(peak(*job, f"data.seq_len={length}", f"run.dir={length}"))
    # With a square, the second difference would be up to 2.4 times the first.
    assert peaks[2] - peaks[1] == pytest.approx(peaks[1] - peaks[0], rel=0.25)
    assert peaks[1] - peaks[0] > 20 * MB


@pytest.mark.slow
def test_memory_is_nearly_flat_in_the_size_of_the_corpus(peak):
    """The steps read rows from all over the token cache, which grows by 36 MB."""
    write_model(vocab_size=10)
    rng = random.Random(0)
    write_records("block.jsonl", ({"input_ids": rng.choices(range(10), k=500)} for _ in range(800)))
    job = ("train", "model.config=model.json", "data.seq_len=64", "train.batch_size=64")
    peaks = []
    for copies in (5, 50):
        Path("all.jsonl").write_bytes(Path("block.jsonl").read_bytes() * copies)
        peaks.append(peak(*job, "train.steps=30", "data.path=all.jsonl", f"run.dir={copies}"))
    assert peaks[1] - peaks[0] < 12 * MB


def test_bf16_halves_weights_that_are_not_trained(weft, peak):
    write_model(hidden_size=256, intermediate_size=1024, num_hidden_layers=12)
    data = ("data.path=ids.jsonl", "data.seq_len=16", "train.batch_size=1")
    start = ("model.config=model.json", "optimizer.name=sgd", "run.dir=base")
    weft("train", *data, *start, "train.steps=1")
    half = Path("base/model/model.safetensors").stat().st_size / 2
    tune = ("train", "model.path=base", *data, *LORA, "train.steps=1")
    saved = peak(*tune, "run.dir=fp32") - peak(*tune, BF16, "run.dir=bf16")
    assert saved == pytest.approx(half, rel=0.25)
    plans = [
        json.loads(weft("plan", "model.path=base", *LORA, "plan.format=json", *more).stdout)
        for more in ((), (BF16,))
    ]
    assert plans[0]["memory"]["weights"] - plans[1]["memory"]["weights"] == pytest.approx(
        half, 0.01
    )
    write_records("ids.jsonl", [{"input_ids": [1, 2, 3]}])
    score = ("eval", "model.path=base", *data)
    assert peak(*score) - peak(*score, BF16) == pytest.approx(half, rel=0.25)


@pytest.mark.slow
def test_a_lora_fine_tune_of_smol_peaks_under_700_mb(weft, peak):
    """From a file in fp32, which is the worse case: the export reads it again."""
    start = ("model.preset=smol", "data.path=synthetic", "data.seq_len=2", "train.batch_size=1")
    weft("train", *start, *LORA, "train.steps=1", "run.dir=base")
    data = ("data.path=synthetic", "data.seq_len=512", "train.batch_size=2", "train.steps=1")
    assert peak("train", "model.path=base", *data, *LORA, BF16, "run.dir=run") < 700 * MB
