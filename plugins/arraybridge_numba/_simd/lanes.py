"""Moving values between the lanes of vectors."""

import operator
from collections.abc import Callable, Iterable, Sequence

from .values import TYPES, Value, builder, call, constant, select


def shuffle(order: Iterable[int], a: Value, b: Value | None = None) -> Value:
    """Pick lanes by number from ``a`` followed by ``b``."""
    picks = list(order)
    if a.lanes == 1 and b is None:
        return a.splat(len(picks))
    if len(picks) == 1:
        return Value(builder().extract_element(a.raw, TYPES["int32"](picks[0])))
    other = a if b is None else b
    return Value(builder().shuffle_vector(a.raw, other.raw, constant(picks, "int32").raw))


def spread(x: Value, lanes: int) -> list[Value]:
    """Cut a vector into pieces of ``lanes``."""
    return [shuffle(range(start, start + lanes), x) for start in range(0, x.lanes, lanes)]


def join(pieces: Sequence[Value]) -> Value:
    """Put a power of two of equal scalars or vectors end to end."""
    if len(pieces) == 1:
        return pieces[0]
    a, b = join(pieces[: len(pieces) // 2]), join(pieces[len(pieces) // 2 :])
    if a.lanes == 1:
        return select(constant([1, 0], "bool"), a, b)
    return shuffle(range(2 * a.lanes), a, b)


def fold(
    x: Value, lanes: int = 1, combine: Callable[[Value, Value], Value] = operator.add
) -> Value:
    """Add the halves of a vector until ``lanes`` are left."""
    while x.lanes > lanes:
        x = combine(*spread(x, x.lanes // 2))
    return x


def first_lane(condition: Value) -> Value:
    """The number of the first of 8, 16 or 32 lanes in which a condition holds."""
    bits = condition.view(f"int{condition.lanes}")
    return call(f"llvm.cttz.{bits.suffix}", bits.type, bits.raw, TYPES["bool"](0)).to("int64")


def _exchange(a: Value, b: Value, size: int) -> tuple[Value, Value]:
    """Swap the odd blocks of ``size`` lanes in ``a`` with the even ones in ``b``."""
    low = [i - size + a.lanes if i & size else i for i in range(a.lanes)]
    return shuffle(low, a, b), shuffle([i + size for i in low], a, b)


def transpose(rows: Sequence[Value]) -> list[Value]:
    """Transpose a square of vectors."""
    result = list(rows)
    size = len(result) // 2
    while size:
        for i in range(len(result)):
            if not i & size:
                result[i], result[i + size] = _exchange(result[i], result[i + size], size)
        size //= 2
    return result


def sums(rows: Sequence[Value]) -> Value:
    """Sum each of a power of two of vectors, into one lane each."""
    rows, size = list(rows), 1
    if rows[0].lanes < len(rows):
        return join([sums(rows[: len(rows) // 2]), sums(rows[len(rows) // 2 :])])
    while len(rows) > 1:
        pairs = zip(rows[::2], rows[1::2], strict=True)
        rows = [operator.add(*_exchange(a, b, size)) for a, b in pairs]
        size *= 2
    return fold(rows[0], size)
