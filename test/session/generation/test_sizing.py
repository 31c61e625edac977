"""The context and the cache that a budget has room for."""

import pytest
from helpers.decoder_folders import write_decoder
from helpers.decoders import Tiny

from abele import Options
from abele.session.budget import Budget
from abele.session.generation.sizing import Sizing
from abele.session.model import Model
from abele.support.sizes import MIB

PLACE = 128 << 10
"""The bytes of a token's keys and values."""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    tiny = Tiny(layers=1, heads=1, kv_heads=1, context=4096)
    return write_decoder(tmp_path_factory.mktemp("decoder"), tiny)


@pytest.fixture
def sized(folder, monkeypatch):
    """Sizes the decoder as if it had so many MiB of weights, a large cache, and MiB of disk."""

    def sizing(weights, memory=None, context=2048, tell=None, disk=1 << 20):
        model = Model(folder)
        model.budget = Budget(Options(memory=memory and memory * MIB, threads=1), tell)
        monkeypatch.setattr(Model, "weight_bytes", weights * MIB)
        monkeypatch.setattr("abele.protocol.decoding.Decoder.bytes_per_place", PLACE)
        monkeypatch.setattr("abele.session.generation.sizing.is_in_memory", lambda _: not disk)
        monkeypatch.setattr("abele.session.generation.sizing.free_bytes", lambda _: disk * MIB)
        return Sizing(model, context)

    return sizing


def test_a_batchs_cache_follows_its_needs_and_not_the_context(sized):
    sizing = sized(1, memory=8192)
    assert sizing.shape_for([40] * 1000).capacity == 2048
    assert sizing.shape_for([200] * 16).capacity == 4096
    assert sizing.shape_for([200] * 16, batch_size=4).capacity == 2048
    assert sizing.shape_for([20] * 100, batch_size=64).rows == 64


def test_weights_that_can_stay_in_memory_come_before_the_cache(sized):
    sizing = sized(250, memory=512)
    assert 512 <= sizing.shape_for().capacity < sizing.context == 2048
    assert sizing.shape_for([100, 2000]).capacity >= 2048
    assert len(sizing.lone_shapes()) == 2
    cache = sizing.shape_for([500] * 32).capacity * PLACE
    assert cache + 250 * MIB < sizing.model.budget.capacity


def test_beside_weights_that_stream_the_cache_takes_the_disk(sized):
    sizing = sized(4000, memory=512)
    assert (sizing.context, sizing.longest_context) == (2048, 4096)
    assert sizing.shape_for([500] * 32).capacity == 16384
    assert sized(4000, memory=512, disk=1500).shape_for([500] * 32).capacity == 4096


def test_without_a_disk_to_spill_to_a_batch_may_take_all_the_room(sized):
    sizing = sized(4000, memory=512, disk=0)
    room = sizing.model.budget.capacity
    assert sizing.shape_for().capacity * PLACE < room / 2
    assert 0.8 * room < sizing.shape_for([500] * 32).capacity * PLACE < room
    assert sized(4000, memory=512, context=2000).shape_for().capacity == 2000
    small = sized(4000, memory=300, disk=0)
    assert small.context == small.longest_context < 2048


def test_the_context_ends_with_the_models_positions(sized):
    notes = []
    assert sized(1, context=5000, tell=notes.append).context == 4096
    assert "only 4,096 positions" in notes[0]
