"""See each operator that torch runs, below autograd and autocast, and copy its call to the host."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tag, Tensor
from torch._C import DispatchKey
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

import arraybridge as ab
from arraybridge.testing import Listener, OperatorCall

from . import calls
from .calls import Named, name_of
from .sites import Sites
from .tensors import DTYPES, Host, host, lazy_bits, undisturbed
from .undo import Undo

_BOOKKEEPING = {
    "prim", "profiler", "record_stream", "is_pinned", "is_same_size", "is_set_to", "resize_",
    "resize_as_", "set_", "_assert_async", "_assert_tensor_metadata", "_linalg_check_errors",
    "_has_same_storage_numel", "_fused_sdp_choice", "lift_fresh", "_efficientzerotensor",
}  # fmt: skip
_RATES = ("dropout_p", "dropout")


class Watcher(TorchDispatchMode):
    only_watches = supports_higher_order_operators = True

    def __init__(self, listener: Listener, sites: Sites, undo: Undo | None = None) -> None:
        super().__init__()
        self.listener, self.sites, self.undo = listener, sites, undo

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or torch.compile would quietly stop compiling

    def __torch_dispatch__(
        self, func: Any, types: Sequence[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not isinstance(func, OpOverload):
            self.listener.missed(str(func), "it runs a function of its own")
            return func(*args, **kwargs)
        named = calls.by_name(func, args, kwargs)
        if _is_composite(func, calls.device_of(named).type) and not types:
            with self:  # inference mode skips autograd, which would have taken it apart
                return func._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)

        def proceed() -> Any:
            with lazy_bits():
                return func(*args, **kwargs)

        if self.undo:
            self.undo.before(func, named)
        wanted = self.listener.wants() and not {func.namespace, name_of(func)} & _BOOKKEEPING
        result = self._watched(func, named, proceed) if wanted else proceed()
        if self.undo:
            self.undo.after(func, result)
        return result

    def _watched(self, func: OpOverload, named: Named, proceed: Callable[[], Any]) -> Any:
        site = self.sites.here()._asdict()
        if why := _why_not(func, named):
            self.listener.missed(str(func), why)
            return proceed()
        result, call = capture(func, named, proceed)
        if isinstance(call, str):
            self.listener.missed(str(func), call)
        else:
            self.listener.called(replace(call, **site))
        return result


def watch(listener: Listener) -> Watcher:
    return Watcher(listener, Sites())


def _is_composite(func: OpOverload, device: str) -> bool:
    """Whether it only calls other operators."""
    has = func.has_kernel_for_dispatch_key
    if func.namespace != "aten" or not torch._C._dispatch_has_kernel(func.name()):
        return False
    native = torch._C._dispatch_has_kernel_for_dispatch_key
    own = getattr(DispatchKey, torch._C._dispatch_key_for_device(device))
    return (
        native(func.name(), DispatchKey.CompositeImplicitAutograd)
        and not has(own)
        and not has(DispatchKey.CompositeExplicitAutograd)
    )


def is_view(func: OpOverload) -> bool:
    return func.is_view or Tag.inplace_view in func.tags or name_of(func) == "_unsafe_view"


def is_uninitialised(func: OpOverload) -> bool:
    return name_of(func).removeprefix("new_").startswith("empty")


def is_random(func: OpOverload, named: Named) -> bool:
    """Attention and recurrent layers are marked as random, but are so only with dropout."""
    if Tag.nondeterministic_seeded not in func.tags or name_of(func) == "native_dropout":
        return False
    rates = [name for name in _RATES if name in calls.parameters(func)]
    return not rates or any(named.get(name) for name in rates)


def _why_not(func: OpOverload, named: Named) -> str:
    if func.namespace != "aten":
        return "it is not one of torch's own"
    if is_random(func, named):
        return "it is random"
    if is_uninitialised(func):
        return "its result has no values yet"
    values = list(calls.flat(list(named.values())))
    if strange := [x for x in values if not isinstance(x, calls.ARGUMENTS)]:
        return f"it takes a {type(strange[0]).__name__}"
    return _unreadable(values)


def _unreadable(values: object) -> str:
    for x in calls.tensors_in(values):
        if x.is_meta or torch._C._dispatch_keys(x).has(DispatchKey.Python):
            return "a tensor has no values of its own"
        if x.layout is not torch.strided or x.is_nested:
            return "a tensor is not dense"
        if x.dtype not in DTYPES:
            return f"a tensor has dtype {x.dtype}"
    return ""


def capture(
    func: OpOverload, named: Named, proceed: Callable[[], Any]
) -> tuple[Any, OperatorCall | str]:
    """Make a call. Give its result, and the call on the host or the reason why there is none."""
    device = calls.device_of(named)
    if is_view(func):
        with undisturbed():
            due = _geometry_due(func, named)
        result = proceed()
        with undisturbed():
            return result, _view_call(func, named, due, result)
    with undisturbed():
        tensors, settings = calls.encode(named)
        arrays = {name: np.array(host(x)) for name, x in tensors.items()}
        strides = {name: x.stride() for name, x in tensors.items()}
    result = proceed()
    outputs = calls.outputs(func, named, result)
    if reason := _unreadable(outputs):
        return result, reason
    with undisturbed():
        open_to = {x.untyped_storage()._cdata for x in calls.written(func, named)}
        changed = (
            f"the operator changed its input {name}"
            for name, x in tensors.items()
            if x.untyped_storage()._cdata not in open_to and name != "workspace"
            if not _same(arrays[name], host(x))
        )
        target = _target(calls.device_of({"": [*calls.tensors_in(outputs), device]}))
        results, fault = tuple(map(calls.on_host, outputs)), next(changed, "")
        return result, OperatorCall(
            str(func), target, arrays, strides, settings, results, fault=fault
        )


def _target(device: torch.device) -> str:
    return f"torch:{device.type if device.type == 'mps' else device}"


def _same(old: Host, new: Host) -> bool:
    if old.dtype.kind == "c":
        return np.array_equal(old, new, equal_nan=True)
    return np.array_equal(old.view(f"u{old.itemsize}"), new.view(f"u{old.itemsize}"))


def _geometry_due(func: OpOverload, named: Named) -> list[Tensor] | None:
    """The same views of a tensor with no values, which no device's kernel has a part in."""

    def hollow(x: Tensor) -> Tensor:
        size = x.untyped_storage().nbytes() // x.element_size()
        memory = torch.empty(size, dtype=x.dtype, device="meta")
        return memory.as_strided(x.shape, x.stride(), x.storage_offset())

    try:
        return calls.tensors_in(calls.invoke(func, calls.map_tensors(hollow, named)))
    except Exception:  # the call itself will say what is wrong with it, if anything is
        return None


