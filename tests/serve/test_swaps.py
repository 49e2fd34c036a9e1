"""A worker that follows a trainer: each reply is one version's, whatever goes wrong."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from serving import ENDLESS, PROBE, Trainer, make_model, serving, wait_for

ASK = PROBE | {"logprobs": 0, "return_token_ids": True}


@pytest.fixture
def trainer(model):
    with closing(Trainer(model, "staged")) as opened:
        yield opened


def version_served(server, trainer, **fields):
    return trainer.check([server.complete(**ASK, **fields)])


def test_a_worker_that_starts_first_says_so_and_catches_up(model):
    with serving("sync.source=staged") as server:
        status, health = server.ask("/health")
        assert (status, health["weight_version"]) == (503, None)
        status, reply = server.ask("/v1/completions", ASK)
        assert (status, reply["error"]["code"]) == (503, "weights_not_ready")
        assert "Waiting for a trainer's weights at" in server.log()
        with ThreadPoolExecutor() as pool, closing(Trainer(model, "staged")) as trainer:
            waiting = pool.submit(server.complete, **ASK, min_weight_version=2)
            trainer.stage()
            wait_for(lambda: server.health()["weight_version"] == 1)
            digest = trainer.stage().digest
            assert trainer.check([waiting.result()]) == 2
        assert server.health()["weight_digest"] == digest
        assert server.complete(prompt="the loom", seed=0)["choices"][0]["text"]


@pytest.mark.parametrize("staged", ["auto", "fp32"])
def test_a_worker_in_bf16_gives_its_trainers_bits(model, staged):
    """It computes from a bf16 version as it lies, and rounds one in fp32."""
    settings = {"model.precision": "bf16", "sync.dtype": staged}
    with (
        serving("sync.source=staged", "model.precision=bf16") as server,
        closing(Trainer(model, "staged", **settings)) as trainer,
    ):
        for version in (1, 2):
            trainer.stage()
            assert version_served(server, trainer, min_weight_version=version) == version


def test_a_killed_worker_rejoins_over_http_on_its_port(model, monkeypatch):
    monkeypatch.delenv("WEFT_TOKEN", raising=False)
    with closing(Trainer(model, "staged", **{"sync.listen": "0"})) as trainer:
        trainer.stage()
        source = f"sync.source={trainer.engine.sync_url}"
        with serving(source) as first:
            assert version_served(first, trainer, min_weight_version=1) == 1
            first.process.kill()
            first.process.wait()
        trainer.stage()
        with serving(source, f"serve.port={first.address[1]}") as second:
            assert version_served(second, trainer, min_weight_version=2) == 2
            trainer.stage()
            assert version_served(second, trainer, min_weight_version=3) == 3


def test_an_adapter_arrives_and_no_cached_prefix_survives(model):
    with (
        serving(f"model.path={model}", "sync.source=staged") as server,
        closing(Trainer(model, "staged", **{"model.lora.rank": 2, "optimizer.lr": 0.5})) as trainer,
    ):
        before = server.complete(**ASK)
        folder = trainer.stage().folder
        after = server.complete(**ASK, min_weight_version=1)
        with serving(f"model.path={folder}") as fresh:
            assert after["choices"] == fresh.complete(**ASK)["choices"] != before["choices"]
        assert (before["weight_version"], after["weight_version"]) == (0, 1)


def publish(folder, name, damage=None):
    copy = shutil.copytree(folder, Path("mirror", name))
    if damage:
        (path,) = copy.glob("*.safetensors")
        path.chmod(0o644)
        path.write_bytes(damage(path.read_bytes()))
    Path("mirror/next").symlink_to(name)
    Path("mirror/next").replace("mirror/latest")


@pytest.mark.parametrize("fault", ["flipped", "cut off", "another model"])
def test_a_bad_version_leaves_the_last_good_one(trainer, tmp_path, fault):
    with serving("sync.source=mirror") as server:
        good = trainer.stage().folder
        publish(good, good.name)
        assert version_served(server, trainer, min_weight_version=1) == 1
        bad = trainer.stage().folder
        if fault == "another model":
            with closing(Trainer(make_model(tmp_path, intermediate_size=48), "other")) as other:
                other.stage()
                publish(other.stage().folder, bad.name)
        elif fault == "flipped":
            publish(bad, bad.name, lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:])
        else:
            publish(bad, bad.name, lambda data: data[:-100])
        assert wait_for(lambda: server.health()["sync_error"]).count("version") == 1
        assert version_served(server, trainer) == 1
        good = trainer.stage().folder
        publish(good, good.name)
        assert version_served(server, trainer, min_weight_version=3) == 3
        wait_for(lambda: server.health()["sync_error"] is None)


def test_a_swap_waits_for_the_request_under_way(trainer):
    trainer.stage()
    with serving("sync.source=staged") as server:
        with server.sending("/v1/completions", ENDLESS | {"min_weight_version": 1}):
            wait_for(lambda: server.health()["sequences"])
            trainer.stage()
            wait_for(lambda: server.health()["swap_pending"])
            assert server.health()["weight_version"] == 1
        assert version_served(server, trainer) == 2


def test_weights_that_cannot_be_served_end_the_worker(trainer):
    with serving("sync.source=staged", "serve.cache_gib=1e-9") as server:
        trainer.stage()
        assert server.process.wait(timeout=300) == 2
        assert "serve.cache_gib" in server.log()


def test_32_clients_during_continual_swaps(trainer):
    """Each goes on until five versions have answered it, so neither side can have been starved."""

    def client(index):
        replies = []
        while len({events[0]["weight_version"] for events in replies}) < 5:
            ask = ASK | {"min_weight_version": 1}
            replies.append(server.stream(**ask) if index % 2 else [server.complete(**ask)])
        return replies

    with (
        serving("sync.source=staged") as server,
        trainer.staging_continually(),
        ThreadPoolExecutor(32) as pool,
    ):
        results = list(pool.map(client, range(32)))
    for replies in results:
        versions = [trainer.check(events) for events in replies]
        assert versions == sorted(versions)
