import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import scalable_isomap

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def extract_python_blocks(page):
    return re.findall(
        r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


@pytest.mark.parametrize(
    "page", list(filter(extract_python_blocks, PAGES)), ids=lambda page: page.name
)
@pytest.mark.slow
def test_python_examples_run(page, tmp_path):
    # In a new process, since `memory_limit` counts what earlier tests left in this one.
    script = "\n".join(extract_python_blocks(page))
    environment = os.environ | {"PYTHONPATH": str(Path(scalable_isomap.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_point_to_existing_files(page):
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()