def _geometry(x: Tensor) -> str:
    strides = [stride if size > 1 else 0 for size, stride in zip(x.shape, x.stride(), strict=True)]
    where = f", strides {tuple(strides)} and offset {x.storage_offset()}" if x.numel() else ""
    return f"shape {tuple(x.shape)}{where}"


def _view_call(
    func: OpOverload, named: Named, due: list[Tensor] | None, result: object
) -> OperatorCall | str:
    """A view is right if it lies in the right place, so its values are read only if it does not."""
    views, base = calls.tensors_in(result), calls.tensors_in(list(named.values()))[0]
    if due is None or len(due) != len(views) or _unreadable(views):
        return "torch cannot say what view is due"
    call = OperatorCall(str(func), _target(base.device))
    for view, right in zip(views, due, strict=True):
        if _geometry(view) != _geometry(right):
            fault = f"the view has {_geometry(view)}, not {_geometry(right)}"
        elif view.untyped_storage()._cdata != base.untyped_storage()._cdata:
            fault = "the result is not a view of the input"
        else:
            continue
        tensors, settings = calls.encode(named)
        return replace(
            call, arrays={name: np.array(host(x)) for name, x in tensors.items()},
            strides={name: x.stride() for name, x in tensors.items()}, settings=settings,
            result=tuple(map(host, views)), fault=fault,
        )  # fmt: skip
    return call


def device_named(target: str) -> torch.device:
    return ab.backend_of("torch").devices()[target.partition(":")[2]]


def rerun(call: OperatorCall, target: str) -> OperatorCall:
    func = calls.lookup(call.op)
    assert func is not None
    with undisturbed():
        named = calls.laid_out(call, device_named(target))
        _, new = capture(func, named, lambda: calls.invoke(func, named))
    if isinstance(new, str):
        raise NotImplementedError(new)
    return replace(new, layer=call.layer, location=call.location, kernel=call.kernel)
