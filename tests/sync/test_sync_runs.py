"""sync.* in `weft train`: alone, on meshes, killed, and with other projects' servers to tell."""

import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from small_llama import CONFIG
from syncing import (
    GPT2,
    PATIENCE,
    SIZES,
    TRAIN,
    assert_holds,
    model,
    stand_in,
    step_and_stage,
    stored,
    take,
    trainer,
    versions,
    wait_until,
)

from weft import Engine, Publisher, Receiver

RUN = (*TRAIN, "run.dir=run", "sync.dir=sync")
SUCCESS = (200, b'{"success": true}')


@pytest.fixture(autouse=True)
def config(in_scratch):
    model()


def staged_steps():
    paths = sorted(Path("sync").glob("version-*/manifest.json"))
    return [json.loads(path.read_text())["step"] for path in paths]


def test_a_run_stages_at_its_start_its_end_and_every_so_often(weft):
    weft(*RUN, "train.steps=5", "sync.every=2", "sync.keep=0")
    assert staged_steps() == [0, 2, 4, 5]
    assert stored("sync/latest") == stored("run/model")
    weft(*RUN, "train.steps=8", "sync.every=0", "sync.keep=0")
    assert staged_steps() == [0, 2, 4, 5, 5, 8]
    weft(*TRAIN, "run.dir=plain", "train.steps=8")
    assert stored("sync/latest") == stored("plain/model")


def test_dpo_stages_too(weft):
    pairs = [{"prompt": f"{n} and {n}", "chosen": " yes", "rejected": " no"} for n in range(8)]
    Path("pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    data = ("data.path=pairs.jsonl", "data.seq_len=32", "train.objective=dpo")
    weft(*RUN, *data, "train.steps=2", "sync.keep=0")
    assert staged_steps() == [0, 1, 2]
    assert stored("sync/latest") == stored("run/model")


MESHES = [
    pytest.param(4, ("mesh.fsdp=2", "mesh.tensor=2"), id="fsdp+tensor"),
    pytest.param(2, ("mesh.diloco=2", "diloco.every=3"), id="diloco"),
    pytest.param(
        4,
        ("mesh.fsdp=2", "mesh.tensor=2", "sync.dtype=bf16", "model.export_dtype=bf16"),
        id="bf16",
        marks=pytest.mark.slow,
    ),
    pytest.param(
        4, ("mesh.fsdp=2", "mesh.tensor=2", "model.lora.rank=4"), id="lora", marks=pytest.mark.slow
    ),
    pytest.param(4, ("mesh.diloco=2", "mesh.fsdp=2"), id="diloco+fsdp", marks=pytest.mark.slow),
    pytest.param(4, ("mesh.data=2", "mesh.tensor=2"), id="data+tensor", marks=pytest.mark.slow),
    pytest.param(3, ("mesh.fsdp=3", "model.config=wide.json"), id="wide", marks=pytest.mark.slow),
    pytest.param(
        4,
        ("mesh.fsdp=2", "mesh.tensor=2", "model.config=gpt2.json"),
        id="transposed",
        marks=pytest.mark.slow,
    ),
    pytest.param(3, ("mesh.data=3",), id="data", marks=pytest.mark.slow),
    pytest.param(
        4,
        ("mesh.expert=2", "mesh.fsdp=2", "model.config=null", "model.preset=micro-moe"),
        id="experts",
        marks=pytest.mark.slow,
    ),
]


@pytest.mark.parametrize(("ranks", "mesh"), MESHES)
def test_from_a_mesh_each_route_gives_the_export(weft, mpirun, ranks, mesh):
    Path("gpt2.json").write_text(json.dumps(GPT2))
    Path("wide.json").write_text(json.dumps(CONFIG | {"vocab_size": 70_001}))  # in several rounds
    if "model.lora.rank=4" in mesh:
        with Engine(model()) as engine:
            engine.export("base")
        mesh = (*mesh, "model.config=null", "model.path=base")
    with Publisher("sync") as publisher, Receiver(publisher.url) as early:
        mpirun(ranks, weft.binary, *RUN, *mesh, "train.steps=4", "sync.every=2")
        while (by_delta := take(early)).manifest.step < 4:
            continue
        with Receiver(publisher.url) as late, Receiver("sync") as near:
            received = [by_delta, take(late), take(near)]
    assert [weights.route for weights in received] == ["delta", "whole", "mapped"]
    assert len({tensor.file for tensor in by_delta.manifest.tensors.values()}) == ranks
    assert stored("sync/latest") == stored("run/model")
    for weights in received:
        with Engine(SIZES, weights=weights) as worker:
            assert_holds(worker, "run/model")
    with Engine(SIZES, {"model.path": "sync/latest"}) as worker:
        assert_holds(worker, "run/model")


ADOPT = """
import weft
with weft.World() as world, weft.Receiver("sync") as receiver:
    with weft.Engine({"model.config": "config.json", "mesh.tensor": 2}, world=world) as engine:
        weights = receiver.take()
        try:
            engine.adopt_weights(None if world.rank else weights)
            raise SystemExit("one rank had no weights")
        except weft.ArgumentError as error:
            assert "rank 1" in str(error)
        engine.adopt_weights(weights)
        assert engine.digest_weights("bf16") == weights.manifest.digest
        engine.export("adopted")
"""


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_version_has_the_runs_precision_unless_told_otherwise(precision):
    with trainer({"model.precision": precision}) as engine:
        assert step_and_stage(engine).dtype == precision


def test_a_mesh_adopts_a_version(mpirun):
    with trainer({"sync.dtype": "bf16"}) as engine:
        step_and_stage(engine)
    mpirun(2, sys.executable, "-c", ADOPT)
    with Engine(SIZES, {"model.path": "adopted"}) as engine:
        assert_holds(engine, "sync/latest")


@pytest.mark.parametrize("kills", [3, pytest.param(40, marks=pytest.mark.slow)])
def test_a_trainer_that_is_killed_leaves_the_latest_whole(weft, kills):
    """With nothing to do but stage, that is where the kills fall."""
    command = [weft.binary, *RUN, "train.steps=1000000", "sync.keep=1", "checkpoint.every=7"]
    last = 0
    for kill in range(kills):
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                wait_until(lambda least=last + 2 + kill % 5: max(versions(), default=0) >= least)
            finally:
                process.kill()
        with Receiver("sync") as receiver:
            weights = take(receiver)
            assert receiver.info.failures == 0
        assert weights.manifest.version > last
        last = max(versions())
        with Engine(SIZES, weights=weights) as worker:
            assert_holds(worker, "sync/latest")


def test_a_run_that_cannot_stage_is_saved(weft):
    command = [weft.binary, *RUN, "train.steps=1000000", "checkpoint.every=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(versions)
            Path(f"sync/version-{max(versions()) + 60:08}").symlink_to("/nowhere")
            stderr = process.communicate(timeout=PATIENCE)[1]
        finally:
            process.kill()
    assert (process.returncode, "cannot stage version" in stderr) == (1, True), stderr
    steps = len(Path("run/metrics.jsonl").read_text().splitlines())
    (saved,) = Path("run/checkpoints").glob("step-*")
    assert int(saved.name.split("-")[1]) == steps


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("sync.every=3", "without sync.dir"),
        ("sync.listen=8000", "without sync.dir"),
        ("sync.dir=sync sync.listen=there", "sync.listen"),
        ("sync.dir=sync sync.reload_timeout=1", "sync.sglang"),
        ("sync.dir=sync sync.vllm=localhost:8000", "not an address"),
        ("sync.dir=sync sync.sglang=http://me:secret@localhost", "password"),
    ],
)
def test_settings_that_cannot_work_are_refused(weft, setting, words):
    result = weft(*TRAIN, "run.dir=run", *setting.split(), check=False)
    assert (result.returncode, words in result.stderr) == (2, True), result.stderr
    assert "secret" not in result.stderr
    assert not Path("run").exists()


