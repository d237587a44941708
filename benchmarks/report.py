"""The figures as one Markdown table, printed a case at a time."""

import os
import platform
from importlib.metadata import version

from benchmarks.contest import SLOW_PEER_SECONDS, SLOW_SECONDS, Case, Figure

MOST_GROWTH = 12
MOST_MEGABYTES = 600


def heading(scale: float, repeat: int) -> str:
    versions = ", ".join(f"{name} {version(name)}" for name in ("tidebook", "duckdb", "pyarrow"))
    return (
        f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}, "
        f"{versions}. Scale {scale:g}, median of {repeat}, load average {os.getloadavg()[0]:.1f} at the start.\n"
        f"What takes over {SLOW_SECONDS} s is run once, as is a peer that takes over {SLOW_PEER_SECONDS} s.\n"
        "CPU time counts child processes but not servers. Memory is the peak of the largest process.\n\n"
        "| Work | By | Wall s | CPU s | Peak MB | Tidebook's wall ÷ this | Tidebook's CPU ÷ this | Target |\n"
        "| --- | --- | --: | --: | --: | --: | --: | --- |"
    )


def contest(case: Case, size: int, figures: list[Figure]) -> str:
    ours, *others = figures
    rate = f", {size / ours.wall:,.0f} units a second" if case.counts_units and not ours.fault else ""
    lines = [_line(case.title.format(size), ours.contender.name + rate, ours)]
    for other in others:
        compared = [] if ours.fault or other.fault else _compare(ours, other, other.contender.target)
        lines.append(_line("", other.contender.name, other, *compared))
    return "\n".join(lines)


def growth(case: Case, size: int, small: Figure, large: Figure) -> str:
    memory = _verdict(large.megabytes, MOST_MEGABYTES, " MB")
    compared = [] if small.fault or large.fault else _compare(large, small, MOST_GROWTH)
    first = _line(case.title.format(size * 10), "Tidebook", large, "", "", memory)
    return f"{first}\n{_line('', 'Tidebook, at a tenth of the size', small, *compared)}"


def _compare(ours: Figure, other: Figure, target: float | None) -> list[str]:
    ratio = ours.wall / other.wall
    return [f"{ratio:.2f}", f"{ours.cpu / other.cpu:.2f}", _verdict(ratio, target) if target else ""]


def _verdict(value: float, most: float, unit: str = "") -> str:
    return f"at most {most:g}{unit}: {'holds' if value <= most else '**missed**'}"


def _line(work: str, by: str, figure: Figure, wall_ratio: str = "", cpu_ratio: str = "", target: str = "") -> str:
    cells = [f"{figure.wall:.2f}", f"{figure.cpu:.2f}", f"{figure.megabytes:.0f}", wall_ratio, cpu_ratio, target]
    return "| " + " | ".join([work, by, *([*[""] * 5, f"**wrong**: {figure.fault}"] if figure.fault else cells)]) + " |"
