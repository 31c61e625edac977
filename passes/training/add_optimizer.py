"""The pass that turns gradients into updates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import inf, pi
from typing import Literal

import numpy as np
from xdsl.dialects import scf, tensor
from xdsl.dialects.builtin import ModuleOp, UnitAttr, i1
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.utils.arg_spec import ArgSpec

from ...dialects.graph import (
    AssignOp,
    CosOp,
    ElementwiseOp,
    GradientOp,
    ReadOp,
    RemOp,
    VariableOp,
    place,
    placement_of,
)
from ...dialects.graph.expr import Expr
from ...dialects.graph.marks import BACKWARD, CHECKSUM, SPECULATIVE, SUMMED, UPDATE
from ...dialects.interfaces import ViewLike
from ...dialects.module import symbols_of
from ...dialects.names import hint, to_ir
from ...dialects.types import dtype_of, shape_of, tensor_type
from ...support.conventions.training import (
    FLUSH,
    LOSS,
    LOSS_WEIGHT,
    RATE,
    SEED,
    STEP,
    TOTAL_STEPS,
    WARMUP_STEPS,
    WINDOW_WEIGHT,
    Role,
    accumulator_name,
    state_name,
)
from ...support.dtypes import FLOAT64, INT64, DType, Shape, widened
from ...support.errors import ModelError, OptionError
from ..analysis.blocks import end_of, inputs_of, main_block, outputs_of
from ..analysis.variables import variables_of, written_symbols
from ..base import Pass
from ..needs import BEFORE_SHARDING, GRADIENTS, NOT_UPDATED, PROGRAM, RESIDENT_TRAINABLES
from ..utils.rewriting import emitter_at, erase_dead, inherit
from ..utils.symbols import state_variable
from .optimizers import OPTIMIZERS, Hyperparameters, StepScalars, squared_norm

_MASTER: Role = "master"
_CLIP_EPSILON = 1e-6

_DECAYS: dict[str, Callable[[Expr], Expr]] = {
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: ((progress * pi).apply(CosOp) + 1) * 0.5,
}


_GradientUse = Callable[[GradientOp, Expr], None]


class _Decimal(float):
    """A float that prints without an exponent, since a pipeline's text cannot hold `1e-08`."""

    def __str__(self) -> str:
        return np.format_float_positional(self, trim="0")


@dataclass(frozen=True)
class AddOptimizerPass(Hyperparameters, Pass):
    """Afterwards each `graph.gradient` has become an update of its weight, marked `update`.

    A step whose output `loss` or any gradient is not finite changes no variable, and so does not
    advance `@training.step`. With `deferred` or `clip-norm`, the updates follow all gradients, in
    later phases, and that check guards them. Otherwise each stands just after its gradient and the
    last reader of its weight, and what it writes is marked `speculative`, for the runtime to take
    back. So is all that the model writes. A 16-bit weight is rounded from an f32 master copy.

    The rate is `@training.rate`, which starts as `rate`. It rises over `@training.warmup_steps`,
    and with a `decay` it then falls to reach zero after `@training.total_steps`, unless that is 0.

    With `accumulation-steps` above 1, a step only adds its gradients to
    `@optimizer.accumulator.<weight>`. The updates stand in a last `scf.if`, which every so many
    steps applies the gradients' mean, weighted by the output `loss.weight`, or their sum if `loss`
    is `summed`. A run with `@training.flush` set applies what is there, and takes no step.
    """

    name = "graph-add-optimizer"
    needs = (*PROGRAM, NOT_UPDATED, GRADIENTS, RESIDENT_TRAINABLES, BEFORE_SHARDING)
    is_essential = True

    optimizer: Literal["sgd", "adam", "adamw", "lamb"] = "adamw"
    rate: float = 1e-3
    decay: Literal["none", "linear", "cosine"] = "none"
    clip_norm: float | None = None
    accumulation_steps: int = 1
    deferred: bool = False

    def __post_init__(self) -> None:
        limits = {"beta1": 1, "beta2": 1, "momentum": inf, "epsilon": inf, "weight_decay": inf}
        for name, limit in {**limits, "rate": inf, "clip_norm": inf}.items():
            if (value := getattr(self, name)) is None:
                continue
            # A whole number would print as an integer, which a pipeline refuses for a float.
            object.__setattr__(self, name, float(value))
            if not 0 <= value < limit:
                bound = "finite" if limit == inf else f"below {limit}"
                raise OptionError(f"{name} must be at least 0 and {bound}, got {value}")
        if self.clip_norm == 0:
            raise OptionError("clip_norm must be above 0; leave it out to clip nothing")
        if self.accumulation_steps < 1:
            raise OptionError(f"accumulation_steps must be positive, got {self.accumulation_steps}")
        if self.nesterov and not self.momentum:
            raise OptionError("nesterov needs a momentum above 0")

    def spec(self, *, include_default: bool = False) -> ArgSpec:
        spec = super().spec(include_default=include_default)
        parameters = {
            name: tuple(_Decimal(item) if isinstance(item, float) else item for item in items)
            for name, items in spec.parameters.items()
        }
        return replace(spec, parameters=parameters)

    def rewrite(self, module: ModuleOp) -> None:
        block = main_block(module)
        if any(isinstance(op, GradientOp) for op in block.ops):
            _UpdateBuilder(self, module, block).build()


