import numpy as np
import pytest
import xarray as xr

import sleepjax as sj
from tests.results.synthetic import abstention, power_law

pytestmark = pytest.mark.filterwarnings("error")


def rows(text):
    return text.split("\\midrule\n")[1].split("\n\\bottomrule")[0].splitlines()


def test_a_row_for_each_learner_and_a_column_for_each_point(tmp_path):
    result = power_law({"A_1": 1.0, "B": 0.5}, noise=0, data=["x&y", "z"], horizon=[100, 1000])
    result["regret"] = result.regret.where(
        (result.learner == "B") | (result.data == "x&y"), 0.125 * result.regret / 100
    )
    assert r"\caption{50\% awake}" in sj.latex_table(result, caption="50% awake")
    caption = sj.tex(r"Regret \cite{x}")
    text = sj.latex_table(result, caption=caption, label="tab:r", decimals=1, save=tmp_path / "a" / "t.tex")
    assert (tmp_path / "a" / "t.tex").read_text() == text
    assert text.splitlines() == [
        r"\begin{table}",
        r"\centering",
        r"\caption{Regret \cite{x}}",
        r"\label{tab:r}",
        r"\begin{tabular}{lrrrr}",
        r"\toprule",
        r" & \multicolumn{2}{c}{x\&y} & \multicolumn{2}{c}{z} \\",
        r"\cmidrule(lr){2-3}\cmidrule(lr){4-5}",
        r"Learner & horizon = 100 & horizon = 1,000 & horizon = 100 & horizon = 1,000 \\",
        r"\midrule",
        r"A\_1 & $100.0 \pm 0.0$ & $1{,}000.0 \pm 0.0$ & {\boldmath$0.1 \pm 0.0$} & {\boldmath$1.2 \pm 0.0$} \\",
        r"B & {\boldmath$10.0 \pm 0.0$} & {\boldmath$31.6 \pm 0.0$} & $10.0 \pm 0.0$ & $31.6 \pm 0.0$ \\",
        r"\bottomrule",
        r"\end{tabular}",
        r"\par\smallskip{\footnotesize Regret at each horizon: means of 6 runs, with 95\% intervals. "
        r"Comparator: the best awake arm.\par}",
        r"\end{table}",
    ]


def test_cells_hold_the_interval_of_summary_and_mark_a_heavy_tail():
    result = xr.Dataset({"regret": ("seed", [*np.linspace(9, 11, 19), 210])})
    row = sj.summary(result).iloc[0]
    above, below, dagger = row.regret_high - 20, 20 - row.regret_low, r"\rlap{$^\dagger$}"
    assert rows(sj.latex_table(result)) == [rf" & $20 \pm {above:.0f}${dagger} \\"]
    assert rf" & $20^{{+{above:.0f}}}_{{-{below:.0f}}}${dagger} \\" in sj.latex_table(result, sides=True)
    assert "rests on a few runs" in sj.latex_table(result)


def test_single_runs_gaps_and_other_variables():
    result = power_law(noise=0, seeds=1)
    assert rows(sj.latex_table(result, best="max")) == [r"A & $31.62$ \\", r"B & {\boldmath$1{,}000.00$} \\"]
    assert rows(sj.latex_table(result.where(result.learner == "B"))) == [r"A & -- \\", r"B & $1{,}000$ \\"]
    text = sj.latex_table(abstention(), "coverage", best=None)
    assert "boldmath" not in text and "Comparator" not in text and "$0.3000 " in text
    with pytest.raises(sj.InputError, match="70 columns"):
        sj.latex_table(power_law(K=range(70)))
