"""Reading a TOML config. The files that it names are found from its own folder."""

import tomllib
from pathlib import Path
from typing import Any

from jaxcount.errors import InputError

_PATHS = ("data", "simulate", "start_values", "params", "predict", "posterior")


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
