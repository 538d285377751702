"""Experts for `Abstention`: pairs of a predictor and an abstention function.

A user's models reach a run in three steps.

1. A family of `Experts` (base.py) holds the user's settings: models, saved scores, networks or hyperplanes.
2. Bound to one data set, it is a `Panel` (panel.py). Asked about some rows, that gives a `Forecast` (forecast.py) for
   each predictor: the prediction on each row, and how confident it is.
3. The forecasts on the data's own rows make the `ExpertTable` (table.py): what each predictor loses on each row, and
   which experts predict there. A run reads nothing else.

Each expert is a `Rule`, which can be asked about new rows. baselines.py chooses the rule for a cost, and estimates what
it will lose. targets.py chooses it for a limit on errors or deferrals.

The families are in models.py, given.py, trained.py and hyperplanes.py. They call users' models through estimators.py,
match the models' classes to the data's with classes.py, and refuse rows that a model has seen with leakage.py.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
