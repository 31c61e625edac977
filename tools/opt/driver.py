"""The driver of `abele-opt`, which reads, transforms and prints each piece of the input."""

import argparse
import re
import sys
import warnings
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from io import BytesIO
from pathlib import Path
from typing import IO, TYPE_CHECKING

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass, PassPipeline
from xdsl.printer import Printer
from xdsl.targets.mlir import MLIRTarget
from xdsl.universe import XDSL_UNIVERSE
from xdsl.utils.arg_spec import parse_pipeline, parse_spec
from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException, ParseError
from xdsl.xdsl_opt_main import xDSLOptMain

from ...compiler.pipeline import IMPORT_ONNX, passes_for
from ...dialects.module import new_module, source_of
from ...dialects.plugins import with_plugins
from ...frontend.mlir.inspection import files_of
from ...frontend.mlir.printer import AliasTarget
from ...frontend.mlir.source import IrSource
from ...frontend.mlir.text import IrText, check_written, explaining, unproved, with_node
from ...frontend.opening import open_source
from ...passes.options import with_floats
from ...protocol.feeds import fixed_shapes, open_inputs
from ...protocol.request import CompileRequest
from ...support.dims import Undecided
from ...support.errors import Error, ModelError, OptionError
from ...support.files.destinations import check_distinct, check_writable, replacing, writing
from ...support.files.text import decode
from ...support.messages import reason, suggestion
from ..terminal import say, show
from ..universe import UNIVERSE, NumbaTarget
from .expectations import Expectations
from .instrumentation import Instrumentation, add_dump_flags
from .listing import pass_lines

if TYPE_CHECKING:
    from ...compiler.numerics import NumericsCheck

PROGRAM = "abele-opt"
_ONLY_COMMENTS = re.compile(rb"(?:\s++|//.*+)*+")
ONNX = "onnx"


