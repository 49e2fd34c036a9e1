"""The public interface of the build under test, as lines of fact that a later build must keep."""

import inspect
import json
import re
import tempfile
from contextlib import ExitStack
from ctypes import POINTER, byref, c_char, string_at
from itertools import count, takewhile

from harness import BUILD, ROOT, run
from rows import row_facts
from serving import Client
from sync.syncing import get

import weft
from weft import _abi
from weft._library import lib

COMMAND = BUILD / "bin" / "weft"
LIBRARY = BUILD / "lib" / "libweft.so"

# ---- C ----

# Types are spelled by the compiler, so a typedef or a parameter's name hides and changes nothing.
PROBE = """
#include <cstdio>
#include <cxxabi.h>
#include <typeinfo>
#include <weft/weft.h>
#define SPELL(type) abi::__cxa_demangle(typeid(type).name(), 0, 0, 0)
#define FUNCTION(name) printf("function %s: %s\\n", #name, SPELL(decltype(name)));
#define TYPE(name) printf("type %s\\n", #name);
#define CALLBACK(name) printf("callback %s: %s\\n", #name, SPELL(name));
#define STRUCT(name) printf("struct %s ends at %zu\\n", #name, sizeof(name));
#define FIELD(name, field) \\
    printf("field %s.%s at %zu: %s\\n", #name, #field, offsetof(name, field), \\
           SPELL(decltype(name::field)));
#define CONSTANT(name) printf("constant %s = %lld\\n", #name, (long long)name);
"""


def field_names(body):
    for declaration in body.split(";")[:-1]:
        pointer = re.search(r"\(\*(\w+)\)\(", declaration)
        yield from [pointer[1]] if pointer else re.findall(r"(\w+)\s*(?:\[.*?]|,|$)", declaration)


def probe_lines():
    headers = "".join(path.read_text() for path in sorted(ROOT.glob("include/weft/*.h")))
    source = re.sub(r"/\*.*?\*/", "", headers, flags=re.S)
    for line in run("nm", "--dynamic", "--defined-only", LIBRARY).splitlines():
        yield f"FUNCTION({line.split()[-1]})"
    yield from (f"TYPE({name})" for name in re.findall(r"typedef (?:struct|enum) (\w+)", source))
    yield from (f"CALLBACK({name})" for name in re.findall(r"typedef [^;(]*\(\*(\w+)\)", source))
    for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\} \1;", source, flags=re.S):
        yield f"STRUCT({name})"
        yield from (f"FIELD({name}, {field})" for field in field_names(body))
    enumerators = "".join(re.findall(r"\benum\b[\w ]*\{(.*?\})", source, flags=re.S))
    for name in re.findall(r"WEFT_\w+", enumerators) + re.findall(r"#define (\w+) [-(\d]", source):
        yield f"CONSTANT({name})"


def c_facts():
    yield "soname " + re.search(r"soname: \[(.*)]", run("readelf", "-d", LIBRARY))[1]
    yield from (f"header weft/{path.name}" for path in ROOT.glob("include/weft/*.h"))
    with tempfile.TemporaryDirectory() as folder:
        program = "\n".join([PROBE, "int main() {", *probe_lines(), "}"])
        run("c++", f"-I{ROOT}/include", "-xc++", "-", "-o", f"{folder}/probe", input=program)
        yield from run(f"{folder}/probe").splitlines()


# ---- Settings and commands ----


RESUME_RULES = {1: "change", 2: "rise"}  # weft_resume_rule


def default_of(key):
    settings, text = _abi.settings_p(), POINTER(c_char)()
    lib.weft_settings_new(byref(settings))
    lib.weft_settings_get(byref(text), settings, key)
    value = string_at(text).decode() if text else None
    lib.weft_free(text)
    lib.weft_settings_free(settings)
    return value


def setting_facts():
    for index in range(lib.weft_setting_count()):
        info = _abi.weft_setting_info()
        lib.weft_setting_at(byref(info), index)
        key = info.key.decode()
        yield key
        if (default := default_of(info.key)) is not None:
            yield f"{key} defaults to {json.dumps(default)}"
        if info.choices:
            choices = takewhile(bool, (info.choices[i] for i in count()))
            yield from (f"{key} takes {choice.decode()}" for choice in choices)
        if info.resume:
            yield f"{key} may {RESUME_RULES[info.resume]} on a resume"


