"""What a release stored still works, and what a later one will store is refused by its version."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from cli.runs import assert_refused, snapshot
from harness import read_metrics
from interface import COMMAND, LIBRARY
from releases import COMPARED, RELEASES, expected_of
from sync.syncing import get, stand_in, take, wait_until

import weft

ROUNDING = 1e-5
LATER = 99
VERSIONS = [Path("sync/version-00000001"), Path("sync/version-00000002")]


def assert_as_recorded(folder, release, name):
    expected = expected_of(release)[name]
    found = read_metrics(Path(folder), *COMPARED)
    # GRPO's loss is what is left when terms of about 1 cancel, so its rounding is not relative.
    floor = 1e-6 if name == "grpo" else 0
    assert found == [pytest.approx(step, rel=ROUNDING, abs=floor) for step in expected["steps"]]
    assert set(expected["metrics"]) <= set(read_metrics(Path(folder))[-1])


ON_ONE_PROCESS = [
    pytest.param(release, name, id=f"{release.name}-{name}")
    for release in RELEASES
    for name in expected_of(release)
    if name not in ("diloco", "midstep")
]


@pytest.mark.parametrize(("release", "name"), ON_ONE_PROCESS, indirect=["release"])
def test_a_stopped_run_resumes(release, name, caplog):
    starts = []
    weft.train(f"{name}/config.yaml", on_start=lambda plan: starts.append(plan.first_step))
    assert starts == [4]
    assert_as_recorded(name, release, name)
    assert "damaged" not in caplog.text  # DPO would go on, with scores computed again


def test_stopped_islands_resume(release, mpirun):
    """They stopped between outer steps, so each has weights of its own."""
    result = mpirun(2, COMMAND, "train", "diloco/config.yaml")
    assert "resum" in result.stderr
    assert_as_recorded("diloco", release, "diloco")


def test_a_step_that_was_under_way_goes_on(release):
    with weft.Engine("midstep.yaml", {"run.dir": "again"}) as engine:
        assert engine.restore("midstep") == {"next_row": 2}
        engine.fwd_bwd(weft.Loader("midstep.yaml").read(1)[2:])
        engine.update()
    assert_as_recorded("again", release, "midstep")


@pytest.mark.parametrize("name", ["adamw", "experts"])
def test_a_config_reruns_its_run(release, name):
    weft.train(f"{name}/config.yaml", {"run.dir": "again", "mesh.expert": 1})
    assert_as_recorded("again", release, name)


def test_a_suite_matches_its_baseline(release):
    assert command("check", "suite.yaml").returncode == 0


def manifest_of(version):
    return json.loads((version / "manifest.json").read_text())


def assert_is(weights, version):
    with weft.Engine({"run.threads": 1}, weights=weights) as engine:
        assert engine.digest_weights() == manifest_of(version)["digest"]


def test_staged_weights_are_adopted(release):
    with weft.Receiver("sync") as receiver:
        assert_is(take(receiver), VERSIONS[1])


@contextmanager
def following_the_old_publisher():
    """Gives the second version, as a worker that has the first gets it from that release."""
    offered = VERSIONS[:1]

    def answer(request):
        url = urlsplit(request.path)
        *_, kind, name = url.path.split("/")
        if name == "leave" or f"has={manifest_of(offered[-1])['id']}" in url.query:
            return 204, b""
        file = {"weights": offered[-1] / "manifest.json", "files": offered[-1] / name}
        return 200, file.get(kind, Path("delta")).read_bytes()

    with stand_in(answer) as url, weft.Receiver(url) as receiver:
        take(receiver)
        offered.append(VERSIONS[1])
        yield take(receiver)


def test_a_delta_applies(release):
    with following_the_old_publisher() as weights:
        assert weights.route == "delta"
        assert_is(weights, VERSIONS[1])


# ---- Later formats ----


def command(*words):
    return subprocess.run([COMMAND, *words], capture_output=True, text=True, timeout=300)


def make_later(pattern, key):
    """Also adds a key, as a later format might: the version must be what is complained of."""
    (path,) = Path().glob(pattern)
    if path.suffix == ".json":
        path.write_text(json.dumps({"novelty": 1} | json.loads(path.read_text()) | {key: LATER}))
    else:
        text, count = re.subn(rf"(?m)^{key}: \d+$", f"{key}: {LATER}", path.read_text())
        assert count == 1
        path.write_text("novelty: 1\n" + text)
    return path


def assert_names_the_version(message):
    assert f"has format version {LATER}, and Weft {weft.__version__} reads up to version" in message


@pytest.mark.parametrize(
    ("pattern", "exit_status"),
    [("checkpoints/*/manifest.json", 1), ("run.json", 1), ("config.yaml", 2)],
)
def test_a_later_run_is_refused_and_left_alone(release, pattern, exit_status):
    path = make_later(f"adamw/{pattern}", "version")
    before = {path: content for path, (_, content) in snapshot("adamw").items() if content}
    result = command("train", "adamw/config.yaml")
    assert_refused(result, exit_status, path.name)
    assert_names_the_version(result.stderr)
    assert before == {path: path.read_bytes() for path in before}


def test_later_reference_scores_are_refused_and_left_alone(release):
    path = Path("dpo/reference-scores.train")
    later = path.read_bytes()[:8] + LATER.to_bytes(8, "little") + b"a later format"
    path.write_bytes(later)
    with pytest.raises(weft.UnsupportedError, match=path.name) as refusal:
        weft.train("dpo/config.yaml")
    assert_names_the_version(str(refusal.value))
    assert path.read_bytes() == later


@pytest.mark.parametrize("pattern", ["suite.yaml", "suite.baselines/*.json"])
def test_a_later_suite_or_baseline_is_refused(release, pattern):
    make_later(pattern, "version")
    result = command("check", "suite.yaml")
    assert result.returncode != 0
    assert_names_the_version(result.stdout + result.stderr)


def assert_receiver_refuses(source):
    with weft.Receiver(source) as receiver:
        wait_until(lambda: receiver.info.failures)
        with pytest.raises(weft.UnsupportedError) as refusal:
            receiver.check()
        assert_names_the_version(str(refusal.value))
        assert receiver.take(0) is None


def test_a_later_sync_manifest_is_refused(release):
    make_later("sync/latest/manifest.json", "format_version")
    assert_receiver_refuses("sync")


def test_a_later_publisher_is_refused_before_any_other_route_is_tried(release):
    manifest = make_later("sync/latest/manifest.json", "format_version").read_bytes()
    routes = set()

    def answer(request):
        routes.add(urlsplit(request.path).path)
        return 200, manifest

    with stand_in(answer) as url:
        assert_receiver_refuses(url)
    assert routes - {"/weights/leave"} == {"/weights/latest"}


def test_a_publisher_ignores_what_a_later_worker_adds_to_its_query(release):
    with weft.Publisher("sync", "127.0.0.1:0") as publisher:
        status, manifest = get(publisher.url, "/weights/latest?novelty=1")
    assert (status, json.loads(manifest)) == (200, manifest_of(VERSIONS[1]))


@pytest.mark.slow
def test_ranks_of_two_releases_refuse_each_other(mpirun):
    """The other release is a copy of this one, with another version written into its library."""
    shutil.copytree(LIBRARY.parent, "later", symlinks=True, ignore=shutil.ignore_patterns("*.a"))
    library = Path("later", LIBRARY.name).resolve()
    version = weft.__version__.encode() + b"\0"
    library.write_bytes(library.read_bytes().replace(version, b"9" + version[1:]))
    words = COMMAND, "train", "data.path=synthetic", "run.dir=run"
    later = "env", f"LD_PRELOAD={library}", *words
    result = mpirun(1, *words, ":", "-n", 1, *later, check=False)
    assert result.returncode == 1
    assert "ranks 0 and 1 run different releases of Weft" in result.stderr
    assert not Path("run").exists()


def test_a_later_delta_is_refused_and_the_weights_come_whole(release, caplog):
    delta = Path("delta").read_bytes()
    Path("delta").write_bytes(delta[:8] + LATER.to_bytes(4, "little") + delta[12:])
    with following_the_old_publisher() as weights:
        assert weights.route == "whole"
        assert_is(weights, VERSIONS[1])
    assert_names_the_version(caplog.text)


def test_another_versions_token_cache_is_neither_read_nor_changed(release):
    """An entry has the version in its name, so releases that share a cache never meet."""
    words = "data", "adamw/config.yaml", "data.cache_dir=cache"
    rows = command(*words).stdout
    entries = list(Path("cache").iterdir())
    assert rows
    assert entries
    later = [
        entry.rename(entry.with_name(entry.name.replace(weft.__version__, f"{LATER}.0.0")))
        for entry in entries
    ]
    for file in (file for entry in later for file in entry.glob("files/*")):
        file.write_text("a later format")
    before = list(map(snapshot, later))
    again = command(*words)
    assert again.stdout == rows
    assert "damaged" not in again.stderr
    assert list(map(snapshot, later)) == before
