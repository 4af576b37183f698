"""Reading a TOML config, and checking it together with the options that override it."""

import difflib
import re
import tomllib
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from jaxcount.cli.settings import (
    ClassSettings,
    DesignSettings,
    EnumerateSettings,
    FitSettings,
    ReadSettings,
    Settings,
    SimulateSettings,
    Variant,
)
from jaxcount.data.declared import EVERY_COLUMN, simplest
from jaxcount.errors import InputError

Kind = TypeVar("Kind", bound=Settings)
Fitting = TypeVar("Fitting", bound=FitSettings)

_TABLES = {"design": DesignSettings, "classes": ClassSettings, "read": ReadSettings, "variants": Variant}
_PATHS = ("data", "simulate", "start_values", "params", "predict", "posterior")
_READING = {key.name for key in fields(ReadSettings) if key.metadata}


def fit_settings(kind: type[Fitting], source: Path, options: Mapping[str, Any]) -> Fitting:
    """The settings of a fit or an enumeration, from a config or from a data file's name."""
    keys = read_config(source) if source.suffix.lower() == ".toml" else {"data": str(source)}
    if "design" in keys or "params" in keys:
        raise InputError(
            f"{source} describes a simulation. Run `jaxcount simulate` on it, "
            f'or fit a config that has simulate = "{source.name}".'
        )
    given = {name: _from_text(name, value) for name, value in options.items() if value not in (None, [])}
    if "data" in given:
        keys.pop("simulate", None)
    if kind is EnumerateSettings:
        variants = keys.get("variants")
        for table in (keys, given, *(variants.values() if isinstance(variants, dict) else ())):
            if isinstance(table, dict) and "classes" in table:
                table["classes"] = class_range(table["classes"])
    elif "variants" in keys or isinstance(keys.get("classes"), list):
        raise InputError(f"{source} describes several models. Run `jaxcount enumerate` on it.")
    settings = validate(kind, keys, given, source)
    if settings.formula is None:
        raise InputError('No formula was given. Add --formula "y ~ time + (1 | id)", or set it in a config.')
    if (settings.data is None) == (settings.simulate is None):
        raise InputError(f'{source} needs exactly one of data = "file.csv" and simulate = "other.toml".')
    if settings.stepwise and not (settings.membership or settings.distal):
        raise InputError("--stepwise has nothing to relate to the classes. Add --membership or --distal.")
    if settings.draws is not None and settings.intervals != "bootstrap":
        raise InputError("--draws belongs to --intervals bootstrap. Add that, or leave it out.")
    return settings


def simulate_settings(config: Path, seed: int | None = None) -> SimulateSettings:
    keys = read_config(config)
    if bool(isinstance(keys.get("classes"), list) and keys["classes"]) == ("params" in keys):
        raise InputError(
            f'{config} needs either a [[classes]] table for each class or params = "params.csv".'
        )
    settings = validate(SimulateSettings, keys, {} if seed is None else {"seed": seed}, config)
    if settings.formula is None:
        raise InputError(f'{config} needs a formula, such as formula = "y ~ time + (1 | id)".')
    if (settings.data is None) == (settings.design is None):
        raise InputError(f'{config} needs exactly one of a [design] table and data = "file.csv".')
    check_shares(settings.classes or [], settings.membership, config)
    return settings


def check_shares(classes: list[ClassSettings], membership: str | None, source: Path | str) -> None:
    if len(classes) > 1 and not membership and any(table.share is None for table in classes):
        raise InputError(f"In {source}, every table of `classes` needs a `share`.")


def read_config(path: Path) -> dict[str, Any]:
    try:
        keys = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    variants = keys.get("variants")
    for table in (keys, *(variants.values() if isinstance(variants, dict) else ())):
        for key in _PATHS:
            if isinstance(table, dict) and isinstance(table.get(key), str):
                table[key] = str(path.parent / Path(table[key]).expanduser())
    return keys


