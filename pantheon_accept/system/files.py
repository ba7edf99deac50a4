"""Files that are whole or absent, and locks that give up."""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

LARGEST_SAVED_BYTES = 64 << 20


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields an unused name beside `path`. What the caller puts there replaces `path`, durably."""
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        yield temporary
        _sync(temporary)
        temporary.replace(path)
        _sync(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as temporary, open(temporary, "xb") as file:
        file.write(content)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def new_numbered_directory(parent: Path, prefix: str) -> Path:
    """A directory that nobody else has, numbered after those already there."""
    parent.mkdir(parents=True, exist_ok=True)
    for number in count(max(numbered_directories(parent, prefix), default=0) + 1):
        directory = parent / f"{prefix}-{number:03}"
        try:
            directory.mkdir()
        except FileExistsError:
            continue
        break
    return directory


def numbered_directories(parent: Path, prefix: str) -> dict[int, Path]:
    suffixes = {path.name.removeprefix(f"{prefix}-"): path for path in parent.glob(f"{prefix}-*")}
    return {int(suffix): path for suffix, path in suffixes.items() if suffix.isdecimal()}


@contextmanager
def locked(path: Path, patience_seconds: float) -> Iterator[None]:
    """An exclusive lock. Only the file's owner can open it, so no other user can hold us up."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        deadline = time.monotonic() + patience_seconds
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"{path} stayed locked for {patience_seconds:g} s") from None
                time.sleep(0.01)
        yield
    finally:
        os.close(descriptor)


def read_attribute(path: str | Path) -> str | None:
    """A small file in sysfs or procfs, or None if it is absent, forbidden or empty."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="replace").strip() or None
    except OSError:
        return None


def read_saved_text(path: Path) -> str:
    """A program's output that someone saved."""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        text = file.read(LARGEST_SAVED_BYTES + 1)
    if len(text) > LARGEST_SAVED_BYTES:
        raise OSError(errno.EFBIG, f"it is larger than {LARGEST_SAVED_BYTES >> 20} MiB")
    if "\0" in text[:16]:
        raise OSError(errno.EILSEQ, "it is not UTF-8 text; it may be UTF-16 or compressed")
    return text.replace("\N{NO-BREAK SPACE}", " ")


def read_number(path: str | Path, base: int = 10) -> int | None:
    try:
        return int(read_attribute(path) or "", base)
    except ValueError:
        return None
