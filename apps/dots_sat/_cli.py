"""The `dots-sat` command, with the SAT Competition's output and exit codes.

It reads one formula, and then decides it, counts its models, or optimizes it if it is WCNF.
Standard output is for programs that parse those lines, so the progress bar and warnings go to
standard error.

A signal means one of two things. While the formula is read or a proof is written, there is nothing
to save, and it interrupts at once. During the search it only makes `should_stop` true, as a time-
out does, so that the search can save its checkpoint first.
"""

import contextlib
import gc
import math
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import click

import dots
from dots_sat import _dimacs, _models
from dots_sat._coordinator import Progress
from dots_sat._formula import Formula, FormulaError
from dots_sat._maxsat import wcnf
from dots_sat._optimize import Solution, best_of
from dots_sat._proof import check_apart, is_standard_output
from dots_sat._solve import Answer, decide

_LITERALS_PER_LINE = 10
_LOG_S = 60.0
_VERDICTS = {True: ("SATISFIABLE", 10), False: ("UNSATISFIABLE", 20), None: ("UNKNOWN", 0)}


@click.command()
@click.argument("file", required=False)
@click.argument("proof_file", metavar="[PROOF]", required=False, type=click.Path(path_type=Path))
@click.option(
    "--slots",
    type=click.IntRange(1, 4096),
    help="Solvers to run on this machine, unless a Commander is running.  [default: one per core]",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0),
    metavar="SECONDS",
    help="Save a checkpoint and give up after this long.",
)
@click.option("--proof", type=click.Path(path_type=Path), help="Write a DRAT proof if UNSAT.")
@click.option("--binary", is_flag=True, help="Write the proof in binary.")
@click.option(
    "--cubes-out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="If it is stopped, write the formula and its open cubes as iCNF.",
)
@click.option("--count", is_flag=True, help="Count the models, over any `c p show` variables.")
@click.option("--all", "listing", is_flag=True, help="Also list them, one on each line.")
@click.option(
    "--seed", type=click.IntRange(0, 10**9), default=0, help="Varies the solvers' random choices."
)
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False),
    help="The state folder.  [default: $DOTS_DIR, or ./.dots]",
)
@click.option("--ignore-header", is_flag=True, help="Go on even if the header has more clauses.")
@click.option("--fresh", is_flag=True, help="Start over, even if there is a checkpoint.")
@click.option("-q", "--quiet", is_flag=True, help="Print only the answer.")
@click.version_option(package_name="dots-threads")
def command(
    file: str | None,
    proof_file: Path | None,
    slots: int | None,
    timeout: float | None,
    proof: Path | None,
    binary: bool,
    cubes_out: Path | None,
    count: bool,
    listing: bool,
    seed: int,
    folder: str | None,
    ignore_header: bool,
    fresh: bool,
    quiet: bool,
) -> int:
    """Solve a DIMACS CNF, iCNF or WCNF FILE, which may be compressed, or else standard input.

    PROOF is the same as --proof. It is compressed as its name says, and may be a pipe or -.

    Exits 10 if it is satisfiable, 20 if not, 0 if stopped, and 1 on an error. For MaxSAT, 30 is an
    optimum. After a time-out, Ctrl-C or a kill, run it again to carry on.
    """
    start = time.monotonic()
    deadline = start + (math.inf if timeout is None else timeout)
    if math.isnan(deadline):
        raise click.BadParameter("it must be a number", param_hint="--timeout")
    if proof and proof_file:
        raise click.UsageError("give the proof's file once, with --proof or without")
    if file is None and sys.stdin.isatty():
        raise click.UsageError("give a FILE, or a formula on standard input")
    file, proof = file or "-", proof or proof_file
    if (count or listing) and (proof or cubes_out):
        raise click.UsageError("counting gives no proof and no cubes")
    check_apart(proof, source := os.stat(0 if file == "-" else file))
    if cubes_out:
        _check_cubes_file(cubes_out, source)
    if proof and is_standard_output(proof):  # The proof must stand alone there.
        sys.stdout = sys.stderr
    if slots:
        os.environ["DOTS_SLOTS"] = str(slots)
    if folder:
        os.environ["DOTS_DIR"] = folder
    if fresh:
        os.environ["DOTS_FRESH"] = "1"

    def comment(text: str) -> None:
        if not quiet:
            click.echo(f"c {text}")

    signals: list[int] = []
    answer, reports, found = Answer(None), 0, None
    with contextlib.suppress(KeyboardInterrupt):
        _on_signals(signal.default_int_handler)  # There is nothing to save yet.
        formula = _read(file, ignore_header)

        def should_stop() -> bool:
            _on_signals(lambda number, _: signals.append(number))
            return bool(signals) or time.monotonic() >= deadline

        if isinstance(formula, wcnf.Weighted):
            if proof or cubes_out or count or listing:
                raise click.UsageError("MaxSAT gives no proof, no cubes and no count")
            return _optimize(formula, should_stop, comment, seed)
        comment(f"{formula.variables} variables, {formula.clause_count()} clauses")

        def sum_up(text: str) -> None:
            _on_signals(signal.default_int_handler)  # Writing a proof may take long.
            comment(text)

        def report(progress: Progress) -> None:
            nonlocal reports
            reports += 1
            show(progress)

        if count or listing:
            reports = 1
            with contextlib.suppress(TimeoutError):
                found = _count(formula, deadline, listing=listing)
                answer = Answer(found > 0)
        else:
            with _progress(comment, live=not quiet and sys.stderr.isatty()) as show:
                answer = decide(
                    formula, proof, should_stop, report, binary=binary, seed=seed, sum_up=sum_up
                )
        if cubes_out and answer.cubes is not None:
            _dimacs.write_cubes(cubes_out, formula, answer.cubes)
    if answer.satisfiable is None and reports:
        comment("stopped; run the same command again to carry on")
    elif answer.satisfiable is None:
        comment("stopped before its first checkpoint, so this run saved nothing")
    comment(f"{time.monotonic() - start:.2f} seconds")
    verdict, status = _VERDICTS[answer.satisfiable]
    click.echo(f"s {verdict}")
    if found is not None:
        sys.set_int_max_str_digits(0)
        click.echo(f"s mc {found}")
    if answer.model is not None:
        literals = [*answer.model, 0]
        for first in range(0, len(literals), _LITERALS_PER_LINE):
            line = " ".join(map(str, literals[first : first + _LITERALS_PER_LINE]))
            sys.stdout.write(f"v {line}\n")
    sys.stdout.flush()
    return status


