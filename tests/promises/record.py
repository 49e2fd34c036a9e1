"""Records what the built release promises, in a folder named for its version.

`make promises` runs it. With --replace it records again a version that has not been released.
"""

import json
import math
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path

import interface
from cli.runs import write_records
from harness import BUILD, ROOT, read_metrics, run
from launcher import Launcher
from releases import COMPARED, FOLDER_MARK, HERE, RELEASES, replace_folder
from sync.syncing import get

import weft

MODEL = {
    "model_type": "llama",
    "vocab_size": 264,
    "hidden_size": 8,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 256,
    "tie_word_embeddings": True,
    "initializer_range": 0.3,
}
# For token ids, with a key-value head for each of two ranks.
SMALL = MODEL | {"vocab_size": 16, "intermediate_size": 8, "num_key_value_heads": 2}
EXPERTS = SMALL | {
    "model_type": "mixtral",
    "intermediate_size": 4,
    "num_local_experts": 2,
    "num_experts_per_tok": 2,
}
STOP, STEPS = 3, 6
# A high rate, so that the optimizer's state shows in the losses that follow.
COMMON = {
    "data.path": "text.txt",
    "data.seq_len": 16,
    "train.batch_size": 4,
    "train.steps": STEPS,
    "optimizer.lr": 0.03,
    "optimizer.warmup_steps": 1,
    "run.threads": 1,
    "run.device": "cpu",
}
NEW = {"model.config": "model.json"}
STAGED = {"model.path": "sync/version-00000001"}
BLOCKS = {"optimizer.precondition_start": 2, "optimizer.precondition_every": 100}
IDS = {"model.config": "small.json", "data.path": "ids.jsonl"}
FEW_TENSORS = {"model.lora.rank": 2, "model.lora.targets": "[v_proj, down_proj]"}
NO_STATE = {"optimizer.name": "sgd", "optimizer.lr": 0.3}  # which makes a checkpoint small
# From random weights, which DPO and GRPO draw again on a resume.
TEXT = NEW | NO_STATE | {"tokenizer.path": "adamw/tokenizer", "eval.fraction": 0.2, "eval.every": 2}

# Each is stopped halfway, and named for what it guards.
RUNS = {
    "adamw": NEW,
    "lora": STAGED | {"model.lora.rank": 2},
    "muon": STAGED | {"optimizer.name": "muon"},
    "shampoo": STAGED | BLOCKS | {"optimizer.name": "shampoo"},
    "soap": STAGED | BLOCKS | {"optimizer.name": "soap"},
    "mesh": IDS | {"mesh.fsdp": 2, "mesh.tensor": 2},
    "experts": IDS | {"model.config": "experts.json", "mesh.expert": 2},
    "diloco": STAGED
    | FEW_TENSORS
    | {"mesh.diloco": 2, "diloco.every": 2, "diloco.precision": "int8"},
    "mixture": TEXT
    | {
        "data.path": "[{path: text.txt, weight: 2}, {path: pairs.jsonl, weight: 1}]",
        "data.columns.completion": "chosen",
        "data.seq_len": 32,
    },
    "dpo": TEXT | {"data.path": "pairs.jsonl", "data.seq_len": 48, "train.objective": "dpo"},
    "grpo": TEXT
    | {
        "data.path": "pairs.jsonl",
        "data.seq_len": 24,
        "train.objective": "grpo",
        "train.batch_size": 2,
        "grpo.group_size": 4,
        "grpo.max_tokens": 3,
        "grpo.beta": 0.1,
        "reward.pattern": "[A-Za-z]",
    },
}
SUITE = """\
version: 1
cases:
  rerun:
    settings: {model.config: model.json, data.path: text.txt, data.seq_len: 16, train.steps: 3}
    checks:
      - {metric: [loss, grad_norm], same_as: baseline, relative: 1.0e-5}
"""


def write_inputs():
    draw = random.Random(0)
    words = ["the", "loom", "weaves", "a", "thread", "of", "red", "wool", "slowly", "and"]
    Path("text.txt").write_text(" ".join(draw.choices(words, k=150)) + "\n")
    write_records("ids.jsonl", ({"input_ids": draw.choices(range(16), k=20)} for _ in range(10)))
    fields = ["prompt", "chosen", "rejected"]
    pairs = (dict(zip(fields, draw.sample(words, 3), strict=True)) for _ in range(20))
    write_records("pairs.jsonl", pairs)
    for name, config in {"model": MODEL, "small": SMALL, "experts": EXPERTS}.items():
        Path(f"{name}.json").write_text(json.dumps(config) + "\n")


