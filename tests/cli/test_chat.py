"""Chats, from a file to a model that answers and stops."""

import json
from pathlib import Path

from runs import MODEL, assert_refused

RUN = ["data.path=a.jsonl", "run.dir=r", "data.seq_len=64", "train.batch_size=1"]
SMALL_MODEL = ["model.config=model.json", "run.threads=1"]
TEMPLATE = (
    "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<stop>\n{% endfor %}"
    "{{ 'a:' if add_generation_prompt }}"
)


def write_records(*records):
    Path("a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


def test_a_model_stops_at_the_terminator_that_it_was_trained_on(weft):
    write_records({"question": 'Say "hi"', "answer": "Good day"})
    weft("train", *RUN, "train.steps=1")
    tokenizer = Path("r/model")
    assert "<|im_start|>" in (tokenizer / "chat_template.jinja").read_text()
    weft("export", "run.dir=r", "out=again")
    assert "<|im_start|>" in Path("again/chat_template.jinja").read_text()
    definition = json.loads((tokenizer / "tokenizer.json").read_text())
    end = definition["added_tokens"][0]
    stop = max(end["id"], *definition["model"]["vocab"].values()) + 1
    definition["added_tokens"].append({**end, "id": stop, "content": "<stop>", "special": False})
    (tokenizer / "tokenizer.json").write_text(json.dumps(definition))
    (tokenizer / "chat_template.jinja").write_text(TEMPLATE)

    weft("train", *RUN, "run.dir=s", f"tokenizer.path={tokenizer}", "train.steps=40")
    generation = Path("s/model/generation_config.json")
    assert set(json.loads(generation.read_text())["eos_token_id"]) == {end["id"], stop}
    assert Path("s/model/chat_template.jinja").read_text() == TEMPLATE
    weft("export", "run.dir=s", "out=again")
    assert Path("again", generation.name).read_text() == generation.read_text()
    generation.unlink()
    answer = weft(
        "generate", "model.path=s", "chat=true", 'prompt=Say "hi"', "generate.temperature=0"
    )
    assert answer.stdout == "Good day\n"


def test_an_overfitted_model_ends_both_turns_though_its_end_is_its_padding(weft):
    turns = ["Hello", "Good day", "And you?", "Well"]
    chat = [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(turns)]
    write_records({"messages": chat})
    weft("train", *RUN, *SMALL_MODEL, "train.steps=1")
    config = Path("r/model/tokenizer_config.json")
    tokens = json.loads(config.read_text())
    config.write_text(json.dumps({**tokens, "pad_token": tokens["eos_token"]}))
    Path("r/model/chat_template.jinja").write_text(TEMPLATE.replace("<stop>", "{{ eos_token }}"))
    end = json.loads(Path("r/model/tokenizer.json").read_text())["added_tokens"][0]
    Path("model.json").write_text(json.dumps({**MODEL, "pad_token_id": end["id"]}))

    overfit = ["tokenizer.path=r/model", "train.steps=150", "optimizer.lr=0.02"]
    weft("train", *RUN, *SMALL_MODEL, "run.dir=s", *overfit)
    prompt = ""
    for question, answer in (turns[:2], turns[2:]):
        prompt += f"u:{question}{end['content']}\na:"
        said = weft("generate", "model.path=s", f"prompt={prompt}", "generate.temperature=0")
        assert said.stdout == f"{answer}\n"
        prompt += f"{answer}{end['content']}\n"


def test_a_resume_notices_another_template_at_the_same_path(weft):
    write_records({"question": "Hello", "answer": "Good day"})
    weft("train", *RUN, *SMALL_MODEL, "train.steps=1")
    command = ["train", *RUN, *SMALL_MODEL, "tokenizer.path=r/model", "run.dir=s"]
    weft(*command, "train.steps=1")
    Path("r/model/chat_template.jinja").write_text(TEMPLATE.replace("<stop>", "{{ eos_token }}"))
    assert_refused(weft(*command, "train.steps=2", check=False), 2, "chat template", "changed")


def test_show_marks_targets_and_escapes_controls(weft):
    write_records(*[{"prompt": "a\x1b[2J\x9b\u202e\r: ", "completion": "é"}] * 3)
    result = weft("data", "data.path=a.jsonl", "data.packing=none", "show=2")
    headers, texts = result.stdout.splitlines()[::2], result.stdout.splitlines()[1::2]
    assert [header.split(":")[0] for header in headers] == [
        f"--- row {n}, document 1" for n in (1, 2)
    ]
    assert texts == ["a\\u001b[2J\\u009b\\u202e\\u000d: [[é<|endoftext|>]]"] * 2


def chat(*roles):
    return {"messages": [{"role": role, "content": "some words"} for role in roles]}


def test_a_mistyped_role_is_named(weft):
    write_records(chat("user", "assistant"), chat("user", "asistant"))
    assert_refused(weft("data", "data.path=a.jsonl", check=False), 1, "line 2", '"asistant"')
    write_records(chat("developer", "user", "gpt"), chat("user", "assistant", "user", "asistant"))
    warned = weft("data", "data.path=a.jsonl").stderr
    assert "a role other than" in warned and ": 1 (first at a.jsonl, line 2)" in warned


def test_records_inside_a_field_get_advice(weft):
    for indent in (None, 2):
        wrapped = {"version": 1, "data": [chat("user", "assistant")]}
        Path("a.json").write_text(json.dumps(wrapped, indent=indent))
        assert_refused(weft("data", "data.path=a.json", check=False), 1, """'.["data"][]'""")
