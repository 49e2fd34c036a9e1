"""Writes the files of examples/grpo.yaml beside this one: its prompts, tokenizer and model config.

A prompt is six digits, and its answer is the largest of them. Every answer from 3 to 9 is equally
common, so no constant earns more than a seventh. The held-out prompts are not among the others in
any order of their digits.
"""

import json
import random
from pathlib import Path

FOLDER = Path(__file__).parent
LENGTH = 6
ANSWERS = range(3, 10)
PROMPTS_PER_ANSWER = {"train.csv": 250, "held-out.csv": 25}
END = "<|endoftext|>"
TOKENS = [END, *"0123456789="]


def write_json(name: str, value: object) -> None:
    (FOLDER / name).write_text(json.dumps(value, indent=2) + "\n")


def write_prompts() -> None:
    rng = random.Random(0)
    file_of: dict[str, str] = {}
    rows: dict[str, list[str]] = {name: [] for name in PROMPTS_PER_ANSWER}
    for answer in ANSWERS:
        for name, count in reversed(PROMPTS_PER_ANSWER.items()):
            found: set[str] = set()
            while len(found) < count:
                digits = "".join(str(rng.randint(0, answer)) for _ in range(LENGTH))
                if max(digits) != str(answer):
                    continue
                drawn = "held-out.csv" if rng.random() < 0.2 else "train.csv"
                if file_of.setdefault("".join(sorted(digits)), drawn) == name:
                    found.add(digits)
            rows[name] += [f"{digits}=,{answer}\n" for digits in sorted(found)]
    for name, lines in rows.items():
        rng.shuffle(lines)
        (FOLDER / name).write_text("prompt,answer\n" + "".join(lines))


def write_model() -> None:
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    vocabulary = {token: number for number, token in enumerate(TOKENS)}
    write_json(
        "tokenizer.json",
        {
            "version": "1.0",
            "added_tokens": [{"id": 0, "content": END, "special": True, **flags}],
            "decoder": {"type": "Fuse"},
            "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
        },
    )
    write_json(
        "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": END}
    )
    write_json(
        "config.json",
        {
            "model_type": "llama",
            "vocab_size": len(TOKENS),
            "hidden_size": 64,
            "intermediate_size": 128,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "num_key_value_heads": 4,
            "max_position_embeddings": 128,
            "tie_word_embeddings": False,
            "bos_token_id": None,
            "eos_token_id": 0,
        },
    )


if __name__ == "__main__":
    write_prompts()
    write_model()
