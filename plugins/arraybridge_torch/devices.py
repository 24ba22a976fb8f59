"""Which devices torch has. Listing them starts no driver, so a process may still fork."""

import warnings

import torch

from .modes import constant

_BY_MODULE = ("cuda", "mps")
"""`torch.accelerator` knows one kind of device, and a vendor's extension hides these from it."""


@constant
def labels() -> tuple[str, ...]:
    """The CPU, then each kind of accelerator with its current device first."""
    found = ["cpu", *_numbered("cuda", torch.cuda.device_count())]
    found += ["mps"] * torch.backends.mps.is_available()
    other = torch.accelerator.current_accelerator()
    if other is not None and other.type not in _BY_MODULE:
        found += _numbered(other.type, torch.accelerator.device_count())
    return tuple(found)


def _numbered(kind: str, count: int) -> list[str]:
    current = 0  # asking would start the device, and choosing another one has started it
    if count > 1 and _started(kind):
        cuda = kind == "cuda"
        current = torch.cuda.current_device() if cuda else torch.accelerator.current_device_index()
    return [f"{kind}:{i}" for i in sorted(range(count), key=lambda i: i != current)]


def _started(kind: str) -> bool:
    module = torch.get_device_module(kind)
    return not hasattr(module, "is_initialized") or module.is_initialized()


@constant
def why_unusable(kind: str) -> str | None:
    """Counting finds a GPU whatever its driver. This starts the driver, but no context."""
    if kind in ("cpu", "mps") or _started(kind):
        return None
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        if torch.cuda.is_available() if kind == "cuda" else torch.accelerator.is_available():
            return None
    if warned:
        return str(warned[0].message)
    try:
        torch.empty(0, device=kind)  # torch warns once, and from then on tells only by raising
    except (RuntimeError, AssertionError) as error:
        return str(error)
    return f"torch reports {kind} as not available"


def synchronize(device: torch.device) -> None:
    if device.type == "mps":
        torch.mps.synchronize()
    # Before a device has started nothing can be queued, and waiting would start it.
    elif device.type not in ("cpu", "meta") and _started(device.type):
        (torch.cuda if device.type == "cuda" else torch.accelerator).synchronize(device)
