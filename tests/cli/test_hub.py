"""Models by id, from a stand-in hub that each test starts."""

import json
from pathlib import Path

import pytest
from runs import ON_TEXT, assert_refused, assert_same_run, started, write_inputs
from stand_in_hub import REPOSITORY, etag, in_place_of_the_hub

MODEL = f"model.path={REPOSITORY}"
DATA = ("data.path=text.txt", "data.seq_len=16", "train.batch_size=4", "run.threads=1")
CACHE = Path("home/hub/models--acme--loom")
WEIGHTS = "model.safetensors"
TOKEN = "hf_stand_in_secret"


@pytest.fixture(scope="module")
def models(weft, tmp_path_factory):
    """Two models' folders, which differ only in their weights."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("models"))
        write_inputs()
        for seed in "01":
            weft("train", *ON_TEXT, f"run.dir={seed}", f"train.seed={seed}", "train.steps=1")
        return [Path(seed, "model").resolve() for seed in "01"]


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def hub(models, monkeypatch, off_the_hub):
    unwanted = {"README.md": b"", "pytorch_model.bin": b"unwanted"}
    with in_place_of_the_hub(monkeypatch, files(models[0]) | unwanted) as hub:
        yield hub


@pytest.fixture
def evaluate(weft):
    return lambda *args, **options: weft("eval", *DATA, *args, **options)


@pytest.fixture
def expected(evaluate, models):
    return evaluate(f"model.path={models[0]}").stdout


def test_what_is_needed_is_downloaded_once_into_the_standard_layout(
    hub, models, evaluate, expected
):
    assert evaluate(MODEL).stdout == expected
    wanted, commit = files(models[0]), hub.refs["main"]
    assert (hub.downloads(), len(hub.listings())) == (sorted(wanted), 1)
    assert (CACHE / "refs/main").read_text() == commit
    assert files(CACHE / "snapshots" / commit) == wanted
    for name, data in wanted.items():
        link = CACHE / "snapshots" / commit / name
        assert link.readlink() == Path("../../blobs", etag(name, data))
    hub.requests.clear()
    assert evaluate(MODEL).stdout == expected
    assert len(hub.requests) == 1
    assert evaluate(MODEL, f"model.revision={commit}").stdout == expected
    assert evaluate(MODEL, env={"HF_HUB_OFFLINE": "yes"}).stdout == expected
    assert len(hub.requests) == 1
    hub.is_down = True
    result = evaluate(MODEL)
    assert (result.stdout, result.stderr.count("using the cached copy")) == (expected, 1)


def test_a_command_takes_only_its_own_part(hub, weft, evaluate):
    weft("plan", f"model.config={REPOSITORY}", env={"HF_HUB_CACHE": "elsewhere"})
    assert hub.downloads() == ["config.json"]
    assert Path("elsewhere/models--acme--loom/refs/main").exists()
    weft("tokenize", "data.path=text.txt", "tokenizer.path=acme/old-name@main")
    weft("plan", MODEL)
    assert "tokenizer.json" in hub.downloads()
    assert WEIGHTS not in hub.downloads()
    offline = evaluate(MODEL, check=False, env={"HF_HUB_OFFLINE": "1"})
    assert_refused(offline, 1, "weights", "not in the cache", "HF_HUB_OFFLINE")


def test_a_download_goes_on_from_where_it_stopped(hub, evaluate, expected):
    hub.faults = ["cut", "cut", 404]
    assert_refused(evaluate(MODEL, check=False), 1, WEIGHTS, "404")
    hub.faults = [503]
    assert evaluate(MODEL).stdout == expected
    ranges = [headers["Range"] for server, _, _, headers in hub.requests if server == "storage"]
    assert ranges == [None, "bytes=1000-", "bytes=2000-", "bytes=2000-", "bytes=2000-"]


def test_wrong_bytes_are_never_kept(hub, models, evaluate, expected):
    hub.faults = ["corrupt", "corrupt"]
    assert_refused(evaluate(MODEL, check=False), 1, WEIGHTS, "hash")
    blob = CACHE / "blobs" / etag(WEIGHTS, files(models[0])[WEIGHTS])
    assert not blob.exists()
    for faults in [[], ["no ranges"]]:
        blob.with_suffix(".incomplete").write_bytes(b"not the start of the file")
        hub.faults, hub.requests = list(faults), []
        assert evaluate(MODEL).stdout == expected
        assert hub.downloads() == [WEIGHTS] * (2 - len(faults))
        blob.unlink()


def test_processes_that_start_together_download_once(hub, weft, models):
    command = (weft, "eval", MODEL, *DATA)
    with started(*command) as first, started(*command) as second:
        assert (first.wait(), second.wait()) == (0, 0)
    assert hub.downloads() == sorted(files(models[0]))


def test_the_token_goes_to_the_hub_and_nowhere_else(hub, weft, evaluate):
    hub.token = TOKEN
    assert_refused(evaluate(MODEL, check=False), 1, "gated", "HF_TOKEN")
    for wrong in [TOKEN + "x", TOKEN + "\nx"]:
        result = evaluate(MODEL, check=False, env={"HF_TOKEN": wrong})
        assert "token" in result.stderr
        assert TOKEN not in result.stderr
    Path("home").mkdir(exist_ok=True)
    Path("home/token").write_text(TOKEN + "\n")
    result = weft("train", MODEL, *DATA, "run.dir=run", "train.steps=1")
    stored = [headers for server, _, _, headers in hub.requests if server == "storage"]
    assert [headers["Authorization"] for headers in stored] == [None]
    written = [path.read_bytes() for path in Path("run").rglob("*") if path.is_file()]
    assert not any(TOKEN.encode() in data for data in [*written, result.stderr.encode()])


def test_a_run_keeps_to_its_commit(hub, weft, models):
    job = (*DATA, f"tokenizer.path={REPOSITORY}", "optimizer.schedule=constant")
    job += ("optimizer.warmup_steps=0",)
    first = hub.refs["main"]
    weft("train", MODEL, *job, "run.dir=unbroken", "train.steps=2")
    weft("train", MODEL, *job, "run.dir=run", "train.steps=1")
    assert Path("run/config.yaml").read_text().count(first) == 2
    changed = files(models[1])
    changed["config.json"] += b"\n"
    changed["tokenizer.json"] += b"\n"
    second = hub.push(changed)
    hub.requests.clear()
    weft("train", MODEL, *job, "run.dir=run", "train.steps=2")
    weft("train", "run/config.yaml", "run.dir=again")
    weft("export", "run.dir=run", "out=out")
    assert not hub.requests
    assert_same_run("run", "unbroken")
    assert_same_run("again", "unbroken")
    assert files(Path("out")) == files(Path("run/model"))
    other = weft("train", "run/config.yaml", f"model.revision={second}", check=False)
    assert_refused(other, 2, "model.revision", first)


def test_ranks_ask_once_between_them(hub, weft, mpirun, models):
    mpirun(2, weft.binary, "train", MODEL, *DATA, "run.dir=run", "train.steps=1")
    assert hub.downloads() == sorted(files(models[0]))
    assert sum(path.endswith("/main") for path in hub.listings()) == 1


def test_an_adapter_and_its_base_both_by_id(hub, models, weft, evaluate):
    tuning = ("model.lora.rank=2", "optimizer.lr=0.1", "train.steps=2")
    weft("train", MODEL, *DATA, "run.dir=run", *tuning)
    (adapter,) = [path.parent for path in Path("run").rglob("adapter_config.json")]
    assert (
        json.loads(files(adapter)["adapter_config.json"])["base_model_name_or_path"] == REPOSITORY
    )
    weft("export", "run.dir=run", "out=out")
    assert Path("out", WEIGHTS).read_bytes() == Path("run/model", WEIGHTS).read_bytes()
    hub.push(files(adapter), "tuned")
    by_id = evaluate(MODEL, "model.revision=tuned", env={"HF_HUB_CACHE": "empty"}).stdout
    assert by_id == evaluate(f"model.path=./{adapter}").stdout != evaluate(MODEL).stdout
    hub.push(files(models[1]))
    assert evaluate(f"model.path=./{adapter}").stdout == by_id


def sharded(folder, shard):
    contents = files(folder)
    data = contents.pop(WEIGHTS)
    names = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    index = {"weight_map": {name: shard for name in names if name != "__metadata__"}}
    return {**contents, shard: data, f"{WEIGHTS}.index.json": json.dumps(index).encode()}


def test_shards_on_another_branch(hub, models, evaluate, expected):
    commit = hub.push(sharded(models[0], "part one.safetensors"), "refs/pr/1")
    assert evaluate(MODEL, "model.revision=refs/pr/1").stdout == expected
    assert (CACHE / "refs/refs/pr/1").read_text() == commit


def test_no_name_leads_out_of_the_cache(hub, models, evaluate):
    hub.etag = lambda *_: "../../../outside"
    assert_refused(evaluate(MODEL, check=False), 1, "config.json", "hash")
    hub.etag = etag
    hub.push(sharded(models[0], "../../../../outside.safetensors"))
    assert_refused(evaluate(MODEL, check=False), 1, "in its own folder")
    hub.commits["../../../outside"] = files(models[0])
    hub.refs["odd"] = "../../../outside"
    assert_refused(evaluate(MODEL, "model.revision=odd", check=False), 1, "does not describe")
    assert_refused(evaluate(MODEL, "model.revision=a/../../outside", check=False), 2, "a branch")
    assert not list(Path().rglob("outside*"))


def test_what_is_not_there_gets_the_way_out(hub, models, evaluate):
    assert_refused(evaluate("model.path=runs/frist", check=False), 1, "no folder", "no such model")
    assert_refused(evaluate(MODEL, "model.revision=v9", check=False), 2, "no revision v9")
    offline = evaluate("model.path=runs/frist", check=False, env={"HF_HUB_OFFLINE": "1"})
    assert_refused(offline, 1, "no folder runs/frist", "HF_HUB_OFFLINE")
    assert not Path("home").exists()
    hub.requests.clear()
    for local in ["./runs/frist", "runs/frist/model", "frist"]:
        assert_refused(evaluate(f"model.path={local}", check=False), 1, "no folder", "org/name")
    assert not hub.requests
    pickled = files(models[0])
    pickled["pytorch_model.bin"] = pickled.pop(WEIGHTS)
    hub.push(pickled)
    assert_refused(evaluate(MODEL, check=False), 1, "pickled", f'from_pretrained("{REPOSITORY}")')
    assert "pytorch_model.bin" not in hub.downloads()
