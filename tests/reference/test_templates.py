"""The template interpreter, against transformers' apply_chat_template."""

import importlib.util
import json
from pathlib import Path

import pytest
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

import weft

TRL = Path(importlib.util.find_spec("trl").origin).with_name("chat_templates")
ALL = sorted(path.stem for path in TRL.glob("*.jinja"))
FAMILIES = [
    name
    for name in ALL
    if name.startswith(("llama3", "qwen2", "qwen3", "gemma3", "phi3", "smollm2"))
    or name.split("_training")[0] in ("mistral", "mistral_v2", "mistral_v3")
]

SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": 'é<&/ "x"\n', "enum": ["Oslo", "東京"]},
        "days": {"type": "array", "items": {"type": "number"}, "description": "", "default": 1.0},
    },
    "required": ["city"],
}
FUNCTION = {"name": "weather", "description": "It's <b>", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
ARGUMENTS = {"z": "é<&/", "a": 1.0, "list": [1e-7, None, True, {"it's": 2}]}
CALL = {"id": "abcdefghi", "type": "function", "function": {"name": "w", "arguments": ARGUMENTS}}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


QUESTION = say("user", " Weather in Tromsø?\u00a0\n")
CALLING = [QUESTION, say("assistant", "", tool_calls=[CALL])]
RESULT = say("tool", '{"c": -3}', tool_call_id="abcdefghi", name="w")
CHATS = [
    [QUESTION],
    [say("system", "Be brief. "), QUESTION, say("assistant", " Cold 🥶\n")],
    [
        QUESTION,
        say("assistant", "<think>\nNorth.\n</think>\n\nCold."),
        say("user", "And {{ tomorrow }}?"),
        say("assistant", "Colder.", reasoning_content="Winter."),
    ],
    CALLING,
    [say("system", "Use tools."), *CALLING, RESULT, say("assistant", "-3."), say("user", "Ta")],
    [QUESTION, say("assistant", "Wait.", tool_calls=[CALL, CALL]), RESULT, RESULT],
    [
        say("user", [{"type": "text", "text": " a "}]),
        say("assistant", [{"type": "text", "text": "b"}]),
    ],
]


def save_both(template):
    core = Tokenizer(models.BPE({"a": 0}, []))
    theirs = PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>")
    theirs.chat_template = template
    theirs.save_pretrained("t")
    return weft.Tokenizer("t"), theirs


def compare(ours, theirs, messages, **variables):
    """Whether transformers renders the chat. If it refuses, so must Weft."""
    try:
        expected = theirs.apply_chat_template(messages, tokenize=False, **variables)
    except Exception:  # a template can raise anything that Python does
        with pytest.raises(weft.WeftError, match=r"\.jinja, line \d+: "):
            ours.render_chat(messages, **variables)
        return False
    assert ours.render_chat(messages, **variables) == expected
    return True


@pytest.mark.parametrize(
    "name",
    [name if name in FAMILIES else pytest.param(name, marks=pytest.mark.slow) for name in ALL],
)
@pytest.mark.transformers4
def test_shipped_templates_render_alike(name):
    both = save_both((TRL / f"{name}.jinja").read_text())
    rendered = [
        compare(*both, chat, tools=tools, add_generation_prompt=prompts)
        for chat in CHATS
        for tools in (None, TOOLS)
        for prompts in (False, True)
    ]
    assert any(rendered)


EXPRESSIONS = r"""
1e16, 1e15, 0.0001, 0.00001, 1.5e300, -0.0, 0.1 + 0.2, 100.0, 1_000, 5e-324, 123456.789
7 // 2, -7 // 2, -7 % 3, 7 % -3, 7 / 2, 2 ** 10, 2 ** -1, 7.5 // 2, -7.5 % 2, -2 ** 2, true + 1
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, 'a' < 'b', [1, 2] < [1, 3], (1,) == [1], not 1 == 2, none == x
1 ~ 2 * 3, 'a' 'b' * 2, [1] * 2 + [3], 0 or '', 'a' and [], 1 if x else 2 if 0 else 3, (1 if 0)
"it's", 'a"b\'', '\x00\t\u00e9\u200b\U0001F600\q\101', (), (1,), {1: none, 'a': (true,)}
s[1], s[-1], s[1:4], s[::-1], s[10:0:-3], s[99:], s[99], l[-9:2], l[5], l.0, d.z, d['y'], d.y.0
s.strip(), s.strip(' H'), s.lstrip(), s.rstrip('\n d'), s.split(), s.split(None, 1), s.split('l')
s.rsplit(None, 1), s.rsplit('l', 2), ''.split(), ''.split(','), s.partition('ö'), s.rpartition('!')
'a\r\nb\n\nc\u2028'.splitlines(), 'a\r\nb'.splitlines(true), '-'.join(['a', 'b']), s.count('l')
s.find('w'), s.rfind('l'), s.find('?'), s.index('l'), s.replace('l', 'L', 2), 'é'.replace('', '.')
s.upper(), 'ΟΔΟΣ İ ß'.lower(), 'ß'.upper(), "it's A-b".title(), "it's A-b" | title
'aB'.capitalize()
s.startswith(('x', ' H')), s.endswith('d'), 'ab'.removeprefix('a'), 'ab'.removesuffix('b')
'12'.isdigit(), 'é'.isalpha(), 'a1'.isalnum(), ''.isspace(), 'a1'.islower(), 'A' is upper
'{} {a} {{}}'.format(1, a=[2]), '{1}{0}'.format(1, 2), '%s %d%% %r' % ('a', 2, 'b')
'%s' | format(1)
d.get('z'), d.get('q'), d.get('q', 1), d.keys() | list, d.values() | list, d.items() | list
d | tojson, d | tojson(indent=2), d | tojson(sort_keys=true, separators=(',', ':'))
'é😀\x7f\x01' | tojson(ensure_ascii=true), {1: [], none: {} } | tojson(indent=0)
l | sort, l | sort(reverse=true), l | unique | list, l | min, l | max, l | reverse | list
l | first, l | last, [] | first, l | join(', '), l | length, s | length, d | list, [1, 2.5] | sum
d | dictsort, {'b': 1, 'A': 2} | dictsort(by='value'), d | items | list, l | map('upper') | list
messages | map(attribute='role') | list, messages | map(attribute='no', default=1) | list
messages | selectattr('role', 'equalto', 'user') | list | length, messages | rejectattr('no') | list
range(9) | select('odd') | list, range(9, 0, -4) | reject('gt', 5) | list, none | select | list
'yes' if [] | select else 'no', l.index('a'), l.count('b'), dict(a=1, **d), namespace({'a': 2}).a
x | default('d'), '' | default('d'), '' | d('d', true), none | default(1), x | length, x ~ 'a'
' 12 ' | int, '1.9' | int, 'x' | int(7), -2.7 | int, '1e3' | float, none | float, -3 | abs
2.5 | round, 2.675 | round(2), 'a\n\nb' | indent(2), 'a\nb\n' | indent('>', true, true)
(('<' | safe) + '<') | string | length, '<a & "b">' | e | length, none | string, none | trim
x is defined, x is iterable, d is sequence, s is iterable, 1 is number, true is integer, 1 is true
l is not mapping, 6 is divisibleby 3, 1 is in [1], false is sameas false, 'a' in s, 'q' not in d
strftime_now('%Y') | int > 2000, bos_token, eos_token, tools, documents, add_generation_prompt
"""
STATEMENTS = [
    "  {% if true %}\n  a\n\t{% endif %}\n\n b {# c #}\n  {# d -#}  e\r\n",
    "a  {%+ if true +%}\n {{- ' b ' -}} \n {%- endif -%} \u00a0 c\n  {{ 1 }}\n\n",
    "{% raw %}\n{{ a }}{% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw %}",
    "{% set v = 1 %}{% for i in l %}{{ v }}{% set v = v + 1 %}{{ v }}{% endfor %}{{ v }}{{ i }}",
    "{% set n = namespace(v=0) %}{% for i in l %}{% set n.v = n.v + 1 %}{% endfor %}{{ n.v }}",
    "{% for i in l if i != 'a' %}{{ loop.index, loop.revindex0, loop.last, loop.length }}"
    "{{ loop.previtem }}{{ loop.nextitem }}{{ loop.cycle(1, 2) }}{% else %}none{% endfor %}",
    "{% for i in x %}a{% else %}none{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ c }}{% endfor %}",
    "{% for i in range(9) %}{% if i == 1 %}{% continue %}{% elif i > 3 %}{% break %}{% endif %}"
    "{% for j in 'ab' %}{{ loop.index0 }}{% endfor %}{{ loop.index0 }}{% endfor %}",
    "{% macro f(n, by=2) %}{{ n }}{{ f(n - by, by=1) if n > 0 }}{{ late }}{% endmacro %}"
    "{% set late = '.' %}{{ f(4) | length }}{{ f(3) }}",
    "{% set a, b = 1, 2 %}{% set c | upper %}x{{ a + b }}{% endset %}{{ c }}"
    "{% filter trim | upper %} y {% endfilter %}{{ {'a': {'b': 1}}['a'] }}",
    "{% generation %}{% set v = 1 %}{{ v }}{% endgeneration %}{{ v }}",
]
MISTAKES = [
    "x.y", "x + 'a'", "'a' + none", "1 / 0", "none | length", "l.append(1)", "x | tojson",
    "1 < 'a'", "raise_exception('no')", "range(100001)", "1 +", "s | no_such_filter",
]  # fmt: skip
VARIABLES = {"s": " Héllö  wörld\n", "l": ["b", "a", "B"], "d": {"z": "é<&/", "y": [1.0, None]}}


@pytest.mark.transformers4_slow
def test_the_language_matches():
    lines = [f"{{{{ {line} }}}}" for line in EXPRESSIONS.strip().splitlines()]
    for source in lines + STATEMENTS:
        assert compare(*save_both(source), [QUESTION], **VARIABLES), source
    for source in MISTAKES:
        assert not compare(*save_both(f"{{{{ {source} }}}}"), [QUESTION], **VARIABLES), source


@pytest.mark.parametrize("in_config", [False, True])
@pytest.mark.transformers4
def test_named_templates(in_config):
    templates = {"default": "usual", "tool_use": "{{ tools | length }} tool"}
    ours, theirs = save_both(templates)
    if in_config:
        theirs.save_pretrained("listed", save_jinja_files=False)
        config = json.loads(Path("listed/tokenizer_config.json").read_text())
        assert isinstance(config["chat_template"], list)
        ours = weft.Tokenizer("listed")
    ours.save("copy")
    for tools in None, TOOLS:
        assert compare(weft.Tokenizer("copy"), theirs, [QUESTION], tools=tools)
