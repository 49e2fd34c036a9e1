"""Ids, spans and decoded text are those of the `tokenizers` library."""

import functools
import itertools
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest
import tokenizer_variants as variants
import tokenizers
from tokenizer_probe import Tokenizer

HUB = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "gpt2": "openai-community/gpt2"}
NAMES = ["phi-2", "phi-3-mini", *HUB, *variants.FAMILIES, "learned"]

AWKWARD = [
    "",
    " ",
    "caf\u00e9 cafe\u0301 a\u0323\u0307 a\u0307\u0323 \u212b \u0344",
    "\u1112\u1161\u11ab\u1100\u1173\u11af 한글 \uac00\u11a7 \u314f",
    "½ ² Ⅷ ٣ 12345 ﬁ ｶﾞ",
    "a\u2029b\u2028 \u180e \u0085\u00a0\u001c\u3000c\r\n\r\n",
    "👩\u200d👩\u200d👧\u200d👦 🇫🇷 ❤\ufe0f",
    "<|endoftext|>word <|endoftext|> word<s>word </s> word<|user|>\n word<|im_start|>user",
    "I'LL I'ſ it's 'K \t\t\t    x\x00y ▁▁a",
]
FRAGMENTS = [*"aabbceths1. ", "  ", "\n", "\r\n", "\t", "'s", "'", "the", "ab", "<s>", "</s>", "23"]
FRAGMENTS += [
    "é",
    "e\u0301",
    "\u0323",
    "中",
    "文",
    "。",
    "，",
    "あ",
    "½",
    "▁",
    "\u1100\u1161",
    "😀",
    "A",
]


def random_text(rng, length):
    def character():
        code = rng.randrange(rng.choice([0x80, 0x400, 0x3400, 0x20000, 0x110000]))
        return "?" if 0xD800 <= code < 0xE000 else chr(code)

    share = rng.choice([0, 0.1, 0.9])
    return "".join(
        character() if rng.random() < share else rng.choice(FRAGMENTS) for _ in range(length)
    )


class Pair:
    """One file, opened by both."""

    def __init__(self, path):
        self.ours = Tokenizer(path)
        self.oracle = tokenizers.Tokenizer.from_file(str(path))
        added = self.oracle.get_added_tokens_decoder()
        self.special = {number for number, token in added.items() if token.special}

    def drops_part_of(self, text):
        """SmolLM2 lacks some bytes, and `tokenizers` misplaces what follows one in a word."""
        if self.oracle.model.unk_token:
            return False
        words = self.oracle.pre_tokenizer.pre_tokenize_str(text)
        return any(self.oracle.token_to_id(c) is None for c in set("".join(w for w, _ in words)))

    def assert_same_ids(self, text, add_special=True):
        expected = self.oracle.encode(text, add_special_tokens=add_special).ids
        assert self.ours.encode(text.encode(), add_special) == expected, ascii(text[:200])
        return expected

    def assert_same_encoding(self, text, step=1):
        """Ids, spans, and ids from parts. Returns the number of cuts."""
        expected, data = self.oracle.encode(text), text.encode()
        starts = [0, *itertools.accumulate(len(character.encode()) for character in text)]
        spans = [(starts[start], starts[end]) for start, end in expected.offsets]
        assert self.ours.encode(data) == expected.ids, ascii(text[:200])
        ids, our_spans = self.ours.encode_with_spans(data)
        assert ids == expected.ids, ascii(text[:200])
        assert our_spans == spans or self.drops_part_of(text), ascii(text[:200])
        parts = self.ours.split_at_cuts(data, step)
        assert self.ours.encode_parts(parts) == expected.ids, parts[:50]
        return len(parts) - 1

    def assert_same_text(self, ids):
        assert self.ours.decode(ids, False) == self.oracle.decode(ids, False), ids[:50]
        # Asked to skip them itself, `tokenizers` misses special tokens that its normalizer changes.
        plain = [number for number in ids if number not in self.special]
        assert self.ours.decode(ids, True) == self.oracle.decode(plain, False), ids[:50]


def pair_of(definition):
    Path("tokenizer.json").write_text(json.dumps(definition))
    return Pair("tokenizer.json")


