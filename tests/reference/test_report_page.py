"""The report as Chromium draws it, under a real pointer and keyboard."""

import json
import math
import re
from itertools import pairwise
from pathlib import Path

import pytest
from browser import Browser

LOSS = 'svg[aria-label="Loss"]'
HOSTILE = '</script><img src=x onerror="document.title=1"><!--&amp;\u2028é'


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("chromium"))
    yield browser
    browser.close()


@pytest.fixture
def show(weft, chromium):
    """Opens the report of some runs. It must load nothing else, and never raise an error."""

    def open_report(*runs, **options):
        weft("report", *runs, "out=page.html")
        chromium.open("page.html", **options)
        return chromium

    yield open_report
    assert chromium.complaints == []
    assert chromium.requests == [Path("page.html").resolve().as_uri()]
    assert not re.search("NaN|Infinity|undefined", chromium.each("main", "it.innerHTML")[0])


def write_run(folder, steps, values, settings=None):
    """`values(step)` gives a line's metrics."""
    Path(folder).mkdir(parents=True)
    with Path(folder, "metrics.jsonl").open("w") as file:
        file.writelines(json.dumps({"step": s, **values(s)}) + "\n" for s in range(1, steps + 1))
    if settings:
        record = {"format": "weft-run", "version": 1, "fingerprints": {}, "settings": settings}
        Path(folder, "run.json").write_text(json.dumps(record))


def table(page, selector):
    return page.each(f"{selector} tr", "[...it.children].map((cell) => cell.textContent)")


def ticks(page, axis):
    """Each of the loss chart's labels on an axis, with its place."""
    return dict(page.each(f"{LOSS} text.{axis}", f"[it.textContent, +it.getAttribute('{axis}')]"))


def vertices(page, selector):
    numbers = re.findall(r"-?[\d.]+", page.each(f"{LOSS} {selector}", "it.getAttribute('d')")[0])
    return [(float(x), float(y)) for x, y in zip(numbers[::2], numbers[1::2], strict=True)]


def on_screen(page, label):
    box = page.box(LOSS)
    return box["x"] + ticks(page, "x")[label], box["y"] + box["height"] / 2


def hover(page, label):
    page.mouse("mouseMoved", *on_screen(page, label))
    return table(page, "#tip")


def test_two_real_runs(weft, show):
    Path("text.txt").write_text("the loom weaves a thread of red wool, slowly.\n" * 300)
    for name, rate in [("slow", 0.001), ("fast", 0.01)]:
        settings = ["model.preset=micro", "data.path=text.txt", "data.seq_len=16", "train.steps=10"]
        weft("train", *settings, "eval.fraction=0.1", f"optimizer.lr={rate}", f"run.dir=r/{name}")
    page = show("r/slow", "r/fast")
    titles = ["Loss", "Gradient norm", "Learning rate", "Tokens per second", "Peak memory"]
    assert page.each("#charts h2") == titles
    assert page.each("#charts figure", "it.querySelectorAll('.series').length") == [4, 2, 2, 2, 2]
    assert table(page, "#differences") == [
        ["Setting", "slow", "fast"],
        ["optimizer.lr", "0.001", "0.01"],
    ]
    assert ["model.preset", "micro"] in table(page, "#common")

    last = json.loads(Path("r/fast/metrics.jsonl").read_text().splitlines()[-1])
    assert hover(page, "10")[2:] == [
        ["fast", "training", f"{last['loss']:.6g}", "step 10"],
        ["fast", "validation", f"{last['eval_loss']:.6g}", "step 10"],
    ]
    page.click("#runs input")
    assert set(page.each(".series", "it.dataset.run")) == {"1"}
    page.click("#others summary")
    page.settle()
    assert "flops_per_second" in page.each("#others h2")
    assert all(page.each("#others figure", "it.querySelectorAll('.line').length"))


def test_points_lie_where_the_axes_say_on_both_scales(show):
    write_run("run", 100, lambda step: {"loss": 10 ** (3 - step / 20)})
    page = show("run")
    x, y, line = ticks(page, "x"), ticks(page, "y"), vertices(page, ".line")
    assert len(line) == 100
    assert line[19] == pytest.approx((x["20"], y["100"]), abs=0.1)
    assert line[39][1] == pytest.approx(y["0"] + (y["100"] - y["0"]) / 10, abs=0.1)
    page.click("#log")
    y, line = ticks(page, "y"), vertices(page, ".line")
    for step, label in [(20, "100"), (40, "10"), (60, "1"), (80, "0.1"), (100, "0.01")]:
        assert line[step - 1] == pytest.approx((x[str(step)], y[label]), abs=0.1)


