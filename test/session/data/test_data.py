import io
import json
import os
import tempfile
import tracemalloc
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from helpers.arrays import read_array

import abele
from abele.protocol.signature import Signature, TensorInfo
from abele.session.data import shuffling
from abele.session.data.examples import ArrayExamples
from abele.session.data.reading import ArrayReader
from abele.session.data.writing import ArrayWriter

GRID = np.arange(24).reshape(4, 3, 2)
ARRAYS = {
    "/layer.0/Add:0": GRID.astype(np.float32),
    "../up": GRID.astype(ml_dtypes.bfloat16),
    "..": GRID % 2 == 0,
    "50%2F\n'é\\": GRID.astype(np.uint8)[:, :, 0],
    "file": GRID.astype(np.float64).T,
    "scalar": np.array(7),
    "empty": np.zeros((0, 3), np.float16),
}


def write(path, *batches):
    with ArrayWriter(path, list(batches[0]), []) as writer:
        for batch in batches:
            writer.append(batch)
        writer.commit()


def read(path):
    with ArrayReader(path) as reader:
        return {name: read_array(reader.open(name)) for name in reader.names}


def assert_same(actual, expected):
    assert sorted(actual) == sorted(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, strict=True)


@pytest.mark.parametrize("name", ["out.npz", "out.safetensors", "out"])
def test_any_name_and_type_round_trips_inside_the_destination(tmp_path, name):
    write(tmp_path / name, ARRAYS)
    assert_same(read(tmp_path / name), ARRAYS)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_other_libraries_read_what_was_written_in_batches(tmp_path):
    whole = {"/a/b": GRID.astype(np.int8), "c": GRID / 2}
    batches = [{name: array[part] for name, array in whole.items()} for part in np.s_[:3, 3:]]
    for name in ("y.npz", "y.safetensors", "y"):
        write(tmp_path / name, *batches)
    assert_same(dict(np.load(tmp_path / "y.npz")), whole)
    assert_same(safetensors.numpy.load_file(tmp_path / "y.safetensors"), whole)
    np.testing.assert_array_equal(np.load(tmp_path / "y" / "%2Fa%2Fb.npy"), whole["/a/b"])


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("x.npy", np.save),
        ("x.npy", lambda path, x: np.save(path, np.asfortranarray(x))),
        ("x.npy", lambda path, x: np.save(path, x.astype(">i8"))),
        ("x.npz", np.savez),
        ("x.npz", np.savez_compressed),
        ("x.npz", lambda path, x: np.savez_compressed(path, np.asfortranarray(x, ">i8"))),
        ("x.safetensors", lambda path, x: safetensors.numpy.save_file({"arr_0": x}, path)),
    ],
)
def test_rows_are_read_however_they_were_saved(tmp_path, name, save):
    save(tmp_path / name, GRID)
    with ArrayReader(tmp_path / name) as reader:
        stored = reader.open("arr_0")
        for rows in (range(2, 4), range(1), range(1, 3)):
            np.testing.assert_array_equal(read_array(stored, rows), GRID[rows], strict=True)


def test_pickles_are_never_loaded_and_harm_no_other_array(tmp_path):
    np.savez(tmp_path / "x.npz", x=GRID, notes=np.array([{}], object))
    with ArrayReader(tmp_path / "x.npz") as reader:
        np.testing.assert_array_equal(read_array(reader.open("x")), GRID)
        with pytest.raises(abele.InputError, match=r"'notes'.*pickled"):
            reader.open("notes")


@pytest.mark.parametrize("name", ["x.npz", "x.npy", "x.safetensors"])
def test_a_file_cut_off_anywhere_is_refused(tmp_path, name):
    path = tmp_path / name
    write(path, {"x": GRID})
    data = path.read_bytes()
    for length in range(0, len(data), 7):
        path.write_bytes(data[:length])
        with pytest.raises(abele.InputError, match=f"cannot read .*{name}"):
            read(path)


def test_nothing_changes_until_the_commit(tmp_path):
    (tmp_path / "y.npz").write_text("earlier results")
    with ArrayWriter(tmp_path / "y.npz", ["y"], []) as writer:
        writer.append({"y": GRID})
        with pytest.raises(abele.InputError, match="cannot be joined"):
            writer.append({"y": GRID[:, :2]})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier results"]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("shape", [(5, 700), (1000, 300), (600, 3, 200)])
