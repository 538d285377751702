"""How patterns are grouped into regions."""

import numpy as np

import sleepjax as sj
from sleepjax.experts import FromScores
from tests.experts.helpers import noisy


def test_regions_are_large_label_free_and_ordered_by_confidence():
    scores, labels = noisy()
    env = sj.Abstention(sj.Dataset(scores, labels), sj.over("cost", [0.1, 0.3]), FromScores(scores))
    table, regions = env.table(), env.describe().regions
    assert len(table.accepts) > 500
    assert 4 <= len(regions) <= 8
    assert regions.rows.min() >= 3000 // 8
    assert regions.rows.sum() == 3000
    assert regions.predicting.is_monotonic_increasing
    assert regions.best_error.iloc[0] > 0.25 > 0.02 > regions.best_error.iloc[-1]
    assert f"{len(regions)} coarse regions of {regions.rows.min()} to" in env.notes
    other = sj.Abstention(sj.Dataset(scores, labels[::-1]), 0.1, FromScores(scores)).table()
    assert np.array_equal(other.region[other.pattern], table.region[table.pattern])


def test_the_size_of_regions_can_be_set():
    scores, labels = noisy()

    def env(models, size):
        return sj.Abstention(sj.Dataset(scores, labels), 0.1, FromScores(scores[:, :models], rows_per_region=size))

    assert env(1, None).table().rows_per_region.tolist() == [300, 450, 750, 750, 750]
    assert env(1, 601).table().rows_per_region.tolist() == [750] * 4
    assert env(1, 10**6).table().rows_per_region.tolist() == [3000]
    assert 50 <= env(6, 50).table().rows_per_region.min() <= np.median(env(6, 50).table().rows_per_region) < 60
    assert env(6, "exact").table().exact_regions
    assert "mostly luck" in env(6, "exact").notes