def _total(sums: Sequence[Expr]) -> Expr:
    return reduce(Expr.__add__, [x.reshape().cast(FLOAT64) for x in sums])


def _if_finite(total: Expr, proceed: Expr) -> Expr:
    verdict = proceed & total.is_finite()
    hint(verdict.value, "step_is_finite")
    return verdict


class _UpdateBuilder:
    """Builds the updates of one training step."""

    def __init__(self, options: AddOptimizerPass, module: ModuleOp, block: Block):
        self._options, self._block, self._variables = options, block, variables_of(module)
        self._module, self._ops = module, list(block.ops)
        self._positions = {op: position for position, op in enumerate(self._ops)}
        self._gradients = [op for op in self._ops if isinstance(op, GradientOp)]
        self._outputs = outputs_of(block)
        self._is_summed = LOSS in self._outputs and SUMMED in self._outputs[LOSS].attributes
        self._origin: Operation | None = None
        self._emit = emitter_at(end_of(block), self._stamp)

    def _stamp(self, op: Operation) -> None:
        if self._origin is not None:
            inherit(op, self._origin)
        op.attributes.pop(BACKWARD, None)
        op.attributes[UPDATE] = UnitAttr()

    def _move(self, before: int, origin: Operation | None = None) -> None:
        """Moves the insertion point before the op that had this position when the pass began."""
        self._emit.builder.insertion_point = InsertPoint.before(self._ops[before])
        self._origin = origin

    def _declare(self, name: str, dtype: DType, shape: Shape = (), fill: float = 0) -> VariableOp:
        """The state variable of this name, which is added unless the module has it."""
        if (variable := self._variables.get(to_ir(name).data)) is None:
            variable = state_variable(name, dtype, shape, fill)
            function = self._block.parent_op()
            assert function is not None
            Rewriter.insert_op(variable, InsertPoint.before(function))
            self._variables[variable.sym_name.data] = variable
        elif variable.frozen or variable.trainable or variable.type != tensor_type(shape, dtype):
            raise ModelError(f"training needs the name {name!r} for its own state; rename it")
        return variable

    def _read(self, variable: VariableOp) -> Expr:
        return Expr(self._emit.builder.insert(ReadOp(variable)).result, self._emit)

    def _assign(self, values: dict[VariableOp, Expr]) -> None:
        for variable, value in values.items():
            self._emit.builder.insert(AssignOp(variable, value.value))

    def build(self) -> None:
        options, end = self._options, len(self._ops) - 1
        accumulates = options.accumulation_steps > 1
        clips_now = options.clip_norm is not None and not accumulates
        is_deferred = options.deferred or clips_now
        places = dict.fromkeys(self._gradients, end) if is_deferred else self._earliest_places()
        self._move(0)
        statistics = {variable: self._read(variable) for variable in self._assigned()}
        checks = [self._check(op, clips_now) for op in self._gradients]
        self._mark_speculative()
        if is_deferred:
            self._postpone_phases()

        self._move(min(places.values()))
        loss = self._outputs.get(LOSS)
        proceed = Expr(loss.value if loss else self._emit.constant(0, FLOAT64), self._emit)
        proceed = proceed.reshape().is_finite()
        hint(proceed.value, "loss_is_finite")
        if accumulates:
            proceed &= self._read(self._declare(FLUSH, INT64)).eq(0)
        total = _total(checks) if is_deferred else None
        proceed = _if_finite(total, proceed) if total else proceed
        _, counter = (self._declare(name, INT64) for name in (SEED, STEP))
        done, scalars = self._read(counter), dict[VariableOp, tuple[Expr, Expr]]()
        use = (
            self._accumulation(done, proceed, scalars)
            if accumulates
            else self._updates(done, total if clips_now else None, proceed)
        )
        for op in sorted(places, key=places.__getitem__):
            self._move(places[op], op)
            use(op, done.wrap(op.value).widen())

        self._move(end)
        if not is_deferred:
            self._mark_speculative()
            counter.attributes[SPECULATIVE] = UnitAttr()
            proceed = _if_finite(_total(checks), proceed)
        for variable, before in statistics.items():
            self._assign({variable: self._read(variable).where(proceed, before)})
        self._assign({v: new.where(proceed, old) for v, (old, new) in scalars.items()})
        steps = done + proceed.cast(INT64)
        if accumulates:
            self._update_when_due(steps, proceed)
            self._move(end)
        self._assign({counter: steps})
        for op in filter(None, [*self._gradients, self._outputs.get(LOSS_WEIGHT)]):
            Rewriter.erase_op(op)
        erase_dead(self._block.ops)

    def _earliest_places(self) -> dict[GradientOp, int]:
        """The first position at which each gradient can be used."""
        stores = filter(None, map(self._outputs.get, (LOSS, LOSS_WEIGHT)))
        earliest = max((self._positions[op] + 1 for op in stores), default=0)
        last_reads = {} if self._options.accumulation_steps > 1 else self._last_reads()
        return {
            op: max(earliest, self._positions[op], last_reads.get(op.symbol, 0) + 1)
            for op in self._gradients
        }

    def _check(self, op: GradientOp, is_squared: bool) -> Expr:
        """The sum of a gradient or of its squares, taken while it is still in the cache.

        It keeps its axes, since a view of it would stand between the pieces of a split gradient
        and their updates.
        """
        self._move(self._positions[op], op)
        gradient = Expr(op.value, self._emit).widen()
        total = (gradient * gradient if is_squared else gradient).sum(range(gradient.rank))
        if gradient.rank and not is_squared and isinstance(total.value.owner, Operation):
            total.value.owner.attributes[CHECKSUM] = UnitAttr()
        return total

    def _mark_speculative(self) -> None:
        """Marks the variables and the remote buffers that the block writes so far."""
        symbols = symbols_of(self._module)
        for symbol in set[str]().union(*map(written_symbols, self._block.ops)):
            symbols[symbol].attributes[SPECULATIVE] = UnitAttr()

    def _updates(self, done: Expr, squares: Expr | None, proceed: Expr) -> _GradientUse:
        """Computes what all the updates share, and gives the function that adds one.

        `squares` is the squared norm of all gradients, if they are to be clipped.
        """
        rate, limit = self._rate(done), self._options.clip_norm
        clip = (limit / (squares.sqrt() + _CLIP_EPSILON)).minimum(1) if squares and limit else None
        clips: dict[DType, Expr | None] = {}
        period = self._options.accumulation_steps
        updates_done = done / period if period > 1 else done
        scalars: dict[DType, StepScalars] = {}

        def update(op: GradientOp, gradient: Expr) -> None:
            if (dtype := gradient.dtype) not in scalars:
                scalars[dtype] = StepScalars(self._options, rate, updates_done, dtype)
                clips[dtype] = clip and clip.cast(dtype)
            gradient = gradient * factor if (factor := clips[dtype]) else gradient
            self._update(self._variables[op.symbol], gradient, scalars[dtype], proceed)

        return update

    def _accumulator(self, op: GradientOp) -> VariableOp:
        name = accumulator_name(self._variables[op.symbol].variable_name)
        return self._declare(name, widened(dtype_of(op.value)), shape_of(op.value))

    def _accumulation(
        self, done: Expr, proceed: Expr, scalars: dict[VariableOp, tuple[Expr, Expr]]
    ) -> _GradientUse:
        """Gives the function that adds one gradient to its accumulator.

        After k steps an accumulator holds k times their weighted mean, which is their sum if all
        weigh the same. `scalars` gets the old and the new value of the window's weight.
        """
        gathered = done.apply(RemOp, self._options.accumulation_steps)
        # Starting afresh on a window's first step spares a pass that writes zeros.
        is_under_way, factors = gathered > 0, None
        if store := self._outputs.get(LOSS_WEIGHT):
            variable = self._declare(WINDOW_WEIGHT, FLOAT64, fill=-1)
            stored, own, k = self._read(variable), done.wrap(store.value), gathered.cast(FLOAT64)
            # Steps of unknown weight, from a checkpoint without it, count as this one does.
            earlier = stored.where(stored >= 0, k * own.where(own > 0, 1)).where(is_under_way)
            scalars[variable] = stored, (total := earlier + own)
            shares = earlier / k.maximum(1), own
            factors = [((k + 1) * share / total).where(total > 0, 1) for share in shares]

        def accumulate(op: GradientOp, gradient: Expr) -> None:
            kept = old = self._read(accumulator := self._accumulator(op))
            if factors:
                kept, gradient = (
                    x * f.cast(x.dtype) for x, f in zip((old, gradient), factors, strict=True)
                )
            self._assign({accumulator: (kept.where(is_under_way) + gradient).where(proceed, old)})

        return accumulate

    def _update_when_due(self, steps: Expr, proceed: Expr) -> None:
        """Emits the `scf.if` that applies the accumulators, after so many `steps` in all."""
        period, insert = self._options.accumulation_steps, self._emit.builder.insert
        is_whole, flushes = (
            steps.apply(RemOp, period).eq(0),
            self._read(self._declare(FLUSH, INT64)),
        )
        is_due = proceed.where(is_whole, flushes > 0)
        condition = insert(tensor.ExtractOp(is_due.value, [], i1))
        body = Block([scf.YieldOp()])
        insert(scf.IfOp(condition, [], Region(body)))
        self._emit.builder.insertion_point = end_of(body)
        done = steps - 1
        share = 1 / (done.apply(RemOp, period) + 1).cast(FLOAT64)

        def gradient(op: GradientOp) -> Expr:
            self._origin = op
            total = self._read(self._accumulator(op))
            return total if self._is_summed else total * share.cast(total.dtype)

        clips = self._options.clip_norm is not None
        squares = [squared_norm(gradient(op)) for op in self._gradients if clips]
        self._origin = None
        update = self._updates(done, _total(squares) if clips else None, is_due)
        for op in self._gradients:
            update(op, gradient(op))
        # The updates follow all phases and micro-batches, each on its weight's device.
        for op in body.ops:
            place(op, phase=None, micro_batch=None, slot=None)

    def _last_reads(self) -> dict[str, int]:
        """The position of the last op that reads each variable, or a view of it.

        A reader counts as standing where fusion may move it: at the end of its elementwise users.
        """
        settled = dict(self._positions)
        for op in reversed(self._ops):
            user = op.results[0].get_user_of_unique_use() if op.results else None
            if isinstance(user, ElementwiseOp | ViewLike) and user in settled:
                settled[op] = settled[user]
        owners: dict[SSAValue, str] = {}
        last: dict[str, int] = {}
        for op in self._ops:
            symbols = [owners[value] for value in inputs_of(op) if value in owners]
            symbols += [inner.symbol for inner in op.walk() if isinstance(inner, ReadOp)]
            last |= {symbol: max(settled[op], last.get(symbol, 0)) for symbol in symbols}
            if isinstance(op, ReadOp):
                owners[op.result] = op.symbol
            elif isinstance(op, ViewLike) and op.operands[0] in owners:
                owners[op.results[0]] = owners[op.operands[0]]
        return last

    def _assigned(self) -> list[VariableOp]:
        """The variables that the model itself changes, such as running statistics."""
        symbols = (op.symbol for op in self._block.walk() if isinstance(op, AssignOp))
        return [self._variables[symbol] for symbol in dict.fromkeys(symbols)]

    def _postpone_phases(self) -> None:
        """Spreads the updates over new phases that follow the backward ones."""
        phases = {op: n for op in self._gradients if (n := placement_of(op).phase) is not None}
        delay = max(phases.values(), default=0) + 1 - min(phases.values(), default=0)
        for op, phase in phases.items():
            place(op, phase=phase + delay)

    def _rate(self, steps_done: Expr) -> Expr:
        """The learning rate of this step, after warm-up and decay."""
        rate = self._read(self._declare(RATE, FLOAT64, fill=self._options.rate))
        warmup, total = (self._declare(name, INT64) for name in (WARMUP_STEPS, TOTAL_STEPS))
        done, warmup = steps_done.cast(FLOAT64), self._read(warmup).cast(FLOAT64)
        rate = rate * ((done + 1) / warmup.maximum(1)).minimum(1)
        if decay := _DECAYS.get(self._options.decay):
            total = self._read(total).cast(FLOAT64)
            progress = ((done - warmup) / (total - warmup).maximum(1)).clip(0, 1)
            rate = rate * decay(progress.where(total > 0))
        hint(rate.value, "rate")
        return rate

    def _update(self, weight: VariableOp, g: Expr, scalars: StepScalars, proceed: Expr) -> None:
        """Emits the update of one weight and of its optimizer state, guarded by `proceed`."""
        stored, new = self._read(weight), dict[VariableOp, Expr]()

        def update_state(role: Role, renew: Callable[[Expr], Expr]) -> Expr:
            # The weight depends on the guarded values, so that fusion makes one kernel of them all.
            variable = self._declare(state_name(role, weight.variable_name), g.dtype, g.shape)
            old = self._read(variable)
            hint(old.value, role)
            new[variable] = renew(old).where(proceed, old)
            return new[variable]

        def updated(exact: Expr) -> Expr:
            return OPTIMIZERS[self._options.optimizer](scalars, exact, g, update_state)

        def updated_master(master: Expr) -> Expr:
            # A master copy that does not round to its weight is new or stale, and is reset.
            return updated(master.where(master.cast(stored.dtype).eq(stored), stored.widen()))

        exact = (
            updated(stored) if stored.dtype == g.dtype else update_state(_MASTER, updated_master)
        )
        new[weight] = exact.cast(stored.dtype).where(proceed, stored)
        self._assign(new)
