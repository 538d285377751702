"""The commands, and `main`, which ends every failure with one message and an exit code.

A command's docstring is its help. Each imports what it needs only when it runs.
"""

import os
import signal
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from cyclopts import App, CycloptsError, Parameter

import sleepjax as sj
from sleepjax.cli.flags import Drawing, Goal, Loading, Output, Several, Switch, Whole
from sleepjax.cli.messages import describe_failure, naming_flags, note, say

if TYPE_CHECKING:
    from sleepjax.experiments.experiment import Experiment

Number = TypeVar("Number", int, float)

LEARNERS = ("UCB-ABS", "UCB-GT", "UCB-NT", "UCB", "FS", "KL-ABS")
COSTS = (0.05, 0.2, 0.5)
DEMO_COSTS = (0.1, 0.2, 0.4)
DEMO = """\
Diagnosing breast cancer from 30 measurements, or abstaining (the Wisconsin data, 569 cases).

In each round a learner follows an expert. A wrong diagnosis loses 1. Abstaining loses the cost,
and leaves the truth unseen. An expert is one of 100 random hyperplanes, and abstains in one of
21 rings. A ring is the cases at about the same distance from the centre of the data.

  UCB-ABS  the paper's learner: in each ring, follow the best expert so far, or abstain
  KL-ABS   ours: the same with a sharper test, and with labels shared between rings
  UCB-GT   an earlier learner, which shares labels between experts along a graph that it learns
  UCB-NT   the same, along a fixed graph
  UCB      treats the 2,100 experts as separate arms, and shares nothing
  FS       full supervision: sees every label, even after abstaining, and seeks the one best expert

Learning pays where a learner loses less in a round than the cost, which always abstaining loses.
Regret is the total loss beyond that of the best choice in each ring. No single expert matches
that, so FS lags.
"""
FAILED = 1
MISUSED = 2
INTERRUPTED = 130
BROKEN_PIPE = 141  # 128 + SIGPIPE, which Windows lacks
TERMINATED = 128 + signal.SIGTERM

app = App(
    name="sleepjax",
    help="Simulate bandits with sleeping experts, feedback graphs and abstention.",
    version=sj.__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
)


@app.command(sort_key=0)
def demo(*, output: Output | None = None) -> None:
    """Run the abstention experiment of Cortes et al. 2019 on bundled data."""
    from sleepjax.cli.running import run_and_report

    say(DEMO)
    data = sj.load_dataset("breast_cancer", quiet=True)
    env = sj.Abstention(data, sj.over("cost", DEMO_COSTS), sj.experts.Hyperplanes(100, rings=21))
    plot = {"title": "Diagnosing breast cancer, or abstaining", "bounds": _always_abstaining(DEMO_COSTS), "logy": True}
    experiment = _experiment(_learners(LEARNERS), plot, env=env, horizon=10_000, draws=24, seeds=1)
    run_and_report(experiment, "demo", output or Output())


