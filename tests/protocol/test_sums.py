import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sleepjax.protocol.sums import Sum


@pytest.mark.parametrize("rows", [2, 40])
def test_small_terms_still_count_on_a_large_total(rows):
    start = Sum.zeros(rows).add_at(jnp.int32(1), jnp.float32(2**26))
    end = jax.lax.fori_loop(0, 10**5, lambda _, total: total.add_at(jnp.int32(1), jnp.float32(0.3)), start)
    assert float(end.value[1]) - 2**26 == pytest.approx(30_000, abs=8)
    assert float(end.value[0]) == 0


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize("shape", [(3,), (40,), (3, 4), (40, 20)])
def test_row_minus_one_changes_nothing(shape, whole):
    total = Sum.zeros(shape, whole).add_at(jnp.int32(-1), jnp.ones(shape[1:]))
    np.testing.assert_array_equal(total.value, 0)