def test_rows_of_a_large_array_in_fortran_order(save, shape, tmp_path):
    array = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    save(tmp_path / "f.npz", x=np.asfortranarray(array.astype(">i4")))
    with ArrayReader(tmp_path / "f.npz", uncached=True) as reader:
        stored = reader.open("x")
        np.testing.assert_array_equal(read_array(stored, range(3, 5)), array[3:5], strict=True)
        np.testing.assert_array_equal(read_array(stored), array, strict=True)


SIGNATURE = Signature((TensorInfo("x", GRID.dtype, ("N", 3, 2)),), ())
METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]


def save_zip(path, method, x):
    with zipfile.ZipFile(path, "w", method) as archive, archive.open("x.npy", "w") as file:
        np.save(file, x)


def checksum(path):
    with ArrayReader(path, path.parent) as reader:
        return ArrayExamples(SIGNATURE, reader, 2).checksum()


def test_the_checksum_follows_every_element_and_no_format(tmp_path):
    np.save(tmp_path / "f.npy", np.asfortranarray(GRID, ">i8"))
    write(tmp_path / "x.safetensors", {"x": GRID})
    write(tmp_path / "folder", {"x": GRID})
    for method in METHODS:
        save_zip(tmp_path / f"{method}.npz", method, GRID)
    (same,) = {checksum(path) for path in list(tmp_path.iterdir())}
    for position in range(GRID.size):
        np.save(tmp_path / "f.npy", GRID + (position == GRID))
        assert checksum(tmp_path / "f.npy") != same


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("order", "CF")
def test_a_damaged_archive_is_refused_or_read_right(tmp_path, method, order):
    save_zip(path := tmp_path / "x.npz", method, np.asarray(GRID, order=order))
    data, right, refusals = path.read_bytes(), checksum(path), 0
    for position in range(0, len(data), 3):
        path.write_bytes(data[:position] + bytes([data[position] ^ 6]) + data[position + 1 :])
        try:
            assert checksum(path) == right
        except abele.InputError:
            refusals += 1
    assert refusals > len(data) // 6


@pytest.mark.parametrize("unpacks", [False, True])
@pytest.mark.parametrize("old", [b"(9999,", b"\x07" + bytes(7)], ids=["header", "elements"])
def test_the_crc_covers_a_large_stored_member_and_its_header(tmp_path, old, unpacks):
    np.savez(path := tmp_path / "x.npz", x=np.full((9999, 3, 2), 7))
    path.write_bytes(path.read_bytes().replace(old, old[:1] + b"8" + old[2:], 1))
    with (
        ArrayReader(path, tmp_path if unpacks else None) as reader,
        pytest.raises(abele.InputError, match="CRC-32 is wrong"),
    ):
        ArrayExamples(SIGNATURE, reader, 2).check_elements()


def test_a_member_is_unpacked_in_little_memory(tmp_path):
    save_zip(tmp_path / "x.npz", zipfile.ZIP_BZIP2, np.zeros((1 << 18, 3, 2), GRID.dtype))
    tracemalloc.start()
    checksum(tmp_path / "x.npz")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 6 << 20


def safetensors_bytes(header):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + bytes(8)