def test_zoom_time_smoothing_and_the_keyboard(show):
    write_run("run", 200, lambda step: {"loss": step + step % 2 * 10, "step_seconds": 30})
    page = show("run")
    page.drag(on_screen(page, "40"), on_screen(page, "60"))
    assert all(40 <= float(label) <= 70 for axis in "xy" for label in ticks(page, axis))
    assert hover(page, "50") == [["run", "50", "step 50"]]
    page.click("#unzoom")
    assert "200" in ticks(page, "x")

    def choose(name, value):
        changed = "it.dispatchEvent(new Event('input', {bubbles: true}))"
        page.each(f"#{name}", f"(it.value = {json.dumps(value)}, {changed})")

    choose("axis", "seconds")
    assert hover(page, "1h") == [["run", "120", "step 120, 1h"]]
    page.each(LOSS, "it.focus()")
    page.press("End")
    assert table(page, "#tip") == [["run", "200", "step 200, 1h 40m"]]

    def roughness(selector):
        heights = [y for _, y in vertices(page, selector)]
        return max(abs(a - b) for a, b in pairwise(heights[100:]))

    choose("smoothing", 0.9)
    assert roughness(".line:not(.raw)") < roughness(".line.raw") / 4


def test_reward_and_expert_load_appear_where_there_are_any(show):
    write_run("rl", 5, lambda s: {"loss": -s, "reward": s / 5, "eval_reward": 0.5, "kl": 0})
    write_run("moe", 5, lambda s: {"loss": s, "expert_load_max": 2, "expert_load_min": 0.5})
    page = show("rl", "moe")
    assert page.each("#charts h2") == ["Reward", "Loss", "Expert load"]
    drawn = page.each("#charts .series", "it.dataset.run + it.dataset.metric")
    assert drawn == [
        "0reward",
        "0eval_reward",
        "0loss",
        "1loss",
        "1expert_load_max",
        "1expert_load_min",
    ]


def test_what_cannot_be_drawn_is_pointed_out(show):
    def values(step):
        odd = {"grad_norm": None, "lr": 0, "huge": (-1) ** step * 1e308, "tiny": 5e-324 * step}
        return {**odd, **({"loss": None, "skipped": 1} if step == 5 else {"loss": step - 2})}

    write_run("run", 10, values, {"train.steps": "1000"})
    write_run("unstarted", 0, values)
    page = show("run", "unstarted")
    assert table(page, "#runs")[1:] == [
        ["run", "10 of 1,000", "1", "8"],
        ["unstarted", "0", "", ""],
    ]
    assert hover(page, "5") == [["run", "not finite", "step 5"]]
    assert page.each(f"{LOSS} .line", "it.getAttribute('d').split('M').length - 1") == [2]
    page.click("#others summary")
    assert not re.search("NaN|Infinity", page.each("main", "it.innerHTML")[0])
    page.click("#log")
    assert page.each(".note")[0] == "red marks: not finite; not above 0: left out"


def test_names_and_settings_stay_text(show):
    folder = HOSTILE.replace("/", "")
    write_run(folder, 2, lambda step: {HOSTILE: 1, "loss": 1, "__proto__": 2}, {HOSTILE: HOSTILE})
    write_run("plain", 2, lambda step: {"loss": 1}, {HOSTILE: "x"})
    page = show(folder, "plain")
    page.click("#others summary")
    page.settle()
    assert page.each("#others h2") == [HOSTILE, "__proto__"]
    assert table(page, "#differences") == [["Setting", folder, "plain"], [HOSTILE, HOSTILE, "x"]]
    assert hover(page, "1")[0][0] == folder
    assert page.each("img") == []


def luminance(colour):
    channels = [int(number) / 255 for number in re.findall(r"\d+", colour)]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_each_theme_is_legible_also_on_a_phone(show, theme):
    for run in range(8):
        write_run(f"runs/{run}-{'long' * 20}", 3, lambda step: {"loss": step})
    page = show("runs", theme=theme, width=380)
    assert page.evaluate("document.documentElement.scrollWidth") == 380

    def card():
        return luminance(page.each(".card", "getComputedStyle(it).backgroundColor")[0])

    assert (card() < 0.1) == (theme == "dark")
    for colour in page.each(".named, th, h2", "getComputedStyle(it).color"):
        darker, lighter = sorted([card(), luminance(colour)])
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, colour  # WCAG's bound for text
    page.click("#dark")
    assert (card() < 0.1) == (theme == "light")


def test_a_million_steps_make_a_light_page_that_shows_one_spike(show):
    Path("run").mkdir()
    with Path("run/metrics.jsonl").open("w") as file:
        for step in range(1, 1_000_001):
            loss = 50 if step == 600_000 else 3 + math.sin(step)
            file.write(f'{{"step": {step}, "loss": {loss:.4f}}}\n')
    page = show("run")
    assert Path("page.html").stat().st_size < 200_000
    assert len(vertices(page, ".line")) <= 2048
    assert min(y for _, y in vertices(page, ".band")) == pytest.approx(
        ticks(page, "y")["50"], abs=0.1
    )
    assert hover(page, "600,000")[0][2] == "mean of steps 599,553 to 600,064, from 2 to 50"
