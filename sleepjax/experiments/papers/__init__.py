"""The two papers' experiments, written on the public API alone.

A *study* is a class with three methods: `sweep` gives the arguments of `simulate`, `draw` makes the figure, and
`measure` makes the table. One that needs data also has `DATASETS`, and in `PANELS` each figure's data sets and costs.

Each study is a cell of its module, which begins at the line `# %% name`. `sleepjax reproduce --source` prints the top
of the module and that cell as a script, so a cell must not use another's names.
"""

import dataclasses
import importlib
from pathlib import Path
from typing import Any

_CELL = "\n# %% "
_MAIN = """if __name__ == "__main__":
    study = {study}()
    result = sj.simulate(**study.sweep())
    print(study.measure(result).to_string())
    study.draw(result).savefig("{name}.png")
"""
_MAIN_ON_DATA = """if __name__ == "__main__":
    import sys

    folder = sys.argv[1] if len(sys.argv) > 1 else None  # Without one, the data sets are downloaded.
    study = {study}()
    result = sj.simulate(**study.sweep({{name: sj.load_dataset(name, folder=folder) for name in study.DATASETS}}))
    for figure, panels in study.PANELS.items():
        print(study.measure(result.sel(panels), figure).to_string())
        study.draw(result.sel(panels), figure).savefig(f"{{figure}}.png")
"""


@dataclasses.dataclass(frozen=True)
class Reproduction:
    """One figure: the module and the study that make it, and what it shows."""

    module: str
    study: str
    shows: str

    @property
    def class_name(self) -> str:
        return self.study.title().replace("_", "")

    @property
    def needs_data(self) -> bool:
        return self.module == "abstention"

    def load(self) -> Any:
        """An instance of the study."""
        return getattr(importlib.import_module(f"{__name__}.{self.module}"), self.class_name)()

    def script(self) -> str:
        """The study as a program of its own. Nothing is imported to make it."""
        top, *cells = Path(__file__).with_name(f"{self.module}.py").read_text(encoding="utf-8").split(_CELL)
        code = dict(cell.split("\n", 1) for cell in cells)[self.study]
        main = (_MAIN_ON_DATA if self.needs_data else _MAIN).format(study=self.class_name, name=self.study)
        return "\n\n\n".join([top.strip(), code.strip(), main])


BY_PAPER = {
    "Cortes et al. 2019: the experiments, on nine data sets": {
        "figure3": Reproduction("abstention", "abstention", "Loss on eye, HIGGS, skin and covtype"),
        "figure4": Reproduction("abstention", "abstention", "Loss on eye at 18 costs"),
        "figure5": Reproduction("abstention", "abstention", "Loss on HIGGS at 18 costs"),
        "figure6": Reproduction("abstention", "abstention", "Loss on skin, cod-rna, guide and ijcnn"),
        "figure7": Reproduction("abstention", "abstention", "Loss on CIFAR, covtype and phishing"),
        "figure8": Reproduction("abstention", "abstention", "Fraction abstained on eye at 18 costs"),
        "figure9": Reproduction("abstention", "abstention", "Fraction abstained on HIGGS at 18 costs"),
        "figure10": Reproduction("abstention", "abstention", "Fraction abstained on the other seven"),
        "figure11": Reproduction("abstention", "more_experts", "Figure 3 with 200 hyperplanes x 41 rings"),
        "costs": Reproduction("abstention", "abstention", "Final loss against cost on all nine"),
    },
    "Cortes et al. 2019: the theorems": {
        "theorem1": Reproduction("sleeping", "theorem1", "AUER-N's regret against its bound"),
        "theorem2": Reproduction("sleeping", "theorem2", "The lower-bound instance"),
        "theorem3": Reproduction("sleeping", "theorem3", "UCB-SLG's bound, as printed and corrected"),
        "theorem4": Reproduction("sleeping", "theorem4", "UCB-ABS's bound, as printed and corrected"),
        "density": Reproduction("sleeping", "density", "Regret and bounds against graph density"),
        "dependent": Reproduction("sleeping", "dependent", "Losses that depend on who is awake"),
    },
    "Esposito et al. 2022": {
        "sensors": Reproduction("stochastic_graphs", "sensors", "Faulty sensors: regret grows as 1 / sqrt(eps)"),
        "observability": Reproduction("stochastic_graphs", "observability", "The three classes, with fitted exponents"),
        "threshold": Reproduction("stochastic_graphs", "threshold", "EdgeCatcher's choice of threshold"),
        "switch": Reproduction("stochastic_graphs", "switch", "When OTCG commits, and what that saves"),
        "weighted": Reproduction("stochastic_graphs", "weighted", "Weighted parameters against unweighted"),
    },
}
FIGURES = {name: figure for figures in BY_PAPER.values() for name, figure in figures.items()}
