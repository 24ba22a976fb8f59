"""Shows torch's own operators to `crosscheck`, `record` and `replay`.

`watch` captures each call, `judge` compares it with a reference, and `reproducer` writes a failed
one as a program. The reference comes from our operations' proofs (`ours`), from NumPy rules and
formulas that carry an error bound along (`arithmetic`), or else from torch in float64.
"""

from arraybridge.testing import Operators

from . import judge, reproducer, running, safety, watch


class TorchOperators(Operators):
    claims = staticmethod(running.claims)
    run = staticmethod(running.run)
    obstacle = staticmethod(safety.obstacle)
    reproducer = staticmethod(reproducer.reproducer)
    rerun = staticmethod(watch.rerun)
    watch = staticmethod(watch.watch)
    judge = staticmethod(judge.judge)
