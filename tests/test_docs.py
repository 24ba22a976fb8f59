"""The Python blocks of each page run, in order, in an empty folder."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def blocks(page):
    found = re.finditer(
        r"(<!-- not run -->\s*)?^```python\n(.*?)^```", page.read_text(), re.M | re.S
    )
    return [block[2] for block in found if not block[1]]


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if blocks(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, python, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(blocks(page)))
    python("import runpy; runpy.run_path('page.py', run_name='__main__')", cwd=tmp_path)
