"""A user's program, which every later release must run as it is.

It starts in a copy of stored/, and prints "kept" if every result is what the manual said.
"""

import math

import numpy as np

import weft

SETTINGS = {
    "model.path": "sync/latest",
    "data": {"path": "text.txt", "seq_len": 16},
    "train.batch_size": 2,
    "run.threads": 1,
}


def cross_entropy(seen):
    total, targets = seen.logprobs.sum(), seen.has_target.sum()
    metrics = {"advantage": weft.Mean(seen.batch.arrays["advantages"].sum(), seen.logprobs.size)}
    return weft.LossOutput(
        sum=-total, weight=targets, d_logprobs=np.where(seen.has_target, -1, 0), metrics=metrics
    )


def take_a_step(engine, read):
    batch = weft.Batch(
        read.input_ids,
        targets=read.targets,
        segment_ids=read.segment_ids,
        arrays={"advantages": np.full(read.input_ids.shape, 0.5)},
    )
    engine.eval_step(batch)
    evaluated = engine.eval_finish()
    assert evaluated["tokens"] == (batch.targets != weft.NO_TARGET).sum()
    scored = -engine.score(batch).logprobs.sum() / evaluated["tokens"]
    assert math.isclose(scored, evaluated["loss"], rel_tol=1e-5)

    engine.set_loss(cross_entropy)
    for row in range(len(batch)):
        engine.fwd_bwd(batch[row : row + 1])
        engine.record({"rows": weft.Sum(1)})
    assert engine.read_gradient("model.norm.weight").shape == (8,)
    engine.update(learning_rate=0.125)
    step = engine.get_metrics(clear=True)[-1]
    assert math.isclose(step["loss"], evaluated["loss"], rel_tol=1e-5)
    assert [step[name] for name in ("step", "lr", "rows", "advantage")] == [1, 0.125, 2, 0.5]
    engine.set_loss(weft.CrossEntropy(per="sample"))


def save_and_restore(engine):
    name = "model.norm.weight"
    before = engine.read_parameter(name)
    engine.save(metadata={"next_step": 2})
    engine.write_parameter(name, np.zeros(engine.parameters[name]))
    assert engine.restore() == {"next_step": 2}
    assert (engine.read_parameter(name) == before).all()
    assert engine.progress.step == 1


def hand_over(engine):
    manifest = engine.prepare_weight_sync()
    assert (manifest.version, manifest.step, manifest.dtype) == (1, 1, "fp32")
    with weft.Receiver("handed") as receiver:
        weights = receiver.take(timeout=300)
    assert (weights.route, weights.manifest.digest) == ("mapped", manifest.digest)
    tokenizer = weights.open_tokenizer()
    prompt = tokenizer.encode("the loom")
    assert tokenizer.decode(prompt) == "the loom"
    with weft.Engine({"run.threads": 1}, weights=weights) as worker:
        ours, theirs = (
            each.generate([prompt], max_tokens=3, temperature=0.7, seed=1, stop_ids=[])[0]
            for each in (engine, worker)
        )
    assert len(ours.ids) == len(ours.logprobs) == 3
    assert list(ours.ids) == list(theirs.ids)


def whole_run():
    steps = []
    result = weft.train("lora/config.yaml", on_step=lambda metrics: steps.append(metrics["step"]))
    assert (result.finished, result.step, steps) == (True, 6, [4, 5, 6])
    weft.export({"run.dir": result.folder, "out": "exported"})
    merged, exported = (
        weft.evaluate(SETTINGS, {"model.path": path}) for path in (result.folder, "exported")
    )
    assert merged["loss"] == exported["loss"]
    assert weft.report(result.folder, out="page.html").exists()


def failure():
    try:
        weft.Engine({"train.sed": 1})
    except weft.SettingsError as error:
        return error
    return None


with (
    weft.Loader(SETTINGS) as loader,
    weft.Engine(SETTINGS, {"run.dir": "own", "sync.dir": "handed"}) as engine,
):
    assert (engine.model.family, engine.model.width) == ("llama", 8)
    take_a_step(engine, loader.read(1))
    save_and_restore(engine)
    hand_over(engine)
whole_run()
assert isinstance(failure(), weft.WeftError)
print("kept")
