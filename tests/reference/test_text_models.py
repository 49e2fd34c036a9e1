"""From text to text: a model trained from nothing, and published ones."""

import bz2
import json
import math
import re
from pathlib import Path

import huggingface_hub
import pytest
import torch_llama as reference
import transformers

HEADERS = Path(__file__).resolve().parents[2] / "include" / "weft"
TEXT = "weft_status open(void);\n\n  Déjà vu: 3½ naïve 数据 🙂"


def assert_same_completion(weft, folder, prompt, max_tokens):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(prompt, return_tensors="pt", return_token_type_ids=False)
    ids = reference.load_llama(folder).generate(
        **inputs, max_new_tokens=max_tokens, do_sample=False
    )
    expected = tokenizer.decode(ids[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)
    assert expected.strip()
    assert generate(weft, folder, prompt, max_tokens=max_tokens, temperature=0) == expected


def generate(weft, folder, prompt, **options):
    settings = [f"generate.{key}={value}" for key, value in options.items()]
    output = weft("generate", f"model.path={folder}", f"prompt={prompt}", *settings).stdout
    return output.removesuffix("\n")


def assert_same_loss(weft, folder, path, row_length, read_export):
    settings = [f"model.path={folder}", f"data.path={path}", f"data.seq_len={row_length}"]
    own = reference.read_evaluation(weft, *settings)
    reference.assert_same_evaluation(read_export(folder, reference.read_rows(weft, *settings)), own)
    return own


@pytest.fixture(scope="module")
def from_scratch(weft, tmp_path_factory):
    """The export of a preset that learned its tokenizer, and briefly trained, on Weft's headers."""
    run = tmp_path_factory.mktemp("scratch") / "run"
    settings = ["model.preset=micro", "data.seq_len=64", "train.steps=60"]
    weft("train", f"run.dir={run}", f"data.path={HEADERS}/*.h", *settings)
    return run / "model"


def test_a_new_model_has_the_same_loss(weft, from_scratch, read_export):
    assert_same_loss(weft, from_scratch, HEADERS / "loader.h", 64, read_export)


def test_a_learned_tokenizer_is_exported(weft, from_scratch, read_export):
    Path("text.jsonl").write_text(json.dumps({"text": TEXT}))
    settings = [f"model.path={from_scratch}", "data.path=text.jsonl"]
    rows = reference.read_rows(weft, *settings)
    answer = read_export(from_scratch, rows, TEXT)
    assert answer["ids"] == json.loads(weft("tokenize", *settings).stdout)
    trained_on = [id for ids, _ in reference.pieces(rows) for id in ids.tolist()]
    assert trained_on == [*answer["ids"], answer["end_id"]]


def test_a_new_model_has_the_same_completion(weft, from_scratch):
    assert_same_completion(weft, from_scratch, "WEFT_API weft_status", max_tokens=40)


@pytest.fixture(
    scope="module", params=["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
)
def published(request):
    """File by file, since a mirror of the hub may not list a repository."""
    configs = ["config.json", "generation_config.json", "tokenizer_config.json"]
    names = [*configs, "tokenizer.json", "model.safetensors"]
    (folder,) = {Path(huggingface_hub.hf_hub_download(request.param, n)).parent for n in names}
    return str(folder)


def test_a_published_model_has_the_same_loss(weft, published, shared):
    text = (shared / "data/text/wikitext2_valid.txt").read_text(encoding="utf-8")[:3000]
    Path("slice.txt").write_text(text, encoding="utf-8")
    tokenizer = transformers.AutoTokenizer.from_pretrained(published)
    ids = [*tokenizer(text)["input_ids"], tokenizer.eos_token_id]
    row = {"input_ids": ids, "targets": [*ids[1:], -100], "segment_ids": [1] * len(ids)}
    expected = reference.evaluate(reference.load_llama(published), [row])

    settings = [f"model.path={published}", "data.path=slice.txt", f"data.seq_len={len(ids)}"]
    reference.assert_same_evaluation(reference.read_evaluation(weft, *settings), expected)


def test_a_published_model_has_the_same_completion(weft, published):
    assert_same_completion(weft, published, "The three largest cities of France are", max_tokens=16)


@pytest.mark.slow
def test_the_defaults_learn_verse(weft, shared, transformers4):
    corpus = shared / "data/text/tinyshakespeare.txt"
    weft("train", f"data.path={corpus}")
    (run,) = Path("runs").iterdir()
    text = corpus.read_text(encoding="utf-8")
    Path("slice.txt").write_text(text[:20_000], encoding="utf-8")
    own = assert_same_loss(weft, run / "model", "slice.txt", 256, transformers4)
    # A loss depends on the vocabulary; bits per byte do not. bzip2 needs about 2.4.
    bits_per_byte = own["loss"] * own["tokens"] / math.log(2) / 20_000
    assert bits_per_byte < 0.85 * 8 * len(bz2.compress(text.encode())) / len(text)

    verse = generate(weft, run, "ROMEO:\n", max_tokens=250)
    known = set(re.findall(r"[a-z]+", text.lower()))
    words = re.findall(r"[a-z]+", verse.lower())
    assert len(set(words)) > 60, verse
    assert sum(word in known for word in words) > 0.9 * len(words), verse
    assert len(re.findall(r"^[A-Z][A-Za-z ]+:$", verse, re.MULTILINE)) >= 2, verse
    assert max(map(len, verse.splitlines())) < 100, verse
