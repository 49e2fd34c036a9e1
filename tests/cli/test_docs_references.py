"""What the manual links to, and the names that it uses, exist."""

import re
from pathlib import Path

from pages import PAGES, ROOT, prose

import weft as library


def anchors(path):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", prose(path.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(path):
    targets = re.findall(r"\]\(([^)\s]+)\)", prose(path.read_text()))
    return [target for target in targets if not target.startswith("https://")]


def mentions(pattern):
    found = {
        (page, name)
        for page, path in PAGES.items()
        for name in re.findall(pattern, path.read_text())
    }
    assert found
    return sorted(found)


def test_no_link_is_broken():
    broken = []
    for page, path in PAGES.items():
        for link in links(path):
            file, _, anchor = link.partition("#")
            target = path.parent / file if file else path
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page, link))
    assert broken == []


def test_the_readme_lists_every_page():
    table = PAGES["README.md"].read_text().partition("\n## Documentation\n")[2]
    listed = {Path(link).name for link in re.findall(r"\]\((\S+\.md)\)", table)}
    assert listed == set(PAGES) - {"README.md"}


def test_the_settings_that_are_named_exist():
    keys = set(re.findall(r"^\| `(\w+\.[\w.]+)` \|", PAGES["settings.md"].read_text(), re.M))
    sections = "|".join({key.partition(".")[0] for key in keys})
    groups = {key.rpartition(".")[0] for key in keys}
    files_and_tensors = re.compile(r"\.(jsonl?|yaml|safetensors|weight|[ch])$|\.layers\.")
    named = mentions(rf"`((?:{sections})\.[\w.]*\w)[`=]")
    assert [
        (page, key)
        for page, key in named
        if key not in keys | groups and not files_and_tensors.search(key)
    ] == []


def test_the_functions_that_are_named_exist():
    headers = "".join(path.read_text() for path in ROOT.glob("include/weft/*.h"))
    declared = set(re.findall(r"\bweft_\w+", headers))
    assert [found for found in mentions(r"`(weft_\w+)") if found[1] not in declared] == []
    assert [
        found for found in mentions(r"`weft\.(?!fish)(\w+)") if not hasattr(library, found[1])
    ] == []


def test_the_make_targets_that_are_named_exist():
    targets = set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M))
    assert [found for found in mentions(r"`make ([a-z][\w-]*)") if found[1] not in targets] == []


def test_the_source_files_that_are_named_exist():
    """A page may leave out the folders that it has already named."""
    folders = ("src", "include", "tests", "scripts", "bench", "python", "examples", "share")
    paths = [path.as_posix() for folder in folders for path in (ROOT / folder).rglob("*")]
    named = mentions(r"`([\w/.-]+\.(?:c|h|cuh|py|sh))`")
    generated = {"job.sh"}
    assert [
        (page, name)
        for page, name in named
        if name not in generated and not any(path.endswith(f"/{name}") for path in paths)
    ] == []