def _check_cubes_file(path: Path, source: os.stat_result) -> None:
    same = path.exists() and os.path.samestat(path.stat(), source)
    if same or _dimacs.dialect(path) not in (b"", b"inccnf"):
        raise click.UsageError(f"the cubes in {path} would overwrite a formula")
    if not os.access(path.parent, os.W_OK) or (path.exists() and not path.is_file()):
        raise click.UsageError(f"cannot write the cubes to {path}")


def _count(formula: Formula, deadline: float, *, listing: bool) -> int:
    over, found = _models.shown_variables(formula, None), 0
    if not listing:
        return _models.count_until(formula, over, deadline)
    for model in _models.models_until(formula, over, deadline):
        sys.stdout.write(" ".join(["v", *map(str, model), "0\n"]))
        found += 1
    return found


def _optimize(
    formula: wcnf.Weighted,
    should_stop: Callable[[], bool],
    comment: Callable[[str], None],
    seed: int,
) -> int:
    """With the MaxSAT Evaluation's lines and exit statuses."""
    last = Solution(None, None, 0, None)

    def report(found: Solution) -> None:
        nonlocal last
        if found.cost != last.cost:
            click.echo(f"o {found.cost}")
        if found.lower_bound != last.lower_bound:
            comment(f"lower bound {found.lower_bound}")
        last = found

    comment(f"{formula.variables} variables, {len(formula.weights)} soft clauses")
    best = best_of(formula, should_stop, report, seed)
    if best.cost != last.cost:  # It could not be saved, but the `v` line needs its cost.
        click.echo(f"o {best.cost}")
    elif not best.is_optimal and best.satisfiable:
        comment("stopped; run the same command again to carry on")
    verdict, status = ("OPTIMUM FOUND", 30) if best.is_optimal else _VERDICTS[best.satisfiable]
    click.echo(f"s {verdict}")
    if best.model is not None:
        click.echo("v " + "".join("01"[literal > 0] for literal in best.model))
    return status


def _on_signals(handler: Callable[..., object]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handler)


def _read(file: str, ignore_header: bool) -> Formula | wcnf.Weighted:
    text, name = _dimacs.text_of(sys.stdin.buffer if file == "-" else file)
    if wcnf.is_wcnf(text, name):
        return wcnf.parse(text, name, ignore_header=ignore_header)
    with warnings.catch_warnings(record=True, action="always") as caught:
        formula = _dimacs.parse(text, name, ignore_header=ignore_header)
    for warning in caught:
        click.echo(f"warning: {warning.message}", err=True)
    return formula


@contextlib.contextmanager
def _progress(
    comment: Callable[[str], None], *, live: bool
) -> Iterator[Callable[[Progress], None]]:
    """A terminal gets a bar, and a log gets a comment for each tenth, or each minute."""
    logged_at, logged_tenth = time.monotonic(), 0
    bar = None

    def report(progress: Progress) -> None:
        nonlocal logged_at, logged_tenth, bar
        text = f"{progress.closed_share:.1%} of the space closed, {progress.open_paths} paths open"
        tenth = int(10 * progress.closed_share)
        if progress.resumed:
            logged_tenth = tenth
            comment(f"resumed from a checkpoint: {text}")
        text += f", {progress.slots} slots"
        if live:
            if bar is None:
                from rich import console  # Too slow for an easy formula.
                from rich import progress as bars

                columns = bars.BarColumn(), "{task.description}", bars.TimeElapsedColumn()
                screen = console.Console(stderr=True)
                bar = stack.enter_context(
                    bars.Progress(
                        *columns,
                        console=screen,
                        transient=True,
                        refresh_per_second=4,
                        redirect_stdout=False,
                    )
                )
                bar.add_task(text, total=1)
            bar.update(bar.task_ids[0], completed=progress.closed_share, description=text)
        elif tenth > logged_tenth or time.monotonic() - logged_at >= _LOG_S:
            logged_at, logged_tenth = time.monotonic(), tenth
            comment(text)

    with contextlib.ExitStack() as stack:
        yield report


def main() -> None:
    gc.freeze()  # Or else the exit would scan every imported object.
    try:
        status = command.main(standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = 1
    except (FormulaError, dots.DotsError, OSError) as error:
        click.echo(f"Error: {error}", err=True)
        status = 1
    sys.exit(status)
