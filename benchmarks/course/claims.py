"""On which families each learner has to learn."""

import sleepjax as sj
from benchmarks.course.families import FAMILIES, TRACKS
from sleepjax.experiments.names import learner_classes


def on_arms(family):
    return family.track != "abstention"


def bounded(family):
    return on_arms(family) and TRACKS[family.track].bounded


def has_contexts(family):
    return family.twist in ("contexts", "rare winner")


def steady(family):
    """Each arm's mean is a fixed function of the features."""
    return on_arms(family) and family.twist not in ("switch", "hard times", "dependent")


def fixed(family):
    return steady(family) and not has_contexts(family)


def loops(family):
    return family.graph not in ("loopless", "revealing")


def fixed_with_loops(family):
    return fixed(family) and bounded(family) and loops(family)


def one_ranking(family):
    """Arms keep their order, though their losses may change."""
    return on_arms(family) and not has_contexts(family) and family.twist not in ("switch", "dependent")


def adversarial(family):
    return one_ranking(family) and bounded(family)


# Every learner in the manual's table of what to start with, as it is written there, and the families of its row.
# A test holds the two lists together. Where a learner refuses a family, another must be recommended for it.
RECOMMENDED = {
    "Scout": lambda family: fixed(family) and bounded(family),
    "KLUCBN": fixed_with_loops,
    "Thompson": fixed_with_loops,
    "GaussianThompson": lambda family: fixed(family) and not bounded(family),
    "KLUCBN(per_region=True)": lambda family: (
        family.twist == "dependent" or (fixed_with_loops(family) and family.track == "sleeping")
    ),
    "Exp3Edge": adversarial,
    "Exp3G": adversarial,
    "OTCG": adversarial,
    "EdgeCatcher": adversarial,
    "SlidingWindowUCB": lambda family: family.twist == "switch",
    "Exp3S": lambda family: family.twist == "switch",
    "MLPoly": one_ranking,
    "AdaNormalHedge": adversarial,
    "KLABS": lambda family: not on_arms(family),
    "LogisticUCB": lambda family: steady(family) and loops(family) and (family.low, family.unit) == (0, 1),
    "LinUCB": lambda family: steady(family) and loops(family),
    "SquareCBG": lambda family: steady(family) and not loops(family),
}
# The manual says to tune these, so at their defaults they need only beat uniform play.
TO_BE_TUNED = {"SlidingWindowUCB", "Exp3S"}

LEARNERS = {cls.__name__: cls() for cls in learner_classes().values()}
LEARNERS |= {name: eval(name, {one: getattr(sj, one) for one in LEARNERS}) for name in RECOMMENDED if "(" in name}


def recommended_for(name):
    return {title for title, family in FAMILIES.items() if name in RECOMMENDED and RECOMMENDED[name](family)}


def must_beat_uniform(name):
    """Recommended or not, a learner beats uniform play on the plainest family of its kind, if it minds regret."""
    plainest = "confidence says nothing" if LEARNERS[name].needs.abstention else "ordinary"
    return recommended_for(name) | ({plainest} if name not in ("Uniform", "BestArm") else set())