PRESETS = ["micro", "tiny", "small", "smol", "micro-moe", "tiny-moe"]


def preset_facts():
    """A run's settings keep only the name."""
    for name in PRESETS:
        plan = weft.plan({"model.preset": name, "train.batch_size": 1})
        yield f"model.preset={name} has rows of {plan['seq_len']}"
        for tensor in plan["placements"]:
            yield f"model.preset={name} has {tensor['count']} of {tensor['name']} {tensor['shape']}"


def offers(*words):
    return [line.split("\t")[0] for line in run(COMMAND, "--complete", *words).splitlines()]


def command_facts():
    yield from (f"weft {option}" for option in offers("-"))
    for command in offers(""):
        yield f"weft {command}"
        yield from (f"weft {command} {key}" for key in offers(command, ""))


# ---- HTTP ----

SAMPLING = {
    "model": "any",
    "max_tokens": 2,
    "temperature": 0.5,
    "top_p": 0.9,
    "n": 2,
    "seed": 1,
    "stop": ["never"],
    "stop_token_ids": [],
    "ignore_eos": True,
    "return_token_ids": True,
    "min_weight_version": 1,
    "stream": False,
}
CHAT = {"messages": [{"role": "user", "content": "a"}], "logprobs": True}
REQUESTS = {
    "GET /health": None,
    "GET /v1/models": None,
    "POST /v1/completions": {"prompt": "the", "logprobs": 0, **SAMPLING},
    "POST /v1/chat/completions": CHAT | SAMPLING,
}
# Fields and forms that those requests cannot also have.
OTHER_FORMS = {
    "POST /v1/completions takes token ids, as a GRPO trainer sends": {"prompt": [1, 2]},
    "POST /v1/completions takes several prompts": {"prompt": ["a", "the"]},
    "POST /v1/chat/completions takes max_completion_tokens": CHAT
    | {"max_tokens": None, "max_completion_tokens": 1},
    "POST /v1/chat/completions takes top_logprobs": CHAT | {"top_logprobs": 1},
    "POST /v1/chat/completions takes chat_template_kwargs": CHAT | {"chat_template_kwargs": {}},
}


KEYED_BY_DATA = ("logprobs.top_logprobs[]", "remedies[].settings")


