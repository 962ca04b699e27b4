"""Opening a file that may be compressed."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, Any

from gpuboltz.data.table import listed
from gpuboltz.errors import GpuboltzError

_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bgz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of preference: nearly anything passes for the last
_ENCODING_SAMPLE_BYTES = 1 << 20


def is_hidden(path: PurePath) -> bool:
    """Whether this is one of the files that operating systems leave among a user's own."""
    return any(part.startswith((".", "__MACOSX")) for part in path.parts)


@dataclass(frozen=True)
class File:
    """A file, or one member of a zip archive."""

    path: Path
    member: str | None = None

    @classmethod
    def at(cls, path: Path, key: str | None) -> File:
        if path.suffix.lower() != ".zip":
            return cls(path)
        with zipfile.ZipFile(path) as archive:
            files = [item.filename for item in archive.infolist() if not item.is_dir()]
        members = [name for name in files if not is_hidden(PurePath(name))]
        if key in members or len(members) == 1:
            return cls(path, key if key in members else members[0])
        raise GpuboltzError(f"{path} holds {listed(members) or 'nothing'}: choose one file with --key")

    @property
    def name(self) -> str:
        return str(self.path)

    @property
    def compressed(self) -> bool:
        return self.member is not None or self.path.suffix.lower() in _DECOMPRESSORS

    @property
    def suffix(self) -> str:
        """The extension of the content, under any compression."""
        inner = self.member or (self.path.stem if self.compressed else self.path.name)
        return PurePath(inner).suffix.lower()

    def binary(self) -> IO[bytes]:
        if self.member is not None:
            with zipfile.ZipFile(self.path) as archive:
                return archive.open(self.member)
        return (
            _DECOMPRESSORS[self.path.suffix.lower()](self.path) if self.compressed else self.path.open("rb")
        )

    def seekable(self) -> Path | IO[bytes]:
        """For readers that jump about in a file."""
        if not self.compressed:
            return self.path
        with self.binary() as stream:
            return io.BytesIO(stream.read())

    def head(self, size: int) -> bytes:
        with self.binary() as stream:
            return stream.read(size)

    def text(self) -> IO[str]:
        """The content, with no byte-order mark and with every line ending as a newline."""
        from charset_normalizer import from_bytes

        sample = self.head(_ENCODING_SAMPLE_BYTES)
        if len(sample) == _ENCODING_SAMPLE_BYTES:  # it must not end inside a character
            sample = sample.rstrip(bytes(range(128, 256)))
        matches = from_bytes(sample, threshold=1.0, cp_isolation=_ENCODINGS)
        match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
        if match is None:
            raise GpuboltzError(f"{self.name} is neither text nor a format that gpuboltz reads")
        return io.TextIOWrapper(self.binary(), match.encoding.replace("utf_8", "utf_8_sig"))
