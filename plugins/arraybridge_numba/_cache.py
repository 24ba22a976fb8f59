"""Numba's disk cache, with a checksum on each file.

Numba trusts its files: a damaged one raises, or is run as machine code. Each is a pickle, which
ignores whatever follows its end, so that is where the checksum goes.
"""

import contextlib
import functools
import hashlib
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache

_CHECKSUM_BYTES = hashlib.sha256().digest_size


@functools.cache
def _package_digest() -> str:
    """Numba only notices edits to a function's own file, but ours are built from many."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def fingerprint(*details: object) -> str:
    return hashlib.sha256(repr((_package_digest(), details)).encode()).hexdigest()[:16]


def _intact(content: bytes) -> bool:
    return hashlib.sha256(content[:-_CHECKSUM_BYTES]).digest() == content[-_CHECKSUM_BYTES:]


def _add_checksum(file: Path) -> None:
    if not _intact(content := file.read_bytes()):
        draft = file.with_name(uuid.uuid4().hex)
        try:
            draft.write_bytes(content + hashlib.sha256(content).digest())
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)


def compile_cached(
    decorator: Callable[..., Any], signature: object, function: Callable[..., object], name: str
) -> Any:
    """Compile now, under a name that gives the function cache files of its own."""
    function.__qualname__ = name
    decorator = functools.partial(decorator, signature, _nrt=False, error_model="numpy")
    try:
        folder, pattern = Path(FunctionCache(function).cache_path), f"*.{name}-*.nb[ic]"
        for file in folder.glob(pattern):
            if not _intact(file.read_bytes()):
                file.unlink(missing_ok=True)
        compiled = decorator(cache=True)(function)
    except (RuntimeError, OSError):  # no folder is writable, or the disk is full
        return decorator()(function)
    with contextlib.suppress(OSError):
        for file in folder.glob(pattern):
            _add_checksum(file)
    return compiled