@pytest.fixture(scope="module")
def learned(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("learned")
    files = ["tinyshakespeare.txt", "udhr_multilingual.jsonl"]
    text = b"".join((shared / "data/text" / name).read_bytes() for name in files)
    Tokenizer(learn_from=text, size=4096).save(folder)
    return folder


@pytest.fixture(scope="module", params=NAMES)
def pair(request, shared):
    name = request.param
    if name in HUB:
        return Pair(huggingface_hub.hf_hub_download(HUB[name], "tokenizer.json"))
    if name == "learned":
        return Pair(request.getfixturevalue("learned") / "tokenizer.json")
    if name not in variants.FAMILIES:
        return Pair(shared / "data/tokenizers" / name / "tokenizer.json")
    base = shared / "data/tokenizers" / variants.FAMILIES[name][0] / "tokenizer.json"
    return pair_of(variants.as_family(json.loads(base.read_bytes()), name))


def strings_in(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


@functools.cache
def texts_in(path):
    content = path.read_bytes().decode()
    if path.suffix == ".jsonl":
        return list(strings_in([json.loads(line) for line in content.split("\n") if line]))
    return list(strings_in(json.loads(content))) if path.suffix == ".json" else [content]


def text_files(shared):
    paths = [*(shared / "data/text").iterdir(), *(shared / "data/chat").iterdir()]
    return sorted(path for path in paths if path.suffix != ".parquet")


def test_a_sample_of_every_file(pair, shared):
    for path in text_files(shared):
        texts = texts_in(path)
        for text in texts[:: len(texts) // 20 + 1]:
            text = text[: 20_000 if len(texts) == 1 else 1000]
            pair.assert_same_encoding(text, step=40)
            pair.assert_same_text(pair.assert_same_ids(text, add_special=False))


@pytest.mark.slow
def test_every_text(pair, shared):
    for path in text_files(shared):
        texts = texts_in(path)
        for text, expected in zip(texts, pair.oracle.encode_batch_fast(texts), strict=True):
            assert pair.ours.encode(text.encode()) == expected.ids, (path.name, text[:200])


def test_awkward_and_random_text(pair):
    rng = random.Random(1)
    for text in AWKWARD + [random_text(rng, rng.randrange(60)) for _ in range(600)]:
        pair.assert_same_encoding(text)
        pair.assert_same_text(pair.assert_same_ids(text))


def test_random_ids_decode_alike(pair):
    rng, size = random.Random(2), pair.oracle.get_vocab_size()
    for _ in range(500):
        bands = [range(300), range(size), range(size - 40, size)]
        pair.assert_same_text([rng.choice(rng.choice(bands)) for _ in range(rng.randrange(8))])


@pytest.mark.parametrize("unit", ["a", " ", ".", "\n ", "\u0301\u0323"])
def test_long_runs(pair, unit):
    pair.assert_same_ids(unit * (200_000 // len(unit.encode())) + "x")


def test_every_language_has_cuts(pair, shared):
    for text in texts_in(shared / "data/text/udhr_multilingual.jsonl"):
        if len(text) > 1000:
            one_line = "".join(text[:1000].split())
            parts = pair.ours.split_at_cuts(text[:1000].encode(), 40)
            assert max(map(len, parts)) < 1500, text[:40]
            if "。" in text:
                assert pair.assert_same_encoding(one_line) > 10


@pytest.mark.parametrize(
    "seeds", [range(300), pytest.param(range(300, 3000), marks=pytest.mark.slow)]
)
def test_random_pipelines(seeds):
    cuts = 0
    for seed in seeds:
        rng = random.Random(seed)
        definition = variants.random_definition(rng)
        print(seed, {key: value for key, value in definition.items() if key != "model"})
        pair = pair_of(definition)
        for _ in range(25):
            text = random_text(rng, rng.randrange(40))
            cuts += pair.assert_same_encoding(text)
            pair.assert_same_text(pair.assert_same_ids(text, add_special=False))
    assert cuts > 20 * len(seeds)


# Which library knows which version of Unicode shows only in rare characters, so try them all.
PROBES = {
    "categories": (
        {"pre_tokenizer": variants.split(r"\p{L}+|\p{N}+|\p{M}+|\s+")},
        "a{0}1{0}\u0301 {0}",
    ),
    "cases": ({"pre_tokenizer": variants.split(r"\p{Lu}+|\p{Ll}+|\p{P}+|\p{S}+")}, "A{0}a{0}.{0}+"),
    "spaces in a class": ({"pre_tokenizer": variants.split(r"[\S]+")}, "a{0}"),
    "digits": ({"pre_tokenizer": {"type": "Digits", "individual_digits": True}}, "a{0}"),
    "single words": ({"added_tokens": [variants.added("<>", 257, single_word=True)]}, " <>{0}"),
    "stripping": ({"added_tokens": [variants.added("<>", 257, rstrip=True)]}, "<>{0}"),
    **{
        form: ({"normalizer": {"type": form}}, "{0} a\u0345{0}\u0334 \u1100{0} {0}\u0301")
        for form in ["NFC", "NFD", "NFKC", "NFKD"]
    },
}


@pytest.mark.parametrize("stride", [61, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", PROBES)
def test_every_character(name, stride):
    sections, context = PROBES[name]
    # A word that is split at all shows it: unknown characters fuse into one token per word.
    vocabulary = {"<unk>": 256} | {f"<0x{byte:02X}>": byte for byte in range(256)}
    model = {"type": "BPE", "vocab": vocabulary, "merges": [], "unk_token": "<unk>"}
    model |= {"fuse_unk": True, "byte_fallback": "normalizer" in sections}
    pair = pair_of({**sections, "model": model})
    planes = [range(0xD800), range(0xE000, 0x34000), range(0xE0000, 0xE0200), [0x10FFFF]]
    codes = list(itertools.chain(*planes))[::stride]
    for start in range(0, len(codes), 32):
        text = "".join(context.format(chr(code)) for code in codes[start : start + 32])
        pair.assert_same_encoding(text, step=1000)


def test_a_learned_tokenizer_compresses_like_one_that_tokenizers_trains(learned, shared):
    files = ["tinyshakespeare.txt", "udhr_multilingual.jsonl"]
    text = "".join((shared / "data/text" / name).read_bytes().decode() for name in files)
    ours = tokenizers.Tokenizer.from_file(str(learned / "tokenizer.json"))
    theirs = tokenizers.Tokenizer(tokenizers.models.BPE())
    theirs.pre_tokenizer = ours.pre_tokenizer
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=4095, initial_alphabet=alphabet)
    theirs.train_from_iterator([text], trainer)
    assert ours.get_vocab_size() == 4096
    # They break ties differently, and so choose other tokens only among the rarest.
    assert len(ours.get_vocab().keys() & theirs.get_vocab().keys()) > 0.97 * 4096
    assert len(ours.encode(text)) == pytest.approx(len(theirs.encode(text)), rel=1e-3)


AUTO_TOKENIZER = """
import json, sys, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
ids = tokenizer(json.load(sys.stdin))["input_ids"]
texts = tokenizer.batch_decode(ids)
print(json.dumps([transformers.__version__, tokenizer.eos_token_id, ids, texts]))
"""


@pytest.mark.parametrize("major", ["4", "5"])
def test_a_learned_tokenizer_loads_in_transformers(learned, major):
    # Beside a model, as it is exported: transformers may choose a class by the model's type.
    Tokenizer(learned).save("model")
    Path("model/config.json").write_text('{"model_type": "llama"}')
    texts = [*AWKWARD, "To be , or not to be .\n\n    if (x) {\n"]
    overlay = {"PYTHONPATH": str(Path(sys.prefix) / "transformers4")} if major == "4" else {}
    answer = subprocess.check_output(
        [sys.executable, "-c", AUTO_TOKENIZER, "model"],
        input=json.dumps(texts).encode(),
        env=os.environ | overlay,
    )
    version, end_id, ids, decoded = json.loads(answer)
    ours = Tokenizer("model")
    assert version.startswith(major)
    assert [end_id] == ours.encode(b"<|endoftext|>")
    assert ids == [ours.encode(text.encode()) for text in texts]
    assert decoded == texts
