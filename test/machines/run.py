"""Runs the demo, a 4-bit decoder and the kernel tests on other CPUs, under qemu-user."""

import argparse
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

from environments import BUILD, MACHINES, ROOT, emulated_python

HERE = Path(__file__).parent
JOBS = ("demo", "decoder", "kernels")

KERNEL_TESTS = (
    # Another test makes sure that these cases reach every generator.
    "test_open_sizes.py::test_kernels",
    "test_dots.py",
    "test_blocks.py",
    "test_few_rows.py",
    "test_narrow_gemm.py",
    "test_attention.py::test_half_precision",
    "test_gemm.py::test_element_types",
    "test_gemm.py::test_threads_change_no_bit",
    "test_nests.py::test_f16_is_converted_exactly_without_instructions_for_it",
    "test_nests.py::test_floats_saturate_on_their_way_to_wide_integers",
    "test_nests.py::test_integer_division_never_traps",
    "test_nests.py::test_narrow_floats_round_to_nearest_even",
    "test_nests.py::test_negative_floats_wrap_on_their_way_to_unsigned_integers",
    "test_nests.py::test_polynomials_are_accurate_everywhere",
    "test_training_kernels.py",
)
"""The tests in test/lowering that run by default: those whose code differs most between CPUs."""

_DESCRIBE_CPU = """
from llvmlite import binding
print(binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())
"""


def passes(name, job, flags):
    """Runs one job on one machine, and says whether it succeeded."""
    python = emulated_python(name)
    variables = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, [HERE / "site", ROOT / ".editable"])),
        "ABELE_CACHE_DIR": str(ROOT / "build" / "cache"),
        "PYTHONDONTWRITEBYTECODE": "",
        "HOST_PYTHON": "" if flags.emulate_compiler else sys.executable,
    }
    if job == "demo":
        arguments = [ROOT / "examples/digits/demo.py"]
    elif job == "decoder":
        if not (BUILD / job / "tokens.json").exists():
            subprocess.run([sys.executable, HERE / "decoder.py", "write", BUILD / job], check=True)
        arguments = [HERE / "decoder.py", "check", BUILD / job]
    else:
        usual = [f"test/lowering/{test}" for test in KERNEL_TESTS]
        arguments = ["-m", "pytest", "--quiet", *(shlex.split(flags.tests) or usual)]
        if not MACHINES[name].is_arm:
            cpu = subprocess.check_output([python, "-c", _DESCRIBE_CPU], text=True)
            python, variables = sys.executable, variables | {"MASKED_CPU": cpu, "HOST_PYTHON": ""}
    return subprocess.run([python, *arguments], cwd=ROOT, env=variables).returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("machines", nargs="+", choices=MACHINES)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--tests", default="", help="arguments for pytest, such as test/lowering")
    parser.add_argument(
        "--emulate-compiler",
        action="store_true",
        help="run Numba and LLVM under the emulator too, where the host otherwise cross-compiles",
    )
    flags, outcomes = parser.parse_args(), {}
    for name in flags.machines:
        for job in flags.jobs:
            print(f"== {name}: {job}", flush=True)
            start = time.monotonic()
            outcomes[name, job] = passes(name, job, flags), time.monotonic() - start
    for (name, job), (has_passed, seconds) in outcomes.items():
        print(f"{name:12} {job:8} {'passed' if has_passed else 'FAILED'} in {seconds:.0f} s")
    return not all(has_passed for has_passed, _ in outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