class AbeleOpt(xDSLOptMain):
    """xDSL's driver, with abele's flags, ONNX as an input, and diagnostics in one line."""

    version_format = f"{PROGRAM} {version('abele')}, on xdsl {{xdsl_version}}"

    def __init__(self, args: Sequence[str] | None = None):
        self._universe = with_plugins(XDSL_UNIVERSE, UNIVERSE)
        super().__init__("Applies passes to IR or to an ONNX model, and prints the result.", args)
        self._text: IrText | None = None
        self._expectations: Expectations | None = None
        """What the input's comments announce, if `--verify-diagnostics` finds any."""
        self._has_failed = False
        """Whether an error has stopped the passes on this piece."""
        self._output = None if self.args.output_file is None else Path(self.args.output_file)

    def register_all_arguments(self, arg_parser: argparse.ArgumentParser) -> None:
        super().register_all_arguments(arg_parser)
        arg_parser.prog = PROGRAM
        arg_parser.epilog = (
            "If the input has expected-error or expected-warning comments, --verify-diagnostics "
            "checks them as mlir-opt does, and exits with code 1 if they do not hold."
        )
        arg_parser.add_argument(
            "--check-numerics",
            action="store_true",
            help="Run the IR on seeded inputs after each pass, and name the first pass that "
            "changes a result",
        )
        arg_parser.add_argument(
            "--pipeline",
            choices=["default"],
            help="After the passes of -p, apply all those that a session would",
        )
        arg_parser.add_argument(
            "--list-passes",
            action="store_true",
            help="List abele's passes by stage, and those of plugins, with their options",
        )
        arg_parser.add_argument(
            "--mlir-print-local-scope",
            action="store_true",
            help="Print each placement where it is used, and no aliases",
        )
        add_dump_flags(arg_parser)

    # xDSL's own search for plugins would end in a traceback at one that fails to load.
    def register_all_dialects(self) -> None:
        for name, load in self._universe.all_dialects.items():
            self.ctx.register_dialect(name, load)

    def register_all_passes(self) -> None:
        self.available_passes.update(self._universe.all_passes)

    def register_all_frontends(self) -> None:
        self.available_frontends.update(self._universe.all_frontends)
        self.available_frontends[ONNX] = self._stand_in_for_onnx

    def register_all_targets(self) -> None:
        self.available_targets.update(self._universe.all_targets)
        self.available_targets[AliasTarget.name] = lambda: (
            MLIRTarget if self.args.mlir_print_local_scope else AliasTarget
        )

    def setup_pipeline(self) -> None:
        self._instrumentation = Instrumentation(self.args, self._printed)
        specs = list(parse_pipeline(self.args.passes))
        for name in (*(spec.name for spec in specs), *self._instrumentation.names):
            if name not in self.available_passes:
                remedy = suggestion(name, self.available_passes, "--list-passes lists the passes")
                raise OptionError(f"there is no pass {name!r}; {remedy}")
        passes: list[ModulePass] = []
        for spec in specs:
            kind = self.available_passes[spec.name]()
            try:
                passes.append(kind.from_spec(with_floats(kind, spec)))
            except ValueError as error:
                raise OptionError(f"bad option in {spec}: {reason(error)}") from None
        self.pipeline = PassPipeline(tuple(passes))

    def run(self) -> None:
        output = self._output
        if self.args.list_passes:
            for line in pass_lines(self.available_passes):
                show(line)
        # A device or a pipe must be written to, not replaced.
        elif output is None or (output.exists() and not output.is_file()):
            self._run_pieces()
        else:
            with writing(output):
                check_writable(output)
            with replacing(output) as temporary:
                self.args.output_file = temporary
                self._run_pieces()

    def _run_pieces(self) -> None:
        with self._placing_warnings():
            super().run()
        if self._expectations and (failures := self._expectations.failures()):
            for failure in failures[:-1]:
                say(PROGRAM, "error", failure)
            raise ModelError(failures[-1])
        for name in dict.fromkeys(self._instrumentation.names):
            if name not in self._instrumentation.seen:
                say(PROGRAM, "warning", f"no IR is printed for {name}, as that pass did not run")

    def get_input_stream(self) -> tuple[IO[bytes], str]:
        name: str | None = self.args.input_file
        suffix = Path(name or "").suffix.lower().removeprefix(".")
        kind = parse_spec(self.args.frontend).name if self.args.frontend else suffix
        if kind == ONNX:
            return BytesIO(), ONNX
        try:
            stream, _ = super().get_input_stream()
        except OSError as error:
            raise ModelError(f"cannot read {name}: {reason(error)}") from None
        kind = kind if kind in self.available_frontends else "mlir"
        if self.args.verify_diagnostics and kind == "mlir":
            with stream:
                data = stream.read()
            stream = BytesIO(data)
            # Parsing reports what is no text.
            with suppress(UnicodeDecodeError):
                self._expectations = Expectations(self.get_input_name(), decode(data))
        return stream, kind

    def parse_chunk(
        self, chunk: IO[bytes], file_extension: str, start_offset: int = 0
    ) -> ModuleOp | None:
        if (self.args.frontend or file_extension) != "mlir":
            with self._explaining():
                return super().parse_chunk(chunk, file_extension, start_offset)
        data, quotes = chunk.read(), not self._expectations
        if self._expectations and _ONLY_COMMENTS.fullmatch(data):
            return None
        self._text = IrText(self.get_input_name(), data, start_offset, quotes)
        with self._expecting(), self._explaining():
            return self._text.parse(self.ctx, not self.args.no_implicit_module)
        return None

    def apply_passes(self, prog: ModuleOp) -> None:
        if self._output is not None and self._output.exists():
            source = source_of(prog)
            weights = files_of(prog) if source is None else open_source(Path(source)).files
            check_distinct(self._output, weights)
        self._has_failed = True
        with self._expecting():
            self._transform(prog)
            self._has_failed = False

    def _transform(self, module: ModuleOp) -> None:
        pending = deque([*self._implied_passes(module), *self.pipeline.passes])
        # A model's own pipeline is among the implied passes.
        resumes = self.args.pipeline and (self.pipeline.passes or source_of(module) is None)
        numerics: NumericsCheck | None = None
        done: ModulePass | None = None
        while True:
            with self._explaining(f"after {done.name}" if done else ""):
                if not self.args.disable_verify:
                    check_written(module)
                if done is not None:
                    self._instrumentation.after(done, module)
                if self.args.check_numerics and source_of(module) is None:
                    numerics = _check_numerics(numerics, module, done)
                if resumes and not pending:
                    pending += passes_for(IrSource(module, self._explaining, {}), CompileRequest())
                    resumes = False
            if not pending:
                return
            if done is not None and self.args.print_between_passes:
                print(f"IR after {done.name}:")
                Printer().print_op(module)
                print("\n\n\n")
            done = pending.popleft()
            with self._explaining(f"in {done.name}"):
                self._instrumentation.apply(done, self.ctx, module)

    def output_resulting_program(self, prog: ModuleOp) -> str:
        if not self._has_failed:
            with self._expecting(), self._explaining():
                return super().output_resulting_program(prog)
        return ""

    def _printed(self, module: ModuleOp) -> str:
        """The IR as the flags would have it printed, whatever the target."""
        target, self.args.target = self.args.target, "mlir"
        try:
            return super().output_resulting_program(module)
        finally:
            self.args.target = target

    def _stand_in_for_onnx(self, _: IO[bytes]) -> ModuleOp:
        if self.args.input_file is None:
            raise OptionError("weights stay in their file, so name the ONNX file; do not pipe it")
        return new_module(source=str(Path(self.args.input_file).absolute()))

    def _implied_passes(self, module: ModuleOp) -> list[ModulePass]:
        """`import-onnx` if the pipeline lacks it, and all of a run's passes if they are due."""
        passes, source = self.pipeline.passes, source_of(module)
        if source is None or any(item.name == IMPORT_ONNX for item in passes):
            return []
        target = parse_spec(self.args.target).name
        if not passes and (self.args.pipeline or target == NumbaTarget.name):
            return passes_for(open_source(Path(source)), CompileRequest())
        if not passes and target == "mlir":
            if self._text is not None:
                return []
            signature = open_source(Path(source)).signature
            if fixed_shapes(signature) is None:
                say(PROGRAM, "note", _NOT_IMPORTED.format(open_inputs(signature)))
                return []
        return [self.available_passes[IMPORT_ONNX]()()]

    @contextmanager
    def _expecting(self) -> Generator[None]:
        """Hands an error to the input's expectations, if it has any, so that the run goes on."""
        try:
            yield
        except Error as error:
            if not self._expectations:
                raise
            self._expectations.report("error", str(error))

    @contextmanager
    def _placing_warnings(self) -> Generator[None]:
        """Gives each warning its position, and hands it to the expectations if there are any."""
        show_warning = warnings.showwarning

        def place(warning: Warning | str, category: type[Warning], *_: object) -> None:
            warning = category(warning) if isinstance(warning, str) else warning
            message = self._text.placed(warning) if self._text else with_node(warning)
            if self._expectations:
                self._expectations.report("warning", message)
            else:
                show_warning(message, category, "", 0)

        with warnings.catch_warnings():
            # Python would drop the same words at another position.
            warnings.filterwarnings("always", category=UserWarning, append=bool(sys.warnoptions))
            warnings.showwarning = place
            yield

    @contextmanager
    def _explaining(self, when: str = "") -> Generator[None]:
        """Shortens errors, but for those that the flags ask xDSL to print in its own way."""
        expected: BaseException | None = None
        with (
            self._text.explaining(when)
            if self._text
            else _explaining_model(self.get_input_name(), when)
        ):
            try:
                yield
            except ParseError as error:
                if self._expectations or not self.args.parsing_diagnostics:
                    raise
                expected = error
            except (DiagnosticException, Error) as error:
                if self._expectations or not self.args.verify_diagnostics:
                    raise
                expected = DiagnosticException(error) if isinstance(error, Error) else error
        if expected is not None:
            raise expected


@contextmanager
def _explaining_model(name: str, when: str) -> Generator[None]:
    """Explains errors in a model that was never text, whose ranges are the user's to narrow."""
    try:
        with explaining(name, when):
            yield
    except Undecided as error:
        raise unproved(error, name, when) from error


_NOT_IMPORTED = (
    "the model is not imported yet, as it leaves the shape of {} open; "
    "'abele plan MODEL --input X.npz --print-pipeline' prints passes that fix it"
)


def _check_numerics(
    check: "NumericsCheck | None", module: ModuleOp, done: ModulePass | None
) -> "NumericsCheck":
    from ...compiler.numerics import NumericsCheck

    if check is None or done is None:
        return NumericsCheck(module)
    check.check(module, done.name)
    return check


def run_opt(argv: Sequence[str] | None) -> None:
    try:
        AbeleOpt(argv).run()
    except ArgSpecParseError as error:
        raise OptionError(str(error).rstrip()) from None
