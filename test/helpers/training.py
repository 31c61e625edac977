"""Small training programs, and gradients by finite differences."""

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import UnitAttr
from xdsl.parser import Parser

from abele import SGD, Options
from abele.compiler.pipeline import graph_passes, passes_for
from abele.dialects import graph
from abele.dialects.exchange import HostLoadOp, HostStoreOp
from abele.dialects.graph.expr import Expr
from abele.dialects.module import new_module
from abele.dialects.names import to_words
from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.registry import new_context
from abele.dialects.types import tensor_type
from abele.frontend.onnx.import_pass import ImportOnnxPass
from abele.frontend.onnx.model import read_model
from abele.frontend.opening import open_source
from abele.passes.analysis.blocks import end_of
from abele.passes.training.autodiff.differentiate import DifferentiatePass
from abele.passes.utils.rewriting import emitter_at
from abele.protocol.request import CompileRequest, TrainingSpec


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def program(formula, weights, inputs=None, trainable=True):
    """A module whose `loss` is `formula`, called with the inputs and the weights by name."""
    module, function = new_module(), func.FuncOp("main", ((), ()))
    function.body.block.add_op(func.ReturnOp())
    emit = emitter_at(end_of(function.body.block))
    ops = {
        name: HostLoadOp(name, tensor_type(x.shape, x.dtype)) for name, x in (inputs or {}).items()
    }
    for name, x in weights.items():
        variable = graph.VariableOp(name, tensor_type(x.shape, x.dtype), graph.LiteralAttr.of(x))
        variable.trainable = UnitAttr() if trainable else None
        module.body.block.add_op(variable)
        ops[name] = graph.ReadOp(variable)
    loss = formula(**{name: Expr(emit(op), emit) for name, op in ops.items()})
    emit.builder.insert(HostStoreOp("loss", loss.value))
    module.body.block.add_op(function)
    return module


def parsed(text):
    module = Parser(new_context(), text).parse_module()
    module.verify()
    return module


def transformed(module, *passes):
    """A verified copy, after the passes."""
    module = module.clone()
    for item in passes:
        item.rewrite(module)
        module.verify()
    return module


def imported_for(mode, model, **options):
    module = new_module()
    ImportOnnxPass(mode=mode, **options).import_into(module, read_model(model))
    return module


def gradients(module, names, inputs=None):
    backward = transformed(module, DifferentiatePass(to_words(names)))
    outputs = Interpreter(backward).run(inputs or {})
    return {name: outputs[f"{name}.grad"] for name in names}


def check_gradients(module, inputs=None, step=1e-6):
    """Compares the gradient of each trainable f64 variable with central differences."""
    variables = [op for op in module.ops if isinstance(op, graph.VariableOp) and op.trainable]
    got = gradients(module, [variable.variable_name for variable in variables], inputs)
    assert variables
    for variable in variables:
        source, x = variable.source, Interpreter(module).variable(variable.sym_name.data)
        wanted = np.zeros(x.shape)
        for index in np.ndindex(x.shape):
            for sign in (1, -1):
                nudged = np.array(x)
                nudged[index] += sign * step
                variable.source = graph.LiteralAttr.of(nudged)
                wanted[index] += sign * Interpreter(module).run(inputs or {})["loss"] / (2 * step)
        variable.source = source
        name = variable.variable_name
        np.testing.assert_allclose(got[name], wanted, 1e-5, 1e-6, err_msg=name, strict=True)


def ops_of(module, kind):
    return [op for op in module.walk() if isinstance(op, kind)]


def step_module(model, batch, loss="loss", fetch=(), until=None, **options):
    """A step of SGD in graph IR, with its bound arrays. `until` names the last pass."""
    source = open_source(model)
    shapes = {name: x.shape for name, x in batch.items() if name != "labels"}
    training = TrainingSpec(loss, SGD(), fetch=fetch)
    passes = graph_passes(passes_for(source, CompileRequest(shapes, Options(**options), training)))
    end = until and [item.name for item in passes].index(until) + 1
    return source.transformed(passes[:end]), source.bound
