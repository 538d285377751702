"""Frozen dataclasses that pass through `jit` and `vmap`."""

import dataclasses
from collections.abc import Iterable
from typing import Any, TypeAlias, TypeVar, dataclass_transform

import jax

Class = TypeVar("Class", bound=type)
PyTree: TypeAlias = Any  # arrays nested in tuples, lists, dicts and registered classes
TreeDef: TypeAlias = Any  # a `jax.tree_util.PyTreeDef`, which mypy cannot follow


def flatten(tree: PyTree) -> tuple[list[Any], TreeDef]:
    """`jax.tree.flatten`, with a type that mypy can use."""
    return jax.tree.flatten(tree)


def static(**options: Any) -> Any:
    """A field that is part of the compiled program, such as a size or a choice of rule, and not an array."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree(cls: Class) -> Class:
    """Make `cls` a frozen dataclass and a pytree whose leaves are its fields, apart from the `static` ones.

    It differs from `jax.tree_util.register_dataclass` in one way: JAX rebuilds an instance without calling
    `__post_init__`, so that checks of a user's settings never meet stacked arrays or placeholders.
    """
    dataclasses.dataclass(frozen=True)(cls)
    fields = dataclasses.fields(cls)
    fixed = [field.name for field in fields if field.metadata.get("static")]
    leaves = [field.name for field in fields if field.name not in fixed]

    def flatten(self: object) -> tuple[list[PyTree], tuple[object, ...]]:
        return [getattr(self, name) for name in leaves], tuple([getattr(self, name) for name in fixed])

    def flatten_with_keys(self: object) -> tuple[list[PyTree], tuple[object, ...]]:
        values, settings = flatten(self)
        return list(zip(map(jax.tree_util.GetAttrKey, leaves), values, strict=True)), settings

    def unflatten(settings: tuple[object, ...], values: Iterable[PyTree]) -> object:
        self: object = object.__new__(cls)
        self.__dict__.update(zip(fixed + leaves, (*settings, *values), strict=True))
        return self

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls
