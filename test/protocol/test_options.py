import dataclasses

import numpy as np
import pytest

import abele
from abele.protocol.options import read_options
from abele.protocol.request import CompileRequest, TrainingSpec


@pytest.mark.parametrize("threads", [0, -1, 1.5, True, "2", 10**6])
def test_threads_must_be_a_count(threads):
    with pytest.raises(abele.OptionError, match="threads must be a whole number"):
        abele.Options(threads=threads)


def test_a_switch_must_be_a_bool():
    with pytest.raises(abele.OptionError, match="fuse must be true or false, got 'no'"):
        abele.Options(fuse="no")
    for name in ("recompute", "update_batch_norm"):
        with pytest.raises(abele.Error, match=f"{name} must be true or false"):
            abele.Options(**{name: 1})


@pytest.mark.parametrize("memory", [0, True, "much", float("nan"), 2**63, 10**400])
def test_memory_must_be_a_size(memory):
    with pytest.raises(abele.OptionError, match="memory must be a size"):
        abele.Options(memory=memory)


def test_every_option_is_checked():
    for field in dataclasses.fields(abele.Options):
        with pytest.raises(abele.OptionError, match=field.name):
            abele.Options(**{field.name: object()})


def test_options_are_frozen_values():
    options = abele.Options(threads=np.int64(2))
    assert repr(options) == repr(abele.Options(threads=2))
    with pytest.raises(dataclasses.FrozenInstanceError):
        options.threads = 3


def test_only_threads_and_the_rate_leave_the_executable_alone():
    def key(optimizer=None, shapes=None, fetch=(), **options):
        training = optimizer and TrainingSpec("loss", optimizer)
        return CompileRequest(shapes or {}, abele.Options(**options), training, fetch).key

    assert key(threads=3) == key()
    assert key(abele.SGD(0.1, warmup_steps=3)) == key(abele.SGD(0.2))
    others = [key(fuse=False), key(memory="1g"), key(shapes={"x": (2,)}), key(fetch=("h",))]
    others += map(key, [abele.SGD(), abele.SGD(momentum=0.5), abele.Adam(), abele.AdamW()])
    assert len({key(), *others}) == 1 + len(others)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_toml_is_read_however_it_was_saved(tmp_path, encoding, newline):
    path = tmp_path / "options.toml"
    path.write_bytes(f"threads = 3{newline}fuse = false{newline}".encode(encoding))
    assert read_options(path) == abele.Options(threads=3, fuse=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("thread = 2", "no option 'thread'; did you mean 'threads'"),
        ("colour = 2", "the choices are: .*'threads'"),
        ("threads = 'two'", "options.toml: threads must be"),
        ("\nfuse = False", "not valid TOML.*line 2"),
    ],
)
def test_bad_toml_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "options.toml").write_text(text)
    with pytest.raises(abele.OptionError, match=message):
        read_options(tmp_path / "options.toml")
