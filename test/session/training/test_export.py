import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers.small_models import CLASSIFIER_WEIGHT as W
from helpers.small_models import classifier, classifier_loss, examples, parse, save
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

import abele
from abele.frontend.onnx.exporting import layout as export

pytestmark = pytest.mark.usefixtures("in_tmp_path")

BATCH = examples(4)


def trained(model, path="tuned.onnx", **more):
    with abele.TrainingSession(model, "cross-entropy", abele.SGD(0.1), **more) as trainer:
        trainer.step(BATCH)
        trainer.export(path)
        return trainer.weight("w")


def annotated():
    """With typed fields, metadata, a large tensor that nothing reads, and a function."""
    model = classifier()
    w, b = model.graph.initializer
    w.CopyFrom(helper.make_tensor("w", w.data_type, W.shape, W.flatten()))
    b.CopyFrom(helper.make_tensor("b", b.data_type, [3], [0, 0, 0]))
    w.doc_string = model.doc_string = "notes"
    helper.set_metadata_props(w, {"origin": "linear"})
    helper.set_model_props(model, {"licence": "none"})
    model.graph.initializer.append(numpy_helper.from_array(np.arange(2000.0), "spare"))
    ints = helper.make_tensor("ints", onnx.TensorProto.INT64, [2], [-1, 300])
    words = helper.make_tensor("words", onnx.TensorProto.STRING, [1], [b"a"])
    nodes = [helper.make_node("Constant", [], [t.name], value=t) for t in (ints, words)]
    model.functions.append(helper.make_function("my", "F", [], ["ints"], nodes, model.opset_import))
    return model


def save_external(model, path):
    onnx.save(model, path, save_as_external_data=True, location=f"{path}.data", size_threshold=0)
    return path


@pytest.mark.parametrize("store", [lambda model, _: model, save, save_external])
def test_nothing_changes_but_the_trained_weights(store):
    w = trained(store(annotated(), "m.onnx"), freeze=["b"])
    assert not np.array_equal(w, W)
    assert Path("tuned.onnx.data").exists() == (store is save_external)

    expected, exported = annotated(), onnx.load("tuned.onnx")
    expected.graph.initializer[0].ClearField("float_data")
    expected.graph.initializer[0].raw_data = w.tobytes()
    exported.graph.initializer[2].ClearField("data_location")
    assert exported == expected
    (y,) = onnxruntime.InferenceSession("tuned.onnx").run(None, {"x": BATCH["x"]})
    np.testing.assert_allclose(y, BATCH["x"] @ w, 1e-5, 1e-6)


def test_a_model_too_large_for_one_file_gets_external_data(monkeypatch):
    monkeypatch.setattr(export, "MAX_INLINE_BYTES", 10_000)
    trained(annotated())
    assert os.path.getsize("tuned.onnx") < 10_000
    spare = onnx.load("tuned.onnx").graph.initializer[2]
    np.testing.assert_array_equal(numpy_helper.to_array(spare), np.arange(2000.0))


def test_an_old_model_never_meets_new_data(monkeypatch):
    trained(save_external(classifier(), "m.onnx"))
    replace, seen = os.replace, []

    def watch(source, target):
        if "tuned" in str(target):
            seen.append((Path(target).name, os.path.exists("tuned.onnx")))
        replace(source, target)

    monkeypatch.setattr(os, "replace", watch)
    w = trained("m.onnx", freeze=["b"])
    assert seen == [("tuned.onnx.data", False), ("tuned.onnx", False)]
    with abele.TrainingSession("tuned.onnx", "cross-entropy") as again:
        assert again.evaluate(BATCH) == pytest.approx(classifier_loss(BATCH, w), rel=1e-5)


def test_the_source_is_never_overwritten():
    save_external(classifier(), "m.onnx")
    os.symlink("m.onnx", "soft.onnx")
    os.link("m.onnx.data", "hard.onnx.data")
    with abele.TrainingSession("m.onnx", "cross-entropy") as trainer:
        for path in ("m.onnx", "m.onnx.data", "soft.onnx", "hard.onnx"):
            with pytest.raises(abele.Error, match="would overwrite"):
                trainer.export(path)
        with pytest.raises(abele.Error, match="would overwrite"):
            trainer.save_checkpoint("soft.onnx")


def test_half_floats_and_running_statistics_are_exported_as_trained():
    graph = """g (float16[4, 4] x) => (float16[4, 3] y) {
        n = BatchNormalization<momentum = 0.5>(x, scale, shift, mean, variance)
        y = MatMul(n, w)
    }"""
    vectors = {name: np.ones(4, np.float16) for name in ("scale", "shift", "mean", "variance")}
    model = parse(graph, **vectors)
    model.graph.initializer.append(helper.make_tensor("w", onnx.TensorProto.FLOAT16, W.shape, W))
    batch, options = {**BATCH, "x": BATCH["x"].astype("f2")}, abele.Options(update_batch_norm=True)
    path = save(model, "m.onnx")
    with abele.TrainingSession(path, "cross-entropy", abele.SGD(0.1), options) as trainer:
        trainer.step(batch)
        trainer.export("tuned.onnx")
        trainer.save_checkpoint("c.safetensors")
        trainer.load_checkpoint("c.safetensors")
        w = trainer.weight("w")
    exported = {t.name: numpy_helper.to_array(t) for t in onnx.load("tuned.onnx").graph.initializer}
    master = load_file("c.safetensors")["optimizer.master.w"]
    assert not np.array_equal(w, W.astype("f2"))
    np.testing.assert_array_equal(exported["w"], w, strict=True)
    np.testing.assert_array_equal(master.astype("f2"), w)
    np.testing.assert_allclose(exported["mean"], (1 + BATCH["x"].mean(0)) / 2, 1e-3)


@pytest.mark.parametrize("target", ["real.onnx", "far/link.onnx"])
def test_an_export_through_a_link_opens_by_both_names_and_keeps_modes(target):
    os.mkdir("far")
    trained(save_external(annotated(), "m.onnx"), target, freeze=["w"])
    for file in (target, f"{target}.data"):
        os.chmod(file, 0o600)
    os.symlink(target, "link.onnx")
    w = trained("m.onnx", "link.onnx")
    assert os.path.islink("link.onnx")
    assert {os.stat(file).st_mode & 0o777 for file in (target, f"{target}.data")} == {0o600}
    for path in ("link.onnx", target):
        model = onnx.load(path)
        np.testing.assert_array_equal(numpy_helper.to_array(model.graph.initializer[0]), w)


def test_an_export_inside_a_window_says_which_steps_it_lacks(tmp_path):
    options = abele.Options(accumulation_steps=2)
    with abele.TrainingSession(classifier(), "cross-entropy", options=options) as session:
        session.step(examples(4))
        with pytest.warns(UserWarning, match="lacks the last 1 of 1 steps") as caught:
            session.export(tmp_path / "w.safetensors")
        session.step(examples(4))
        session.export(tmp_path / "w.safetensors")
    assert caught[0].filename == __file__
