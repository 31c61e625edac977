"""Finds the control groups whose limits bind this process."""

from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIPS = Path("/proc/self/cgroup")
_MOUNTS = Path("/sys/fs/cgroup")


def control_groups(controller: str) -> Iterator[tuple[int, Path]]:
    """The version of cgroups and the folder of each of the process's groups and their ancestors.

    Not every folder exists: a container may see its own group at the root, under whatever name the
    host has for it.
    """
    try:
        memberships = _MEMBERSHIPS.read_text(errors="replace").splitlines()
    except OSError:
        return
    for line in memberships:
        controllers, _, group = line.partition(":")[2].partition(":/")
        if not controllers:
            version, mounts = 2, {""}
        elif controller in controllers.split(","):
            # Controllers that share a hierarchy are mounted under all their names, or under each.
            version, mounts = 1, {controller, controllers}
        else:
            continue
        for path in (Path(group), *Path(group).parents):
            yield from ((version, _MOUNTS / mount / path) for mount in mounts)
