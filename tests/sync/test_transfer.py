"""Receivers when files, networks and trainers misbehave: no mixed version, and they catch up."""

import json
import resource
import shutil
import signal
import threading
from pathlib import Path

import pytest
from syncing import (
    PATIENCE,
    SIZES,
    assert_holds,
    flip,
    get,
    held,
    relay,
    stand_in,
    step,
    step_and_stage,
    take,
    trainer,
    versions,
    wait_until,
)

import weft

LISTEN = {"sync.listen": 0}


def assert_gives(weights, engine):
    with weft.Engine(SIZES, weights=weights) as worker:
        assert held(worker) == held(engine)


def flipped(body):
    middle = len(body) // 2
    return body[:middle] + bytes([body[middle] ^ 1]) + body[middle + 1 :]


def publish_copy(source, name):
    """Makes a copy of a version the latest in `copy`, and gives its folder before it does."""
    shutil.copytree(source, f"copy/{name}")
    yield Path("copy", name)
    Path("copy/link").symlink_to(name)
    Path("copy/link").replace("copy/latest")


DAMAGE = {
    "a tensor": (lambda at: flip(at / "model.safetensors", -100), "tensor .* checksum"),
    "a header": (lambda at: flip(at / "model.safetensors", 40), "safetensors .* checksum"),
    "the config": (lambda at: flip(at / "config.json", 40), "config.json .* checksum"),
    "a short file": (lambda at: (at / "model.safetensors").write_bytes(b"x" * 99), "99 bytes"),
    "a missing file": (lambda at: (at / "model.safetensors").unlink(), "model.safetensors"),
    "half a manifest": (lambda at: (at / "manifest.json").write_text('{"for'), "manifest.json"),
}


