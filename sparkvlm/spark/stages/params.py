"""Declares a Param once, and derives its getter, setter, default and `Model.generate` keyword from that."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from pyspark.ml.param import Param, Params, TypeConverters

from sparkvlm.core.declaration import Option, OptionGroup, check_choice
from sparkvlm.core.serving import checked_body, checked_file, checked_variable
from sparkvlm.questions.question import plain_questions
from sparkvlm.questions.schemas import as_json_schema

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


def _schema(value: Any) -> str:
    """As text, since Spark saves Params as JSON and a Pydantic class is none."""
    return json.dumps(as_json_schema(value))


def _choices(value: Any) -> list[str] | dict[str, str]:
    return dict(value) if isinstance(value, Mapping) else strings(value)


def _text_or_texts(value: Any) -> str | list[str]:
    return value if isinstance(value, str) else strings(value)


_CONVERTERS = {
    "int": integer,
    "float": number,
    "bool": boolean,
    "str": string,
    "Sequence[int]": integers,
    "Sequence[float]": numbers,
    "Sequence[str]": strings,
    "str | Sequence[str]": _text_or_texts,
    "choices": _choices,
    "output_schema": _schema,
    "questions": plain_questions,
    # At once, so that a key that was given by mistake is never saved.
    "api_key_env": checked_variable,
    "api_key_file": checked_file,
    "extra_body": checked_body,
}


class Setting(Param):
    """`option` is the keyword it becomes; `image_key` the preprocessor config key that it overrides.

    `fingerprint` is as for an option.
    """

    refused = False
    declared: Option | None = None

    def __init__(
        self,
        doc: str,
        convert: Converter,
        default: Any = None,
        option: str = "",
        image_key: str = "",
        fingerprint: str | None = "settings",
    ) -> None:
        super().__init__(Params._dummy(), "", doc, convert)
        self.default = default
        self.option = option
        self.image_key = image_key
        self.fingerprint = fingerprint

    @classmethod
    def of(cls, option: Option, default: Any = None) -> Setting:
        convert = (
            one_of(*option.choices) if option.choices else _CONVERTERS.get(option.name) or _CONVERTERS[option.kind]
        )
        default = option.param_default if default is None else default
        made = cls(
            option.doc,
            convert,
            list(default) if default == () else default,
            option.name,
            fingerprint=option.fingerprint,
        )
        made.declared = option
        return made

    def for_fingerprint(self, value: Any) -> Any:
        """A Param without a default of its own has its option's."""
        return self.declared.for_fingerprint(value) if self.declared and self.default is None else value

    @property
    def annotation(self) -> str:
        if self.typeConverter is _choices:
            return "str | Sequence[str] | Mapping[str, str]"
        known = {convert: kind for kind, convert in _CONVERTERS.items() if "_" not in kind and kind != "questions"}
        kind = known.get(self.typeConverter, "Any")
        return f"str | {kind}" if self.typeConverter is strings else kind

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

    setting = Setting(f"Not supported: {reason}.", refuse)
    setting.refused = True
    return setting


class HasSettings(Params):
    _other_defaults: ClassVar[tuple[tuple[str, Any], ...]] = ()  # for Params that a base class declares

    def __init_subclass__(cls, options: Sequence[type[OptionGroup] | Option] = (), **more: Any) -> None:
        """The class gets a Param for each of those options, or of those groups' options, that declares one."""
        super().__init_subclass__(**more)
        groups = ([group] if isinstance(group, Option) else group.declared().values() for group in options)
        for item in (item for group in groups for item in group if item.param):
            setattr(cls, str(item.param), setting := Setting.of(item))
            setting.__set_name__(cls, str(item.param))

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
        return self.getOrDefault(name) if self.hasParam(name) and self.isDefined(name) else None

    def _required(self, name: str) -> Any:
        if not self._value(name):
            raise ValueError(f"{type(self).__name__} has no {name}. Call set{name[0].upper()}{name[1:]}(...).")
        return self._value(name)

    def _result_params(self, part: str) -> dict[str, Any]:
        """The Params in that part of the fingerprint, where not at their default: a new Param then changes nothing."""
        return {
            item.name: item.for_fingerprint(self._value(item.name))
            for item in self._settings()
            if item.fingerprint == part and self._value(item.name) != self._defaultParamMap.get(item)
        }

    def _gather(self, role: str) -> dict[str, Any]:
        """The values that are set or have a default, keyed by each Param's `option` or `image_key`."""
        values: dict[str, Any] = {}
        for item in self._settings():
            key, value = getattr(item, role), self._value(item.name)
            if key and value is not None and values.setdefault(key, value) != value:
                raise ValueError(f"{item.name} and another Param of the same meaning disagree. Set only one.")
        return values