def recording(calls, answer=lambda _: SUCCESS):
    def record(request):
        calls.append((request.path, json.loads(request.body), request.headers["Authorization"]))
        return answer(request)

    return stand_in(record)


def test_sglang_and_vllm_are_told_of_the_last_version(weft):
    sglang, vllm = [], []
    with recording(sglang) as first, recording(vllm) as second:
        servers = (f"sync.sglang={first}", f"sync.vllm=[{second}/]")
        tokens = {"WEFT_RELOAD_TOKEN": "theirs-only", "WEFT_TOKEN": "ours-only"}
        result = weft(*RUN, "train.steps=3", *servers, env=tokens)
    path, token = str(Path("sync/latest").resolve()), "Bearer theirs-only"
    assert sglang[-1] == ("/update_weights_from_disk", {"model_path": path}, token)
    assert vllm[-2:] == [
        ("/collective_rpc", {"method": "reload_weights", "kwargs": {"weights_path": path}}, token),
        ("/reset_prefix_cache", {}, token),
    ]
    assert "-only" not in result.stderr + Path("run/config.yaml").read_text()


def test_servers_that_fail_are_reported_and_the_run_finishes(weft):
    has_ended, good = threading.Event(), []
    with (
        stand_in(lambda request: (400, f"no: {request.headers['Authorization']}".encode())) as rude,
        stand_in(lambda _: (200, b'{"success": false}')) as sly,
        stand_in(lambda _: has_ended.wait(PATIENCE) and SUCCESS) as hung,
        stand_in(lambda _: (404, b"")) as locked,
        recording(good) as working,
    ):
        servers = (f"sync.sglang=[{rude}, {sly}, {hung}, {working}]", f"sync.vllm={locked}")
        token = {"WEFT_RELOAD_TOKEN": "theirs-only"}
        stderr = weft(*RUN, "train.steps=3", *servers, "sync.reload_timeout=1", env=token).stderr
        has_ended.set()
    for url, words in [(rude, "400: no"), (sly, "succeed"), (hung, "timed out"), (locked, "DEV_")]:
        assert any(f"{url} did not load" in line and words in line for line in stderr.splitlines())
    assert good[-1][1]["model_path"].endswith("4")
    assert "theirs-only" not in stderr
    assert stored("sync/latest") == stored("run/model")


def test_a_slow_server_keeps_its_folder_and_then_skips_to_the_newest():
    calls, may_answer = [], threading.Event()
    with (
        recording(calls, lambda _: may_answer.wait(PATIENCE) and SUCCESS) as url,
        trainer({"sync.sglang": url, "sync.keep": 1}) as engine,
    ):
        step_and_stage(engine)
        wait_until(lambda: calls)
        for _ in range(3):
            step_and_stage(engine)
        engine.wait()
        assert versions() == [1, 4]
        may_answer.set()
    assert [call[1]["model_path"][-1] for call in calls] == ["1", "4"]


def test_a_server_that_was_down_is_asked_again():
    calls = []
    with (
        recording(calls, lambda _: SUCCESS if len(calls) > 1 else (503, b"")) as url,
        trainer({"sync.sglang": url}) as engine,
    ):
        step_and_stage(engine)
        wait_until(lambda: len(calls) == 2)
    assert calls == [calls[0]] * 2
