"""Build a commit, and install it in an environment of its own.

That environment also sees the packages of the running one, behind its own. So the two commits share
their libraries, and none has to be downloaded.
"""

import ast
import os
import shutil
import sys
import sysconfig
import tomllib
from pathlib import Path
from typing import NamedTuple

from asv.util import UserError, interpolate_command

from .project import GateError, Project, inherited, run

# asv's own defaults build and reinstall every dependency too.
_BUILD = "python -m pip wheel --no-deps -w {build_cache_dir} {build_dir}"
_INSTALL = "in-dir={env_dir} python -m pip install {wheel_file}"
# pip skips a wheel if it sees that version installed, as it may in the running environment.
_FORCE = f"{_INSTALL} --no-deps --ignore-installed"


class Build(NamedTuple):
    """How to run a program on an installed commit."""

    python: str
    environ: dict[str, str]


def install(project: Project, commit: str, folder: Path) -> Build:
    try:
        return _Installation(project, commit, folder).complete()
    except (GateError, UserError, ValueError, IndexError) as error:
        raise GateError(f"{commit[:8]} does not build: {error}") from None


class _Installation:
    def __init__(self, project: Project, commit: str, folder: Path) -> None:
        self.project, self.commit, self.folder, self.conf = project, commit, folder, project.conf
        self.checkout, self.wheels = folder / "project", folder / "wheels"
        self.source = self.checkout / (self.conf.repo_subdir or "")
        self.paths = sysconfig.get_paths("venv", {"base": str(folder), "platbase": str(folder)})
        self.names = {
            "project": self.conf.project,
            "commit": commit,
            "conf_dir": str(project.folder),
            "env_name": "gate",
            "env_type": "virtualenv",
            "env_dir": str(folder),
            "build_dir": str(self.source),
            "build_cache_dir": str(self.wheels),
        }
        self.environ = inherited() | project.variables
        self.environ |= {f"ASV_{name.upper()}": value for name, value in self.names.items()}
        self.environ |= {"ASV": "true", "VIRTUAL_ENV": str(folder), "PIP_USER": "false"}
        self.environ["PATH"] = os.pathsep.join([self.paths["scripts"], *os.get_exec_path()])
        if "ASV_PYTHONPATH" in self.environ:
            self.environ["PYTHONPATH"] = self.environ["ASV_PYTHONPATH"]

    def complete(self) -> Build:
        self._create()
        self.project.check_out(self.commit, self.checkout)
        if not self.source.is_dir():
            raise GateError(f"it has no folder {self.conf.repo_subdir}, which is the repo_subdir")
        python, build, install = (
            self._find("python"), self.conf.build_command, self.conf.install_command
        )  # fmt: skip
        if needed := self.project.requirements + (self._build_tools() if build else []):
            run(python, "-m", "pip", "install", *needed, cwd=self.folder, env=self.environ)
        self._run(_BUILD if build is None else build)
        if len(wheels := list(self.wheels.glob("*.whl"))) == 1:
            self.names["wheel_file"] = str(wheels[0])
            self._run(_FORCE)
        self._run(_INSTALL if install is None else install)
        return Build(python, self.environ)

    def _create(self) -> None:
        create = sys.executable, "-m", "virtualenv", "--no-periodic-update", self.folder
        run(*create, cwd=self.folder.parent, env=dict(os.environ))
        self.wheels.mkdir()
        standard = run(
            sys.executable, "-ISc", "import sys; print(ascii(sys.path))", cwd=self.folder
        )
        # The current folder may be the working tree, which is not what is measured.
        private = {*ast.literal_eval(standard), os.getcwd()}
        shared = [path for path in map(os.path.abspath, sys.path) if path not in private]
        lines = (f"import site; site.addsitedir({path!a})\n" for path in shared)
        Path(self.paths["purelib"], "shared.pth").write_text("".join(lines))

    def _build_tools(self) -> list[str]:
        """asv installs these, so a build command may count on them."""
        file = self.source / "pyproject.toml"
        settings = tomllib.loads(file.read_text("utf-8")) if file.exists() else {}
        return settings.get("build-system", {}).get("requires", [])

    def _find(self, program: str) -> str:
        return shutil.which(program, path=self.environ["PATH"]) or program

    def _run(self, commands: str | list[str]) -> None:
        for command in [commands] if commands and isinstance(commands, str) else commands:
            (program, *words), variables, statuses, cwd = interpolate_command(command, self.names)
            run(
                self._find(program),
                *words,
                cwd=self.project.folder / (cwd or self.source),
                env=self.environ | variables,
                statuses=statuses,
                timeout=self.conf.install_timeout,
            )
