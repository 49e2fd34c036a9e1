"""The commands that read a model or data: eval, generate, data and tokenize."""

import json
import math
import struct
import subprocess
from pathlib import Path

import pytest
from runs import (
    MODEL,
    ON_IDS,
    ON_TEXT,
    SMALL,
    assert_refused,
    column,
    json_lines,
    snapshot,
    weights_file,
    write_records,
)

VERSE = "Über den Webstuhl: 织布机 🧵 fin"


def documents(rows):
    """Each segment's inputs and targets."""
    found = {}
    for index, row in enumerate(rows):
        for token, target, segment in zip(*row.values(), strict=True):
            if segment:
                found.setdefault((index, segment), []).append((token, target))
            else:
                assert target == -100
    return list(found.values())


def test_data_prints_rows_and_statistics(weft):
    write_records("two.jsonl", [{"input_ids": [5, 6, 70000]}, {"input_ids": [8, 9]}])
    result = weft("data", "data.path=two.jsonl", "data.seq_len=6", "data.shuffle=false")
    (row,) = json_lines(result.stdout)
    assert row["input_ids"][:5] == [5, 6, 70000, 8, 9]
    assert row["targets"] == [6, 70000, -100, 9, -100, -100]
    assert row["segment_ids"] == [1, 1, 1, 2, 2, 0]
    assert "3 targets" in result.stderr
    assert "fill rate 83.3%" in result.stderr


def test_data_and_tokenize_see_what_train_saw(weft):
    weft("train", *ON_TEXT, "data.shuffle=false", "train.steps=1", "run.dir=run")
    before = snapshot("run")
    rows = weft("data", "run/config.yaml").stdout
    assert rows == weft("data", *ON_TEXT, "data.shuffle=false").stdout
    (ids,) = json_lines(weft("tokenize", "run/config.yaml").stdout)
    for source in ["model.path=run", "tokenizer.path=run/tokenizer/tokenizer.json"]:
        assert json_lines(weft("tokenize", source, "data.path=text.txt").stdout) == [ids]
    inputs = [token for document in documents(json_lines(rows)) for token, _ in document]
    assert inputs[:-1] == ids
    assert snapshot("run") == before


def test_tokenize_prints_a_line_for_each_record(weft):
    write_records("a.jsonl", [{"body": "ab"}, {"body": "ab ab"}, {"body": "ab"}])
    lines = json_lines(weft("tokenize", "data.path=a.jsonl", "data.columns.text=body").stdout)
    assert len(lines) == 3
    assert lines[0] == lines[2] == lines[1][: len(lines[0])] != lines[1]


def test_eval_is_the_loss_that_training_would_see(weft):
    weft("train", *ON_IDS, "train.steps=20", "run.dir=base")
    args = [*ON_IDS[1:], "model.path=base"]
    weft("train", *args, "train.batch_size=64", "train.steps=1", "run.dir=next")
    before = snapshot("base")
    for change in ["train.batch_size=64", "train.batch_size=3", "train.micro_batch_size=1"]:
        (result,) = json_lines(weft("eval", *args, change).stdout)
        assert list(result) == ["loss", "tokens", "perplexity"]
        assert [result["tokens"]] == column("next", "tokens")
        assert result["loss"] == pytest.approx(column("next", "loss")[0], rel=1e-6)
        assert result["perplexity"] == pytest.approx(math.exp(result["loss"]))
    assert snapshot("base") == before


def test_eval_says_when_the_weights_are_random(weft):
    assert "random weights" in weft("eval", *ON_IDS).stderr
    result = weft("eval", "run.dir=none", "data.path=ids.jsonl", check=False)
    assert_refused(result, 1, "none holds no model")


def test_eval_prints_valid_json_for_a_loss_that_is_not_finite(weft):
    weft("train", *ON_IDS, "train.steps=1", "run.dir=run")
    path = weights_file("run")
    final_norm = struct.pack("<f", 3e38) * MODEL["hidden_size"]
    path.write_bytes(path.read_bytes()[: -len(final_norm)] + final_norm)
    result = weft("eval", "run/config.yaml")
    assert json.loads(result.stdout, parse_constant=pytest.fail)["loss"] is None
    assert "not finite" in result.stderr


def generate(weft, *args):
    """Strictly decoded, so that half a character fails."""
    command = [weft.binary, "generate", "model.path=run", "run.threads=1", *args]
    return subprocess.run(command, capture_output=True, check=True).stdout.decode()


def test_an_overfitted_model_recites_and_stops(weft):
    # A tokenizer learned from other text leaves the verse's characters split into bytes.
    weft("train", *ON_TEXT, "train.steps=1", "run.dir=first")
    write_records("verse.jsonl", [{"text": VERSE}] * 4)
    args = ["data.path=verse.jsonl", "tokenizer.path=first/tokenizer", "data.packing=none"]
    args += ["data.seq_len=64", "train.steps=250", "optimizer.lr=0.01"]
    weft("train", *SMALL, *args, "run.dir=run")
    greedy = ["prompt=Über", "generate.temperature=0"]
    assert generate(weft, *greedy) == VERSE.removeprefix("Über") + "\n"
    cut = [generate(weft, *greedy, f"generate.max_tokens={n}") for n in range(1, 30)]
    assert any(text.endswith("\ufffd\n") for text in cut)
    assert all(VERSE.startswith("Über" + text.rstrip("\ufffd\n")) for text in cut)


def test_sampling_follows_the_seed_and_stays_within_the_tokenizer(weft):
    # Most of this model's vocabulary is beyond the tokenizer's.
    Path("model.json").write_text(json.dumps({**MODEL, "vocab_size": 5000}))
    weft("train", *ON_TEXT, "train.steps=1", "run.dir=run")
    assert generate(weft, "prompt=the") == generate(weft, "prompt=the")
    assert generate(weft, "prompt=the") != generate(weft, "prompt=the", "generate.seed=1")
    assert generate(weft, "prompt=") == generate(weft) != "\n"


def test_generate_needs_a_tokenizer(weft):
    weft("train", *ON_IDS, "train.steps=1", "run.dir=run")
    assert_refused(weft("generate", "model.path=run", check=False), 1, "tokenizer.path")
