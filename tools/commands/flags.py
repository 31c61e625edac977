"""The options, the model and the requests that the commands' shared flags stand for."""

import shlex
from argparse import Namespace
from collections.abc import Sized
from dataclasses import replace
from typing import NoReturn

from ...protocol.adapter import Adapter
from ...protocol.feeds import Shapes, fixed_shapes, open_inputs
from ...protocol.lora import LoRA
from ...protocol.optimizers import OPTIMIZERS, SGD
from ...protocol.options import Options, bounds_of, read_options
from ...protocol.request import CompileRequest, TrainingSpec
from ...runtime.replicas import HostShare
from ...session.budget import Budget, Purpose
from ...session.data.text.prediction import has_cache
from ...session.ladder import Ladder
from ...session.model import Model
from ...support.checks import size_in_bytes
from ...support.conventions.lora import is_target
from ...support.errors import InputError, OptionError
from ..terminal import note

_REPORTS = ("--json", "--print-pipeline")


def resource_options_of(flags: Namespace) -> Options:
    """The options of `--config`, with the memory, threads and spill folder that flags give."""
    options = read_options(flags.config) if flags.config else Options()
    return replace(
        options,
        memory=options.memory if flags.memory is None else size_in_bytes("--memory", flags.memory),
        threads=flags.threads or options.threads,
        spill_dir=flags.spill_dir or options.spill_dir,
    )


def options_of(flags: Namespace) -> Options:
    options, bounds = resource_options_of(flags), dict(flags.bound)
    for name, bound in flags.bound:
        if bound != bounds[name]:
            raise OptionError(f"--bound gives {name!r} two different ranges; keep one")
    return replace(
        options,
        bounds={**options.bounds, **bounds},
        precision=flags.precision or options.precision,
        check_writes=flags.check_writes or options.check_writes,
        micro_batches=flags.micro_batches or options.micro_batches,
    )


def model_of(flags: Namespace, options: Options, share: HostShare | None = None) -> Model:
    purpose = Purpose.PLAN if flags.command == "plan" else Purpose.JOB
    purpose = Purpose.COMPILE if flags.is_ahead else purpose
    budget = Budget(options, note, share, purpose, _compile_command(flags))
    # What is fetched may not depend on the ops that are unsupported.
    return Model(flags.model, budget, not getattr(flags, "fetch", ()), flags.adapter)


def _compile_command(flags: Namespace) -> str:
    """The `abele compile` that goes with this command line."""
    kept, words = list[str](), iter(flags.arguments[1:])
    for word in words:
        if word in ("--output", "--html"):
            next(words, None)
        elif not word.startswith(("--output=", "--html=")) and word not in _REPORTS:
            kept.append(word)
    return f"`{shlex.join(['abele', 'compile', *kept])}`"


def inference_request(flags: Namespace, options: Options) -> CompileRequest:
    return CompileRequest(options=options, fetch=tuple(dict.fromkeys(flags.fetch)))


def can_only_generate(flags: Namespace, model: Model) -> bool:
    """Whether the model has a cache, and nothing asks for a plain run of it."""
    is_run = flags.fetch or model.budget.options.bounds or fixed_shapes(model.signature) is not None
    return not is_run and has_cache(model.signature)


def largest_shapes(flags: Namespace, model: Model, flag: str) -> Shapes:
    """The inputs' shapes where no data is given by `flag`: the model's, at the stated bounds."""
    if (shapes := Ladder(model.signature, bounds_of(model.budget.options)).largest()) is None:
        raise InputError(
            f"{flags.model} leaves the shape of {open_inputs(model.signature)} open; "
            f"pass {flag} with arrays that fix it, "
            "or a --bound for each dimension"
        )
    return shapes


def training_of(flags: Namespace) -> TrainingSpec:
    optimizer = OPTIMIZERS[flags.optimizer](
        flags.lr,
        weight_decay=flags.weight_decay,
        clip_norm=flags.clip_norm,
        warmup_steps=flags.warmup_steps,
        decay=flags.decay,
    )
    if isinstance(optimizer, SGD):
        optimizer = replace(optimizer, momentum=flags.momentum)
    elif flags.momentum:
        raise OptionError(f"--momentum is for sgd, not {flags.optimizer}; add --optimizer sgd")
    weights = tuple(flags.train), tuple(flags.freeze)
    return TrainingSpec(flags.loss, optimizer, *weights, lora=_new_adapter(flags))


def _new_adapter(flags: Namespace) -> LoRA | None:
    """The adapter to add. Beside `--adapter` there is none, and LoRA's flags must agree with it."""
    rank, alpha, targets = flags.lora_rank, flags.lora_alpha, flags.lora_target
    if flags.adapter is None:
        if rank is None and (alpha is not None or targets):
            raise OptionError(f"--lora-{'target' if targets else 'alpha'} needs --lora-rank")
        return rank and LoRA(rank, LoRA.alpha if alpha is None else alpha, targets or None)
    adapter = Adapter.read(flags.adapter)

    def refuse(flag: str, cause: str) -> NoReturn:
        raise OptionError(f"{flags.adapter} {cause}, and goes on training so; leave out {flag}")

    for flag, given, name in (("--lora-rank", rank, "r"), ("--lora-alpha", alpha, "lora_alpha")):
        if given not in (None, adapter.setting(name)):
            refuse(flag, f"has {name} = {adapter.setting(name)}")
    matched = [
        {x for x in adapter.modules if is_target(x, glob) or is_target(f"{x}.weight", glob)}
        for glob in targets
    ]
    if targets and not (all(matched) and set(adapter.modules) <= set[str]().union(*matched)):
        refuse("--lora-target", "adapts other layers")
    return None


def steps_of(flags: Namespace, data: Sized) -> int:
    return flags.steps or (flags.epochs or 1) * len(data)


def too_few_examples(batch: int, replicas: int) -> str:
    return f"a batch of {batch} is too small for {replicas} replicas to divide; raise --batch-size"
