"""Time every model, encoder, reader, writer, image generator and command. See docs/speed.md."""

import argparse
import signal
import sys
import tempfile
import time
from pathlib import Path

from dask.utils import parse_bytes

from benchmarks import harness
from benchmarks.survey import catalog, plots, rows, tables
from benchmarks.survey.running import Survey
from benchmarks.survey.shapes import SHAPES
from benchmarks.survey.subject import INTERFACES


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.survey", description=__doc__)
    add = parser.add_argument
    add("subjects", nargs="*", help="names, kinds, or patterns such as 'read-*' (default: all)")
    add("--shapes", nargs="+", choices=SHAPES, metavar="SHAPE", help=f"of {', '.join(SHAPES)} (default: all)")
    add("--interfaces", nargs="+", choices=INTERFACES, help="default: all at the three sizes, else the store")
    add("--scale", type=float, default=1, help="multiply the number of bags")
    add("--cap", type=float, default=15, help="seconds for one run of a job, times --scale (default: 15)")
    add(
        "--headroom",
        type=parse_bytes,
        default="512MB",
        help="a row's budget, above what is held at its start",
    )
    add("--scratch", type=Path, help="where the data is written, and removed at the end")
    add("--out", type=Path, help="write the rows, the plots and a page of results in this folder")
    add("--update", action="store_true", help="keep the rows in --out that are not run again")
    add("--redraw", action="store_true", help="run nothing, and write the rest of --out from its rows")
    add("--list", action="store_true", help="list the subjects, with their peers and operation counts")
    return parser


def _run(args: argparse.Namespace, plan: list, earlier: list[rows.Row]) -> list[rows.Row]:
    """Saves after each subject, so that an interrupted run keeps what it has."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    measured, start = [], time.perf_counter()
    with (
        tempfile.TemporaryDirectory(prefix="scalemil-survey-", dir=args.scratch) as scratch,
        Survey(Path(scratch).resolve(), args.scale, args.cap * max(1, args.scale), args.headroom) as survey,
    ):
        print(survey.machine, file=sys.stderr)
        for step in plan:
            for row in survey.rows(*step):
                measured.append(row)
                print(
                    f"{time.perf_counter() - start:5.0f} s", tables.line(tables.cells(row)), file=sys.stderr
                )
            if args.out:
                rows.write(earlier + measured, args.out / "speed.csv")
    return measured


def main() -> None:
    args = (parser := _parser()).parse_args()
    if missing := catalog.uncovered():
        parser.error(f"nothing in benchmarks/survey/subjects covers {', '.join(missing)}")
    try:
        subjects = catalog.select(args.subjects)
    except ValueError as error:
        parser.error(str(error))
    if args.list:
        for each in subjects:
            print(f"{each.name:<24}{each.kind:<8} {', '.join(each.peers) or 'no peer'}; {each.work.about}")
        return
    if not (plan := list(catalog.plan(subjects, args.shapes, args.interfaces))):
        parser.error("none of these subjects has these shapes and interfaces")
    if (args.update or args.redraw) and not (args.out and (args.out / "speed.csv").exists()):
        parser.error("--update and --redraw need --out, with a speed.csv in it")
    for folder in filter(None, (args.out, args.scratch)):
        folder.mkdir(parents=True, exist_ok=True)
    harness.warn_of_slow_blas()
    earlier = rows.read(args.out / "speed.csv") if args.update or args.redraw else []
    measured = earlier if args.redraw else _run(args, plan, earlier)
    every = rows.merged(earlier, measured)
    print(tables.table(list({row.key: row for row in measured}.values())))
    if args.out:
        rows.write(every, args.out / "speed.csv")
        (args.out / "speed-results.md").write_text(tables.page(every))
        plots.draw(every, args.out)


if __name__ == "__main__":
    main()
