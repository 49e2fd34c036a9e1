"""The ids and targets of chats, against transformers, and real chat files from end to end."""

import json
import re
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from test_templates import CALL, RESULT, TOOLS, TRL, say
from tokenizers import Tokenizer, processors
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

SPECIAL = [
    "<|im_start|>", "<|im_end|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>",
    "<start_of_turn>", "<end_of_turn>", "<|system|>", "<|user|>", "<|assistant|>", "<|end|>",
    "[INST]", "[/INST]", "<s>", "</s>",
]  # fmt: skip
ENDS = {
    "llama3": "<|eot_id|>", "llama3_1": "<|eot_id|>", "mistral": "</s>", "qwen2": "<|im_end|>",
    "qwen2_5": "<|im_end|>", "qwen3": "<|im_end|>", "gemma3": "<end_of_turn>", "phi3": "<|end|>",
    "smollm2": "<|im_end|>",
}  # fmt: skip
ANSWERS = ["Cold é🥶.", "Colder."]
PLAIN = [
    say("system", "Be brief."),
    say("user", "Cold é🥶."),
    say("assistant", ANSWERS[0]),
    say("user", "Tomorrow?"),
    say("assistant", ANSWERS[1]),
]
WITH_CALL = [PLAIN[1], say("assistant", "", tool_calls=[CALL]), RESULT, PLAIN[2]]
pytestmark = pytest.mark.transformers4_slow


@pytest.fixture(scope="module")
def theirs():
    """Adds a start token, as several of the templates do too."""
    core = Tokenizer.from_file(hf_hub_download("openai-community/gpt2", "tokenizer.json"))
    core.add_special_tokens(SPECIAL)
    start = [("<s>", core.token_to_id("<s>"))]
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=start)
    return PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>")


def documents(weft, theirs, template, records):
    """For each record, its ids and which of them are targets."""
    theirs.chat_template = (TRL / f"{template}.jinja").read_text()
    theirs.save_pretrained("t")
    Path("a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    settings = "tokenizer.path=t data.path=a.jsonl data.shuffle=false data.packing=none"
    for line in weft("data", *settings.split(), "data.seq_len=1024").stdout.splitlines():
        row = json.loads(line)
        length = sum(row["segment_ids"])
        ids, targets = row["input_ids"][:length], [-100, *row["targets"][: length - 1]]
        assert all(target in (-100, own) for own, target in zip(ids, targets, strict=True))
        yield ids, [int(target != -100) for target in targets]


def learned(theirs, ids, mask):
    spans = re.finditer("1+", "".join(map(str, mask)))
    return [theirs.decode(ids[span.start() : span.end()]) for span in spans]


@pytest.mark.parametrize("name", ENDS)
@pytest.mark.transformers4
def test_only_answers_and_terminators_are_targets(weft, theirs, name):
    [(ids, mask)] = documents(weft, theirs, name, [{"messages": PLAIN}])
    assert ids == theirs.apply_chat_template(PLAIN, return_dict=False)
    expected = [(" " if name == "mistral" else "") + answer + ENDS[name] for answer in ANSWERS]
    if name == "qwen3":
        expected[1] = "<think>\n\n</think>\n\n" + expected[1]
    assert learned(theirs, ids, mask) == expected


@pytest.mark.parametrize("name", ENDS)
def test_generation_tags_give_transformers_masks(weft, theirs, name):
    records = [{"messages": PLAIN}]
    if name in ("llama3_1", "qwen2_5", "qwen3"):
        records.append({"messages": WITH_CALL, "tools": TOOLS})
    rows = list(documents(weft, theirs, f"{name}_training", records))
    for record, row in zip(records, rows, strict=True):
        expected = theirs.apply_chat_template(
            record["messages"],
            tools=record.get("tools"),
            return_assistant_tokens_mask=True,
            return_dict=True,
        )
        assert row == (expected["input_ids"], expected["assistant_masks"])


@pytest.mark.parametrize("name", ["llama3_1", "qwen2_5", "qwen3"])
def test_tool_calls_are_targets_and_results_are_not(weft, theirs, name):
    quoted = {**CALL["function"], "arguments": json.dumps(CALL["function"]["arguments"])}
    as_saved = [{"tool_calls": None, **message} for message in WITH_CALL]
    as_saved[1] = say("assistant", None, tool_calls=[{**CALL, "function": quoted}])
    [(ids, mask)] = documents(weft, theirs, name, [{"messages": as_saved, "tools": TOOLS}])
    assert ids == theirs.apply_chat_template(WITH_CALL, tools=TOOLS, return_dict=False)
    call, answer = learned(theirs, ids, mask)
    assert re.fullmatch(r'(<tool_call>\n)?\{"name": "w", .*\}\}(\n</tool_call>)?<\|\w+\|>', call)
    assert answer.endswith(ANSWERS[0] + ENDS[name])


def test_qwen3_drops_earlier_reasoning(weft, theirs):
    chat = [PLAIN[1], say("assistant", "<think>\nA\n</think>\n\nB")] * 2
    [(ids, mask)] = documents(weft, theirs, "qwen3", [{"messages": chat}])
    assert ids == theirs.apply_chat_template(chat, return_dict=False)
    assert learned(theirs, ids, mask) == ["B<|im_end|>", "<think>\nA\n</think>\n\nB<|im_end|>"]


@pytest.mark.parametrize("tokenizer", ["phi-2", "phi-3-mini"])
def test_every_real_file_has_targets(weft, shared, tokenizer):
    columns = {"e2e_dev.csv": ["data.columns.prompt=mr", "data.columns.completion=ref"]}
    settings = [f"tokenizer.path={shared}/data/tokenizers/{tokenizer}", "data.seq_len=1024"]
    for path in sorted((shared / "data/chat").iterdir()):
        if path.suffix == ".parquet":  # token ids of another vocabulary
            continue
        result = weft("data", f"data.path={path}", "show=1", *settings, *columns.get(path.name, []))
        assert re.search(r"\[\[.+(<\|end\|>|<\|endoftext\|>)\s*\]\]", result.stdout, re.DOTALL)
        assert "leave no target" not in result.stderr or "truncated" in result.stderr
        if path.name.startswith("gsm8k"):
            assert float(re.search(r"fill rate ([\d.]+)%", result.stderr)[1]) >= 98


@pytest.mark.transformers4
def test_a_new_chat_model_chats_in_transformers(weft):
    chat = [say("user", "Hello"), say("assistant", "Good day")]
    Path("a.jsonl").write_text((json.dumps({"messages": chat}) + "\n") * 64)
    weft(
        "train",
        "data.path=a.jsonl",
        "run.dir=r",
        "train.steps=40",
        "data.seq_len=64",
        "train.batch_size=1",
    )
    tokenizer = AutoTokenizer.from_pretrained("r/model")
    prompt = tokenizer.apply_chat_template(
        chat[:1], add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    output = AutoModelForCausalLM.from_pretrained("r/model").generate(**prompt, max_new_tokens=20)
    answer = tokenizer.decode(output[0, prompt["input_ids"].shape[1] :])
    assert answer == "Good day" + tokenizer.eos_token
