"""A Python for each emulated CPU, set up under build/machines on a Debian host for x86-64.

Packages are unpacked and never installed, so the host stays as it is and no privilege is needed.
"""

import compileall
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "machines"


@dataclass(frozen=True)
class EmulatedMachine:
    qemu_flags: str
    arm_part: int | None = None
    """The number by which /proc/cpuinfo names an Arm core. LLVM reads that file."""

    arm_features: str = ""
    older_wheels: tuple[str, ...] = ()

    @property
    def is_arm(self):
        return self.arm_part is not None


MACHINES = {
    "neoverse-n1": EmulatedMachine("-cpu neoverse-n1", 0xD0C, "fp asimd atomics asimddp"),
    "neoverse-v1": EmulatedMachine(
        "-cpu max,sve256=on,pauth=off", 0xD40, "fp asimd atomics asimddp sve"
    ),
    "cortex-a53": EmulatedMachine("-cpu cortex-a53 -p 65536", 0xD03, "fp asimd"),
    "haswell": EmulatedMachine("-cpu Haswell-noTSX,-pcid,-x2apic,-tsc-deadline,-invpcid"),
    # From 2.4 on, NumPy's wheels need x86-64-v2.
    "x86-64": EmulatedMachine("-cpu qemu64", older_wheels=("numpy==2.3.5",)),
}


@cache
def emulated_python(name):
    """The path of a script that runs Python on that machine, and is its `sys.executable`."""
    if platform.machine() != "x86_64" or not shutil.which("apt-get"):
        sys.exit("the other machines are set up only on Debian for x86-64")
    machine, folder = MACHINES[name], BUILD / name
    qemu = _made(_unpack_debian, "amd64", "qemu-user-static") / "usr/bin"
    shutil.rmtree(folder, ignore_errors=True)
    if machine.is_arm:
        system = _made(_unpack_debian, "arm64", "python3", "libstdc++6")
        python = (system / "usr/bin/python3").resolve()
        version = python.name.removeprefix("python")
        pins = (ROOT / "constraints.txt").read_text()
        sites = [_made(_install_wheels, pins, *_arm_requirements(version))]
        prefix = _with_cpuinfo(system, folder / "root", machine)
        emulator = [qemu / "qemu-aarch64-static", "-L", prefix]
    else:
        python, version = Path(sys.executable).resolve(), sysconfig.get_python_version()
        sites = [_made(_install_wheels, "", wheel) for wheel in machine.older_wheels]
        sites.append(sysconfig.get_path("purelib"))
        emulator = [qemu / "qemu-x86_64-static"]
    command = shlex.join([*map(str, emulator), *machine.qemu_flags.split()])
    # The script lies in a virtual environment. By starting it again, children are emulated too.
    files = {
        "bin/python": f'#!/bin/sh\nexec {command} -0 "$0" {shlex.quote(str(python))} "$@"',
        "pyvenv.cfg": f"home = {python.parent}",
        f"lib/python{version}/site-packages/wheels.pth": "\n".join(map(str, sites)),
    }
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(f"{text}\n")
    (folder / "bin/python").chmod(0o755)
    return folder / "bin/python"


def _made(make, *arguments):
    """The folder that `make` fills from these arguments. It is kept between runs."""
    folder = BUILD / "downloads" / sha256(repr(arguments).encode()).hexdigest()[:12]
    if not folder.exists():
        shutil.rmtree(part := folder.with_suffix(".part"), ignore_errors=True)
        part.mkdir(parents=True)
        make(part, *arguments)
        part.rename(folder)
    return folder


def _unpack_debian(folder, architecture, *packages):
    """Unpacks packages and all that they need, from the host's sources, with a state of its own."""
    with tempfile.TemporaryDirectory() as state:
        settings = {
            "APT::Architecture": architecture,
            "APT::Architectures": architecture,
            "APT::Install-Recommends": "false",
            "Acquire::Languages": "none",
            "Debug::NoLocking": "true",
            "Dir::Cache": state,
            "Dir::State": state,
            "Dir::State::status": "/dev/null",
        }
        apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
        Path(state).chmod(0o755)
        for part in ("archives", "lists"):
            Path(state, part, "partial").mkdir(parents=True)
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "install", "--download-only", *packages], check=True)
        for archive in Path(state).glob("archives/*.deb"):
            subprocess.run(["dpkg-deb", "--extract", archive, folder], check=True)
    if not (folder / "lib").exists():
        (folder / "lib").symlink_to("usr/lib")
    # Bytecode is the same on every CPU, and slow to make under the emulator.
    for library in folder.glob(f"usr/lib/python{sysconfig.get_python_version()}"):
        compileall.compile_dir(library, quiet=2)


def _install_wheels(folder, pins, *arguments):
    (constraints := folder / "constraints.txt").write_text(pins)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary=:all:"]
    subprocess.run([*pip, "--constraint", constraints, "--target", folder, *arguments], check=True)


def _arm_requirements(version):
    """The arguments for pip that give what abele and its kernel tests import."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = [*project["dependencies"], *project["optional-dependencies"]["text"]]
    platforms = [f"--platform=manylinux{tag}_aarch64" for tag in ("2014", "_2_27", "_2_28")]
    tests = ["hypothesis", "onnxruntime", "pytest"]
    return [f"--python-version={version}", *platforms, *wanted, *tests]


def _with_cpuinfo(system, folder, machine):
    """A folder of links to a system's libraries, with the machine's own /proc/cpuinfo."""
    (folder / "proc").mkdir(parents=True)
    for name in ("lib", "usr"):
        (folder / name).symlink_to(system / name)
    (folder / "proc/cpuinfo").write_text(
        f"processor\t: 0\nFeatures\t: {machine.arm_features}\n"
        f"CPU implementer\t: 0x41\nCPU part\t: {machine.arm_part:#x}\n"
    )
    return folder
