"""Runs the manual's commands and programs, on small stand-ins for the files that they name."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import stand_in_hub
from pages import PAGES, ROOT, blocks, file_name, runnable
from runs import MODEL, ON_TEXT, write_inputs, write_records
from serving import serving

BUILDS = "builds or installs Weft, as tests/install and `make test-debian` do"
SLURM = "needs a cluster; test_slurm.py and test_submit.py run jobs on one node"
GPU = "needs a GPU; tests/cuda runs the like under emulation"
LLAMA_CPP = "needs llama.cpp"
DUCKDB = "installs DuckDB, as scripts/duckdb.sh does"
# By page, and by some text of the command or the block. Everything else is run.
EXEMPT = {
    "README.md": {"make demo": BUILDS, "make test": BUILDS},
    "check.md": {"tests/suite/weft.yaml": "rewrites a baseline of the checkout"},
    "fine-tuning.md": {
        "from transformers": "needs transformers, in which tests/reference loads exports",
        "convert_hf_to_gguf.py": LLAMA_CPP,
        "llama-cli": LLAMA_CPP,
    },
    "gpu.md": {"run.device=cuda": GPU, "mesh.fsdp=8": GPU, "gpu-check.sh": GPU},
    "install.md": {
        "pkg-config": "needs an installed Weft, as in tests/python/test_install.py",
        "cmake -B": BUILDS,
        "pip install": BUILDS,
        "micromamba": DUCKDB,
        "WEFT_DUCKDB": DUCKDB,
    },
    "metrics.md": {"tensorboard": "needs TensorBoard, whose reader tests/reference uses"},
    "parallel.md": {"srun": SLURM},
    "serving.md": {"from openai": "needs openai; tests/reference/test_openai_client.py uses it"},
    "sharded-tensors.md": {
        "weft.Mesh": "tests/spmd/test_sharded.py runs this block, and compares what it prints",
        "bench_collectives": "builds and runs a benchmark",
    },
    "slurm.md": {"weft submit job.yaml$": SLURM, "submit.wait=true": SLURM},
}
QUICK = {"README.md", "library.md", "serving.md"}

HUB_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Finished runs that a page takes for granted.
GIVEN_RUNS = {
    "checkpoints.md": ["runs/mine"],
    "grpo.md": ["my-model"],
    "report.md": ["runs/first", "runs/adamw", "runs/muon"],
    "serving.md": ["runs/mine"],
}
# What no appended setting can shrink. A test holds no timing, so any speed passes.
REWORDED = {
    "check.md": {
        "steps: 40": "steps: 16\n    data.seq_len: 8",
        "relative: 0.2": "relative: 0.999999",
    },
    "checkpoints.md": {"step-00000500": "step-00000001"},
}
SMALLER = {"data.seq_len": 64, "train.batch_size": 2, "run.threads": 1}
PRELUDE = f"""
import weft
weft.train = lambda *settings, train=weft.train, **options: train(
    *settings, {SMALLER | {"train.steps": 2}}, **options
)
del weft
"""


def exemptions(page, code):
    return [text for text in EXEMPT.get(page, {}) if re.search(text, code)]


def to_run(page, text):
    return [(language, code) for language, code in runnable(text) if not exemptions(page, code)]


def test_every_block_is_of_a_known_kind_and_every_exemption_is_used():
    for page, path in PAGES.items():
        text = path.read_text()
        languages = {language for language, _ in blocks(text)}
        assert languages <= {"sh", "python", "c", "cmake", "yaml", "json", "text"}, page
        used = {found for _, code in runnable(text) for found in exemptions(page, code)}
        assert used == set(EXEMPT.get(page, {})), page
        for language, code in to_run(page, text):
            assert language == "python" or re.match(r"(mpirun .*)?weft ", code), (page, code)
    assert set(EXEMPT) <= set(PAGES)


@pytest.fixture(scope="module")
def small_run(weft, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("docs"))
        write_inputs()
        weft("train", *ON_TEXT, "run.dir=run", "train.steps=1")
        return Path("run").resolve()


@pytest.fixture
def hub(small_run, monkeypatch, off_the_hub):
    monkeypatch.setattr(stand_in_hub, "REPOSITORY", HUB_MODEL)
    files = {path.name: path.read_bytes() for path in (small_run / "model").iterdir()}
    with stand_in_hub.in_place_of_the_hub(monkeypatch, files):
        yield


def furnish(page, small_run):
    for name in ("corpus.txt", "test.txt", "corpus/a.txt"):
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy("text.txt", name)
    turns = [{"role": "user", "content": "red"}, {"role": "assistant", "content": "wool"}]
    write_records("chats.jsonl", [{"messages": turns}] * 4)
    write_records("pairs.jsonl", [{"prompt": "red", "chosen": " wool", "rejected": " loom"}] * 4)
    for name in ("train.jsonl", "gsm8k.jsonl"):
        write_records(name, [{"question": f"{n}+1?", "answer": f"{n + 1}"} for n in range(8)])
    Path("job.yaml").write_text("{data.path: corpus.txt, model.preset: micro}")
    experts = {"model_type": "qwen3_moe", "num_experts": 4, "num_experts_per_tok": 2}
    for folder, config in (("llama-8b", MODEL), ("Qwen/Qwen3-30B-A3B", MODEL | experts)):
        Path(folder).mkdir(parents=True)
        Path(folder, "config.json").write_text(json.dumps(config))
    shutil.copytree(ROOT / "examples", "examples")
    held_out = Path("examples/grpo/held-out.csv")
    held_out.write_text("".join(held_out.read_text().splitlines(keepends=True)[:3]))
    for folder in GIVEN_RUNS.get(page, []):
        shutil.copytree(small_run, folder)


def localized(page, text):
    """With this test's own folder for shared memory, and free ports."""
    for old, new in REWORDED.get(page, {}).items():
        assert old in text
        text = text.replace(old, new)
    Path("shm").mkdir()
    text = text.replace("/dev/shm", str(Path("shm").resolve()))
    port = re.compile(r"(?<=[:=])8\d0\d\b")
    with ExitStack() as held:
        free = {
            number: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for number in set(port.findall(text))
        }
    return port.sub(lambda found: str(free[found[0]]), text)


