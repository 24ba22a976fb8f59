"""Translate dotted names between a model and a checkpoint."""

import re
from collections.abc import Callable, Iterable, Mapping

Rename = Callable[[str], str | None] | Mapping[str, str | None]


def renamed(caller: str, names: Iterable[str], rename: Rename | None) -> dict[str, str]:
    """The new name for each name that is not dropped."""
    if rename is None:
        return {name: name for name in names}
    if isinstance(rename, Mapping):
        rename = _by_parts(caller, rename)
    elif not callable(rename):
        raise TypeError(f"{caller}: rename must be a function or a dict, not {rename!r}")
    old: dict[str, str] = {}
    for name in names:
        if (new := rename(name)) is None:
            continue
        if not isinstance(new, str):
            raise TypeError(f"{caller}: rename must give a name or None, not {new!r} for {name!r}")
        if old.setdefault(new, name) != name:
            raise ValueError(f"{caller}: rename gives {old[new]!r} and {name!r} one name, {new!r}")
    return {name: new for new, name in old.items()}


def _by_parts(caller: str, table: Mapping[str, str | None]) -> Callable[[str], str | None]:
    """Replaces runs of whole parts, the longest first, in one pass from the left."""
    for old, new in table.items():
        if not (isinstance(old, str) and old.strip(".") and isinstance(new, str | None)):
            raise TypeError(
                f"{caller}: rename must map names to names or None, not {old!r}: {new!r}"
            )
    parts = {old.strip("."): new and new.strip(".") for old, new in table.items()}
    choices = "|".join(map(re.escape, sorted(parts, key=len, reverse=True))) or "(?!)"
    pattern = re.compile(f"(?<![^.])({choices})(?![^.])")

    def rename(name: str) -> str | None:
        if any(parts[old] is None for old in pattern.findall(name)):
            return None
        new = pattern.sub(lambda found: parts[found[0]] or "", name)
        return name if new == name else ".".join(filter(None, new.split(".")))

    return rename