def train(settings):
    ranks = math.prod(size for key, size in settings.items() if key.startswith("mesh."))
    if ranks == 1:
        weft.train(settings)
    else:
        words = (f"{key}={value}" for key, value in settings.items())
        Launcher(BUILD)(ranks, interface.COMMAND, "train", *words)


def describe(folder):
    return {"steps": read_metrics(folder, *COMPARED), "metrics": list(read_metrics(folder)[-1])}


def stop_and_finish(name, scratch):
    """Leaves a stopped run, and gives the metrics of the same run without a stop."""
    train(COMMON | RUNS[name] | {"run.dir": name, "train.stop_at": STOP})
    shutil.rmtree(f"{name}/tensorboard")  # whose file is named for the host
    train(COMMON | RUNS[name] | {"run.dir": scratch / name})
    return describe(scratch / name)


def save_within_a_step(scratch):
    """A program's own checkpoint, between the two micro-batches of its first step."""
    settings = COMMON | IDS | NO_STATE
    Path("midstep.yaml").write_text(json.dumps(settings) + "\n")
    batch = weft.Loader(settings).read(1)
    with weft.Engine(settings, {"run.dir": scratch / "midstep"}) as engine:
        engine.fwd_bwd(batch[:2])
        engine.record({"rows": weft.Sum(2)})
        engine.save("midstep", metadata={"next_row": 2})
        engine.fwd_bwd(batch[2:])
        engine.update()
    return describe(scratch / "midstep")


def stage():
    """Two versions, and the delta between them as it goes over HTTP."""
    settings = COMMON, NEW, {"tokenizer.path": "adamw/tokenizer", "sync.dir": "sync"}
    with weft.Engine(*settings) as engine, weft.Publisher("sync", "127.0.0.1:0") as publisher:

        def stage_and_fetch():
            engine.prepare_weight_sync().wait()
            return json.loads(get(publisher.url, "/weights/latest?follower=a")[1])

        first = stage_and_fetch()
        engine.fwd_bwd(weft.Loader(*settings).read(1))
        engine.update(learning_rate=1e-4)
        second = stage_and_fetch()
        route = f"/weights/{second['id']}/delta/{first['digest']}?follower=a"
        status, delta = get(publisher.url, route)
        assert status == 200, delta
        Path("delta").write_bytes(delta)
        get(publisher.url, "/weights/leave?follower=a")


def record_stored(stored, scratch):
    """Works in `stored`, and gives what each run should go on to."""
    os.chdir(stored)
    write_inputs()
    expected = {"adamw": stop_and_finish("adamw", scratch)}
    stage()
    expected |= {name: stop_and_finish(name, scratch) for name in RUNS if name not in expected}
    expected["midstep"] = save_within_a_step(scratch)
    Path("suite.yaml").write_text(SUITE)
    run(interface.COMMAND, "check", "suite.yaml", "check.update=true", f"check.dir={scratch}/check")

    for path in [*stored.glob("*/report.html"), *stored.rglob(".lock")]:
        path.unlink()
    replace_folder(stored, stored, FOLDER_MARK)
    for path in filter(Path.is_file, stored.rglob("*")):
        assert bytes(scratch) not in path.read_bytes(), f"{path} names this machine's folders"
    return expected


def record(release, scratch):
    (release / "stored").mkdir(parents=True)
    expected = record_stored(release / "stored", scratch)
    (release / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    shutil.copytree(ROOT / "include", release / "include")
    for kind in interface.KINDS:
        facts = sorted(interface.facts(kind, release / "stored/sync"))
        (release / f"{kind}.txt").write_text("".join(f"{fact}\n" for fact in facts))
    # People write these. They start as the last release's, and should grow with the API.
    for program in ("program.c", "program.py"):
        shutil.copy(RELEASES[-1] / program, release)


def main():
    if sys.argv[1:] not in ([], ["--replace"]):
        sys.exit(__doc__)
    release = HERE / weft.__version__
    if release.exists() and not sys.argv[1:]:
        sys.exit(
            f"{release} is recorded already: raise the version in CMakeLists.txt, or if it has not "
            "been released, run `make promises REPLACE=1`"
        )
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder).resolve()
        os.environ |= {"XDG_CACHE_HOME": str(scratch / "cache"), "CUDA_VISIBLE_DEVICES": ""}
        record(scratch / "release", scratch)
        os.chdir(HERE)
        if release.exists():
            shutil.rmtree(release)
        shutil.copytree(scratch / "release", release, symlinks=True)
    print(f"recorded {release.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
