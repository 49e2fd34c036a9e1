"""What test_islands.py runs on two ranks, each an island. Arguments: the settings, and names."""

import json
import sys
from contextlib import ExitStack

import numpy as np
import pytest
from harness import cross_entropy
from small_model import NORM, PATIENCE, random_batch, take_step, weights

import weft

SETTINGS = json.loads(sys.argv[1]) | {"run.threads": 1, "mesh.timeout": PATIENCE}
EVERY, RATE, MOMENTUM, BLOCK = 3, 0.7, 0.9, 256
WORLD = weft.World()


def islands(precision="fp32"):
    outer = {"mesh.diloco": 2, "diloco.every": EVERY, "diloco.precision": precision}
    outer |= {"diloco.lr": RATE, "diloco.momentum": MOMENTUM}
    return weft.Engine(SETTINGS, outer, world=WORLD)


def read(engine):
    return {name: engine.read_parameter(name) for name in engine.parameters}


def write(engine, values):
    for name, value in values.items():
        engine.write_parameter(name, value)


def flat(values):
    return np.concatenate([value.ravel() for value in values.values()])


def rounded(values):
    """Each island's half of the rows, in blocks, to multiples of the largest magnitude over 127."""
    blocks = [
        half.ravel()[first : first + BLOCK]
        for half in np.array_split(values, 2)
        for first in range(0, half.size, BLOCK)
    ]
    scales = [np.abs(block).max() / np.float32(127) for block in blocks]
    parts = [np.rint(block / scale) * scale for block, scale in zip(blocks, scales, strict=True)]
    return np.concatenate(parts).reshape(values.shape)


def simulate(steps, *, int8=False, feedback=True):
    """DiLoCo in NumPy, around two engines that know nothing of it. Gives the mean of the two."""
    errors, momenta = {}, {}

    def send(key, values):
        if not int8:
            return values
        values = values + errors.get(key, 0) * np.float32(feedback)
        errors[key] = values - rounded(values)
        return rounded(values)

    with ExitStack() as stack:
        engines = [stack.enter_context(weft.Engine(SETTINGS)) for _ in range(2)]
        start = read(engines[0])
        for step in range(steps):
            for island, engine in enumerate(engines):
                engine.fwd_bwd(weft.Batch(random_batch(step).input_ids[island::2]))
                engine.update()
            own = [read(engine) for engine in engines]
            if (step + 1) % EVERY > 0:
                continue
            for name, value in start.items():
                moved = sum(send((i, name), value - own[i][name]) for i in range(2)) / 2
                momenta[name] = MOMENTUM * momenta.get(name, 0) + moved
                start[name] = value - send(name, RATE * (moved + MOMENTUM * momenta[name]))
            for engine in engines:
                write(engine, start)
            own = [start, start]
    return {name: (own[0][name] + own[1][name]) / 2 for name in start}


def trained(precision, steps):
    with islands(precision) as engine:
        for step in range(steps):
            take_step(engine, step)
        return flat(read(engine))


def outer_steps_follow_numpy():
    exact = flat(simulate(7))
    assert np.linalg.norm(trained("fp32", 7) - exact) < 1e-5 * np.linalg.norm(exact)
    # A value near the middle of two codes may go either way, so most must agree rather than all.
    expected = flat(simulate(7, int8=True))
    error = np.median(np.abs(trained("int8", 7) - expected))
    assert error < 0.01 * np.median(np.abs(exact - expected))
    assert error < 0.01 * np.median(np.abs(flat(simulate(7, int8=True, feedback=False)) - expected))


def readers_get_the_mean_even_within_a_step():
    def readings(engine):
        engine.eval_step(random_batch(7, rows=3))
        engine.eval_step(random_batch(8, rows=1))
        sample = engine.generate([[1, 2, 3]], max_tokens=4)[0]
        scores = [engine.score(random_batch(9, rows=rows)).logprobs for rows in (1, 3)]
        return engine.eval_finish(), list(sample.ids), np.concatenate(scores)

    with islands() as engine, islands() as undisturbed, weft.Engine(SETTINGS) as mean:
        for each in (engine, undisturbed, mean):
            each.set_loss(cross_entropy)
        write(mean, simulate(2))
        expected = readings(mean)
        for step in range(4):
            take_step(undisturbed, step)
            if step == 2:
                readings(engine)
            engine.fwd_bwd(random_batch(step))
            if step == 2:
                evaluation, sample, scores = readings(engine)
                assert (evaluation, sample) == (pytest.approx(expected[0], rel=1e-5), expected[1])
                np.testing.assert_allclose(scores, expected[2], rtol=1e-5)
                with pytest.raises(weft.StateError, match=r"multiple of diloco\.every"):
                    engine.write_parameter(NORM, np.ones(32))
            engine.update()
        assert weights(engine) == weights(undisturbed)


def metrics_cover_every_island():
    with islands() as engine, weft.Engine(SETTINGS) as alone:
        for each in (engine, alone):
            each.set_loss(cross_entropy)
            each.record({"mine": weft.Sum(5)})
            take_step(each)
        names = ("loss", "tokens", "logprob", "least_logprob", "mine")
        ours, theirs = ([each.get_metrics()[0][name] for name in names] for each in (engine, alone))
        assert ours == pytest.approx(theirs, rel=1e-6)


