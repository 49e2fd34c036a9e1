"""The engine and whole runs on two ranks, each of which compares with its own single process."""

import json
import sys
from pathlib import Path
from textwrap import dedent

import pytest

import weft

PRELUDE = """\
import json, sys
import numpy as np, pytest, weft
from harness import cross_entropy
from small_model import NORM, random_batch, take_step
settings = json.loads(sys.argv[1]) | {"run.threads": 1}
world = weft.World()
"""


@pytest.fixture
def on_two_ranks(mpirun, settings, monkeypatch):
    for folder in Path(__file__).parents[:2]:
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=":")

    def run(source, **options):
        Path("script.py").write_text(PRELUDE + dedent(source))
        return mpirun(2, sys.executable, "script.py", json.dumps(settings), timeout=120, **options)

    return run


def test_a_custom_loop_and_loss_run_on_a_mesh(on_two_ranks):
    on_two_ranks("""
        def results(engine):
            with engine:
                engine.set_loss(cross_entropy)
                engine.fwd_bwd(random_batch())
                gradient = engine.read_gradient(NORM)
                engine.update()
                take_step(engine, 1)
                losses = [step["loss"] for step in engine.get_metrics()]
                return gradient, losses, engine.score(random_batch(2)).logprobs

        expected = results(weft.Engine(settings))
        for axis in ("fsdp", "tensor"):
            actual = results(weft.Engine(settings, {f"mesh.{axis}": 2}, world=world))
            for ours, theirs in zip(actual, expected, strict=True):
                np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-7)
        assert world.any(world.rank == 1) and not world.any(False)
    """)


def test_replicas_sum_their_gradients_once_a_step_and_resume_exactly_within_one(on_two_ranks):
    on_two_ranks("""
        from small_model import weights

        def step(engine, passes, interrupt=lambda engine: None):
            # Three passes fill the batch.
            before = weft.traffic()
            for index in range(passes):
                engine.fwd_bwd(random_batch(index, rows=2))
                if index == 1:
                    interrupt(engine)
            engine.update()
            return engine.get_metrics()[-1]["grad_norm"], (weft.traffic() - before).all_reduce_bytes

        def save_and_restore(engine):
            engine.read_gradient(NORM)
            engine.save("saved", direct=True)
            engine.discard()
            engine.fwd_bwd(random_batch(9))
            engine.restore("saved")

        settings["train.batch_size"] = 6
        for axis in ("data", "sequence"):
            mesh = settings | {f"mesh.{axis}": 2}
            with (
                weft.Engine(settings) as alone,
                weft.Engine(mesh, world=world) as plain,
                weft.Engine(mesh, world=world) as resumed,
            ):
                size = 4 * alone.model.parameters
                for passes, sums in ((3, 1), (2, 1), (1, 1), (4, 2)):
                    norm, sent = step(plain, passes)
                    assert norm == pytest.approx(step(alone, passes)[0], rel=1e-5)
                    assert sent == pytest.approx(sums * size, rel=0.01)
                    step(resumed, passes, save_and_restore)
                    assert weights(resumed) == weights(plain)

        # Its batch_size counts prompts, so a step may have any number of rows.
        grpo = {"mesh.data": 2, "train.objective": "grpo"}
        with weft.Engine(settings, grpo, world=world) as engine:
            assert step(engine, 5)[1] == pytest.approx(size, rel=0.01)
    """)


def test_one_rank_s_callback_stops_or_fails_the_run_on_all(on_two_ranks):
    records = (json.dumps({"input_ids": list(range(i, 2 * i))}) for i in range(2, 20))
    Path("ids.jsonl").write_text("\n".join(records))
    on_two_ranks("""
        data = {"data.path": "ids.jsonl"}
        run = data | {"run.dir": "run", "train.steps": 30}

        def fail(metrics):
            assert world.rank == 0, "no more"

        stopped = weft.train(settings, run, on_step=lambda _: world.rank == 0, world=world)
        assert not stopped.finished and 0 < stopped.step < 30
        with pytest.raises(weft.CallbackError, match="rank 1: .*no more"):
            weft.train(settings, run, on_step=fail, world=world)
        assert weft.train(settings, run, world=world).finished

        trained = {"model.path": "run", "data.seq_len": 12, "run.threads": 1}
        alone = weft.evaluate(trained, data)
        assert weft.evaluate(trained, data, world=world) == pytest.approx(alone, rel=1e-5)
    """)
    assert len(Path("run/metrics.jsonl").read_text().splitlines()) == 30


@pytest.mark.slow
def test_a_failure_that_the_others_never_come_to_hear_of_ends_the_job(on_two_ranks):
    result = on_two_ranks(
        """
        import time

        def start(plan):
            assert world.rank == 0, "no start"
            time.sleep(600)

        run = {"data.path": "synthetic", "run.dir": "run", "mesh.timeout": 5}
        weft.train(settings, run, on_start=start, world=world)
        """,
        check=False,
    )
    assert result.returncode == 1
    assert "RankLostError: rank 1: AssertionError: no start" in result.stderr


@pytest.mark.parametrize("function", [weft.Engine, weft.train, weft.evaluate])
def test_a_world_must_be_one(settings, function):
    with pytest.raises(TypeError, match="world must be a World"):
        function(settings, world=2)
