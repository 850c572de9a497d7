"""Frozen dataclasses that check their own fields, and can be changed by dotted key."""

import dataclasses
import math
import numbers
import runpy
import types
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from bsn_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class Range:
    """The closed interval that a number has to lie in."""

    low: float
    high: float = math.inf

    def __str__(self) -> str:
        if self.high == math.inf:
            return f"of at least {self.low}"
        return f"from {self.low} to {self.high}"


Auto = Literal["auto"]
"""This is replaced with a value that suits the data."""
Count = Annotated[int, Range(1, 1_000_000)]
CountOrZero = Annotated[int, Range(0, 1_000_000)]
Width = Annotated[int, Range(1, 8192)]
Fraction = Annotated[float, Range(0, 1)]
Positive = Annotated[float, Range(1e-9)]
NonNegative = Annotated[float, Range(0)]
_S = TypeVar("_S", bound="Settings")


@dataclasses.dataclass(frozen=True)
class Settings:
    """Base of every config. A field's annotation says which values it takes."""

    def __post_init__(self) -> None:
        for name, kind in _field_types(self).items():
            value = getattr(self, name)
            if not _accepts(kind, value):
                raise InputError(f"{name} must be {_describe(kind)}, not {value!r}.")

    def flat(self) -> dict[str, Any]:
        """Returns every value, under its dotted key."""
        values: dict[str, Any] = {}
        for name in _field_types(self):
            value = getattr(self, name)
            if isinstance(value, Settings):
                values |= {f"{name}.{key}": inner for key, inner in value.flat().items()}
            else:
                values[name] = value
        return values

    def updated(self: _S, changes: Mapping[str, Any]) -> _S:
        """Returns a copy with other values.

        Args:
            changes: The new values by dotted key, such as `{"tem.hidden": 256}`.
        """
        known = self.flat()
        for key in changes:
            if key not in known:
                section = [k for k in known if k.split(".")[0] == key.split(".")[0]]
                raise InputError(
                    f"There is no setting {key!r}. Choose from: {', '.join(section or known)}."
                )
        fields: dict[str, Any] = {}
        sections: dict[str, dict[str, Any]] = {}
        for key, value in changes.items():
            name, _, rest = key.partition(".")
            if rest:
                sections.setdefault(name, {})[rest] = value
            else:
                fields[name] = tuple(value) if isinstance(value, list) else value
        for name, inner in sections.items():
            try:
                fields[name] = getattr(self, name).updated(inner)
            except InputError as error:
                raise InputError(f"{name}.{error}") from None
        return dataclasses.replace(self, **fields)

    def with_overrides(
        self: _S, changes: Mapping[str, Any], allowed: tuple[str, ...] = ("",)
    ) -> _S:
        """Applies changes as `updated` does, and refuses any key that has no effect.

        Args:
            changes: The new values, by dotted key.
            allowed: How the keys that may change begin. By default, all may.
        """
        config = self.updated(changes)
        for key in changes:
            if not key.startswith(allowed):
                free = ", ".join(key for key in self.flat() if key.startswith(allowed))
                raise InputError(
                    f"{key} was fixed by training, or belongs to another command. "
                    f"Here these may change: {free}."
                )
            config.require_effect(key)
        return config

    def require_effect(self, key: str) -> None:
        if choice := self.disabled_by(key):
            raise InputError(f"{key} has no effect with {choice}. Change that too, or drop it.")

    def filled(self: _S, choices: Mapping[str, Any]) -> _S:
        """Returns a copy with these values wherever it has `auto`."""
        values = self.flat()
        return Settings.updated(self, {k: v for k, v in choices.items() if values[k] == "auto"})

    def disabled_by(self, key: str) -> str | None:
        """Names the setting that leaves this key without effect, if there is one."""
        return None


def find_recipe(name: str | _S, recipes: Mapping[str, _S], kind: type[_S]) -> _S:
    """Returns one of the recipes, or what `get_config()` gives in the Python file of that name."""
    if isinstance(name, kind):
        return name
    name = str(name)
    if name in recipes:
        return recipes[name]
    if not name.endswith(".py"):
        raise InputError(
            f"There is no config {name!r}. Choose from: {', '.join(recipes)}; or give a .py file."
        )
    if not Path(name).is_file():
        raise InputError(f"There is no config file {name}.")
    try:
        make = runpy.run_path(name).get("get_config")
        config = make() if make else None
    except Exception as error:  # The user's own code may raise anything.
        raise InputError(f"{name} failed with {type(error).__name__}: {error}") from error
    if not isinstance(config, kind):
        raise InputError(f"{name} needs a function get_config() that returns its {kind.__name__}.")
    return config


def _field_types(settings: Settings) -> dict[str, Any]:
    return {field.name: field.type for field in dataclasses.fields(settings)}


def _accepts(kind: Any, value: Any) -> bool:
    origin, args = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated:
        number = numbers.Integral if args[0] is int else numbers.Real
        is_number = isinstance(value, number) and not isinstance(value, bool)
        return is_number and args[1].low <= value <= args[1].high and value != math.inf
    if origin is Literal:
        return value in args
    if origin in (typing.Union, types.UnionType):
        return any(_accepts(option, value) for option in args)
    if origin is tuple:
        return isinstance(value, tuple) and all(_accepts(args[0], item) for item in value)
    return isinstance(value, kind)


def _describe(kind: Any) -> str:
    origin, args = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated:
        return f"{'a whole number' if args[0] is int else 'a number'} {args[1]}"
    if origin is Literal:
        return " or ".join(map(repr, args))
    if origin in (typing.Union, types.UnionType):
        return ", or ".join(map(_describe, args))
    if origin is tuple:
        return f"a list in brackets, each item {_describe(args[0])}"
    return "true or false" if kind is bool else f"a {kind.__name__}"