def entry(shape=(2,), offsets=(0, 8), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def npy_bytes(shape=(2,), descr="<f4"):
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue() + bytes(8)


BAD_HEADERS = [
    *(npy_bytes(shape) for shape in [(-1,), (-1, -2), (0, 1 << 70), (1,) * 65, (True,)]),
    *(npy_bytes(descr=descr) for descr in ["S0", "nonsense", (), ("<f4", (0,))]),
    b"\x93NUMPY\x02\x00\xff\xff\xff\xff{",
    b"\xff" * 8 + b"{}",
    safetensors_bytes(b'{"x":' + b"[" * 100_000),
    safetensors_bytes({"x": entry(), "y": entry()}),
    safetensors_bytes({"x": entry(), "__metadata__": {"a": 1}}),
    *(safetensors_bytes({"x": x}) for x in [None, {}, entry(dtype=[]), entry(dtype="a\nb")]),
    *(safetensors_bytes({"x": entry(x)}) for x in [(3,), (-1, -2), (2.0,), 2, "ab"]),
    *(safetensors_bytes({"x": entry(offsets=x)}) for x in [(-8, 0), (8, 0), (0.0, 8), (0,)]),
]


@pytest.mark.parametrize("data", BAD_HEADERS, ids=range(len(BAD_HEADERS)))
def test_a_bad_header_gives_one_line(tmp_path, data):
    (tmp_path / "x").write_bytes(data)
    with pytest.raises(abele.InputError, match=r"^cannot read .*x: .{10,80}$"):
        read(tmp_path / "x")


@pytest.mark.parametrize("name", ["x.npz", "x.safetensors"])
def test_a_budget_has_no_room_for_a_huge_list_of_arrays(tmp_path, name):
    write(tmp_path / name, {str(n) * 30_000: GRID for n in range(40)})
    assert len(read(tmp_path / name)) == 40
    with pytest.raises(abele.InputError, match="its list of arrays takes over"):
        ArrayReader(tmp_path / name, uncached=True)


@pytest.mark.parametrize(
    ("name", "names"), [("y.safetensors", ["__metadata__"]), ("y.npz", ["a", "a.npy"])]
)
def test_reserved_names_are_refused_before_the_work(tmp_path, name, names):
    with pytest.raises(abele.OptionError, match=f"cannot hold .*{names[-1]}"):
        ArrayWriter(tmp_path / name, names, [])


@pytest.mark.parametrize("name", ["x.npz", "x.npy", "x.safetensors"])
@pytest.mark.parametrize("change", ["rewrite", "backdate", "truncate", "replace", "link"])
def test_a_run_keeps_its_data_or_notices_the_change(tmp_path, name, change):
    write(path := tmp_path / name, {"x": GRID})
    write(other := tmp_path / f"other-{name}", {"x": GRID + 1})
    os.utime(path, (0, 0))
    with ArrayReader(path, tmp_path) as reader:
        examples = ArrayExamples(SIGNATURE, reader, 4, seed=0)
        examples.check_elements()
        expected, before = examples.batch(0), path.stat().st_ctime_ns
        # The file system's clock may not have ticked yet.
        while path.stat().st_ctime_ns == before:
            path.chmod(0o600)
        if change in ("replace", "link"):
            other.replace(path) if change == "replace" else os.link(path, tmp_path / "link")
            assert_same(examples.batch(0), expected)
            return
        path.write_bytes(other.read_bytes()[: 100 if change == "truncate" else None])
        if change == "backdate":
            os.utime(path, (0, 0))
        with pytest.raises(abele.InputError, match=f"{name}: it was changed while in use"):
            examples.batch(0)


def order_of(shuffle, epoch, size):
    batches = (range(size)[start : start + 70] for start in range(0, size, 70))
    return [row for batch in batches for row in shuffle.examples_at(epoch, batch)]


@pytest.mark.parametrize("most", [100, 1000])
def test_the_fisher_yates_order_is_numpys_in_a_table_and_in_a_file(monkeypatch, most):
    monkeypatch.setattr(shuffling, "MOST_IN_TABLE", most)
    monkeypatch.setattr(shuffling, "_BLOCK", 128)
    with tempfile.TemporaryFile() as file:
        (shuffle := shuffling.Shuffle(1000, 5, lambda: file)).use_fisher_yates()
        for epoch in (0, 1, 0):
            expected = np.random.RandomState([0, 5, epoch]).permutation(1000)
            assert order_of(shuffle, epoch, 1000) == expected.tolist()


@pytest.mark.parametrize("size", [4096, 4097, 20_000])
def test_a_keyed_order_is_a_new_permutation_for_each_seed_and_epoch(monkeypatch, size):
    monkeypatch.setattr(shuffling, "MOST_IN_TABLE", 100)
    keys = (0, 0), (0, 1), (1, 0)
    orders = [order_of(shuffling.Shuffle(size, seed, None), epoch, size) for seed, epoch in keys]
    assert all(sorted(order) == list(range(size)) for order in orders)
    correlations = np.corrcoef([range(size), np.roll(orders[0], 1), *orders])
    np.testing.assert_allclose(correlations, np.eye(5), atol=4 / size**0.5)


def test_a_trillion_examples_are_shuffled_without_a_table():
    rows = shuffling.Shuffle(10**12, 0, None).examples_at(0, range(1000))
    assert {row // 10**11 for row in rows} == set(range(10))
