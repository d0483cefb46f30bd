"""Rows as text: the table that is printed, and the short page of results."""

from collections import Counter
from statistics import median, mode

from benchmarks.survey.rows import LIMIT_AIM, PEER_AIM, Row, worst_first

TITLES = [
    "Subject",
    "Shape",
    "Through",
    "Bags",
    "Seconds",
    "Against",
    "Speed",
    "Gap",
    "Growth",
    "Peak / budget MB",
]
_WIDTHS = [23, 8, 7, 6, 9, 20, 16, 6, 7, 16]
_WORST_SHOWN = 20


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2g}" if value < 1 else f"{value:.1f}"


def _speed(row: Row) -> str:
    if row.speed is None:
        return ""
    if not row.their_status:
        return f"1/{_number(1 / row.speed)}"
    return f"{'more than ' * (row.their_status != 'ok')}{_number(row.speed)}×"


def cells(row: Row) -> list[str]:
    return [
        *row.key,
        f"{row.bags:,}",
        f"{row.seconds:.3f}" if row.status == "ok" else row.status,
        row.against,
        _speed(row),
        "" if row.gap is None else "<" * (row.their_status == "timed out") + _number(row.gap),
        "" if row.growth is None else _number(row.growth) + "!" * row.grows_too_fast,
        "" if row.peak_mb is None else f"{row.peak_mb:.0f} / {row.budget_mb:.0f}" + "!" * row.over_budget,
    ]


def line(texts: list[str], note: str = "") -> str:
    return " ".join([*map(str.ljust, texts, _WIDTHS), note]).rstrip()


def counts(rows: list[Row]) -> str:
    statuses = ", ".join(f"{n:,} {status}" for status, n in Counter(row.status for row in rows).most_common())
    raced = [row for row in rows if row.their_status and row.speed]
    return (
        f"{len(rows):,} rows: {statuses}. Under {PEER_AIM}× their peer: {sum(row.behind for row in rows):,} "
        f"of {len(raced):,}. Over their budget: {sum(row.over_budget for row in rows)}. "
        f"Growing faster than their job: {sum(row.grows_too_fast for row in rows)}."
    )


def table(rows: list[Row]) -> str:
    return "\n".join([line(TITLES), *(line(cells(row), row.note) for row in worst_first(rows)), counts(rows)])


def _markdown(titles: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(texts)} |" for texts in [titles, ["---"] * len(titles), *rows])


def _summary(rows: list[Row]) -> list[str]:
    speeds = [row.speed for row in rows if row.their_status and row.speed]
    missed = [row.gap > 1 for row in rows if row.speed and not row.their_status]
    return [
        f"{_number(median(speeds))}×" if speeds else "",
        f"{sum(row.behind for row in rows)} of {len(speeds)}" if speeds else "",
        f"{sum(missed)} of {len(missed)}" if missed else "",
        str(sum(row.status != "ok" for row in rows)),
    ]


def page(rows: list[Row]) -> str:
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        groups.setdefault((row.kind, row.interface), []).append(row)
    titles = [
        "Kind",
        "Through",
        "Median speed",
        f"Under {PEER_AIM}× the peer",
        f"Over {LIMIT_AIM}× the limit",
    ]
    ordered = worst_first(rows)
    faults = [row for row in ordered if row.status != "ok" or row.over_budget or row.grows_too_fast]
    worst = {}
    for row in ordered:
        if row.gap:
            worst.setdefault(row.subject, row)
    parts = [
        "# Survey results",
        "`python -m benchmarks.survey --out docs` writes this page. [speed.md](speed.md) explains it, and "
        f"[speed.csv](speed.csv) has every row. The machine: {mode(row.machine for row in rows)}.",
        counts(rows),
        "![Speed against the fastest peer](speed-peers.svg)",
        "A peer that was stopped counts in a median at the time when it was stopped.",
        _markdown([*titles, "Unfinished"], [[*key, *_summary(groups[key])] for key in sorted(groups)]),
        "## The worst gaps, one for each subject",
        _markdown(
            TITLES, [cells(row) for row in sorted(worst.values(), key=lambda r: -r.gap)[:_WORST_SHOWN]]
        ),
        "## Unfinished, over the budget or growing too fast",
        _markdown(TITLES, [cells(row) for row in faults]) if faults else "No row.",
        "## Every row",
        "![The gap of every row](speed-gaps.svg)",
        "![Growth and memory](speed-growth.svg)",
    ]
    return "\n\n".join(parts) + "\n"
