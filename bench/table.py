"""A Markdown table of results, which remembers whether they met their targets."""

from dataclasses import dataclass, field


@dataclass
class Table:
    rows: list[list[str]]  # the first is the heading
    notes: list[str] = field(default_factory=list)
    all_met: bool = True

    def judge(self, figure: str, target: str, met: bool) -> str:
        self.all_met &= met
        return f"{figure} ({target}: {'met' if met else '**missed**'})"

    def at_least(self, ratio: float, target: float) -> str:
        return self.judge(f"{ratio:.2f}x", f"{target}x", ratio >= target)

    def show(self) -> None:
        for row in [self.rows[0], ["---"] * len(self.rows[0]), *self.rows[1:]]:
            print("|", " | ".join(row), "|")
        print(flush=True)
        if self.notes:
            print(*self.notes, "", sep="\n", flush=True)
