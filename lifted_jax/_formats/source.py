"""Text with a name, so that errors can point into it."""

import gzip
import io
import os
import re
import unicodedata
import zlib
from collections.abc import Iterable
from dataclasses import dataclass

from lifted_jax import _limits
from lifted_jax._errors import InputError, LimitError
from lifted_jax._files import PathLike

Paths = PathLike | Iterable[PathLike]

_LATIN_XML = re.compile(rb"""<\?xml[^>]*?encoding\s*=\s*["'](iso-8859-15?|windows-1252)["']""", re.IGNORECASE)


def _decoded(data: bytes) -> str:
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        if declared := _LATIN_XML.match(data):
            return data.decode(declared[1].decode())
        raise


def _check_size(size: int, name: str) -> None:
    if size > _limits.UNPACKED_BYTES:
        cause = f"the file unpacks to over {_limits.UNPACKED_BYTES:,} bytes, which is the limit"
        raise LimitError(cause, name)


@dataclass(frozen=True)
class Source:
    """The text of a file, or of some of its lines."""

    name: str
    text: str
    numbers: tuple[int, ...] = ()  # of its lines in the file, if it is only a part

    @staticmethod
    def of(name: str, text: str) -> "Source":
        return Source(name, unicodedata.normalize("NFC", "\n".join(text.removeprefix("\ufeff").splitlines())))

    @staticmethod
    def load(path: PathLike) -> "Source":
        """Reads UTF-8 text, plain or gzipped, under any name."""
        name = os.fspath(path)
        try:
            with open(path, "rb") as file:
                _check_size(os.fstat(file.fileno()).st_size, name)
                data = file.read(_limits.UNPACKED_BYTES + 1)
                _check_size(len(data), name)
            if data.startswith(b"\x1f\x8b"):
                with gzip.open(io.BytesIO(data)) as stream:
                    _check_size(stream.seek(_limits.UNPACKED_BYTES + 1), name)  # seeking keeps nothing
                data = gzip.decompress(data)
            return Source.of(name, _decoded(data))
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise InputError("this is not UTF-8 text; save the file as UTF-8", f"{name}:{line}") from None
        except LimitError:
            raise
        except (OSError, EOFError, ValueError, zlib.error) as error:
            raise InputError(f"cannot be read: {getattr(error, 'strerror', None) or error}", name) from None

    def place(self, line: int) -> str:
        return f"{self.name}:{self.numbers[line - 1] if self.numbers else line}"

    def part(self, lines: list[tuple[int, str]]) -> "Source":
        numbers = tuple(self.numbers[line - 1] if self.numbers else line for line, _ in lines)
        return Source(self.name, "\n".join(text for _, text in lines), numbers)

    def line_at(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1


def load(paths: Paths) -> list[Source]:
    return [Source.load(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
