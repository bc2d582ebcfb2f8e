"""Bundle DGL's official wheel with dglsess. All other metadata is in setup.cfg.

DGL's last wheels are for CPython 3.12, so pip cannot install one on a later Python. Its native library does not
depend on Python, however, and DGL calls it through ctypes when its Cython extension is absent.
"""

import hashlib
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from setuptools import Command, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build import build
from setuptools.dist import Distribution
from setuptools.errors import ExecError

BUNDLE_DIRECTORY = Path("dglsess", "graph", "bundled-dgl")  # not a package name, so only `backend.py` can import it
LICENSE_DIRECTORY = Path("third_party", "dgl")


class DglWheel(NamedTuple):
    version: str
    source_tag: str  # the platform tag of DGL's wheel
    output_tag: str  # the platform tag of ours. DGL's Linux tags understate the glibc 2.27 that its library needs.
    sha256: str


DGL_WHEELS = {
    ("glibc", "x86_64"): DglWheel(
        "2.1.0",
        "manylinux1_x86_64",
        "manylinux_2_27_x86_64",
        "af9b5974d667d11b9b2dc153981241c248a314c1a54880d4a2af12a00470b78d",
    ),
    ("glibc", "aarch64"): DglWheel(
        "2.1.0",
        "manylinux2014_aarch64",
        "manylinux_2_27_aarch64",
        "0f8605418e71191f7a4b43a5a6597e655512c7a48171ac042993d77c676f3092",
    ),
    ("darwin", "arm64"): DglWheel(
        "2.2.0",
        "macosx_12_0_arm64",
        "macosx_12_0_arm64",
        "b05d98c1dc8c8cd30de5aaffbca4905dd6426ba3bb17c967cc99317d0c2d5685",
    ),
    ("win32", "AMD64"): DglWheel(
        "2.2.1", "win_amd64", "win_amd64", "2d3d0a6143688a4e89a9eff348411e778d880feec23d6bd6ac727bc257f95435"
    ),
}


def find_dgl_wheel() -> DglWheel | None:
    """Return DGL's wheel for this platform, or None if DGL publishes none."""
    system = platform.libc_ver()[0] if sys.platform == "linux" else sys.platform
    return DGL_WHEELS.get((system, platform.machine()))


def download_wheel(wheel: DglWheel, directory: Path) -> Path:
    """Download `wheel` into `directory` from the index that pip is configured to use."""
    target = ["--python-version=3.12", "--implementation=cp", f"--platform={wheel.source_tag}"]
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:", *target]
    if subprocess.run([*command, "--dest", directory, f"dgl=={wheel.version}"]).returncode:
        raise ExecError(
            f"pip could not download dgl=={wheel.version} for {wheel.source_tag}. "
            "Without network access, set PIP_FIND_LINKS to a directory that holds its CPython 3.12 wheel."
        )
    return next(directory.glob("*.whl"))


def unpack_wheel(path: Path, sha256: str, output_directory: Path) -> None:
    """Verify the wheel at `path`, and replace `output_directory` with its Python source and native library."""
    if (actual := hashlib.sha256(path.read_bytes()).hexdigest()) != sha256:
        raise ExecError(f"{path.name} has the SHA-256 checksum {actual}, expected {sha256}. It was not installed.")
    shutil.rmtree(output_directory, ignore_errors=True)
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.startswith("dgl/")]
        # Binaries in subdirectories are the extensions for CPython 3.12 and torch 2.0 to 2.3.
        kept = [name for name in names if name.endswith(".py") or len(PurePosixPath(name).parts) == 2]
        archive.extractall(output_directory, kept)


class BundleDgl(Command):
    """A build step that unpacks DGL into the build or, for an editable install, into the source tree."""

    editable_mode = False

    def initialize_options(self) -> None:
        self.build_lib = None

    def finalize_options(self) -> None:
        self.set_undefined_options("build_py", ("build_lib", "build_lib"))

    def run(self) -> None:
        wheel = find_dgl_wheel()
        if wheel is None:  # `backend.py` repeats this when a graph model is used, since pip hides build output
            self.warn(f"DGL publishes no wheel for {platform.platform()}. Build DGL 2.1 or later from its source.")
            return
        output_directory = Path("." if self.editable_mode else self.build_lib) / BUNDLE_DIRECTORY
        with tempfile.TemporaryDirectory() as temp_directory:
            unpack_wheel(download_wheel(wheel, Path(temp_directory)), wheel.sha256, output_directory)
        shutil.copytree(LICENSE_DIRECTORY, output_directory, dirs_exist_ok=True)


class Build(build):
    sub_commands = [*build.sub_commands, ("bundle_dgl", None)]


class PlatformDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        """Report native code, so that the package installs into platlib."""
        return True


class PlatformWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        """Tag the wheel for one platform and any Python ABI."""
        wheel = find_dgl_wheel()
        return "py3", "none", wheel.output_tag if wheel else super().get_tag()[2]


if __name__ == "__main__":
    setup(
        distclass=PlatformDistribution,
        cmdclass={"build": Build, "bundle_dgl": BundleDgl, "bdist_wheel": PlatformWheel},
    )