@app.command(sort_key=1)
def abstain(
    data: str,
    /,
    *,
    cost: Annotated[tuple[float, ...] | None, Several] = None,
    learner: Annotated[tuple[str, ...] | None, Several] = None,
    train: float | None = None,
    scale: float | None = None,
    replay: Switch = False,
    paper: Switch = False,
    horizon: Annotated[int | None, Whole] = None,
    draws: Annotated[int | None, Whole] = None,
    seeds: Annotated[int, Whole] = 5,
    key: Annotated[int, Whole] = 0,
    checkpoints: Annotated[int, Whole] = 200,
    hyperplanes: Annotated[int | None, Whole] = None,
    rings: Annotated[int | None, Whole] = None,
    goal: Goal | None = None,
    loading: Loading | None = None,
    output: Output | None = None,
) -> None:
    """Find out when to predict and when to defer, on a data set.

    It fits a few models on one part, and advises a rule by the rest. The advice is checked on the last fifth of
    the file, in case the rows are in time order. For costs alone, a learner is then simulated.
    Put DATA before any flag that takes several values.

    Args:
        data: A file (CSV, LIBSVM, ARFF, Parquet, npz), a known name such as skin or digits, or openml:ID.
        cost: The costs of abstaining; 0.05, 0.2 and 0.5 by default. A mistake costs 1.
        learner: Learners by name, or module:Class for your own. By default KL-ABS, or with --paper six.
        train: The share of rows that the models are fitted on. By default 0.5, or more with --max-error on many rows.
        scale: For regression, the error that costs 1. By default twice the labels' standard deviation.
        replay: The rows are in time order: fit on the first, and judge the rest forward in time only.
        paper: Run the experiment of Cortes et al. 2019 instead: random hyperplanes, on rows drawn with replacement.
        horizon: Rounds in each run. By default one pass, or with --paper 10000.
        draws: With --paper, draws of the random experts; 5 by default.
        seeds: Runs on each draw.
        key: The number from which all randomness follows.
        checkpoints: The number of rounds at which runs are read.
        hyperplanes: With --paper, the number of random predictors; 100 by default.
        rings: With --paper, the number of abstention functions; 21 by default.
    """
    from sleepjax.cli import advising, deferring
    from sleepjax.cli.deciding import NewFile, check_rule_path, decide
    from sleepjax.cli.person import load_with_answers
    from sleepjax.cli.running import run_and_report

    goal, loading, output = goal or Goal(), loading or Loading(), output or Output()
    if paper:
        _refuse_flags("with --paper", train=train, scale=scale, **vars(goal))
    else:
        _refuse_flags("without --paper", hyperplanes=hyperplanes, rings=rings)
    learners = _learners(learner or (LEARNERS if paper else ("KL-ABS",)))
    costs = list(dict.fromkeys(cost or COSTS))
    with naming_flags([*vars(loading), *vars(goal), "replay"]):
        target = goal.target()
        wants_one_rule = target or goal.apply or goal.save_rule
        rule_path = goal.save_rule and check_rule_path(goal.save_rule, output.overwrite)
        if wants_one_rule:
            unused = {"learner": learner, "horizon": horizon, "draws": draws, "shard": output.shard}
            _refuse_flags(
                "with a target, --apply or --save-rule, which simulate nothing",
                **unused,
                estimate=output.estimate or None,
            )
            if target:
                _refuse_flags("with a target", cost=cost)
            elif len(costs) > 1:
                flag = "--apply" if goal.apply else "--save-rule"
                raise sj.InputError(f"{flag} needs one rule: give one --cost, or --max-error or --max-defer.")
            if not goal.apply:
                _refuse_flags("without --apply, since no decisions are written", out=output.out)
        if goal.person is None:
            loaded, answers = sj.load_dataset(data, **loading.given()), None
        else:
            loaded, answers = load_with_answers(data, goal.person, loading.given())
        plot: dict[str, object] = {"title": loaded.name}
        if paper:
            experts = sj.experts.Hyperplanes(_or(hyperplanes, 100), _or(rings, 21))
            env = sj.Abstention(loaded, sj.over("cost", costs), experts, replay=replay)
            arguments = {"env": env, "horizon": _or(horizon, 10_000)}
            plot["bounds"] = _always_abstaining(costs)
        else:
            share = _or(train, advising.share_to_fit(len(loaded), target))
            adviser = advising.Adviser(loaded, share, scale, replay, key, goal.miss_cost, answers)
            if wants_one_rule:
                new = NewFile.read(goal.apply, loaded, data, loading, output) if goal.apply else None
                decide(adviser, target or costs[0], new, rule_path)
                return
            arguments = deferring.advise_and_plan(adviser, costs, horizon)
        sizes = {"draws": _or(draws, 5 if paper else 1), "seeds": seeds, "key": key, "checkpoints": checkpoints}
        run_and_report(_experiment(learners, plot, **arguments, **sizes), loaded.name, output)


