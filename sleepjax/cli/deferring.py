"""What `sleepjax abstain` does for some costs: advise a rule at each, and then compare a learner with the fixed rules.

The advice and the fixed rules' losses are kept in the result's attribute `baselines`, so that `sleepjax plot` shows
them too.
"""

import dataclasses
import json
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.figure import Figure

import sleepjax as sj
from sleepjax.cli.advising import ADVISED, Adviser, Finding
from sleepjax.cli.messages import say
from sleepjax.errors import InputError, check_numbers
from sleepjax.experts.baselines import ALWAYS_ABSTAIN, CONSTANT, CROSS_VALIDATED

_NOT_DRAWN = (CROSS_VALIDATED, CONSTANT)
_HEADROOM = 1.6  # the top of a figure, over the highest final loss


def advise_and_plan(adviser: Adviser, costs: list[float], horizon: int | None) -> dict[str, Any]:
    """Print the advice at each cost, and return the environment, horizon and attributes for `simulate`."""
    check_numbers("cost", costs, 0)
    rows = len(adviser.split.test)
    if horizon is not None and horizon > rows:
        raise InputError(f"--horizon is {horizon:,}, but each run meets the {rows:,} held-out rows only once.")
    findings = [adviser.advise(cost)[0] for cost in costs]
    print_advice(findings)
    say(f"{adviser.confidence_in_words()}\n\nThat is all the advice. What follows tries learning to defer online.")
    unit = adviser.unit
    axis = sj.over("cost", [finding["cost"] for finding in findings])
    loss = str(adviser.loss)
    if unit != 1:
        loss += f".\nHere and in the figure, costs and losses are divided by {unit:g}, so that a miss loses 1"
    order = "given" if adviser.ordered else "shuffled"
    env = dataclasses.replace(adviser.evaluation.env, cost=axis, scale=adviser.scale, order=order)
    if env.hidden_cost is not None:
        mean = np.mean(adviser.evaluation.hidden_cost)
        loss += f".\nDeferring loses the cost and the person's mistakes, which are {mean:.4f} a row"
    return {
        "env": env,
        "horizon": rows if horizon is None else horizon,
        "attrs": {"baselines": json.dumps([loss, *findings])},
    }


def print_advice(findings: list[Finding]) -> None:
    say("")
    for finding in findings:
        say(f"At cost {finding.get('given_cost', finding['cost']):g}: {finding['advice']}")
        if "errors" in finding:
            say(finding["errors"])
    if any("+/-" in finding["advice"] for finding in findings):
        say("+/- is a 95% interval for new rows like these.")


def print_saved_advice(result: xr.Dataset) -> None:
    """Print the advice that a result holds, if any."""
    if saved := saved_baselines(result):
        print_advice(saved[1])


def saved_baselines(result: xr.Dataset) -> tuple[str, list[Finding]] | None:
    """The loss in words, and what was found at each of the result's costs; or None for any other experiment."""
    if "baselines" not in result.attrs or "cost" not in result.dims:
        return None
    try:
        loss, *findings = json.loads(result.attrs["baselines"])
        by_cost = {finding["cost"]: finding for finding in findings}
        return loss, [by_cost[cost] for cost in result["cost"].values.tolist()]
    except (ValueError, TypeError, KeyError):  # A user's own attribute of that name.
        return None


def as_bounds(findings: list[Finding]) -> dict[str, xr.DataArray]:
    """The fixed rules' losses by cost, as the `bounds=` of a figure."""
    coords = {"cost": [finding["cost"] for finding in findings]}
    names = [name for name in findings[0]["losses"] if name not in _NOT_DRAWN]
    return {name: xr.DataArray([finding["losses"][name] for finding in findings], coords) for name in names}


def tidy_figure(figure: Figure) -> None:
    """Pick out the advised rule, and show losses from 0 to a little above where the rules that predict end.

    Where mistakes are rare, always abstaining and the noise of the first rounds would otherwise set the scale.
    """
    lines = [line for ax in figure.axes for line in ax.lines if np.size(line.get_ydata())]
    ends = [np.asarray(line.get_ydata(), float)[-1] for line in lines if line.get_label() != ALWAYS_ABSTAIN]
    top = _HEADROOM * np.nanmax(ends) or 1
    abstaining = [np.nanmin(np.asarray(line.get_ydata())) for line in lines if line.get_label() == ALWAYS_ABSTAIN]
    for ax in figure.axes:
        ax.set_ylim(0, top)
        for note in list(ax.texts):  # These are about the old scale, and would lie over the curves.
            note.remove()
    advised: list[Artist | None] = [line for line in lines if line.get_label() == ADVISED]
    for legend in figure.legends:
        for handle, text in zip(legend.legend_handles, legend.texts, strict=True):
            if text.get_text() == ADVISED:
                advised.append(handle)
            elif text.get_text() == ALWAYS_ABSTAIN and min(abstaining, default=0) > top:
                text.set_text(f"{ALWAYS_ABSTAIN} \u2191")
    for artist in filter(None, advised):
        artist.set(color="black", linestyle="-", linewidth=1.6)


def print_comparison(result: xr.Dataset, loss: str, findings: list[Finding]) -> None:
    """The learners beside the fixed rules at each cost."""
    table = sj.summary(result, "loss_per_round")
    width = max(len(str(name)) for name in [*table["learner"], *findings[0]["losses"]])
    for finding in findings:
        heading = f"cost {finding['cost']:g}".ljust(width) + "  loss/row  abstained"
        print(f"\n{heading}\n{'-' * len(heading)}")
        for row in table[table["cost"] == finding["cost"]].itertuples():
            print(f"{row.learner:{width}}  {row.loss_per_round:8.4f}  {row.fraction_abstained:9.1%}")
        for name, mean in finding["losses"].items():
            print(f"{name:{width}}  {mean:8.4f}")
    print(
        f"\nLearners: means of {int(table['runs'].max()):,} passes over {int(table['t'].max()):,} held-out rows, with "
        f"a label only after predicting; {loss}.\nThe other rules use every label, and their best model. Hindsight "
        "flatters them, so the advice does not go by it.\n"
    )
