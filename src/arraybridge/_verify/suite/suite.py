"""The suite as a pytest class. pytest finds its hooks by name, so importing this needs none."""

from typing import Any, ClassVar

from .check import check, groups
from .target import Gradient


class BackendSuite:
    """Subclass it under a name that starts with ``Test``, and set ``target``.

    There is one test for each operation and layer. It prints its counts and its skips' reasons,
    which ``pytest -rP`` shows. The other attributes are the arguments of `check`.
    """

    target: ClassVar[str]
    strict: ClassVar[bool] = False
    large: ClassVar[bool] = True
    gradient: ClassVar[Gradient | None] = None

    def pytest_generate_tests(self, metafunc: Any) -> None:
        if metafunc.function.__name__ == "test_conforms":
            metafunc.parametrize("op", groups())

    def test_conforms(self, op: str) -> None:
        __tracebackhide__ = True
        cls = type(self)
        if not hasattr(cls, "target"):
            raise TypeError(f'{cls.__name__} needs a target, such as target = "numpy"')
        report = check(
            cls.target, ops=[op], strict=cls.strict, large=cls.large, gradient=cls.gradient
        )
        report.raise_for_failures()
        if not (report.passed or report.known):
            import pytest

            pytest.skip("; ".join(report.skips))
        print(report.summary())
