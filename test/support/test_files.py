import os
import time
from hashlib import sha256
from pathlib import Path
from threading import Event

import pytest

from abele.support.files.destinations import durable_file
from abele.support.files.stamps import changed_file, stamps_of

pytestmark = pytest.mark.usefixtures("in_tmp_path")

LARGE = 3 << 20


def stamped(size, with_checksum):
    Path("f").write_bytes(bytes(size))
    stamps = stamps_of(["f"])
    if with_checksum:
        stamps["f"].take_checksum(False, Event())
        assert sha256(bytes(size)).hexdigest() in stamps["f"].checksum
    # The kernel's clock for files ticks every few milliseconds.
    time.sleep(0.02)
    return stamps


def rewrite_the_middle():
    status = os.stat("f")
    with open("f", "r+b") as file:
        file.seek(status.st_size // 2)
        file.write(b"x")
    os.utime("f", ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize(("size", "with_checksum"), [(100, False), (LARGE, False), (LARGE, True)])
def test_a_mode_or_a_link_is_no_change_and_a_write_that_hides_is_one(size, with_checksum):
    stamps = stamped(size, with_checksum)
    for change in (lambda: os.chmod("f", 0o600), lambda: os.link("f", "backup")):
        change()
        assert changed_file(stamps, quickly=True) is changed_file(stamps) is None
    time.sleep(0.02)
    rewrite_the_middle()
    assert changed_file(stamps, quickly=True) == "f"


@pytest.mark.parametrize("size", [100, LARGE])
def test_the_bytes_decide_where_the_status_misleads(size):
    stamps = stamped(size, with_checksum=True)
    os.link("f", "backup")
    os.remove("backup")
    assert changed_file(stamps) is None
    time.sleep(0.02)
    rewrite_the_middle()
    os.chmod("f", 0o600)
    assert changed_file(stamps) == "f"


def test_a_replaced_file_keeps_its_link_and_mode_and_is_private_meanwhile():
    os.mkdir("far")
    os.symlink("far/real", "link")
    with durable_file(Path("link")) as file:
        file.write(b"old")
    os.chmod("far/real", 0o640)
    with durable_file(Path("link")) as file:
        file.write(b"new")
        assert os.fstat(file.fileno()).st_mode & 0o777 == 0o600
    assert os.path.islink("link")
    assert Path("far/real").read_bytes() == b"new"
    assert os.stat("far/real").st_mode & 0o777 == 0o640
    assert os.listdir("far") == ["real"]
