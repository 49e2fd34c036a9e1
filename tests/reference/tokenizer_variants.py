"""Pipelines to put on a vocabulary: those of real model families, and random ones."""

import itertools

WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA3_WORDS = WORDS % r"\p{N}{1,3}"
QWEN_WORDS = WORDS % r"\p{N}"
CASED_WORDS = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BEHAVIORS = ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]


def split(pattern, behavior="Isolated", invert=False, kind="Regex"):
    return {"type": "Split", "pattern": {kind: pattern}, "behavior": behavior, "invert": invert}


def replace(pattern, content, kind="String"):
    return {"type": "Replace", "pattern": {kind: pattern}, "content": content}


def byte_level(prefix=False, regex=False):
    flags = {"add_prefix_space": prefix, "trim_offsets": False, "use_regex": regex}
    return {"type": "ByteLevel", **flags}


def metaspace(scheme, splits):
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": splits}


def chain(*steps, field="pretokenizers"):
    return {"type": "Sequence", field: list(steps)}


def template(before, after=None):
    """`before` and `after` are (token, id)."""
    named = [token for token in (before, after) if token]
    items = [{"SpecialToken": {"id": name, "type_id": 0}} for name, _ in named]
    items.insert(1, {"Sequence": {"id": "A", "type_id": 0}})
    tokens = {name: {"id": name, "ids": [number], "tokens": [name]} for name, number in named}
    return {"type": "TemplateProcessing", "single": items, "pair": items, "special_tokens": tokens}


def added(content, number, **flags):
    names = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    return {"id": number, "content": content, **dict.fromkeys(names, False), **flags}


END = ("<|endoftext|>", 50256)
FALLBACK_DECODER = [replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}]

# name: (the tokenizer whose vocabulary it takes, changed sections, changed fields of the model)
FAMILIES = {
    "llama3": (
        "phi-2",
        {
            "pre_tokenizer": chain(split(LLAMA3_WORDS), byte_level()),
            "post_processor": chain(byte_level(), template(END), field="processors"),
        },
        {"ignore_merges": True},
    ),
    "qwen": (
        "phi-2",
        {"normalizer": {"type": "NFC"}, "pre_tokenizer": chain(split(QWEN_WORDS), byte_level())},
        {},
    ),
    "llama2": (
        "phi-3-mini",
        {
            "added_tokens": [
                added(token, number, special=True, normalized=True)
                for number, token in enumerate(["<unk>", "<s>", "</s>"])
            ],
            "post_processor": template(("<s>", 1), ("</s>", 2)),
        },
        {},
    ),
    "mistral": (
        "phi-3-mini",
        {
            "normalizer": None,
            "pre_tokenizer": metaspace("first", False),
            "post_processor": template(("<s>", 1)),
        },
        {},
    ),
    "gemma": (
        "phi-3-mini",
        {
            "normalizer": replace(" ", "▁"),
            "pre_tokenizer": split(" ", "MergedWithPrevious", kind="String"),
            "post_processor": template(("<s>", 1)),
            "decoder": chain(*FALLBACK_DECODER, field="decoders"),
        },
        {},
    ),
}


def as_family(definition, name):
    _, sections, fields = FAMILIES[name]
    pairs = [merge.split(" ") for merge in definition["model"]["merges"]]
    return {**definition, **sections, "model": {**definition["model"], **fields, "merges": pairs}}


NORMALIZERS = [
    *({"type": form} for form in ["NFC", "NFD", "NFKC", "NFKD"]),
    {"type": "Prepend", "prepend": "▁"},
    replace(" ", "▁"),
    replace("b", "a"),
    replace("ab", "c"),
    replace("'", ""),
    replace(".", " . "),
    replace(" {2,}", " ", kind="Regex"),
]
REGEXES = [LLAMA3_WORDS, QWEN_WORDS, CASED_WORDS, r"\s+", r"\d{2}", "a*", r"^.|.$", r"[\S]\P{L}"]
REGEXES += [r"[一-龥]+", r"[\u3040-\u309f\x{e9}\x61]"]
ADDED = ["<s>", "ab", "  ", "\n", "é", "the", " a", "中", "1.", "<s><s>"]
DECODERS = [
    *FALLBACK_DECODER,
    byte_level(),
    metaspace("always", True),
    metaspace("never", True),
    replace("[ab]+", "_", kind="Regex"),
    {"type": "Strip", "content": "▁", "start": 2, "stop": 0},
]


def random_pre_tokenizer(rng):
    def flag():
        return rng.random() < 0.5

    behavior = rng.choice(BEHAVIORS)
    return rng.choice(
        [
            byte_level(flag(), flag()),
            metaspace(rng.choice(["always", "first", "never"]), flag()),
            {"type": "Digits", "individual_digits": flag()},
            split(rng.choice([" ", "▁", "a", "ab", "."]), behavior, flag(), kind="String"),
            split(rng.choice(REGEXES), behavior, flag()),
            split(rng.choice([LLAMA3_WORDS, QWEN_WORDS]), invert=flag()),
        ]
    )


def random_model(rng):
    """Small, with merges across every kind of boundary, so that a wrong split changes the ids."""
    tokens = [*"abceths1.'<> \n▁ĠĊÃ©é中。\u0301", "<unk>"]
    tokens += [f"<0x{byte:02X}>" for byte in range(rng.choice([0, 0xE0, 0x100]))]
    pool, merges = tokens[:23], []
    while len(merges) < 300:
        pair = [rng.choice(pool[: rng.choice([22, len(pool)])]) for _ in range(2)]
        merges.append(pair)
        if "".join(pair) not in tokens:
            tokens.append("".join(pair))
            pool.append(tokens[-1])
    return {
        "type": "BPE",
        "vocab": dict(zip(tokens, itertools.count())),
        "merges": merges,
        "unk_token": "<unk>",
        "fuse_unk": rng.random() < 0.5,
        "byte_fallback": rng.random() < 0.5,
        "ignore_merges": rng.random() < 0.2,
    }


def random_definition(rng):
    model = random_model(rng)
    fresh = itertools.count(len(model["vocab"]))
    tokens = []
    for content in rng.sample(ADDED, rng.randrange(4)):
        flags = ["single_word", "rstrip", "normalized", "special"]
        # `tokenizers` panics when a token of spaces strips leftwards into another.
        flags += ["lstrip"] if content.strip() == content else []
        number = model["vocab"][content] if content in model["vocab"] else next(fresh)
        tokens.append(added(content, number, **{flag: rng.random() < 0.3 for flag in flags}))
    decoder = chain(*rng.sample(DECODERS, rng.randrange(4)), field="decoders")
    return {
        "added_tokens": tokens,
        "normalizer": chain(*rng.sample(NORMALIZERS, rng.randrange(3)), field="normalizers"),
        "pre_tokenizer": chain(*(random_pre_tokenizer(rng) for _ in range(rng.randrange(4)))),
        "post_processor": rng.choice([None, template(("a", 0), ("b", 1))]),
        "decoder": rng.choice([None, decoder, decoder]),
        "model": model,
    }
