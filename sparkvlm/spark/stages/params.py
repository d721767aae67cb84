"""Declares a Param once, and derives its getter, setter, default and `Model.generate` keyword from that."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from pyspark.ml.param import Param, Params, TypeConverters

from sparkvlm.backends.options import check_choice
from sparkvlm.jobs.ledger import OPERATIONAL

# The precision is not among the deciding Params because the bundle stands for it.
_OPERATIONAL = ("engine", "device", "precision", "threads", "numPartitions", "modelShipping", "lazyAnnotator")

Converter = Callable[[Any], Any]
integer: Converter = TypeConverters.toInt
number: Converter = TypeConverters.toFloat
boolean: Converter = TypeConverters.toBoolean
string: Converter = TypeConverters.toString
integers: Converter = TypeConverters.toListInt
numbers: Converter = TypeConverters.toListFloat


def strings(value: Any) -> list[str]:
    return [value] if isinstance(value, str) else TypeConverters.toListString(value)


def one_of(*allowed: str) -> Converter:
    def convert(value: Any) -> str:
        check_choice("The value", string(value).lower(), allowed)
        return value.lower()

    return convert


class Setting(Param):
    """`option` is the keyword it becomes; `image_key` the preprocessor config key that it overrides."""

    def __init__(
        self, doc: str, convert: Converter, default: Any = None, option: str = "", image_key: str = ""
    ) -> None:
        super().__init__(Params._dummy(), "", doc, convert)
        self.default = default
        self.option = option
        self.image_key = image_key

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        title = name[0].upper() + name[1:]

        def getter(stage: HasSettings) -> Any:
            return stage._value(name)

        def setter(stage: HasSettings, value: Any, *more: Any) -> HasSettings:
            return stage.setParams(**{name: [value, *more] if more else value})

        for verb, method in (("get", getter), ("set", setter)):
            method.__name__, method.__doc__ = verb + title, self.doc
            if verb + title not in vars(owner):
                setattr(owner, verb + title, method)


def refused(reason: str) -> Setting:
    """One of Spark NLP's Params that could have no effect here."""

    def refuse(value: Any) -> None:
        raise ValueError(f"This Param is not supported: {reason}. Remove the call that sets it.")

    return Setting(f"Not supported: {reason}.", refuse)


class HasSettings(Params):
    _other_defaults: ClassVar[tuple[tuple[str, Any], ...]] = ()  # for Params that a base class declares

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._setDefault(**{item.name: item.default for item in self._settings() if item.default is not None})
        self._setDefault(**dict(self._other_defaults))
        self.setParams(**params)

    def setParams(self, **params: Any) -> Any:
        """Set several Params by name. None puts one back to its default."""
        for name, value in params.items():
            if not self.hasParam(name):
                raise TypeError(f"{type(self).__name__} has no Param {name!r}. explainParams() lists them.")
            try:
                self.clear(self.getParam(name)) if value is None else self._set(**{name: value})
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        return self

    def _settings(self) -> list[Setting]:
        return [item for item in self.params if isinstance(item, Setting)]

    def _value(self, name: str) -> Any:
        return self.getOrDefault(name) if self.isDefined(name) else None

    def _required(self, name: str) -> Any:
        if not self._value(name):
            raise ValueError(f"{type(self).__name__} has no {name}. Call set{name[0].upper()}{name[1:]}(...).")
        return self._value(name)

    def _from_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        names = {item.option: item.name for item in self._settings()}
        return {names[option]: value for option, value in options.items()}

    def _result_params(self) -> dict[str, Any]:
        """The Params that can change an answer, where not at their default: a new Param then changes nothing."""
        return {
            item.name: self._value(item.name)
            for item in self._settings()
            if item.name not in _OPERATIONAL
            and item.option not in OPERATIONAL
            and self._value(item.name) != self._defaultParamMap.get(item)
        }

    def _gather(self, role: str) -> dict[str, Any]:
        """The values that are set or have a default, keyed by each Param's `option` or `image_key`."""
        values: dict[str, Any] = {}
        for item in self._settings():
            key, value = getattr(item, role), self._value(item.name)
            if key and value is not None and values.setdefault(key, value) != value:
                raise ValueError(f"{item.name} and another Param of the same meaning disagree. Set only one.")
        return values
