"""Make an operation one compiled program, so that an eager call is one dispatch."""

from collections.abc import Callable
from typing import Any

import jax

_SETTINGS = ("approximate", "base", "causal", "eps", "interleaved", "scale")
_TAKES_AXIS = ("softmax", "log_softmax")


def compiled(op: str, body: Callable[..., Any]) -> Callable[..., Any]:
    """``body``, which has a kernel's signature, compiled once for each shape and setting."""

    def run(*args: Any, **kwargs: Any) -> Any:
        # Accelerators would multiply float32 as TF32 or bfloat16. The user's own choice is part
        # of the key of jit's cache, so it is enough to look at it while tracing.
        with jax.default_matmul_precision(jax.config.jax_default_matmul_precision or "highest"):
            return body(*args, **kwargs)

    run.__name__ = run.__qualname__ = op  # shown in profiles and in printed programs
    return jax.jit(
        run,
        static_argnums=(1,) * (op in _TAKES_AXIS),
        static_argnames=_SETTINGS,
        keep_unused=True,  # or a result that needs no input would land on the default device
    )
