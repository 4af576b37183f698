"""From a file's bytes to text."""

import codecs
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxcount.errors import InputError

_UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
# Those of Windows, in which spreadsheets save. A table has too little prose to choose among rarer ones.
_CODE_PAGES = [f"cp{page}" for page in (*range(1250, 1258), 874, 932, 949)] + ["gb18030", "big5hkscs"]
_SAMPLE_BYTES = 200_000


class Text(NamedTuple):
    contents: bytes
    """In UTF-8, with line feeds."""
    code_page: str | None
    """The one that was guessed, if the file is not Unicode."""
    is_verbatim: bool
    """Whether the file holds the same bytes, apart from its line ends."""


def read_utf8(path: Path, encoding: str | None = None) -> Text:
    """A byte that the encoding lacks becomes U+FFFD, which matters only in a column that the model uses."""
    try:
        text = stored = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    guess = None
    # ASCII is UTF-8 already, and decoding it would cost half as much as parsing it.
    if encoding or not text.isascii() or b"\0" in text:
        if encoding is None:
            import chardet

            guess = chardet.detect(_sample(text), include_encodings=_UNICODE + _CODE_PAGES)["encoding"]
        text = text.decode(encoding or guess or "utf-8", "replace").removeprefix("\ufeff").encode()
        if b"\0" in text:
            raise InputError(
                f"{path} holds null characters, so it is damaged or is not text. "
                "Save it as CSV in UTF-8, or read it in Python and pass the frame."
            )
    # Mplus and other old programs end a file with Ctrl-Z.
    text = text.removesuffix(b"\x1a")
    is_verbatim = text is stored or text == stored.removeprefix(codecs.BOM_UTF8)
    text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text
    return Text(text, guess if guess and not guess.lower().startswith("utf") else None, is_verbatim)


def check_encoding(encoding: str | None) -> str | None:
    try:
        b"a".decode("utf-8" if encoding is None else encoding, "replace")
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f'`encoding` is {encoding!r}; it must name one, such as "utf-8", "cp1251" or "shift_jis".'
        ) from None
    return encoding


def _sample(text: bytes) -> bytes:
    """The words that are not ASCII, once each, since a table's digits and repeats drown their evidence."""
    if b"\0" in text:
        return text
    first = int((np.frombuffer(text, np.uint8) > 127).argmax())
    words = re.findall(rb"[@-\xff]+", text[max(first - 100, 0) : first + _SAMPLE_BYTES])
    return b" ".join(word for word in dict.fromkeys(words) if not word.isascii())