def _from_text(name: str, value: Any) -> Any:
    """An option's value, in the shape that a config would give it."""
    if name in ("formula", "hurdle", "zero_inflated") and len(value) == 1:
        return value[0]
    if name == "times":
        return value.replace(",", " ").split()
    if name == "fixed":
        return _fixed_values(value)
    if name in ("missing", "real"):
        return _codes(value)
    return value


def _codes(entries: list[str]) -> Any:
    table: dict[str, list[str]] = {}
    for entry in entries:
        column, _, code = entry.partition("=")
        column, code = (column, code) if column and code else (EVERY_COLUMN, entry)
        table.setdefault(column, []).append(code)
    return simplest(table)


def _fixed_values(entries: list[str]) -> dict[str, Any]:
    fixed: dict[str, Any] = {}
    for entry in entries:
        match = re.fullmatch(r"(.+?)(?:@(\d+))?\s*=\s*([^=]+)", entry)
        if match is None:
            raise InputError(f"--fixed is {entry!r}. Write count:day=0, or count:day@1=0 for class 1.")
        fixed.setdefault(match[1], {})[match[2] or 0] = match[3]
    return fixed


def class_range(classes: Any) -> Any:
    if isinstance(classes, list):
        return classes
    spans = [re.fullmatch(r" *(\d{1,3})(?: *[-:] *(\d{1,3}))? *", span) for span in str(classes).split(",")]
    ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) if span else () for span in spans]
    if not all(ranges):
        raise InputError(f"`classes` is {classes!r}. Write a range such as 1-5, or a list such as 2,4.")
    return [number for numbers in ranges for number in numbers]


def validate(kind: type[Kind], keys: Mapping[str, Any], given: Mapping[str, Any], source: Path | str) -> Kind:
    merged = {**keys, **{name: value for name, value in given.items() if name not in _READING}}
    reading = {name: value for name, value in given.items() if name in _READING}
    if "time" in given and isinstance(keys.get("read"), dict) and "time" in keys["read"]:
        reading["time"] = given["time"]
    if reading and isinstance(keys.get("read", {}), dict):
        merged["read"] = keys.get("read", {}) | reading
    try:
        return TypeAdapter(kind).validate_python(merged)
    except ValidationError as error:
        # A misspelt key also shows up as a missing one, and the misspelling is the better message.
        problem = min(error.errors(), key=lambda problem: problem["type"] == "missing")
        raise InputError(_explain(problem, kind, keys, given, source)) from None


def _explain(
    problem: Mapping[str, Any],
    kind: Any,
    keys: Mapping[str, Any],
    given: Mapping[str, Any],
    source: Path | str,
) -> str:
    location = problem["loc"]
    expected = problem["msg"].removeprefix("Input ").split(", unable")[0]
    if problem["type"] == "dataclass_type":
        expected = "should be a table"
    if problem["type"] == "missing":
        return f"In {source}, `{_dotted(location)}` is missing."
    if problem["type"] == "unexpected_keyword_argument":
        known = [key.name for key in fields(_TABLES[location[0]] if len(location) > 1 else kind)]
        nearest = difflib.get_close_matches(location[-1], known, n=1)
        hint = f"Did you mean `{nearest[0]}`?" if nearest else f"The keys here are: {', '.join(known)}."
        if len(location) == 1 and location[0] in _READING:
            hint = "Put it in a [read] table."
        return f"In {source}, `{_dotted(location)}` is not a known key. {hint}"
    option = location[1] if location[0] == "read" and len(location) > 1 else location[0]
    if option in given:
        return f"--{option.replace('_', '-')} {expected}, not {problem['input']!r}."
    return f"In {source}, `{_dotted(_within(keys, location))}` {expected}, not {problem['input']!r}."


def _within(node: Any, location: tuple[str | int, ...]) -> tuple[str | int, ...]:
    """The part of a location that the user wrote. pydantic adds a step for each member of a union."""
    for depth, step in enumerate(location):
        if not (step in node if isinstance(node, dict) else isinstance(node, list) and isinstance(step, int)):
            return location[:depth]
        node = node[step]
    return location


def _dotted(location: tuple[str | int, ...]) -> str:
    """Such as classes[2].count, with tables counted from 1 as classes are."""
    return "".join(f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in location)[1:]
