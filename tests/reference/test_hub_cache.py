"""Weft and huggingface_hub share one cache. This downloads a few megabytes from the real hub."""

import json
import os
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir
from tokenizers import Tokenizer

MODEL = "openai-community/gpt2"
NAMES = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
TEXT = "A loom weaves 3 threads."


@pytest.fixture
def theirs():
    """The files, as huggingface_hub downloads them into a cache of its own."""
    if os.environ.get("HF_HUB_OFFLINE"):
        pytest.skip("needs the hub, and HF_HUB_OFFLINE is set")
    return {name: Path(hf_hub_download(MODEL, name, cache_dir="theirs")) for name in NAMES}


def test_each_finds_offline_what_the_other_downloaded(weft, theirs):
    Path("text.jsonl").write_text(json.dumps({"text": TEXT}))
    expected = Tokenizer.from_file(str(theirs["tokenizer.json"])).encode(TEXT).ids
    for env in [{"HF_HUB_CACHE": "theirs", "HF_HUB_OFFLINE": "1"}, {"HF_HUB_CACHE": "ours"}]:
        result = weft("tokenize", f"model.path={MODEL}", "data.path=text.jsonl", env=env)
        assert json.loads(result.stdout) == expected

    for name, path in theirs.items():
        ours = Path(hf_hub_download(MODEL, name, cache_dir="ours", local_files_only=True))
        assert ours.read_bytes() == path.read_bytes()
        assert (ours.parent.name, ours.readlink()) == (path.parent.name, path.readlink())
    scan = scan_cache_dir("ours")
    (repository,) = scan.repos
    assert (scan.warnings, repository.repo_id, set(repository.refs)) == ([], MODEL, {"main"})
    assert repository.size_on_disk < 20e6