@pytest.mark.parametrize("route", ["folder", "http"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_version_is_passed_over(damage, route):
    spoil, words = DAMAGE[damage]
    with trainer() as engine, weft.Publisher("copy") as publisher:
        for folder in publish_copy(step_and_stage(engine).folder, "bad"):
            spoil(folder)
        with weft.Receiver("copy" if route == "folder" else publisher.url) as receiver:
            wait_until(lambda: receiver.info.failures > 0)
            if route == "folder":
                with pytest.raises(weft.WeftError, match=words):
                    receiver.check()
            assert receiver.take(0) is None
            list(publish_copy(step_and_stage(engine).folder, "good"))
            weights = take(receiver)
            receiver.check()
        assert weights.manifest.version == 2
        assert_gives(weights, engine)


def test_transfers_that_are_cut_off_go_on_where_they_stopped():
    with trainer(LISTEN) as engine:
        first = step_and_stage(engine)
        files = json.loads((first.folder / "manifest.json").read_text())["files"]

        def cut(route, status, body):
            return (status, body) if "latest" in route else (status, body, 9000)

        with relay(engine.sync_url, cut) as url, weft.Receiver(url) as receiver:
            whole = take(receiver)
            assert whole.transferred_bytes == sum(file["bytes"] for file in files)
            assert_gives(whole, engine)
            cuts = receiver.info.failures
            second = step_and_stage(engine)
            delta = take(receiver)
            assert 0 < cuts < receiver.info.failures
        assert (delta.route, delta.transferred_bytes < second.bytes) == ("delta", True)
        assert_gives(delta, engine)


@pytest.mark.parametrize(
    "spoil", [flipped, lambda body: body[:-7], lambda body: body * 50], ids=["bit", "short", "long"]
)
def test_a_spoiled_delta_is_replaced_by_the_whole(spoil, caplog):
    def tamper(route, status, body):
        return status, spoil(body) if "/delta/" in route else body

    with trainer(LISTEN) as engine:
        step_and_stage(engine)
        with relay(engine.sync_url, tamper) as url, weft.Receiver(url) as receiver:
            take(receiver)
            step_and_stage(engine)
            weights = take(receiver)
        assert weights.route == "whole"
        assert "its delta failed" in caplog.text
        assert_gives(weights, engine)


def test_a_worker_keeps_its_version_while_everything_arrives_spoiled():
    is_spoiling = threading.Event()

    def tamper(route, status, body):
        return status, flipped(body) if is_spoiling.is_set() and "latest" not in route else body

    with trainer(LISTEN) as engine:
        step_and_stage(engine)
        engine.export("first")
        with relay(engine.sync_url, tamper) as url, weft.Receiver(url) as receiver:
            worker = weft.Engine(SIZES, weights=take(receiver))
            is_spoiling.set()
            step_and_stage(engine)
            wait_until(lambda: receiver.info.failures > 0)
            assert receiver.take(0) is None
            assert_holds(worker, "first")
            is_spoiling.clear()
            step_and_stage(engine)
            worker.adopt_weights(take(receiver))
        with worker:
            assert held(worker) == held(engine)


def test_a_version_that_stays_damaged_is_reported_once(caplog):
    with trainer(LISTEN) as engine:
        flip(step_and_stage(engine).folder / "model.safetensors", -100)

        def answer(request):
            has_refused = "refused=" in request.path and not request.path.endswith("refused=")
            return (204, b"") if has_refused else get(engine.sync_url, request.path)

        with stand_in(answer) as url, weft.Receiver(url) as receiver:
            wait_until(lambda: receiver.info.failures > 2)
    assert len([line for line in caplog.messages if "checksum" in line]) == 1


def test_a_download_outlives_its_version_and_is_the_base_of_the_next():
    has_begun, may_go_on = threading.Event(), threading.Event()

    def stall(route, status, body):
        if "/files/" in route and not has_begun.is_set():
            has_begun.set()
            assert may_go_on.wait(PATIENCE)
            return status, body, 1000
        if "latest" in route and has_begun.is_set():
            assert taken.wait(PATIENCE)
        return status, body

    taken = threading.Event()
    with trainer(LISTEN, {"sync.keep": 1}) as engine:
        step_and_stage(engine)
        engine.export("first")
        with relay(engine.sync_url, stall) as url, weft.Receiver(url) as receiver:
            assert has_begun.wait(PATIENCE)
            for _ in range(3):
                step_and_stage(engine)
            engine.wait()
            assert versions() == [4]
            may_go_on.set()
            old = take(receiver)
            taken.set()
            new = take(receiver)
        assert [(w.manifest.version, w.route) for w in (old, new)] == [(1, "whole"), (4, "delta")]
        assert_gives(new, engine)
    with weft.Engine(SIZES, weights=old) as worker:
        assert_holds(worker, "first")


@pytest.mark.parametrize("route", ["folder", "http"])
def test_a_trainer_that_starts_afresh_is_followed(route):
    with (
        weft.Publisher("sync") as publisher,
        weft.Receiver("sync" if route == "folder" else publisher.url) as receiver,
    ):
        for seed, count in enumerate([2, 1, 1]):
            shutil.rmtree("sync", ignore_errors=True)
            with trainer({"train.seed": seed}) as engine:
                for number in range(1, count + 1):
                    step_and_stage(engine)
                    weights = take(receiver)
                    assert weights.manifest.version == number
                    assert_gives(weights, engine)


def test_a_base_that_only_has_the_same_number_gets_no_delta():
    with trainer(LISTEN, {"train.seed": 1}) as engine:
        stranger = step_and_stage(engine)
    shutil.rmtree("sync")
    with trainer(LISTEN) as engine:
        base = step_and_stage(engine)
        step_and_stage(engine)
        latest = json.loads(get(engine.sync_url, "/weights/latest")[1])["id"]
        assert stranger.version == base.version
        assert get(engine.sync_url, f"/weights/{latest}/delta/{stranger.digest}")[0] == 404
        assert get(engine.sync_url, f"/weights/{latest}/delta/{base.digest}")[0] == 200


def test_a_small_step_makes_a_small_delta_and_another_type_none():
    with weft.Publisher("sync") as publisher, weft.Receiver(publisher.url) as receiver:
        with trainer({"sync.dtype": "bf16", "optimizer.lr": 1e-6}) as engine:
            step_and_stage(engine)
            take(receiver)
            manifest = step_and_stage(engine)
            weights = take(receiver)
        assert (weights.route, weights.transferred_bytes < 0.1 * manifest.bytes) == ("delta", True)
        with trainer() as engine:
            step_and_stage(engine)
            weights = take(receiver)
            assert weights.route == "whole"
            assert_gives(weights, engine)


def test_closing_waits_for_a_worker_to_get_the_last_version():
    with trainer(LISTEN) as engine:
        step_and_stage(engine)
        receiver = weft.Receiver(engine.sync_url)
        take(receiver)
        step(engine)
        last = engine.prepare_weight_sync()
    with receiver:
        assert receiver.take(0).manifest.digest == last.digest


def test_only_what_a_manifest_lists_is_sent():
    with trainer(LISTEN) as engine:
        folder, url = step_and_stage(engine).folder, engine.sync_url
        (folder / "private").write_text("no")
        files = f"/weights/{json.loads(get(url, '/weights/latest')[1])['id']}/files"
        config = (folder / "config.json").read_bytes()
        assert get(url, f"{files}/config.json", Range="bytes=5-") == (206, config[5:])
        for route in (
            f"{files}/private",
            f"{files}/../../config.json",
            "/weights/" + "a" * 99,
            "/",
        ):
            assert get(url, route)[0] == 404


def test_a_token_comes_from_the_environment(monkeypatch, caplog):
    monkeypatch.delenv("WEFT_TOKEN", raising=False)
    with pytest.raises(weft.SettingsError, match="WEFT_TOKEN"):
        weft.Publisher("sync", "0.0.0.0:0")
    monkeypatch.setenv("WEFT_TOKEN", "warp-and-woof")
    with trainer(LISTEN) as engine:
        step_and_stage(engine)
        with weft.Receiver(engine.sync_url) as receiver:
            take(receiver)
        monkeypatch.setenv("WEFT_TOKEN", "another-token")
        with weft.Receiver(engine.sync_url) as receiver:
            wait_until(lambda: receiver.info.failures > 0)
            with pytest.raises(weft.StorageError, match=r"401.*WEFT_TOKEN"):
                receiver.check()
    assert "warp-and-woof" not in caplog.text
    assert "another-token" not in caplog.text


def test_a_server_of_something_else_is_reported_once(caplog):
    with stand_in(lambda _: (200, b"<html>")) as url, weft.Receiver(url) as receiver:
        wait_until(lambda: receiver.info.failures > 2)
    assert len([line for line in caplog.messages if "manifest.json" in line]) == 1


def test_a_full_disk_leaves_the_latest_whole():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    with trainer() as engine:
        step_and_stage(engine)
        engine.export("first")
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
        try:
            with pytest.raises(weft.StorageError, match="version 2"):
                step_and_stage(engine)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        with pytest.raises(weft.StorageError, match="version 2"):
            engine.wait()
        with weft.Receiver("sync") as receiver:
            with weft.Engine(SIZES, weights=take(receiver)) as worker:
                assert_holds(worker, "first")
            assert step_and_stage(engine).version == 3
            assert_gives(take(receiver), engine)
