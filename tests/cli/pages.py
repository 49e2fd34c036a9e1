"""The pages of the manual, and the blocks of code in them."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = {
    path.name: path
    for path in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
}
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.M | re.S)


def blocks(text):
    """Each fenced block's language and code."""
    return [(language, textwrap.dedent(code)) for _, language, code in FENCE.findall(text)]


def prose(text):
    return FENCE.sub("", text)


def file_name(code):
    """A block that starts with `# NAME` is that file, for the page's commands to use."""
    found = re.match(r"# (\S+\.\w+)\n", code)
    return found and found[1]


def commands(code):
    """Those of a shell block, each on one line and without its comment."""
    lines = re.sub(r" *\\\n *", " ", code).splitlines()
    return list(filter(None, (re.sub(r"(^|\s+)#.*", "", line) for line in lines)))


def runnable(text):
    """Each shell command and each Python block, in order, with its language."""
    for language, code in blocks(text):
        if language == "sh":
            yield from (("sh", command) for command in commands(code))
        elif language == "python" and not file_name(code):
            yield "python", code
