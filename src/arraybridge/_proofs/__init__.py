"""What every operation's proof is made of: references, error bounds and sample calls.

Each operation's own proof lies beside it. docs/numerics.md states the bounds.
"""

from .expect import expect, judge
from .verdict import Expected, ExpectedTuple, Verdict

__all__ = ["Expected", "ExpectedTuple", "Verdict", "expect", "judge"]
