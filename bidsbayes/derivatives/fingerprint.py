"""What a result was made from, and whether a file still holds what it did."""

import hashlib
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict

from bidsbayes import __version__
from bidsbayes.io.files import digest, file_digest

_SAMPLE_BYTES = 2**16
# A gzip file ends with the CRC-32 and the length of what it holds (RFC 1952).
_GZIP_TRAILER_BYTES = 8


class Fingerprint(BaseModel):
    """Digests of a result's inputs, and of the settings and the release that they were used with."""

    model_config = ConfigDict(frozen=True)

    Data: str
    Settings: str | None = None

    @classmethod
    def from_contents(cls, data: object, settings: object) -> Self:
        """Both are anything that JSON can hold. A file stands in ``data`` as its digest."""
        return cls(Data=digest(data), Settings=digest([settings, __version__]))


def output_digest(path: Path) -> str:
    """Of a file that we write. A compressed image is known by its own checksum, so that it need not be read."""
    if path.suffix != ".gz":
        return file_digest(path)
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _GZIP_TRAILER_BYTES, 0))
        return f"gzip:{file.read().hex()}"


def sample_digest(path: Path) -> str:
    """Of an input image's size, start, middle and end. In a compressed image, the end has a checksum of it all."""
    size = path.stat().st_size
    sampled = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for start in (0, size // 2, max(size - _SAMPLE_BYTES, 0)):
            file.seek(start)
            sampled.update(file.read(_SAMPLE_BYTES))
    return sampled.hexdigest()
