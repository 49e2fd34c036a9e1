"""Very small runs, and reading what they leave behind."""

import json
import random
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

VOCABULARY = 300
MODEL = {
    "model_type": "llama",
    "vocab_size": VOCABULARY,
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "tie_word_embeddings": True,
}
SMALL = ("model.config=model.json", "data.seq_len=16", "train.batch_size=4", "run.threads=1")
ON_IDS = (*SMALL, "data.path=ids.jsonl")
ON_TEXT = (*SMALL, "data.path=text.txt")


def write_records(path, records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))


def write_inputs():
    """model.json, text.txt, and ragged documents in ids.jsonl."""
    rng = random.Random(0)
    Path("model.json").write_text(json.dumps(MODEL))
    words = ["the", "loom", "weaves", "a", "thread", "of", "red", "wool", "slowly", "and"]
    lines = (" ".join(rng.choices(words, k=rng.randint(3, 9))) for _ in range(150))
    Path("text.txt").write_text(".\n".join(lines))
    documents = ([rng.randrange(40) for _ in range(rng.randint(2, 15))] for _ in range(45))
    write_records("ids.jsonl", ({"input_ids": ids} for ids in documents))


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def metrics(folder):
    return json_lines(Path(folder, "metrics.jsonl").read_text())


def column(folder, name):
    return [line.get(name) for line in metrics(folder)]


def curve(folder):
    """The metrics that do not depend on the clock."""
    names = ("step", "loss", "grad_norm", "lr", "tokens", "eval_loss")
    return [[line.get(name) for name in names] for line in metrics(folder)]


def weights_file(folder):
    return Path(folder, "model/model.safetensors")


def weights(folder):
    """Every exported value, in one array."""
    data = weights_file(folder).read_bytes()
    return np.frombuffer(data, "<f4", offset=8 + int.from_bytes(data[:8], "little"))


def assert_same_run(folder, reference):
    assert curve(folder) == curve(reference)
    assert weights_file(folder).read_bytes() == weights_file(reference).read_bytes()


def checkpoints(folder):
    return sorted(Path(folder, "checkpoints").glob("step-*"))


def snapshot(folder):
    """Equal before and after only if nothing was written."""
    paths = [Path(folder), *Path(folder).rglob("*")]
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}


def assert_refused(result, status, *words):
    errors = [line for line in result.stderr.splitlines() if line.startswith("weft: error: ")]
    assert (result.returncode, len(errors), result.stdout) == (status, 1, ""), result.stderr
    for word in words:
        assert word in errors[0]


@contextmanager
def started(weft, *args, **options):
    options = {"stderr": subprocess.PIPE, "text": True, **options}
    with subprocess.Popen([weft.binary, *map(str, args)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, process):
    """Returns whether the process is still running."""
    deadline = time.monotonic() + 300
    while not condition() and process.poll() is None:
        assert time.monotonic() < deadline
        time.sleep(0.0005)
    return process.poll() is None


def wait_for_step(folder, step, process):
    path = Path(folder, "metrics.jsonl")
    running = wait_until(lambda: path.exists() and path.read_text().count("\n") >= step, process)
    assert running, process.stderr.read()
