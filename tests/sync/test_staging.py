"""What a trainer stages, and what an engine holds once it has received that."""

import ctypes
import ctypes.util
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from syncing import (
    GPT2,
    SIZES,
    assert_holds,
    batch,
    held,
    model,
    step,
    step_and_stage,
    stored,
    take,
    trainer,
    versions,
)

import weft

LORA = {"model.lora.rank": 4, "optimizer.lr": 0.1}
KINDS = {
    "llama": (lambda: model(), {}),
    "ragged_sizes": (lambda: model(hidden_size=24, intermediate_size=37, vocab_size=301), {}),
    "fused": (lambda: model(model_type="phi3", pad_token_id=0), {}),
    "transposed": (lambda: write_config(GPT2), {}),
    "experts": (lambda: {"model.preset": "micro-moe", **SIZES}, {}),
    "lora": (lambda: start_from_folder(), LORA),
    "lora_on_a_tied_head": (
        lambda: start_from_folder(),
        LORA | {"model.lora.targets": "q_proj,lm_head"},
    ),
}


def write_config(config):
    Path("config.json").write_text(json.dumps(config))
    return {"model.config": "config.json", **SIZES}


def start_from_folder():
    with weft.Engine(model()) as engine:
        engine.export("base")
    return {"model.path": "base", **SIZES}


@pytest.fixture
def shared_memory():
    with tempfile.TemporaryDirectory(prefix="weft-test-", dir="/dev/shm") as folder:
        yield Path(folder)


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_route_gives_the_export(kind, dtype):
    source, extra = KINDS[kind]
    sync = {"dir": "sync", "dtype": dtype, "listen": 0}
    with weft.Engine(source(), {"sync": sync, "model.export_dtype": dtype}, extra) as engine:
        engine.prepare_weight_sync().wait()
        with weft.Receiver("sync") as near, weft.Receiver(engine.sync_url) as far:
            first = [take(near), take(far)]
            workers = [weft.Engine(SIZES, weights=weights) for weights in first]
            engine.export("before")
            step(engine)
            manifest = step_and_stage(engine)
            second = [take(near), take(far)]
        engine.export("after")
        assert engine.digest_weights(dtype) == manifest.digest

    assert [weights.route for weights in first + second] == ["mapped", "whole", "mapped", "delta"]
    assert stored("sync/latest") == stored("after") != stored("before")
    assert Path("sync/latest/config.json").read_text() == Path("after/config.json").read_text()
    for worker, weights in zip(workers, second, strict=True):
        with worker:
            assert_holds(worker, "before")
            assert worker.digest_weights(dtype) != manifest.digest
            worker.adopt_weights(weights)
            assert_holds(worker, "after")
            assert worker.digest_weights(dtype) == manifest.digest


def test_the_manifest_says_where_each_tensor_is():
    xxh3 = ctypes.CDLL(ctypes.util.find_library("xxhash")).XXH3_64bits
    xxh3.restype, xxh3.argtypes = ctypes.c_uint64, (ctypes.c_char_p, ctypes.c_size_t)
    with trainer() as engine:
        engine.prepare_weight_sync()
        for seed in range(3):
            step(engine, seed)
        manifest = engine.prepare_weight_sync()
        shapes = engine.parameters
    assert (manifest.version, manifest.step, manifest.dtype) == (2, 3, "fp32")
    assert manifest.folder == Path("sync/latest").resolve()
    assert {name: tensor.shape for name, tensor in manifest.tensors.items()} == shapes
    files = stored(manifest.folder)
    for name, tensor in manifest.tensors.items():
        data = (manifest.folder / tensor.file).read_bytes()[tensor.offset :][: tensor.bytes]
        assert data == files[name][2]
        assert xxh3(data, len(data)) == tensor.checksum
    written = json.loads((manifest.folder / "manifest.json").read_text())
    assert (written["format_version"], written["digest"]) == (1, manifest.digest)


@pytest.mark.parametrize("place", ["disk", "shared memory"])
def test_a_version_is_one_exact_step_though_training_goes_on(place, shared_memory):
    folder = Path("sync") if place == "disk" else shared_memory
    with trainer({"sync.dir": folder, "sync.keep": 0}) as engine:
        manifests = []
        for seed in range(4):
            step(engine, seed)
            manifests.append(engine.prepare_weight_sync())
    with weft.Engine(model(), {"optimizer.lr": 1e-3}) as twin:
        for seed, manifest in enumerate(manifests):
            step(twin, seed)
            assert {name: t[2] for name, t in stored(manifest.folder).items()} == held(twin)
    assert {path.name for path in folder.iterdir()} == {".lock", "latest"} | {
        f"version-0000000{number}" for number in (1, 2, 3, 4)
    }


def test_a_worker_computes_from_the_files_and_outlives_them(shared_memory):
    with trainer({"sync.dir": shared_memory, "sync.keep": 1}) as engine:
        step_and_stage(engine)
        engine.export("first")
        with weft.Receiver(shared_memory) as receiver:
            worker = weft.Engine(SIZES, weights=take(receiver))
        for _ in range(3):
            step_and_stage(engine)
    assert versions(shared_memory) == [4]
    with worker:
        assert "version-00000001" in Path("/proc/self/maps").read_text()
        assert_holds(worker, "first")
    assert f"{shared_memory}/version" not in Path("/proc/self/maps").read_text()


def test_a_worker_that_begins_to_train_lets_go_of_the_files(shared_memory):
    with trainer({"sync.dir": shared_memory}) as engine:
        step_and_stage(engine)
    with weft.Receiver(shared_memory) as receiver:
        worker = weft.Engine(SIZES, weights=take(receiver))
    with worker:
        assert f"{shared_memory}/version" in Path("/proc/self/maps").read_text()
        step(worker)
        assert f"{shared_memory}/version" not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("change", ["train", "write", "restore"])
