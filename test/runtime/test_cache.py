import os

from abele.runtime import cache as caches
from abele.runtime.cache import Cache, digest


def test_keys_tell_parts_apart():
    assert len({digest("ab", "c"), digest("a", "bc"), digest("abc")}) == 3


def test_a_key_follows_the_source_in_any_folder_even_a_linked_one(tmp_path, monkeypatch):
    (package := tmp_path / "abele").mkdir()
    (folder := tmp_path / "elsewhere" / "inner").mkdir(parents=True)
    (folder.parent / "__init__.py").touch()
    (package / "brand_new").symlink_to(folder.parent)
    monkeypatch.setattr(caches, "_PACKAGE", package)
    monkeypatch.setattr(caches, "_environment", caches._environment.__wrapped__)
    keys = []
    for text in ("x = 1", "x = 2", "x = 1"):
        (folder / "module.py").write_text(text)
        keys.append(digest("part"))
    assert keys[0] == keys[2] != keys[1]


def test_a_torn_or_misplaced_entry_is_a_miss(tmp_path):
    cache = Cache(tmp_path)
    cache.put("key", b"code")
    assert cache.get("key") == b"code"
    stored = (cache.directory / "key").read_bytes()
    (cache.directory / "other").write_bytes(stored)
    (cache.directory / "key").write_bytes(stored[:-1])
    assert (cache.get("key"), cache.get("other"), cache.get("absent")) == (None, None, None)


def test_an_unwritable_cache_is_only_empty(tmp_path):
    (tmp_path / "file").touch()
    cache = Cache(tmp_path / "file")
    cache.put("key", b"code")
    assert cache.get("key") is None


def test_the_least_recently_used_entry_goes_first(tmp_path):
    cache = Cache(tmp_path, max_bytes=2500)
    for age, key in enumerate(["used", "unused"], 1):
        cache.put(key, bytes(1000))
        os.utime(cache.directory / key, (age, age))
    cache.get("used")
    cache.put("new", bytes(1000))
    assert sorted(os.listdir(cache.directory)) == ["new", "used"]
