"""A build may add to what a release offered, and may neither remove nor change it."""

import interface
import pytest
from releases import RELEASES

import weft


def test_this_version_is_recorded():
    assert RELEASES[-1].name == weft.__version__, "run `make promises` for the new version"


@pytest.mark.parametrize("kind", interface.KINDS)
def test_the_interface_is_kept(release, kind):
    promised = set((release / f"{kind}.txt").read_text().splitlines())
    assert promised
    assert list(interface.breaches(promised, interface.facts(kind, "sync"))) == []


BEFORE = {"struct s ends at 16", "field s.flag at 8: bool", "weft.f", "weft.f requires a"}


@pytest.mark.parametrize(
    ("removed", "added", "is_breach"),
    [
        ({"weft.f"}, set(), True),
        ({"field s.flag at 8: bool"}, {"field s.flag at 8: int"}, True),
        (set(), {"field s.other at 9: bool"}, True),
        (set(), {"weft.f requires b"}, True),
        ({"struct s ends at 16"}, {"struct s ends at 24", "field s.other at 16: bool"}, False),
        ({"weft.f requires a"}, {"weft.f defaults a to 1", "weft.g", "weft.g requires a"}, False),
    ],
)
def test_what_counts_as_a_breach(removed, added, is_breach):
    assert any(interface.breaches(BEFORE, BEFORE - removed | added)) == is_breach
