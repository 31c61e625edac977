"""The pass that gives a model an adapter which PEFT or abele has trained."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint, Rewriter

from ..dialects import graph
from ..dialects.graph.marks import ADAPTER
from ..dialects.names import from_word
from ..dialects.types import dtype_of, shape_of
from ..passes.analysis.blocks import main_block
from ..passes.analysis.variables import variables_of
from ..passes.lora.add import AdaptingPass
from ..passes.lora.branch import Branch, adapter_variable, add_branches, working_dtype
from ..passes.lora.layers import Linear, linear_layers, owns_weight
from ..passes.lora.replace import replace_variable, rewire
from ..passes.training.trainables.uses import Uses
from ..passes.utils.inline import inline_calls
from ..passes.utils.rewriting import erase_dead
from ..protocol.adapter import TENSORS, Adapter
from ..protocol.imported import ImportRecord
from ..support.conventions.lora import Adaptation, factor_names, parameter_name
from ..support.dtypes import DType, Shape, is_float, widened
from ..support.errors import OptionError
from ..support.files.ranges import FileRange
from ..support.messages import listed, shape_text

_T = TypeVar("_T")


class _Names(Generic[_T]):
    """A table by dotted names, in which either side may have a prefix that the other lacks.

    A task's class, or a wrapper made for the export, puts its own name before all others.
    """

    def __init__(self, items: Iterable[tuple[str, _T]]):
        self._whole = dict(items)
        self._by_ending: dict[str, list[_T]] = defaultdict(list)
        for name, item in self._whole.items():
            for ending in _endings(name)[1:]:
                self._by_ending[ending].append(item)

    def get(self, name: str) -> _T | None:
        if name not in self._whole and len(longer := self._by_ending.get(name, [])) == 1:
            return longer[0]
        return next((self._whole[x] for x in _endings(name) if x in self._whole), None)


def _endings(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[start:]) for start in range(len(parts))]


@dataclass(frozen=True)
class LoadAdapterPass(AdaptingPass):
    """Afterwards the model computes with the LoRA adapter in the folder `path`, in PEFT's format.

    Each of its modules is a linear layer of that name, which gets the branch of `graph-add-lora`
    with factors from the file. The tensors that it holds in full replace the model's own, for that
    module alone if they are tied. What PEFT would train is marked `adapter`.

    `model` is the model's file, beside which `abele import` may have left a record of its names.
    With `partial` the module is a part of the model, and what matches nothing in it is left out.
    Paths are percent-encoded. `dropout` is on the input of A.
    """

    name = "graph-load-adapter"

    path: str = ""
    model: str = ""
    partial: bool = False

    def adapt(self, module: ModuleOp) -> Adaptation:
        if not self.path:
            raise OptionError(f"{self.name} needs the path of an adapter")
        inline_calls(module, main_block(module))
        record = ImportRecord.beside(Path(from_word(self.model))) if self.model else None
        loader = _Loader(module, Adapter.read(Path(from_word(self.path))), record, self.partial)
        saved = loader.replace_saved()
        uses = Uses.of(module)
        branches = loader.branches(linear_layers(module, uses))
        layers = add_branches(module, uses, branches, self.dropout)
        return Adaptation(layers, saved, tuple(loader.rewired))


class _Loader:
    """The matching of one adapter's tensors to a module's layers and variables."""

    def __init__(
        self, module: ModuleOp, adapter: Adapter, record: ImportRecord | None, is_partial: bool
    ):
        self._module, self._adapter, self._is_partial = module, adapter, is_partial
        self._keys: Mapping[str, str] = record.keys if record else {}
        self._known = record.layers if record else {}
        self._variables = {x.variable_name: x for x in variables_of(module).values()}
        self.rewired: list[str] = []

    def branches(self, layers: list[Linear]) -> list[Branch]:
        adapter, branches = self._adapter, dict[Linear, Branch]()
        by_name = _Names((x.name, x) for x in layers)
        by_weight = _Names((x.stem, x) for x in reversed(layers))
        for name in adapter.modules:
            if (layer := by_name.get(name) or by_weight.get(name)) is None or layer in branches:
                # The task may have no use for a layer, such as a pooler.
                is_unused = f"{name}.weight" in self._keys and name not in self._known
                if layer is None and (is_unused or self._is_partial):
                    continue
                some = listed(x.name for x in layers[:3])
                adapter.misfit(f"the model has no linear layer {name!r} (its first are {some})")
            a, b = (adapter.tensors[x].shape for x in factor_names(name))
            self._check_shape(name, (b[0], a[1]), layer.shape)
            factors = (self._variable(x, x, working_dtype(layer)) for x in factor_names(name))
            renamed = Linear(name, layer.matrix, layer.products)
            branches[layer] = Branch([renamed], *factors, scale=adapter.scale(name))
        if bare := [x.name for x in layers if x not in branches and adapter.is_meant_for(x.name)]:
            adapter.misfit(f"it targets {listed(bare)}, but has no factors for that")
        return list(branches.values())

    def replace_saved(self) -> dict[str, str]:
        """Puts in the tensors that the adapter holds in full, and gives the variable of each."""
        if not self._adapter.saved:
            return {}
        uses, found, saved = Uses.of(self._module), dict[str, graph.VariableOp](), dict[str, str]()
        layers = linear_layers(self._module, uses)
        by_weight = _Names((f"{x.name}.weight", x) for x in layers)
        variables = _Names(self._variables.items())
        for tensor in self._adapter.saved:
            name = parameter_name(tensor)
            layer, old = by_weight.get(name), variables.get(self._keys.get(name, name))
            is_own = layer and old is layer.matrix.variable
            if layer and not (is_own and (not layer.has_module or owns_weight([layer], uses))):
                saved[tensor] = self._rewire(layer, tensor)
            elif old and is_float(dtype_of(old.type)):
                found[tensor] = old
            elif not self._is_partial:
                self._adapter.misfit(f"the model has no weight {name!r} of floats to replace")
        for tensor, old in found.items():
            self._check_shape(tensor, self._adapter.tensors[tensor].shape, shape_of(old.type))
            if old.parent is None:
                self._adapter.misfit(f"it has two values for the weight {old.variable_name!r}")
            own = by_weight.get(parameter_name(tensor))
            for layer in (x for x in layers if x.matrix.variable is old and x is not own):
                if layer.has_module and layer.matrix.is_whole and layer.name not in self.rewired:
                    copy = graph.VariableOp(self._fresh(layer), old.type, old.source)
                    self._attach(layer, copy, layer.matrix.is_transposed)
            new = self._saved_variable(tensor, old.variable_name, dtype_of(old.type))
            replace_variable(old, new, uses.reads.get(old.sym_name.data, []))
            saved[tensor] = new.variable_name
        erase_dead(main_block(self._module).ops)
        return saved

    def _rewire(self, layer: Linear, tensor: str) -> str:
        """Gives a layer a variable of its own, where the model's is tied, quantised or folded."""
        known = self._known.get(layer.name)
        is_transposed = bool(known and known.is_transposed)
        shape = layer.shape[::-1] if is_transposed else layer.shape
        self._check_shape(tensor, self._adapter.tensors[tensor].shape, shape)
        variable = self._saved_variable(tensor, self._fresh(layer), working_dtype(layer))
        self._attach(layer, variable, is_transposed)
        return variable.variable_name

    def _attach(self, layer: Linear, variable: graph.VariableOp, is_transposed: bool) -> None:
        Rewriter.insert_op(variable, InsertPoint.before(layer.matrix.variable))
        self._variables[variable.variable_name] = variable
        rewire(layer, variable, is_transposed)
        self.rewired.append(layer.name)

    def _fresh(self, layer: Linear) -> str:
        name = f"{layer.name}.weight"
        while name in self._variables:
            name += ".untied"
        return name

    def _saved_variable(self, tensor: str, name: str, dtype: DType) -> graph.VariableOp:
        """The variable for a saved tensor, which is widened if it trains."""
        stored, trains = self._adapter.tensors[tensor].dtype, self._adapter.trains(tensor)
        variable = self._variable(tensor, name, widened(dtype) if trains else stored)
        if not trains:
            del variable.attributes[ADAPTER]
        return variable

    def _variable(self, tensor: str, name: str, dtype: DType) -> graph.VariableOp:
        entry, path = self._adapter.tensors[tensor], str(self._adapter.folder / TENSORS)
        place = FileRange(path, entry.offset, stored=None if entry.dtype == dtype else entry.dtype)
        return adapter_variable(name, entry.shape, dtype, graph.FileAttr(place))

    def _check_shape(self, name: str, given: Shape, wanted: Shape) -> None:
        if given != wanted:
            self._adapter.misfit(
                f"{name!r} is {shape_text(given)} in it, and {shape_text(wanted)} in the model"
            )
