"""Run portable code on arrays whose sharding is part of their type.

On a mesh with Explicit axes, JAX refuses a slice, a gather or a product unless it is told how to
shard the result, and portable code cannot tell it. So the compiler shards the steps of a body,
and only the results get a sharding from us.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.sharding import AbstractMesh, NamedSharding, auto_axes, use_abstract_mesh

NEEDS_VALUES = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)
"""What tracing raises for a body that reads a value."""


def on_any_mesh(body: Callable[..., Any], arrays: Sequence[jax.Array]) -> Any:
    """``body(*arrays)``, with results that are sharded as in plain JAX where that has a rule."""
    meshes = [jax.typeof(x).sharding.mesh for x in arrays]
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is None:
        return body(*arrays)
    with use_abstract_mesh(mesh):
        try:
            shapes = jax.eval_shape(lambda: body(*arrays))
            shardings = jax.tree.map(lambda y: y.sharding or NamedSharding(mesh, jax.P()), shapes)
        except NEEDS_VALUES:
            return body(*arrays)
        except Exception:  # JAX's refusals have many types, and a real fault is raised again below
            whole = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays]
            shapes = jax.eval_shape(body, *whole)
            shardings = jax.tree.map(lambda y: _like_operands(y.shape, arrays, mesh), shapes)
        return auto_axes(body, axes=mesh.explicit_axes, out_sharding=shardings)(*arrays)


def _like_operands(
    shape: tuple[int, ...], arrays: Sequence[jax.Array], mesh: AbstractMesh
) -> NamedSharding:
    """As the first operand, along each axis that it shares with the result."""
    first = jax.typeof(arrays[0])
    axes = zip(shape, first.shape, first.sharding.spec, strict=False)
    return NamedSharding(mesh, jax.P(*[names if a == b else None for a, b, names in axes]))
