"""The cores that a process can use under the CPU quotas of its control groups."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from abele.support.system import cgroups
from abele.support.system.cpu import shorten_time_slice, usable_cores


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100"}, 64),
        ("0::/a/b", {"a/b/cpu.max": "250 100"}, 3),
        ("0::/a/b", {"a/b/cpu.max": "800 100", "a/cpu.max": "200 100"}, 2),
        ("0::/a/b", {"a/c/cpu.max": "100 100", "cpu.max": "9900 100"}, 64),
        ("0::/named/by/the/host", {"cpu.max": "50 100"}, 1),
        ("3:cpu,cpuacct:/a/b", version_1("cpu,cpuacct/a", 400), 4),
        ("3:cpuacct,cpu:/a\n0::/", version_1("cpu/a", -1) | version_1("cpu", 500), 5),
        ("4:cpuset:/a\n3:cpu:/b", version_1("cpu/a", 100), 64),
    ],
)
def test_the_tightest_quota_counts(membership, files, expected, tmp_path, monkeypatch):
    for name, content in {**files, "cgroup": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(cgroups, "_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(cgroups, "_MOUNTS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    assert usable_cores() == expected


def test_a_thread_shortens_its_own_slice_and_stays_as_nice():
    def time_slice():
        report = Path("/proc/thread-self/sched")
        lines = report.read_text().splitlines() if report.exists() else []
        return next((int(line.split()[-1]) for line in lines if line.startswith("se.slice")), None)

    def shortened():
        nice = os.nice(1)
        shorten_time_slice()
        return time_slice(), os.nice(0) - nice

    if (before := time_slice()) is None or [*map(int, os.uname().release.split(".")[:2])] < [6, 12]:
        pytest.skip("this system has no time slice for each thread")
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(shortened).result() == (100_000, 0)
    assert time_slice() == before
