"""train.objective=grpo with grpo.workers: real ones that die, stall and come late, and stand-ins
that lie."""

import signal
import socket
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from jobs import assert_matches
from policies import ROOT, SEVENS, TRAIN, assert_learned_the_example, outcome
from runs import assert_refused, checkpoints, column, metrics, started, wait_for_step, wait_until
from stand_in_worker import stand_in_worker

VOCABULARY = 12
RUN = (*TRAIN, SEVENS, "grpo.beta=0.1")
ONLY_WITH_WORKERS = ["capped_share"]


@contextmanager
def nobody():
    """An address that refuses connections until a server of ours takes it. No other test can be
    given its port meanwhile."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{holder.getsockname()[1]}"


def port_of(address):
    return address.rpartition(":")[2]


@contextmanager
def worker(weft, address=None, source="staged"):
    """Yields a `weft serve`, with its `address`, which is a free one unless it is given."""
    with nobody() as free:
        command = ["serve", f"sync.source={source}", f"serve.port={port_of(address or free)}"]
        command += ["run.threads=1"]
        with started(weft, *command, stdout=subprocess.PIPE, stderr=None) as process:
            process.address = process.stdout.readline().strip()
            assert process.address == (address or free)
            yield process


def on(*addresses):
    return (f"grpo.workers=[{', '.join(addresses)}]", "sync.dir=staged")


def wait_for_message(process, words):
    assert any(words in line for line in process.stderr), f"it ended without saying {words!r}"


@pytest.mark.parametrize(
    "settings",
    [
        ["grpo.temperature=0.6", "grpo.top_p=0.8"],
        # A large update, after which a worker without the adapter, or with old keys, would show.
        pytest.param(["model.lora.rank=2", "optimizer.lr=0.1"], id="lora"),
    ],
)
def test_workers_that_take_turns_sample_what_the_trainer_would(weft, settings):
    """Also after a resume with fresh workers."""
    command = [*RUN, *settings, "train.steps=6"]
    for stop, status in (("train.stop_at=3", None), ("train.stop_at=0", 0)):
        with worker(weft) as a, worker(weft) as b:
            shared = [*on(a.address, b.address), "grpo.max_staleness=0", stop, "run.dir=run"]
            result = weft(*command, *shared, check=status == 0)
        assert len(metrics("run")) == (6 if status == 0 else 3), result.stderr
    assert column("run", "staleness") == [0] * 6
    assert max(column("run", "logprob_gap")) <= 1e-5
    assert column("run", "kl")[3] > 0
    weft(*command, "run.dir=alone")
    if "model.lora.rank=2" in settings:  # which a worker gets merged, and so rounds otherwise
        assert column("run", "reward") == column("alone", "reward")
    else:
        assert outcome("run", ONLY_WITH_WORKERS) == outcome("alone")


def test_workers_can_get_their_weights_over_http(weft, monkeypatch):
    """And they follow a trainer that is started again."""
    monkeypatch.setenv("WEFT_TOKEN", "a-long-secret-for-the-test")
    with nobody() as source, worker(weft, source=source) as a, worker(weft, source=source) as b:
        command = [*RUN, *on(a.address, b.address), f"sync.listen={port_of(source)}", "run.dir=run"]
        weft(*command, "grpo.max_staleness=0", "train.steps=4")
        weft(*RUN, "train.steps=4", "run.dir=alone")
        assert outcome("run", ONLY_WITH_WORKERS) == outcome("alone")
        weft(*command, "grpo.max_staleness=1", "train.steps=12")
    assert (len(metrics("run")), max(column("run", "staleness")) <= 1) == (12, True)
    assert set(column("run", "logprob_gap")) <= {0, None}


def test_sampling_runs_ahead_within_the_bound(weft):
    with worker(weft) as a:
        weft(*RUN, *on(a.address), "grpo.max_staleness=2", "train.steps=24", "run.dir=run")
    assert 0 < max(column("run", "staleness")) <= 2
    gaps = column("run", "logprob_gap")
    assert set(gaps) <= {0, None}
    assert 0 in gaps[1:11]
    assert 0 in gaps[11:21]


@pytest.mark.parametrize(
    "fault", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)]
)
def test_a_lost_workers_prompts_go_to_another(weft, fault):
    with worker(weft) as a, worker(weft) as b:
        settings = [*on(a.address, b.address), "grpo.request_timeout=2", "train.steps=100000"]
        with started(weft, *RUN, *settings, "run.dir=run") as trainer:
            wait_for_step("run", 3, trainer)
            a.send_signal(fault)
            wait_for_message(trainer, f"worker {a.address} gets no prompts")
            wait_for_step("run", Path("run/metrics.jsonl").read_text().count("\n") + 5, trainer)
            b.kill()
            wait_for_message(trainer, "no worker is sampling")
            with worker(weft, b.address):
                wait_for_message(trainer, f"worker {b.address} is sampling")
                trainer.send_signal(signal.SIGTERM)
                assert trainer.wait(60) == 128 + signal.SIGTERM
    assert set(column("run", "missing_rewards")) == {0}
    assert max(column("run", "staleness")) <= 1


def test_with_every_worker_down_the_run_is_saved_and_fails(weft):
    command = [*RUN, "train.steps=4", "run.dir=run"]
    weft(*command, "train.stop_at=2", check=False)
    with nobody() as address:
        result = weft(*command, *on(address), "grpo.worker_patience=0.3", check=False)
        assert_refused(result, 1, "grpo.worker_patience", address)
        with started(weft, *command, *on(address), "grpo.worker_patience=1e6") as trainer:
            wait_for_message(trainer, "no worker is sampling")
            trainer.send_signal(signal.SIGINT)
            assert trainer.wait(60) == 128 + signal.SIGINT
    weft(*command)
    weft(*command, "run.dir=whole")
    assert outcome("run") == outcome("whole")


def first(reply):
    return reply["choices"][0]


def shorten(reply):
    del first(reply)["token_ids"][-1], first(reply)["logprobs"]["token_logprobs"][-1]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda reply: reply.update(weight_digest="0" * 32), "not of weights that this run staged"),
        (lambda reply: reply.update(weight_version=99), "not of weights that this run staged"),
        (lambda reply: reply.update(weight_version=1), "it has version 1 of the weights"),
        (lambda reply: reply.update(weight_version=None), "names no staged version"),
        (lambda reply: reply["choices"].pop(), "3 completions in place of 4"),
        (lambda reply: first(reply).update(token_ids=[1] * 6), "6 ids"),
        (lambda reply: first(reply).update(token_ids=[VOCABULARY] * 5), "outside the vocabulary"),
        (lambda reply: first(reply).update(token_ids=[0] * 5), "goes on after a stop id"),
        (lambda reply: first(reply)["logprobs"].update(token_logprobs=[1] * 5), "log-probability"),
        (shorten, "ends early"),
    ],
)
def test_a_reply_that_cannot_be_right_is_not_trained_on(weft, spoil, words):
    def from_step_3(request, reply):
        if request["min_weight_version"] > 2:
            spoil(reply)

    with stand_in_worker("staged", VOCABULARY, from_step_3) as address:
        settings = [*on(address), "grpo.max_staleness=0", "train.steps=5", "run.dir=run"]
        with started(weft, *RUN, *settings) as trainer:
            wait_for_message(trainer, words)
            trainer.terminate()
            trainer.wait(60)
    assert (len(metrics("run")), len(checkpoints("run"))) == (2, 1)


def test_a_request_that_hangs_goes_to_another_worker(weft):
    hangs, ends = threading.Event(), threading.Event()

    def hang(*_):
        hangs.set()
        ends.wait()

    with (
        stand_in_worker("staged", VOCABULARY, hang) as slow,
        stand_in_worker("staged", VOCABULARY, lambda *_: hangs.wait(60)) as sound,
    ):
        settings = [*on(slow, sound), "grpo.request_timeout=1", "train.steps=1", "run.dir=run"]
        result = weft(*RUN, *settings, check=False)
        ends.set()
    assert (result.returncode, column("run", "tokens")) == (0, [4 * 4 * 5])
    assert f"worker {slow} gets no prompts" in result.stderr


def test_the_token_comes_from_the_environment(weft, monkeypatch):
    monkeypatch.setenv("WEFT_TOKEN", "a-long-secret-for-the-test")
    with worker(weft) as a:
        weft(*RUN, *on(a.address), "train.steps=2", "run.dir=run")
        settings = [*on(a.address), "grpo.worker_patience=0.5", "train.steps=3", "run.dir=run"]
        assert_refused(weft(*RUN, *settings, env={"WEFT_TOKEN": None}, check=False), 1, "401")
    assert "a-long-secret" not in Path("run/config.yaml").read_text()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["sync.dir=null"], "sync.dir"),
        (["sync.every=5"], "sync.every has no effect"),
        (["grpo.workers=127.0.0.1:1"], "grpo.workers"),
    ],
)
def test_what_cannot_work_is_refused(weft, settings, words):
    with nobody() as address:
        assert_refused(weft(*RUN, *on(address), *settings, check=False), 2, words)


@pytest.mark.slow
def test_a_mesh_trains_on_what_workers_sample(weft, mpirun):
    command = [*RUN, "optimizer.name=sgd", "optimizer.lr=0.1"]
    weft(*command, "train.steps=4", "run.dir=alone")
    with worker(weft) as a:
        command += [*on(a.address), "mesh.fsdp=2"]
        mpirun(2, weft.binary, *command, "train.steps=4", "grpo.max_staleness=0", "run.dir=run")
        assert_matches("run", "alone")
        mpirun(2, weft.binary, *command, "train.steps=20", "run.dir=run")
    assert max(column("run", "staleness")) == 1
    assert max(gap for gap in column("run", "logprob_gap")[5:] if gap is not None) <= 1e-5


@pytest.mark.slow
def test_the_example_learns_on_two_workers_of_which_one_is_restarted(weft):
    folder = Path("run").resolve()
    with worker(weft) as a, worker(weft) as b:
        settings = [*on(a.address, b.address), f"sync.dir={Path('staged').resolve()}"]
        command = ["train", "examples/grpo.yaml", *settings, f"run.dir={folder}", "run.threads=1"]
        with started(weft, *command, cwd=ROOT) as trainer:
            wait_for_step(folder, 60, trainer)
            a.kill()
            wait_for_step(folder, 90, trainer)
            with worker(weft, a.address):
                wait_for_message(trainer, f"worker {a.address} is sampling")
                assert wait_until(lambda: False, trainer) is False
                assert trainer.returncode == 0
    assert_learned_the_example(folder)
    assert max(column(folder, "staleness")) == 1
