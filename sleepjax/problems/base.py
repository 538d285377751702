"""`Drawable`, the base of every environment.

An environment holds a user's settings. On the host it draws *instances*, which are pytrees of arrays. An instance
makes a *referee* for each learner, and that plays the rounds: see `sleepjax.protocol.problem`.
"""

import inspect
from collections.abc import Hashable, Sequence
from functools import cached_property

import jax
import numpy as np
from jax import Array

from sleepjax.errors import InputError, check_count
from sleepjax.protocol.axes import Settings, find_axes, parts_of
from sleepjax.protocol.keys import key_words
from sleepjax.protocol.learner import is_built_in
from sleepjax.protocol.problem import Instance


class Drawable(Settings):
    """Settings from which instances are drawn on the host."""

    @property
    def arm_names(self) -> Sequence[Hashable] | None:
        return None

    def forget_user_code(self) -> None:
        """Forget all that was worked out from the settings, if any is a user's code, which may have changed since.

        Whatever draws instances calls this first.
        """
        if any(map(_is_user_code, parts_of(self).values())):
            for name, _ in inspect.getmembers_static(type(self), lambda member: isinstance(member, cached_property)):
                vars(self).pop(name, None)

    def draw(self, key: int | Array | np.ndarray = 0, index: Array | int = 0, *, analyse: bool = True) -> Instance:
        """Instance number `index`, as `simulate(..., key=key)` draws it: a pytree of arrays for `rollout`.

        Args:
            analyse: work out the graph's parameters, which only some learners need and large graphs make slow.
        """
        if axis := next(find_axes(self), None):
            raise InputError(f"The environment is swept over {axis.name!r}: use simulate, or give it one value.")
        self.forget_user_code()
        words = key_words(key)
        if not any(isinstance(value, jax.core.Tracer) for value in (words, index)):
            return self.make_instance(np.asarray(words), check_count("The draw's index", index, low=0), analyse)

        # Under a user's own `jit` or `vmap`, the instance is drawn by a callback.
        def on_host(words: Array | np.ndarray, index: Array | int) -> Instance:
            return self.make_instance(np.asarray(words), int(index), analyse)

        shapes = jax.eval_shape(lambda instance: instance, on_host(key_words(0), 0))
        return jax.pure_callback(on_host, shapes, words, index, vmap_method="sequential")

    def make_instance(self, key: np.ndarray, index: int, analyse: bool) -> Instance:
        """`draw` for arguments that are already checked."""
        raise NotImplementedError


def _is_user_code(setting: object) -> bool:
    """Whether a setting is or holds a function, or an object of a user's own class."""
    if isinstance(setting, int | float):
        return False
    is_code = (callable(setting) or isinstance(setting, Settings)) and not is_built_in(setting)
    return is_code or any(map(_is_user_code, parts_of(setting).values()))
