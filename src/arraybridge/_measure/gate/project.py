"""A repository, as its ``asv.conf.json`` describes it."""

import os
import shlex
import subprocess
from collections.abc import Container, Mapping
from pathlib import Path

from asv.config import Config
from asv.environment import iter_matrix
from asv.util import UserError

_NAMES = ("asv.conf.json", "asv.conf.jsonc")
# A git hook sets the first three, which would turn a checkout on the user's own working tree.
_WITHHELD = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "PYTHONPATH")


class GateError(Exception):
    """Nothing can be compared: the settings or a ref are wrong, or a commit does not build."""


def inherited() -> dict[str, str]:
    """The variables that commands and benchmarks get from this process."""
    return {name: value for name, value in os.environ.items() if name not in _WITHHELD}


def run(
    *command: str | Path,
    cwd: Path,
    env: Mapping[str, str] | None = None,
    statuses: Container[int] | None = (0,),
    timeout: float | None = None,
) -> str:
    """A command's output. No shell reads its words."""
    shown = shlex.join(map(str, command))
    try:
        done = subprocess.run(
            command, cwd=cwd, env=env or inherited(), timeout=timeout, capture_output=True,
            stdin=subprocess.DEVNULL, errors="replace",
        )  # fmt: skip
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GateError(f"{shown} failed: {error}") from None
    if statuses is not None and done.returncode not in statuses:
        raise GateError(f"{shown} failed:\n{done.stdout}{done.stderr}".rstrip())
    return done.stdout.strip()


def nearest_config() -> Path:
    for folder in Path.cwd(), *Path.cwd().parents:
        for name in _NAMES:
            if (folder / name).is_file():
                return folder / name
    raise GateError(f"there is no {_NAMES[0]} in {Path.cwd()} or above it; name one with --config")


class Project:
    """The settings, with asv's defaults. A repository given by URL is cloned into ``scratch``."""

    def __init__(self, config: Path, scratch: Path) -> None:
        self.folder = config.absolute().parent
        try:
            self.conf = conf = Config.load(str(config))
            kind = conf.environment_type or "virtualenv"
            first: dict[tuple[str, str], str] = next(iter_matrix(kind, conf.pythons, conf), {})
            self.suite = (self.folder / conf.benchmark_dir).resolve()
            self.repo = (self.folder / conf.repo).resolve()
        except (UserError, ValueError, TypeError, AttributeError) as error:
            raise GateError(f"cannot use {config}: {error}") from None
        if not self.suite.is_dir():
            raise GateError(f"the benchmark_dir of {config}, {self.suite}, is not a folder")
        self.variables = {k: v for (part, k), v in first.items() if part.startswith("env")}
        self.requirements = [
            name.removeprefix("pip+") + "==" * version[:1].isdigit() + version
            for (part, name), version in first.items()
            # In an environment of conda's kind, the other names are not pip's.
            if part == "req" and (kind in ("virtualenv", "uv") or name.startswith("pip+"))
        ]
        if not self.repo.is_dir():
            self.repo = scratch / "mirror"
            run("git", "clone", "--mirror", "--", conf.repo, self.repo, cwd=self.folder)
        try:
            run("git", "rev-parse", "--git-dir", cwd=self.repo)
        except GateError as error:
            raise GateError(f"the gate needs a git repository at {self.repo}: {error}") from None

    def commit_of(self, ref: str) -> str:
        verify = "git", "rev-parse", "--verify", "--end-of-options"
        try:
            # In two steps, since a ref such as ":/fix" would take the suffix for more of its text.
            found = run(*verify, ref, cwd=self.repo)
            commit = run(*verify, f"{found}^{{commit}}", cwd=self.repo)
        except GateError:
            commit = ""
        if not commit.isalnum():
            raise GateError(f"{ref!r} is not a commit, a branch or a tag of {self.repo}")
        return commit

    def has_edits(self) -> bool:
        status = "git", "status", "--porcelain", "--untracked-files=no", "--"
        return bool(run(*status, self.conf.repo_subdir or ".", cwd=self.repo, statuses=None))

    def check_out(self, commit: str, folder: Path) -> None:
        run("git", "clone", "--shared", "--no-checkout", "--", self.repo, folder, cwd=self.folder)
        # The clone of a shallow repository shares nothing, and holds only its branches.
        run("git", "fetch", "--update-shallow", "--", self.repo, commit, cwd=folder)
        run("git", "checkout", "--detach", commit, cwd=folder)
        run("git", "submodule", "update", "--init", "--recursive", cwd=folder)