@app.command(sort_key=2)
def run(experiment: Path, /, *, output: Output | None = None) -> None:
    """Run the experiment in a TOML file.

    Like a script, the file can run any code, so run only files that you trust.

    Args:
        experiment: The file. Its keys are the arguments of sleepjax.simulate.
    """
    from sleepjax.cli.running import run_and_report

    run_and_report(sj.load_experiment(experiment), experiment.stem, output or Output())


@app.command(sort_key=3)
def plot(
    result: Path,
    /,
    *,
    out: Annotated[Path | None, Parameter(name=["--out", "--save"])] = None,
    sel: Annotated[tuple[str, ...], Several, Parameter(show_default=False)] = (),
    overwrite: Switch = False,
    drawing: Drawing | None = None,
) -> None:
    """Summarise and draw a saved result.

    Unless flags say otherwise, up to 9 points of the swept axes get a panel
    each, of curves against t. More points, or a swept horizon, get final values
    against the horizon or the longest numeric axis. Past 64 panels, only the
    first value of the longest other axes is shown. Abstention shows the loss
    per round, from round 10 in a long run.

    Args:
        result: A .nc file from another command, or from Python.
        out: The figure's file, whose ending chooses the format. By default a PNG beside the result.
        sel: Keep only some values of an axis, as in cost=0.1,0.2 or learner=UCB.
        overwrite: Replace a different file of that name.
    """
    from sleepjax.cli.deferring import print_saved_advice
    from sleepjax.cli.reporting import report, select

    loaded = select(sj.load(result), sel)
    say(f"{result}: simulated on {loaded.attrs.get('device', 'an unknown device')}.")
    print_saved_advice(loaded)
    report(loaded, result, (drawing or Drawing()).given(), overwrite, figure=out)


@app.command(sort_key=4)
def merge(results: list[Path], /, *, out: Path, overwrite: Switch = False) -> None:
    """Join the shards of an experiment, or add seeds, draws or learners to its result.

    Args:
        results: The .nc file of every part.
        out: The .nc file for the whole.
        overwrite: Replace a different result or figure of that name.
    """
    from sleepjax.cli.deferring import print_saved_advice
    from sleepjax.cli.destinations import check_no_stray_figure, check_result_path, save_result
    from sleepjax.cli.reporting import report

    out = check_result_path(out)
    if not overwrite:
        check_no_stray_figure(out)
    whole = sj.merge(results)
    save_result(whole, out, overwrite)
    say(f"Merged {len(results)} results, simulated on {whole.attrs.get('device', 'unknown devices')}.")
    print_saved_advice(whole)
    report(whole, out, {}, overwrite, is_new=True)


@app.command(sort_key=5)
def reproduce(
    *figures: str,
    data: Path | None = None,
    out: Path = Path("figures"),
    quick: Switch = False,
    source: Switch = False,
    overwrite: Switch = False,
) -> None:
    """List or make the figures of the two papers.

    Finished work is reused, interrupted work continues, and other files are
    kept. The abstention figures share one sweep for each data set, in the
    subfolder sweeps. Their own results hold only the data sets and costs that
    they show, and name their settings in the attribute settings_by_dataset.

    Args:
        figures: Names from the list, or all. Without any, the list is printed.
        data: The folder that holds the nine data sets. By default they are downloaded.
        out: The folder for each figure's PNG, PDF and result.
        quick: Try the figures on a few short runs, whose numbers reproduce nothing.
        source: Only print the script that makes a figure, to copy and change.
        overwrite: Run again, and replace the files of the same names.
    """
    names = _chosen_figures(figures)
    if source:
        _print_source(names)
    elif not names:
        _print_figures()
    else:
        from sleepjax.cli.running import make_figures

        make_figures(names, data, out.expanduser(), quick, overwrite)