def shrunk(command, place):
    """Each command trains for longer than the one before, so that a resume has steps to take."""
    name = re.search(r"weft (\w+)", command)[1]
    small = {"train": SMALLER | {"train.steps": 2 + place}, "generate": {"generate.max_tokens": 4}}
    settings = small.get(name, {})
    if name == "train" and not re.search(r"model\.(path|preset)=|\.yaml", command):
        settings["model.preset"] = "micro"
    return " ".join([command, *(f"{key}={value}" for key, value in settings.items())])


def succeed(command, environment):
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, timeout=600
    )
    said = (result.stdout + result.stderr).decode(errors="replace")
    assert result.returncode == 0, f"{command} exited {result.returncode}:\n{said}"


def cases():
    """A page's work on several ranks is a case of its own, since nothing may run beside that."""
    for page, path in PAGES.items():
        codes = [code for _, code in to_run(page, path.read_text())]
        has_ranks = any(re.match("mpirun|weft check", code) for code in codes)
        if has_ranks:
            pace = [] if page == "README.md" else [pytest.mark.slow]
            yield pytest.param(page, True, marks=[pytest.mark.ranks, *pace])
        if codes and (page in QUICK or not has_ranks):
            yield pytest.param(page, False, marks=[] if page in QUICK else [pytest.mark.slow])


@pytest.mark.parametrize(("page", "with_ranks"), list(cases()))
def test_a_pages_code_runs(weft, request, small_run, hub, page, with_ranks):
    furnish(page, small_run)
    text = localized(page, PAGES[page].read_text())
    for _, code in blocks(text):
        if name := file_name(code):
            Path(name).write_text(code)

    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    programs = {"weft": weft.binary, "python3": sys.executable}
    if with_ranks:
        launcher = request.getfixturevalue("mpirun")
        environment |= launcher.settings
        programs["mpirun"] = launcher.binary
    Path("bin").mkdir()
    for name, program in programs.items():
        Path("bin", name).write_text(f'#!/bin/sh\nexec {shlex.quote(str(program))} "$@"\n')
        Path("bin", name).chmod(0o755)
    environment["PATH"] = f"{Path('bin').resolve()}{os.pathsep}{environment['PATH']}"

    work = to_run(page, text)
    with ExitStack() as servers:
        for place, command in enumerate(code for language, code in work if language == "sh"):
            if command.startswith("weft serve "):
                servers.enter_context(serving(*shlex.split(command.removesuffix("&"))[2:]))
            elif with_ranks or not command.startswith("mpirun"):
                succeed(["sh", "-c", shrunk(command, place)], environment)
        if program := "\n".join(code for language, code in work if language == "python"):
            Path("page.py").write_text(PRELUDE + program)
            succeed([sys.executable, "page.py"], environment)