def rows_go_in_turn_and_a_step_under_way_is_saved():
    def feed(engine, step, rows):
        for row in rows:
            engine.fwd_bwd(weft.Batch(random_batch(step).input_ids[row : row + 1]))

    with islands("int8") as engine, islands("int8") as resumed:
        for step in range(4):
            feed(engine, step, range(4))
            engine.update()
        feed(engine, 4, [0])  # so that one island has a gradient, and the other has none
        engine.save("saved", direct=True)
        resumed.restore("saved")
        for each in (engine, resumed):
            feed(each, 4, [1, 2, 3])
            each.update()
            take_step(each, 5)
        assert weights(resumed) == weights(engine)
        assert np.median(np.abs(flat(read(engine)) - trained("int8", 6))) < 1e-6
    with weft.Engine(SETTINGS) as alone, pytest.raises(weft.SettingsError, match="diloco=2, not 1"):
        alone.restore("saved")
    with islands() as other, pytest.raises(weft.SettingsError, match="precision=int8, not fp32"):
        other.restore("saved")


def a_step_under_way_is_saved():
    """After one row the second island has no gradient, and after four only it has a sum."""
    with islands() as engine, islands() as resumed:
        for step, before in enumerate((1, 2, 4, 3)):
            for row in range(5):
                if row == before:
                    engine.save(f"step-{step}", direct=True)
                    resumed.restore(f"step-{step}")
                for each in (engine, resumed):
                    each.fwd_bwd(random_batch(5 * step + row, rows=1))
            for each in (engine, resumed):
                each.update()
            assert weights(resumed) == weights(engine)


def an_island_does_not_wait_between_outer_steps():
    with islands() as engine:
        take_step(engine)
        before = weft.traffic()
        for turn in range(2):
            if WORLD.rank == turn:
                take_step(engine, 1)
                engine.discard()  # which waits for the island's own queue
            WORLD.any(False)
        sent = weft.traffic() - before
        assert (sent.bytes_sent, sent.control_calls) == (0, 2)
        assert engine.get_metrics(wait=False) == []
        assert len(engine.get_metrics()) == 2


def a_step_that_is_not_finite_is_skipped_on_its_island():
    def spoiled(seen):
        result = cross_entropy(seen)
        is_bad = seen.step == 2 or (seen.step == 1 and WORLD.rank == 1)
        return (
            weft.LossOutput(result.sum, result.weight, np.where(seen.has_target, np.nan, 0))
            if is_bad
            else result
        )

    with islands() as engine, weft.Engine(SETTINGS) as first:
        start = flat(read(first))
        first.fwd_bwd(weft.Batch(random_batch().input_ids[::2]))
        first.update()
        engine.set_loss(spoiled)
        take_step(engine)
        take_step(engine)
        np.testing.assert_array_equal(flat(read(engine)), (flat(read(first)) + start) / 2)
        take_step(engine)
        skips = [(row.get("skipped_islands"), row.get("skipped")) for row in engine.get_metrics()]
        assert skips == [(1, None), (2, 1), (None, None)]
        assert np.isfinite(flat(read(engine))).all()


def a_failure_on_one_island_reaches_all_and_a_restore_mends_it():
    def failing(seen):
        assert WORLD.rank == 0 or seen.step != 2, "no more"
        return cross_entropy(seen)

    def go_on(engine):
        for step in range(1, 7):
            take_step(engine, step)
        engine.wait()

    with islands() as engine:
        take_step(engine)
        engine.save("before", direct=True)
        engine.set_loss(failing)
        with pytest.raises(weft.CallbackError, match=r"island 1: step 2.*no more"):
            go_on(engine)
        with pytest.raises(weft.StateError, match="restore a checkpoint"):
            take_step(engine)
        engine.set_loss(None)
        engine.restore("before")
        go_on(engine)
        np.testing.assert_array_equal(flat(read(engine)), trained("fp32", 7))
        assert [row["step"] for row in engine.get_metrics()] == list(range(1, 8))


def different_batches_are_caught():
    with islands() as engine:
        start = weights(engine)
        with pytest.raises(weft.ArgumentError, match="differ in their parameter's values"):
            engine.write_parameter(NORM, np.full(32, WORLD.rank))
        assert weights(engine) == start
        with pytest.raises(weft.ArgumentError, match="differ in their batch"):
            engine.score(random_batch(rows=1 + 3 * WORLD.rank))
        with pytest.raises(weft.ArgumentError, match="differ in their request for scores"):
            engine.score(random_batch(), temperature=1 + WORLD.rank)
        engine.eval_step(random_batch(WORLD.rank))
        with pytest.raises(weft.ArgumentError, match="differ in their evaluation's batches"):
            engine.eval_finish()
        engine.discard()
        take_step(engine, WORLD.rank)
        with pytest.raises(
            weft.ArgumentError, match="islands 0 and 1 were given different batches"
        ):
            engine.wait()


with WORLD:
    for scenario in sys.argv[2:]:
        globals()[scenario]()
