import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from helpers.arrays import read_array

import abele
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
