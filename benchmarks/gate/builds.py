"""Build a commit's wheel, and install it in a folder of its own."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


class BuildError(Exception):
    """A commit does not exist, or does not build."""


def _run(*command: str | Path, cwd: Path) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise BuildError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def commit_of(repo: Path, ref: str) -> str:
    try:
        return _run(
            "git", "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}", cwd=repo
        )
    except BuildError:
        raise BuildError(f"{ref!r} is not a commit, a branch or a tag of {repo}") from None


def has_edits(repo: Path) -> bool:
    return bool(_run("git", "status", "--porcelain", "src", "plugins", cwd=repo))


def install(repo: Path, commit: str) -> Path:
    """The folder that holds a commit's packages. It is kept, and with it the compiled kernels."""
    site = repo / ".asv" / "gate" / commit
    if not site.exists():
        site.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=site.parent) as name:
            scratch = Path(name)
            _run("git", "archive", "--output", scratch / "source.zip", commit, cwd=repo)
            pip = sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation"
            _run(*pip, "--target", "site", "source.zip", cwd=scratch)
            shutil.move(scratch / "site", site)
    return site
