"""Opening input files, with I/O and decoding errors converted to `FoldstackError`."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from foldstack.errors import FoldstackError


def get_format_suffix(path: str | Path) -> str:
    """Return the lowercase suffix that determines the format of `path`: `.csv` for `Train.CSV.gz`."""
    return Path(str(path).lower().removesuffix(".gz")).suffix


@contextmanager
def open_bytes(path: str) -> Iterator[IO[bytes]]:
    """Open `path` for binary reading, decompressing it if it ends in `.gz`."""
    try:
        with gzip.open(path) if path.lower().endswith(".gz") else Path(path).open("rb") as file:
            yield cast(IO[bytes], file)
    except FileNotFoundError:
        raise FoldstackError(f"{path}: no such file. Paths are relative to {Path.cwd()}.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise FoldstackError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


@contextmanager
def open_text(path: str, encoding: str) -> Iterator[Iterator[str]]:
    """Yield an iterator over the lines of `path`, with LF line breaks and no byte-order mark."""
    with open_bytes(path) as file:
        try:
            text_file = io.TextIOWrapper(file, encoding)
        except LookupError:
            raise FoldstackError(
                f'data.encoding: "{encoding}" is not a known encoding. Common values are utf-8, cp1252 and utf-16.'
            ) from None
        try:
            yield (line.removeprefix("\ufeff") for line in text_file)
        except UnicodeError as error:
            raise FoldstackError(
                f"{path} is not {encoding} text ({getattr(error, 'reason', error)}). Save it as UTF-8, or set "
                "data.encoding: cp1252 for Excel's plain CSV, utf-16 for its Unicode text."
            ) from None
