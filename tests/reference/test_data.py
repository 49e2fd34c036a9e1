"""The rows of `weft data` against the `tokenizers` library, on real text."""

import json

import pytest
from tokenizers import Tokenizer


def documents_in(rows):
    """Joins the pieces of unshuffled rows again, checking each target on the way."""
    documents, current, expected = [], [], None
    for row in rows:
        for token, target, segment in zip(
            row["input_ids"], row["targets"], row["segment_ids"], strict=True
        ):
            if segment == 0:
                continue
            assert expected in (None, token)
            current.append(token)
            expected = None if target == -100 else target
            if expected is None:
                documents.append(current)
                current = []
    assert not current
    return documents


@pytest.mark.parametrize("model", ["phi-2", "phi-3-mini"])
@pytest.mark.parametrize("name", ["wikitext2_valid.txt", "udhr_multilingual.jsonl"])
def test_rows_hold_the_reference_ids(weft, shared, model, name):
    folder, path = shared / "data/tokenizers" / model, shared / "data/text" / name
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    config = json.loads((folder / "tokenizer_config.json").read_text(encoding="utf-8"))
    end_id = tokenizer.token_to_id(config["eos_token"])
    with path.open(encoding="utf-8") as file:
        is_plain = path.suffix == ".txt"
        texts = [file.read()] if is_plain else [json.loads(line)["text"] for line in file]

    result = weft("data", f"data.path={path}", f"tokenizer.path={folder}", "data.shuffle=false")

    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert documents_in(rows) == [[*tokenizer.encode(text).ids, end_id] for text in texts]
