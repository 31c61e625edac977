"""Placing the passes of `Options.extra_passes`, each pipeline after the pass that is its anchor."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from xdsl.passes import ModulePass
from xdsl.universe import XDSL_UNIVERSE, Universe
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from ..dialects.plugins import with_plugins
from ..lowering.to_tile import LowerToTilePass
from ..support.errors import CompilerWarning, OptionError
from ..support.messages import reason, suggestion

_STAGES = [stage.name for stage in LowerToTilePass.stages]


class ExtraPasses:
    """The pipeline for each anchor, for IR that has been through the passes `done`."""

    def __init__(
        self,
        texts: Mapping[str, str],
        anchors: Collection[str],
        own: Mapping[str, type[ModulePass]],
        done: Sequence[str],
    ):
        """Parses the pipelines, which may name `own` passes, xDSL's and those of plugins."""
        factories = {name: partial(own.__getitem__, name) for name in own}
        self._known = with_plugins(XDSL_UNIVERSE, Universe(all_passes={**factories})).all_passes
        self._after: dict[str, list[ModulePass]] = {}
        for anchor, text in texts.items():
            if anchor not in anchors:
                remedy = suggestion(anchor, anchors, "abele plan --print-pipeline lists them")
                raise OptionError(f"extra_passes: the pipeline has no pass {anchor!r}; {remedy}")
            self._after[anchor] = self._parse(text)
        self._done = {*done, *(_STAGES if LowerToTilePass.name in done else ())}

        # IR that was printed just after an anchor, or amid its extra passes, is owed the rest.
        self._resumed_at, self._owed = "", list[ModulePass]()
        for anchor, extra in self._after.items():
            for count in range(len(extra) + 1):
                if list(done[-count - 1 :]) == [anchor, *(item.name for item in extra[:count])]:
                    self._resumed_at, self._owed = anchor, extra[count:]

    def _parse(self, text: str) -> list[ModulePass]:
        passes: list[ModulePass] = []
        try:
            for spec in parse_pipeline(text):
                if spec.name not in self._known:
                    remedy = suggestion(spec.name, self._known, "is its plugin installed?")
                    raise OptionError(f"extra_passes: there is no pass {spec.name!r}; {remedy}")
                passes.append(self._known[spec.name]().from_spec(spec))
        except ArgSpecParseError as error:
            cause = str(error).strip().splitlines()[-1].strip()
            raise OptionError(f"extra_passes: cannot read {text!r}: {cause}") from None
        except ValueError as error:
            raise OptionError(f"extra_passes: bad option in {text!r}: {reason(error)}") from None
        return passes

    def placed_in(self, passes: Sequence[ModulePass], idle: Collection[str]) -> list[ModulePass]:
        """The passes with the extra ones. The `idle` passes do nothing once they are done."""
        placed = list(self._owed)
        for position, item in enumerate(self._with_stages(passes)):
            is_repeated = position == 0 and item.name == self._resumed_at
            is_done = is_repeated or (item.name in idle and item.name in self._done)
            placed += [item, *(() if is_done else self._after.get(item.name, ()))]
        return placed

    def _with_stages(self, passes: Sequence[ModulePass]) -> list[ModulePass]:
        """The passes, with those of lowering's stages spelled out that lead up to an anchor."""
        count = max((n + 1 for n, name in enumerate(_STAGES) if name in self._after), default=0)
        stages = [kind() for kind in LowerToTilePass.stages[:count] if kind.name not in self._done]
        spelled: list[ModulePass] = []
        for item in passes:
            spelled += [*stages, item] if isinstance(item, LowerToTilePass) else [item]
        return spelled

    def warn_of_unplaced(self, passes: Sequence[ModulePass]) -> None:
        """Warns of each anchor whose passes neither run among `passes`, nor have run."""
        running = {item.name for item in passes} - self._done
        for anchor, extra in self._after.items():
            names = [item.name for item in extra]
            if anchor in running or all(x in self._done or x in running for x in names):
                continue
            cause = f"the IR is past {anchor}" if anchor in self._done else f"{anchor} does not run"
            warnings.warn(
                f"extra_passes: {cause}, so {','.join(names)} is left out; name a pass that "
                "abele plan --print-pipeline lists",
                CompilerWarning,
                stacklevel=2,
            )
