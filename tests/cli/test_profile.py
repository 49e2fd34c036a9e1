"""run.profile: the table that a run prints, and the trace that it leaves."""

import json
import re
from collections import defaultdict
from pathlib import Path

import pytest
from runs import ON_IDS, assert_same_run

TRAIN = ("train", *ON_IDS, "train.steps=4")
TRACE = "profile.trace.json"


def read_trace(folder):
    """{process: {thread: [event]}}, once the file is seen to keep the format's rules."""
    events = json.loads(Path(folder, TRACE).read_text())["traceEvents"]
    names = {(e["pid"], e.get("tid")): e["args"]["name"] for e in events if e["ph"] == "M"}
    processes = defaultdict(lambda: defaultdict(list))
    for event in (e for e in events if e["ph"] != "M"):
        assert event["ph"] == "X" and event["ts"] >= 0 and event["dur"] >= 0
        event["start"] = round(event["ts"] * 1000)
        event["end"] = event["start"] + round(event["dur"] * 1000)
        thread = names[event["pid"], event["tid"]]
        processes[names[event["pid"], None]][thread].append(event)
    for threads in processes.values():
        for thread in threads.values():
            thread.sort(key=lambda event: (event["start"], -event["end"]))
            assert_nested(thread)
    return processes


def assert_nested(events):
    """Perfetto drops an event that overlaps another on its thread without lying within it."""
    open_until = []
    for event in events:
        open_until = [end for end in open_until if end > event["start"]]
        assert all(event["end"] <= end for end in open_until), event
        open_until.append(event["end"])


def on_track(threads, track):
    return [event for name, lane in threads.items() if name.startswith(track) for event in lane]


def read_table(stderr):
    """{(phase, op): milliseconds}"""
    rows = re.findall(r"^(\w+) +(.*?) +(\d+\.\d{3}) +[\d.]+%", stderr, re.MULTILINE)
    return {(phase, op): float(time) for phase, op, time in rows}


def test_a_run_prints_its_ops_leaves_a_trace_and_changes_no_bit(weft):
    settings = [*TRAIN, "eval.fraction=0.2", "eval.every=2", "checkpoint.every=2"]
    plain = weft(*settings, "run.dir=plain")
    assert not read_table(plain.stderr) and not Path("plain", TRACE).exists()
    result = weft(*settings, "run.dir=run", "run.profile=true")
    assert_same_run("run", "plain")

    assert "the mean of 3 steps" in result.stderr and f"run/{TRACE}" in result.stderr
    table = read_table(result.stderr)
    step = table.pop(("step", ""))
    assert sum(table.values()) == pytest.approx(step, abs=0.001 * len(table))
    assert table.keys() >= {
        ("forward", "linear"),
        ("backward", "linear_weight_gradient"),
        ("update", "gradient_norm"),
        ("update", "optimizer"),
        ("evaluate", "head"),
        ("save", "the rest"),
        ("idle", "waiting for the caller"),
    }

    (threads,) = read_trace("run").values()
    assert [event["args"]["step"] for event in threads["steps"]] == [1, 2, 3, 4]
    counted = sum(event["dur"] for event in threads["steps"][1:]) / 3000
    assert counted == pytest.approx(step, abs=0.002)
    running = {event["start"]: event["name"] for event in threads["queue: running"]}
    assert {event["end"]: event["name"] for event in on_track(threads, "queue: wait")} == running
    assert list(running.values()).count("update") == 4
    assert not on_track(threads, "collectives")


def test_each_rank_is_a_process_whose_collectives_outlast_their_start(weft, mpirun):
    result = mpirun(2, weft.binary, *TRAIN, "mesh.fsdp=2", "run.dir=run", "run.profile=true")
    assert result.stderr.count("profile: the mean") == 1
    waits = {op for _, op in read_table(result.stderr) if op.startswith("wait: ")}
    assert waits == {"wait: all_gather", "wait: reduce_scatter", "wait: other ranks"}
    processes = read_trace("run")
    assert processes.keys() == {"rank 0", "rank 1"}
    for threads in processes.values():
        collectives = on_track(threads, "collectives")
        kinds = {(event["name"], event["cat"]) for event in collectives}
        assert kinds >= {("gather_weights", "all_gather"), ("scatter_gradients", "reduce_scatter")}
        assert "collectives 2" in threads  # some overlap
        products = [event for event in threads["ops"] if event["name"] == "linear"]
        assert any(
            collective["start"] < op["start"] and op["end"] < collective["end"]
            for collective in collectives
            for op in products
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "row"),
    [
        ("mesh.diloco=2 diloco.every=2", ("update", "outer_step")),
        ("mesh.tensor=2", ("forward", "wait: all_reduce")),
        ("mesh.sequence=2", ("backward", "wait: all_to_all")),
        ("mesh.data=2 optimizer.name=muon", ("update", "preconditioner")),
    ],
)
def test_other_meshes_are_profiled_and_unchanged(weft, mpirun, settings, row):
    command = [weft.binary, *TRAIN, *settings.split()]
    mpirun(2, *command, "run.dir=plain")
    assert row in read_table(mpirun(2, *command, "run.dir=run", "run.profile=true").stderr)
    assert_same_run("run", "plain")
    assert read_trace("run").keys() == {"rank 0", "rank 1"}


def test_it_may_change_on_a_resume_and_a_stop_has_its_profile(weft):
    weft(*TRAIN, "run.dir=run", "train.stop_at=1", check=False)
    result = weft(*TRAIN, "run.dir=run", "train.stop_at=2", "run.profile=true", check=False)
    assert "no table before a second step" in result.stderr
    assert [event["args"]["step"] for event in read_trace("run")["rank 0"]["steps"]] == [2]
    assert "profile" not in weft(*TRAIN, "run.dir=run").stderr


def test_a_trace_that_cannot_be_written_leaves_the_run_whole(weft):
    Path("run", TRACE).mkdir(parents=True)
    result = weft(*TRAIN, "run.dir=run", "run.profile=true")
    assert re.search(f"warning: .*{TRACE} is a folder", result.stderr)
    assert Path("run/model").is_dir() and read_table(result.stderr)


def test_a_command_that_takes_no_steps_says_that_it_has_no_profile(weft):
    assert "`weft plan` does not use run.profile" in weft("plan", "run.profile=true").stderr


@pytest.mark.slow
def test_a_long_run_keeps_its_latest_events(weft):
    weft(*TRAIN, "run.dir=run", "run.profile=true", "train.steps=1800", "train.batch_size=1")
    threads = read_trace("run")["rank 0"]
    assert sum(map(len, threads.values())) == 131_072
    assert Path("run", TRACE).stat().st_size < 25e6
    steps = [event["args"]["step"] for event in threads["steps"]]
    assert steps[0] > 1 and steps == list(range(steps[0], 1801))