def test_a_worker_that_changes_its_weights_leaves_the_files_alone(change):
    with trainer() as engine:
        engine.save("saved")
        step_and_stage(engine)
    before = stored("sync/latest")
    with weft.Receiver("sync/latest") as receiver:
        weights = take(receiver)
    rate = {"optimizer.lr": 1e-3}
    with (
        weft.Engine(SIZES, rate, weights=weights) as worker,
        weft.Engine(SIZES, rate, {"model.path": "sync/latest"}) as loaded,
    ):
        for engine in (worker, loaded):
            if change == "train":
                step(engine)
            elif change == "write":
                engine.write_parameter("model.norm.weight", np.full(32, 2.0))
            else:
                engine.restore("saved")
        assert held(worker) == held(loaded)
        worker.adopt_weights(weights)
        assert_holds(worker, "sync/latest")
    assert stored("sync/latest") == before


def test_a_worker_that_narrows_fp32_weights_scores_as_one_that_loads_them():
    with trainer() as engine:
        step_and_stage(engine)
    with weft.Receiver("sync/latest") as receiver:
        weights = take(receiver)
    narrow = {"model.precision": "bf16"}
    with (
        weft.Engine(SIZES, narrow, weights=weights) as worker,
        weft.Engine(SIZES, narrow, {"model.path": "sync/latest"}) as loaded,
    ):
        expected = np.asarray(loaded.score(batch()).logprobs)
        assert expected.min() < 0
        np.testing.assert_array_equal(worker.score(batch()).logprobs, expected)


def test_staged_weights_are_fine_tuned_at_the_rate_of_loaded_ones():
    with trainer() as engine:
        step_and_stage(engine)
    with weft.Receiver("sync/latest") as receiver:
        weights = take(receiver)
    steps = {"train.steps": 1000}
    with (
        weft.Engine(SIZES, steps, weights=weights) as worker,
        weft.Engine(SIZES, steps, {"model.path": "sync/latest"}) as loaded,
    ):
        for engine in (worker, loaded):
            step(engine)
        assert held(worker) == held(loaded)


def test_versions_rise_when_a_trainer_goes_back():
    with trainer() as engine:
        engine.save("start")
        seen = [step_and_stage(engine) for _ in range(3)]
    shutil.rmtree("sync/version-00000003")
    with trainer() as engine:
        engine.restore("start")
        seen.append(engine.prepare_weight_sync())
    assert [(each.version, each.step) for each in seen] == [(1, 1), (2, 2), (3, 3), (4, 0)]


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"rope_theta": 50.0}, "rope"), ({"intermediate_size": 64}, "another model")],
)
def test_weights_of_another_model_change_nothing(changes, words):
    with trainer() as engine, weft.Receiver("sync") as receiver:
        step_and_stage(engine)
        weights = take(receiver)
    with weft.Engine(model(**changes)) as worker:
        before = held(worker)
        with pytest.raises(weft.FormatError, match=f"version 1.*{words}"):
            worker.adopt_weights(weights)
        assert held(worker) == before


def test_calls_that_make_no_sense_are_refused():
    with trainer() as engine, weft.Receiver("sync") as receiver:
        assert receiver.take(0) is None
        step_and_stage(engine)
        weights = take(receiver)
        with trainer() as rival, pytest.raises(weft.BusyError, match="in use"):
            rival.prepare_weight_sync()
        engine.fwd_bwd(batch())
        with pytest.raises(weft.StateError, match="under way"):
            engine.adopt_weights(weights)
    with weft.Engine(start_from_folder(), LORA) as engine:
        with pytest.raises(weft.SettingsError, match=r"sync\.dir"):
            engine.prepare_weight_sync()
        with pytest.raises(weft.StateError, match="adapter"):
            engine.adopt_weights(weights)
    with pytest.raises(weft.SettingsError, match="leave out"):
        weft.Engine(model(), weights=weights)
    with pytest.raises(weft.NotFoundError, match="tokenizer"):
        weights.open_tokenizer()
    with pytest.raises(weft.SettingsError, match="neither"):
        weft.Receiver("config.json")


def test_what_is_not_wefts_stays_in_the_folder():
    Path("sync/latest").mkdir(parents=True)
    Path("sync/version-notes").write_text("mine")
    with trainer({"sync.keep": 1}) as engine:
        with pytest.raises(weft.StateError, match="did not put there"):
            engine.prepare_weight_sync()
        Path("sync/latest").rmdir()
        for _ in range(3):
            step_and_stage(engine)
    assert (versions(), Path("sync/version-notes").read_text()) == ([3], "mine")


def test_the_tokenizer_and_the_end_of_a_turn_travel_too():
    Path("text.txt").write_text("the loom weaves a thread of red wool\n" * 50)
    tokenizer = weft.Tokenizer.learn({"data.path": "text.txt"}, vocab_size=290)
    tokenizer.save("tokenizer")
    with trainer({"tokenizer.path": "tokenizer", "sync.listen": 0}) as engine:
        engine.prepare_weight_sync()
        engine.prepare_for_chat()
        engine.prepare_weight_sync().wait()
        engine.export("export")
        with weft.Receiver(engine.sync_url) as receiver:
            weights = take(receiver)
        with weft.Engine(SIZES, weights=weights) as worker:
            assert worker.model.end_ids == engine.model.end_ids
    assert list(weights.open_tokenizer().encode("red loom")) == list(tokenizer.encode("red loom"))
    assert Path("export/chat_template.jinja").exists()
    for path in Path("export").iterdir():
        if path.suffix != ".safetensors":
            assert Path("sync/latest", path.name).read_bytes() == path.read_bytes()
