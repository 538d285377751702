"""The two papers' experiments. Each module is a script on the public API, which can be copied, changed and run.

A script has three functions: `sweep` gives the arguments of `simulate`, `draw` makes the figure, and `measure` makes
the table. One that needs data also has `PANELS`, the data sets and costs of each of its figures.
"""

import dataclasses
import importlib
from pathlib import Path
from types import ModuleType


@dataclasses.dataclass(frozen=True)
class Reproduction:
    """One figure: the name of the script that makes it, and what it shows."""

    script: str
    shows: str

    @property
    def source(self) -> Path:
        return Path(__file__).with_name(f"{self.script}.py")

    def load(self) -> ModuleType:
        return importlib.import_module(f"{__name__}.{self.script}")


BY_PAPER = {
    "Cortes et al. 2019: the experiments, on nine data sets": {
        "figure3": Reproduction("abstention", "Loss on eye, HIGGS, skin and covtype"),
        "figure4": Reproduction("abstention", "Loss on eye at 18 costs"),
        "figure5": Reproduction("abstention", "Loss on HIGGS at 18 costs"),
        "figure6": Reproduction("abstention", "Loss on skin, cod-rna, guide and ijcnn"),
        "figure7": Reproduction("abstention", "Loss on CIFAR, covtype and phishing"),
        "figure8": Reproduction("abstention", "Fraction abstained on eye at 18 costs"),
        "figure9": Reproduction("abstention", "Fraction abstained on HIGGS at 18 costs"),
        "figure10": Reproduction("abstention", "Fraction abstained on the other seven"),
        "figure11": Reproduction("more_experts", "Figure 3 with 200 hyperplanes x 41 rings"),
        "costs": Reproduction("abstention", "Final loss against cost on all nine"),
    },
    "Cortes et al. 2019: the theorems": {
        "theorem1": Reproduction("theorem1", "AUER-N's regret against its bound"),
        "theorem2": Reproduction("theorem2", "The lower-bound instance"),
        "theorem3": Reproduction("theorem3", "UCB-SLG's bound, as printed and corrected"),
        "theorem4": Reproduction("theorem4", "UCB-ABS's bound, as printed and corrected"),
        "density": Reproduction("density", "Regret and bounds against graph density"),
        "dependent": Reproduction("dependent", "Losses that depend on who is awake"),
    },
    "Esposito et al. 2022": {
        "sensors": Reproduction("sensors", "Faulty sensors: regret grows as 1 / sqrt(eps)"),
        "observability": Reproduction("observability", "The three classes, with fitted exponents"),
        "threshold": Reproduction("threshold", "EdgeCatcher's choice of threshold"),
        "switch": Reproduction("switch", "When OTCG commits, and what that saves"),
        "weighted": Reproduction("weighted", "Weighted parameters against unweighted"),
    },
}
FIGURES = {name: figure for figures in BY_PAPER.values() for name, figure in figures.items()}
