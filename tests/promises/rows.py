"""The rows that data gives, in order, and its fingerprint. A stopped run keeps only a step and that
fingerprint, so it resumes rightly only while both stay as they were.

Cases may be added. One that a release has recorded must keep its data and its settings.
"""

import hashlib
import random
import tempfile
from pathlib import Path

from cli.runs import write_records

import weft

WORDS = ["the", "loom", "weaves", "a", "thread", "of", "red", "wool", "naïve", "\n"]


def make_records():
    draw = random.Random(0).random  # the one method whose values Python keeps

    def ids(least, most):
        return [int(264 * draw()) for _ in range(least + int((most - least) * draw()))]

    def text():
        return " ".join(WORDS[i % len(WORDS)] for i in ids(1, 9)) + "."

    def chat(role, content, *speakers):
        return [{role: speaker, content: text()} for speaker in speakers]

    def labelled(tokens):
        return {"input_ids": tokens, "labels": [i if i % 4 else weft.NO_TARGET for i in tokens]}

    def with_tools():
        call = {"name": "weigh", "arguments": {"kilos": 7.6, "tare": 2.0, "error": draw()}}
        answer = {"role": "assistant", "content": None, "tool_calls": [call]}
        result = {"role": "tool", "content": {"kilos": 5.6}}
        return {"messages": [answer, result, *chat("role", "content", "assistant")]}

    makers = {
        "varied": lambda: {"input_ids": ids(1, 300)},
        "sizeable": lambda: labelled(ids(25, 60)),  # for which best fit alone leaves gaps
        "overlong": lambda: labelled(ids(90, 160)),
        "texts": lambda: {"text": text()},
        "completions": lambda: {"prompt": text(), "completion": text(), "score": draw()},
        "chats": lambda: {"messages": chat("role", "content", "system", "user", "assistant")},
        "sharegpt": lambda: {"conversations": chat("from", "value", "human", "gpt")},
        "alpaca": lambda: {"instruction": text(), "input": text(), "output": text()},
        "pairs": lambda: {"prompt": text(), "chosen": text(), "rejected": text()},
        "tools": with_tools,
    }
    return {name: [make() for _ in range(60)] for name, make in makers.items()}


# The data, as files with their weights or as one file, and the settings.
CASES = [
    *(("varied", {"data.packing": packing}) for packing in ("concat", "best_fit", "none")),
    ("varied", {"data.shuffle": False}),
    ("varied", {"train.seed": 7}),
    ("varied", {"eval.fraction": 0.3}),
    *(("overlong", {"data.overlong": overlong}) for overlong in ("truncate", "drop")),
    *((name, {}) for name in ("sizeable", "texts", "completions", "chats", "sharegpt", "alpaca")),
    ("tools", {"data.seq_len": 256}),
    ("pairs", {"train.objective": "dpo"}),
    ("completions", {"train.objective": "grpo", "eval.fraction": 0.3}),
    ("chats", {"train.objective": "grpo"}),
    ({"varied": 0.1, "chats": 3, "texts": 1}, {"eval.fraction": 0.3}),
    ("synthetic", {"eval.fraction": 0.01}),
]


def path_of(data, folder):
    if isinstance(data, dict):
        items = (f"{{path: {path_of(name, folder)}, weight: {data[name]}}}" for name in data)
        return f"[{', '.join(items)}]"
    return data if data == "synthetic" else f"{folder}/{data}.jsonl"


def describe(loader):
    """Over two epochs, unless they are very long."""
    digest = hashlib.sha256()
    for step in range(1, min(2 * len(loader), 30) + 1):
        batch = loader.read(step)
        for array in (batch.input_ids, batch.targets, batch.segment_ids):
            digest.update(array.tobytes())
    info = loader.info
    return f"{info.rows} rows {digest.hexdigest()[:16]}, fingerprint {info.fingerprint:016x}"


def row_facts(staged):
    """`staged` is a sync.dir, for its model and tokenizer."""
    common = {
        "model.path": f"{staged}/latest",
        "data.seq_len": 128,
        "train.batch_size": 16,
        "run.threads": 1,
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, records in make_records().items():
            write_records(Path(path_of(name, folder)), records)
        for data, settings in CASES:
            path = {"data.path": path_of(data, folder)}
            for split in ("train", "eval") if "eval.fraction" in settings else ("train",):
                with weft.Loader(common, path, settings, split=split) as loader:
                    yield f"{data} with {settings} gives to {split} {describe(loader)}"