def _or(given: Number | None, default: Number) -> Number:
    return default if given is None else given


def _refuse_flags(reason: str, **flags: object) -> None:
    """Refuse any of these flags that was given."""
    if given := [name for name, value in flags.items() if value is not None]:
        raise sj.InputError(f"--{given[0].replace('_', '-')} has no meaning {reason}.")


def _learners(names: tuple[str, ...]) -> list[object]:
    from sleepjax.experiments.names import find_learner

    return [learner() for learner in dict.fromkeys(find_learner(name, Path()) for name in names)]


def _experiment(learners: list[object], plot: Mapping[str, object], **arguments: object) -> "Experiment":
    from sleepjax.experiments.experiment import Experiment

    return Experiment({"learners": learners, **arguments}, plot)


def _always_abstaining(costs: Sequence[float]) -> dict[str, object]:
    """Its loss per round, as the `bounds=` of a figure."""
    import xarray as xr

    from sleepjax.experts.baselines import ALWAYS_ABSTAIN

    return {ALWAYS_ABSTAIN: xr.DataArray(list(costs), {"cost": list(costs)})}


def _chosen_figures(given: Sequence[str]) -> list[str]:
    """The figures that the user named, once each, in any case and punctuation. "3" is figure3."""
    from sleepjax.errors import check_choice
    from sleepjax.experiments.names import normal_form
    from sleepjax.experiments.papers import FIGURES

    names: list[str] = []
    for text in given:
        name = f"figure{text}" if text.isdecimal() else normal_form(text)
        check_choice("figure", name, [*FIGURES, "all"])
        names += FIGURES if name == "all" else [name]
    return list(dict.fromkeys(names))


def _print_figures() -> None:
    from sleepjax.experiments.papers import BY_PAPER, FIGURES

    width = max(map(len, FIGURES))
    for paper, figures in BY_PAPER.items():
        print(paper)
        for name, figure in figures.items():
            print(f"  {name:{width}}  {figure.shows}")
        print()
    print("sleepjax reproduce NAME makes one, and sleepjax reproduce all makes every one.")
    print("sleepjax reproduce NAME --source prints its script, to copy and change.")


def _print_source(names: Sequence[str]) -> None:
    from sleepjax.experiments.papers import FIGURES

    scripts = {FIGURES[name].script() for name in names}
    if len(scripts) != 1:
        raise sj.InputError("--source prints one script. Name one figure, as in sleepjax reproduce figure3 --source.")
    print(scripts.pop(), end="")


def main(tokens: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code. Without `tokens` it is the process's own, and sets the process up."""
    if tokens is not None:
        return _exit_code(tokens)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    code = _exit_code(sys.argv[1:])
    if code in (INTERRUPTED, TERMINATED, BROKEN_PIPE):
        os._exit(code)  # Python's own exit would wait for compiling threads, and complain of the pipe.
    return code


def _exit_code(tokens: Sequence[str]) -> int:
    try:
        command, bound, *_ = app.parse_args(tokens, print_error=False, exit_on_error=False)
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            command(*bound.args, **bound.kwargs)
        sys.stdout.flush()
    except CycloptsError as error:
        help_command = " ".join(["sleepjax", *(error.command_chain or ()), "--help"])
        note(f"Error: {error} See {help_command}.")
        return MISUSED
    except BrokenPipeError:
        return BROKEN_PIPE
    except (KeyboardInterrupt, SystemExit) as stop:
        if isinstance(stop, SystemExit) and stop.code != TERMINATED:
            raise
        note("\nInterrupted. Run the same command again to resume: it continues from the work saved so far.")
        return INTERRUPTED if isinstance(stop, KeyboardInterrupt) else TERMINATED
    except Exception as error:
        if os.environ.get("SLEEPJAX_TRACEBACK"):
            raise
        note(f"Error: {describe_failure(error)}")
        return FAILED
    return 0


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    note(f"Warning: {message}")