def leaves(value, path=""):
    if isinstance(value, dict) and not path.endswith(KEYED_BY_DATA):
        return {leaf for key, item in value.items() for leaf in leaves(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {leaf for item in value for leaf in leaves(item, f"{path}[]")}
    return {path.lstrip(".")}


def server_facts(client):
    status, refusal = client.ask("/nowhere")
    assert status == 404
    routes = re.findall(r"(?:GET|POST) /[\w/]+", refusal["error"]["message"])[1:]
    assert set(routes) <= set(REQUESTS), "a new route needs a request in REQUESTS"
    yield from (f"a failure gives {leaf}" for leaf in leaves(refusal))
    for route, body in REQUESTS.items():
        status, reply = client.ask(route.split()[1], body)
        if status == 200:
            yield route
            yield from (f"{route} takes {field}" for field in body or {})
            yield from (f"{route} gives {leaf}" for leaf in leaves(reply))
    for fact, body in OTHER_FORMS.items():
        if client.ask(fact.split()[1], SAMPLING | body)[0] == 200:
            yield fact


def publisher_facts(url):
    manifest = json.loads(get(url, "/weights/latest?follower=a")[1])
    yield from (f"GET /weights/latest gives {leaf}" for leaf in leaves(manifest))
    names = {"ID": manifest["id"], "NAME": "config.json", "DIGEST": manifest["digest"]}
    for route in ["latest", "ID/files/NAME", "ID/delta/DIGEST", "leave"]:
        path = "/".join(names.get(part, part) for part in route.split("/"))
        if get(url, f"/weights/{path}?follower=a")[0] in (200, 204):
            yield f"GET /weights/{route}"


def http_facts(staged):
    """`staged` is a sync.dir."""
    with ExitStack() as stack:
        server = weft.Server({"sync.source": staged, "serve.port": 0, "run.threads": 1})
        client = Client(stack.enter_context(server).url)
        client.complete(prompt="a", max_tokens=1, min_weight_version=1)  # waits for the weights
        yield from server_facts(client)
        yield from publisher_facts(stack.enter_context(weft.Publisher(staged, "127.0.0.1:0")).url)


# ---- Results that programs read ----


def result_facts(staged):
    model = {"model.path": f"{staged}/latest", "data.seq_len": 4, "run.threads": 1}
    crowded = {"model.preset": "smol", "mesh.diloco": 2, "mesh.fsdp": 2, "plan.memory_gib": 1}
    with weft.Engine(model, {"run.profile": True}) as engine:
        for _ in range(2):
            engine.fwd_bwd(weft.Batch([[1, 2, 3]]))
            engine.update()
        results = {"a profile": engine.get_profile(), "a plan": weft.plan(crowded)}
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as data:
        print('{"input_ids": [1, 2, 3]}', file=data, flush=True)
        words = [f"{key}={value}" for key, value in (model | {"data.path": data.name}).items()]
        results |= {
            f"weft {name}": json.loads(run(COMMAND, name, *words)) for name in ("eval", "data")
        }
    for name, result in results.items():
        yield from (f"{name} gives {leaf}" for leaf in leaves(result))


# ---- Python ----

SPECIAL_METHODS = {"__enter__", "__exit__", "__getitem__", "__iter__", "__len__", "__init__"}

# Weft makes these and programs only read them, so their constructors are no promise.
RESULTS = re.compile(
    r"\w+(Info|Plan|Result)|LossInput|Manifest|Progress|Rollout|Sample|Scores|StagedTensor|Traffic"
    r"|Weights"
)


def parameter_facts(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name == "self":
            continue
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{name} takes {'*' if parameter.kind == parameter.VAR_POSITIONAL else '**'}"
            continue
        where = "by name" if parameter.kind == parameter.KEYWORD_ONLY else f"in place {place}"
        yield f"{name} takes {parameter.name} {where}"
        if parameter.default is parameter.empty:
            yield f"{name} requires {parameter.name}"
        else:
            yield f"{name} defaults {parameter.name} to {parameter.default!r}"


def class_facts(name, kind):
    for base in kind.__mro__[1:]:
        if issubclass(base, Exception):
            yield f"{name} is caught as {base.__name__}"
    for owner in (owner for owner in kind.__mro__ if owner.__module__.startswith("weft")):
        for member in inspect.get_annotations(owner):
            if not member.startswith("_"):
                yield from value_facts(f"{name}.{member}", None)
        for member in vars(owner):
            if member == "__init__" and RESULTS.fullmatch(kind.__name__):
                continue
            if not member.startswith("_") or member in SPECIAL_METHODS:
                yield from value_facts(f"{name}.{member}", getattr(kind, member))


def value_facts(name, value):
    yield name
    yield f"{name} is {'called' if callable(value) else 'read'}"
    if inspect.isclass(value):
        yield from class_facts(name, value)
    elif inspect.isfunction(value) or inspect.ismethod(value):
        yield from parameter_facts(name, value)


def python_facts():
    yield f"weft.NO_TARGET = {weft.NO_TARGET}"
    for name in ["__version__", *weft.__all__]:
        yield from value_facts(f"weft.{name}", getattr(weft, name))


# ---- Comparing ----

KINDS = {
    "c": lambda staged: c_facts(),
    "settings": lambda staged: [*setting_facts(), *preset_facts()],
    "commands": lambda staged: command_facts(),
    "http": http_facts,
    "results": result_facts,
    "rows": row_facts,
    "python": lambda staged: python_facts(),
}


def facts(kind, staged):
    return set(KINDS[kind](staged))


def breaches(promised, current):
    """What was taken away or changed, and the two kinds of addition that break an old program."""
    sizes = dict(re.findall(r"^struct (\w+) ends at (\d+)$", "\n".join(promised), re.MULTILINE))
    implied = {fact.replace(" may change ", " may rise ") for fact in current}
    for fact in sorted(promised - current - implied):
        if not re.match(r"struct \w+ ends at |weft\.\S+ requires ", fact):
            yield f"no longer true: {fact}"
    for fact in sorted(current - promised):
        field = re.match(r"field (\w+)\.\w+ at (\d+)", fact)
        if field and int(field[2]) < int(sizes.get(field[1], 0)):
            yield f"within the struct's old size, where old programs leave anything: {fact}"
        required = re.match(r"(weft\.\S+) requires ", fact)
        if required and required[1] in promised:
            yield f"old programs do not pass it: {fact}"
