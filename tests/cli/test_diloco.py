"""DiLoCo through the command: what it equals, what it saves, and what crosses between islands."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from jobs import ENDLESS, PROMPT, TRAIN, assert_matches, errors, process_of, running
from runs import (
    MODEL,
    ON_TEXT,
    assert_refused,
    assert_same_run,
    checkpoints,
    column,
    metrics,
    wait_for_step,
    weights,
    weights_file,
    write_records,
)

slow = pytest.mark.slow

ISLANDS = (*TRAIN, "mesh.diloco=2", "diloco.every=3", "eval.fraction=0.2")
INT8 = "diloco.precision=int8"


def sizes(mesh):
    return [f"mesh.{size}" for size in mesh.split()]


def distance(folder, reference):
    return np.linalg.norm(weights(folder) - weights(reference)) / np.linalg.norm(weights(reference))


@pytest.mark.parametrize(
    ("ranks", "mesh"),
    [
        (2, "diloco=2"),
        pytest.param(4, "diloco=4", marks=slow),
        pytest.param(4, "diloco=2 fsdp=2", marks=slow),
    ],
)
def test_a_period_of_one_with_sgd_is_data_parallelism(weft, mpirun, ranks, mesh):
    rows = np.random.default_rng(0).integers(40, size=(40, 12))
    write_records("equal.jsonl", ({"input_ids": row.tolist()} for row in rows))
    sgd = ["optimizer.name=sgd", "optimizer.lr=0.5", "optimizer.grad_clip=0"]
    args = [weft.binary, *TRAIN, *sgd, "data.path=equal.jsonl", "data.packing=none"]
    outer = ["diloco.every=1", "diloco.lr=1", "diloco.momentum=0"]
    mpirun(ranks, *args, "train.steps=10", *sizes(mesh), *outer, "run.dir=islands")
    mpirun(ranks, *args, "train.steps=10", f"mesh.data={ranks}", "run.dir=data")
    assert column("islands", "tokens") == column("data", "tokens")
    np.testing.assert_allclose(column("islands", "loss"), column("data", "loss"), rtol=1e-6)
    assert distance("islands", "data") < 1e-6
    assert column("data", "loss")[-1] < column("data", "loss")[0] - 0.5


@pytest.mark.parametrize(
    ("ranks", "settings"),
    [
        (4, "mesh.data=2"),
        pytest.param(2, "train.micro_batch_size=1", marks=slow),
        pytest.param(4, "", marks=slow),
        pytest.param(4, "mesh.sequence=2 train.micro_batch_size=1", marks=slow),
        pytest.param(6, "mesh.fsdp=3", marks=slow),
        pytest.param(4, "mesh.tensor=2", marks=slow),
        pytest.param(8, "mesh.tensor=2 mesh.sequence=2", marks=slow),
    ],
)
def test_an_island_is_any_mesh(weft, mpirun, ranks, settings):
    args = [weft.binary, *ISLANDS, "train.steps=8", "eval.every=2"]
    mpirun(2, *args, "run.dir=plain")
    mpirun(ranks, *args, *settings.split(), "run.dir=cut")
    assert_matches("cut", "plain")
    norms = [np.array(column(run, "outer_grad_norm"), float) for run in ("cut", "plain")]
    np.testing.assert_allclose(*norms, rtol=1e-4)
    assert np.flatnonzero(norms[0] > 0).tolist() == [2, 5]


@slow
def test_dpo_on_islands_starts_as_on_one_process(weft, mpirun):
    weft("train", *ON_TEXT, "run.dir=base", "train.steps=2")
    prompts = (f"{'a ' * count}thread" for count in range(12))
    write_records(
        "pairs.jsonl", ({"prompt": p, "chosen": " of", "rejected": " and"} for p in prompts)
    )
    args = ["train", "model.path=base", "data.path=pairs.jsonl", "data.seq_len=48", "run.threads=1"]
    args += ["train.objective=dpo", "train.batch_size=2", "train.steps=4", "optimizer.lr=0.001"]
    weft(*args, "run.dir=one")
    mpirun(2, weft.binary, *args, "run.dir=run", "mesh.diloco=2", "diloco.every=2")
    assert column("run", "tokens") == column("one", "tokens")
    assert column("run", "loss")[0] == pytest.approx(np.log(2), rel=1e-6)
    assert column("run", "loss")[-1] < np.log(2)
    assert column("run", "reward_accuracy")[-1] == 1


@slow
def test_an_island_may_share_out_experts(weft, mpirun):
    experts = {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2}
    Path("model.json").write_text(json.dumps(MODEL | experts))
    args = [weft.binary, *ISLANDS, "train.steps=5", "train.batch_size=8"]
    mpirun(2, *args, "run.dir=plain")
    mpirun(4, *args, "mesh.expert=2", "train.micro_batch_size=1", "run.dir=cut")
    assert_matches("cut", "plain")


@pytest.mark.parametrize(
    ("ranks", "settings", "stops"),
    [
        (2, INT8, [5]),
        pytest.param(2, "train.spike_factor=1.0001 train.spike_window=2", [1, 3, 7], marks=slow),
        pytest.param(4, f"{INT8} mesh.data=2", [4, 6], marks=slow),
        pytest.param(3, f"{INT8} mesh.diloco=3 model.lora.rank=2", [4], marks=slow),
        pytest.param(4, f"{INT8} optimizer.name=muon", [4], marks=slow),
        pytest.param(
            4,
            "optimizer.name=shampoo optimizer.precondition_start=2 optimizer.precondition_every=2",
            [5],
            marks=slow,
        ),
    ],
)
def test_a_resume_is_exact_at_any_step(weft, mpirun, ranks, settings, stops):
    args = [weft.binary, *ISLANDS, *settings.split(), "train.steps=10"]
    mpirun(ranks, *args, "run.dir=whole")
    for step in stops:
        mpirun(ranks, *args, "run.dir=run", f"train.stop_at={step}")
        assert len(metrics("run")) == step
    mpirun(ranks, *args, "run.dir=run")
    assert_same_run("run", "whole")
    assert "has finished" in weft(*args[1:], "run.dir=run").stderr


@slow
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("int8", 2e-3)])
def test_a_run_resumes_on_other_inner_meshes(weft, mpirun, precision, tolerance):
    args = [weft.binary, *ISLANDS, f"diloco.precision={precision}"]
    mpirun(2, *args, "run.dir=whole", "train.steps=11")
    mpirun(4, *args, "run.dir=run", "train.steps=4", "mesh.tensor=2")
    again = [weft.binary, "train", "run/config.yaml"]
    mpirun(2, *again, "train.steps=7")
    mpirun(4, *again, "train.steps=11", "mesh.data=2")
    assert distance("run", "whole") < tolerance


@slow
def test_a_model_too_large_for_one_message_travels_in_rounds(weft, mpirun):
    Path("model.json").write_text(json.dumps(MODEL | {"vocab_size": 750_001}))
    sgd = [*TRAIN, "optimizer.name=sgd", "optimizer.lr=1", "optimizer.grad_clip=0"]
    args = [*sgd, "data.path=synthetic", "data.seq_len=2", "train.batch_size=3", "train.steps=1"]
    outer = ["mesh.diloco=3", "diloco.every=1", "diloco.lr=1", "diloco.momentum=0"]
    plan = weft("plan", "model.config=model.json", "mesh.diloco=3", "plan.format=json")
    assert json.loads(plan.stdout)["outer_step"]["calls"] == 4
    weft(*args, "run.dir=one")
    weft(*args, "run.dir=start", "optimizer.lr=1e-30")
    mpirun(3, weft.binary, *args, *outer, "run.dir=fp32")
    mpirun(3, weft.binary, *args, *outer, INT8, "run.dir=int8")
    assert distance("fp32", "one") < 1e-5 * distance("start", "one")
    assert distance("int8", "one") < 0.02 * distance("start", "one")


def test_every_reader_gets_the_merged_model_and_none_disturbs_training(weft, mpirun):
    held = ["eval.fraction=0", "eval.path=ids.jsonl"]
    args = [weft.binary, *ISLANDS, *held, INT8, "train.steps=5"]
    mpirun(2, *args, "run.dir=quiet")
    mpirun(2, *args, "run.dir=run", "eval.every=1", "checkpoint.every=1", "checkpoint.keep=0")
    assert column("run", "loss") == column("quiet", "loss")
    assert weights_file("run").read_bytes() == weights_file("quiet").read_bytes()
    assert [loss is not None for loss in column("quiet", "eval_loss")] == [0, 0, 1, 0, 1]

    for step in (3, 5):
        weft("export", f"checkpoint.path={checkpoints('run')[step - 1]}", "out=out/model")
        scored = weft("eval", "model.path=out/model", "data.path=ids.jsonl", "data.seq_len=16")
        expected = metrics("run")[step - 1]
        assert json.loads(scored.stdout)["loss"] == pytest.approx(expected["eval_loss"], rel=1e-6)
    assert weights_file("out").read_bytes() == weights_file("run").read_bytes()
    assert weft("eval", "run/config.yaml").stdout == scored.stdout

    changed = weft("train", "run/config.yaml", "mesh.diloco=4", "train.steps=6", check=False)
    assert_refused(changed, 2, "mesh.diloco was 2 and is now 4")


@slow
def test_an_island_without_rows_skips_its_step_alone(weft, mpirun):
    write_records("five.jsonl", ({"input_ids": list(range(i, i + 8))} for i in range(5)))
    data = ["data.path=five.jsonl", "data.packing=none", "train.epochs=1", "eval.fraction=0"]
    result = mpirun(2, weft.binary, *ISLANDS, *data, "run.dir=run")
    assert column("run", "tokens") == [28, 7]
    assert column("run", "skipped_islands") == [None, 1]
    assert column("run", "skipped") == [None, None]
    assert "step 2 is skipped on island 1" in result.stderr


@slow
def test_a_signal_to_one_island_stops_all_at_one_step(weft, mpirun):
    args = [*ENDLESS, "mesh.diloco=2", "diloco.every=100000"]
    with running(mpirun, 2, weft.binary, *args) as job:
        wait_for_step("run", 5, job)
        os.kill(process_of(1), signal.SIGUSR1)
        assert "stopped after step" in job.communicate(timeout=120)[1]
    assert job.returncode == 128 + signal.SIGUSR1
    assert int(checkpoints("run")[-1].name.split("-")[1]) == len(metrics("run"))


@slow
def test_islands_that_diverge_end_the_run(weft, mpirun):
    args = [*ENDLESS, "mesh.diloco=2", "diloco.every=2", INT8, "optimizer.lr=1e30"]
    result = mpirun(2, weft.binary, *args, check=False, env=PROMPT)
    assert result.returncode == 1
    assert "diverged" in errors(result.stderr)[0]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("diloco.every=10", "diloco.every has no effect without islands"),
        ("mesh.diloco=2", "needs a multiple of 2 ranks"),
        ("mesh.diloco=8", "train.batch_size=4 leaves some of the 8 islands with no rows"),
    ],
)
def test_settings_that_cannot_work_are_refused(weft, settings, words):
    result = weft(*TRAIN, "run.dir=run", "train.steps=50", *settings.split(), check=False)
    assert_refused(result, 2, words)
    assert not Path("run").exists()


# ---- Traffic, as Open MPI itself counts it ----


def crossing(weft, mpirun, ranks, *args):
    """The bytes and messages of a whole run that go from one half of the ranks to the other."""
    counting = {
        "OMPI_MCA_pml": None,
        "OMPI_MCA_pml_monitoring_enable": 1,
        "OMPI_MCA_pml_monitoring_enable_output": 3,
        "OMPI_MCA_pml_monitoring_filename": "sent",
    }
    mpirun(ranks, weft.binary, *args, env=counting)
    if not Path("sent.0.prof").exists():
        pytest.skip("needs Open MPI's monitoring component")
    total = np.zeros(2)
    for path in Path().glob("sent.*.prof"):
        for kind, *fields in filter(None, map(str.split, path.read_text().splitlines())):
            if kind == "E" and (int(fields[0]) < ranks / 2) != (int(fields[1]) < ranks / 2):
                total += int(fields[2]), int(fields[4])
    return total


@pytest.fixture
def wider(inputs):
    """About 120,000 parameters, so that they outweigh what a run says at its start."""
    Path("model.json").write_text(json.dumps(MODEL | {"hidden_size": 96, "intermediate_size": 64}))


def test_int8_every_50_steps_sends_150_times_less_than_data_parallelism(weft, mpirun, wider):
    args = [*TRAIN, "train.steps=200", "data.seq_len=4", "train.micro_batch_size=2"]
    islands = crossing(weft, mpirun, 2, *args, "mesh.diloco=2", "diloco.every=50", INT8)
    data = crossing(weft, mpirun, 2, *args, "mesh.data=2")
    assert data[0] > 150 * islands[0], (data, islands)


@slow
@pytest.mark.parametrize("settings", ["mesh.data=2", f"mesh.fsdp=2 {INT8}"])
def test_the_plan_gives_what_crosses_and_steps_alone_send_next_to_nothing(
    weft, mpirun, wider, settings
):
    shared = ["mesh.diloco=2", "diloco.every=100", "data.seq_len=2", *settings.split()]
    plan = json.loads(weft("plan", "model.config=model.json", "plan.format=json", *shared).stdout)
    short, long = (
        crossing(weft, mpirun, 4, *TRAIN, *shared, f"train.steps={n}") for n in (100, 200)
    )
    more_bytes, more_messages = long - short
    per_parameter = 1 if INT8 in settings else 4
    planned = 4 * plan["outer_step"]["bytes_sent"]
    assert planned == pytest.approx(2 * per_parameter * plan["parameters"], rel=0.03)
    assert planned < more_bytes < planned + 100 * 200
    assert more_messages < 200


def test_the_plan_counts_the_outer_optimizer(weft):
    def plan(*settings):
        args = ["plan", "model.preset=smol", "train.batch_size=32", *settings]
        return json.loads(weft(*args, "plan.format=json").stdout), weft(*args).stdout

    one, text = plan("mesh.fsdp=2", "train.batch_size=8")
    assert one["outer_step"] is None
    assert "outer" not in text
    four, text = plan("mesh.fsdp=2", "mesh.diloco=4", INT8)
    assert (four["ranks"], four["passes"], four["traffic"]) == (8, one["passes"], one["traffic"])
    buffers = 2 * 4 * 2**24
    expected = one["memory"]["weights"] * 2 * (1 + 1 / 4) + buffers
    assert four["memory"]["outer"] == pytest.approx(expected, rel=0.01)
    assert four["memory"]["total"] > one["memory"]["total"] + 0.99 * expected
    assert "to other islands" in text
