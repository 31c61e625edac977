"""`abele-opt`: xdsl-opt that also reads ONNX, checks numerics, and keeps its errors short.

The dialects, the passes and `-t numba` arrive through the plugin in `universe.py`.
"""

import argparse
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from io import BytesIO
from pathlib import Path
from typing import IO, TYPE_CHECKING

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.targets.mlir import MLIRTarget
from xdsl.utils.arg_spec import parse_pipeline, parse_spec
from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException, ParseError
from xdsl.xdsl_opt_main import xDSLOptMain

from ..compiler.pipeline import IMPORT_ONNX, passes_for
from ..dialects.module import new_module, source_of
from ..frontend.mlir.inspection import files_of
from ..frontend.mlir.printer import AliasTarget
from ..frontend.mlir.text import IrText, check_written, explaining
from ..frontend.opening import open_source
from ..protocol.feeds import fixed_shapes, open_inputs
from ..protocol.request import CompileRequest
from ..support.errors import Error, ModelError, OptionError
from ..support.files.destinations import check_distinct, check_writable, replacing, writing
from ..support.messages import reason, suggestion
from .terminal import exit_code_of, say
from .universe import NumbaTarget

if TYPE_CHECKING:
    from ..compiler.numerics import NumericsCheck

PROGRAM = "abele-opt"
ONNX = "onnx"


class AbeleOpt(xDSLOptMain):
    version_format = f"{PROGRAM} {version('abele')}, on xdsl {{xdsl_version}}"

    def __init__(self, args: Sequence[str] | None = None):
        super().__init__("Applies passes to IR or to an ONNX model, and prints the result.", args)
        self._text: IrText | None = None
        self._output = None if self.args.output_file is None else Path(self.args.output_file)

    def register_all_arguments(self, arg_parser: argparse.ArgumentParser) -> None:
        super().register_all_arguments(arg_parser)
        arg_parser.prog = PROGRAM
        arg_parser.add_argument(
            "--check-numerics",
            action="store_true",
            help="Run the IR on seeded inputs after each pass, and name the first pass that "
            "changes a result",
        )
        arg_parser.add_argument(
            "--mlir-print-local-scope",
            action="store_true",
            help="Print each placement where it is used, and no aliases",
        )

    def register_all_frontends(self) -> None:
        super().register_all_frontends()
        self.available_frontends[ONNX] = self._stand_in_for_onnx

    def register_all_targets(self) -> None:
        super().register_all_targets()
        self.available_targets[AliasTarget.name] = lambda: (
            MLIRTarget if self.args.mlir_print_local_scope else AliasTarget
        )

    def setup_pipeline(self) -> None:
        for spec in parse_pipeline(self.args.passes):
            if spec.name not in self.available_passes:
                remedy = suggestion(spec.name, self.available_passes, "--help lists the passes")
                raise OptionError(f"there is no pass {spec.name!r}; {remedy}")
            try:
                self.available_passes[spec.name]().from_spec(spec)
            except ValueError as error:
                raise OptionError(f"bad option in {spec}: {reason(error)}") from None
        super().setup_pipeline()

    def run(self) -> None:
        output = self._output
        # A device or a pipe must be written to, not replaced.
        if output is None or (output.exists() and not output.is_file()):
            return super().run()
        with writing(output):
            check_writable(output)
        with replacing(output) as temporary:
            self.args.output_file = temporary
            return super().run()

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
        return stream, kind if kind in self.available_frontends else "mlir"

    def parse_chunk(
        self, chunk: IO[bytes], file_extension: str, start_offset: int = 0
    ) -> ModuleOp | None:
        if (self.args.frontend or file_extension) != "mlir":
            with self._explaining():
                return super().parse_chunk(chunk, file_extension, start_offset)
        self._text = IrText(self.get_input_name(), chunk.read(), start_offset)
        with self._explaining():
            return self._text.parse(self.ctx, not self.args.no_implicit_module)

    def apply_passes(self, prog: ModuleOp) -> None:
        if self._output is not None and self._output.exists():
            source = source_of(prog)
            weights = files_of(prog) if source is None else open_source(Path(source)).files
            check_distinct(self._output, weights)
        passes = [*self._implied_passes(prog), *self.pipeline.passes]
        # xDSL's callback times and prints. Verifying is left to the stricter check below.
        observe = self.pipeline.callback
        assert observe is not None
        numerics: NumericsCheck | None = None
        for done, following in zip([None, *passes], [*passes, None], strict=True):
            with self._explaining(f"in {done.name}" if done else ""):
                if done is not None:
                    done.apply(self.ctx, prog)
            with self._explaining(f"after {done.name}" if done else ""):
                if not self.args.disable_verify:
                    check_written(prog)
                if self.args.check_numerics and source_of(prog) is None:
                    numerics = _check_numerics(numerics, prog, done)
                observe(done, prog, following)

    def output_resulting_program(self, prog: ModuleOp) -> str:
        with self._explaining():
            return super().output_resulting_program(prog)

    def _stand_in_for_onnx(self, _: IO[bytes]) -> ModuleOp:
        if self.args.input_file is None:
            raise OptionError("weights stay in their file, so name the ONNX file; do not pipe it")
        return new_module(source=str(Path(self.args.input_file).absolute()))

    def _implied_passes(self, module: ModuleOp) -> list[ModulePass]:
        """`import-onnx` if the pipeline lacks it, and for a model's kernels all of a run's."""
        passes, source = self.pipeline.passes, source_of(module)
        if source is None or any(item.name == IMPORT_ONNX for item in passes):
            return []
        target = parse_spec(self.args.target).name
        if not passes and target == NumbaTarget.name:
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
    def _explaining(self, when: str = "") -> Generator[None]:
        """Shortens errors, but for those that the flags ask xDSL to print in its own way."""
        expected: BaseException | None = None
        with self._text.explaining(when) if self._text else explaining(self.get_input_name(), when):
            try:
                yield
            except ParseError as error:
                if not self.args.parsing_diagnostics:
                    raise
                expected = error
            except (DiagnosticException, Error) as error:
                if not self.args.verify_diagnostics:
                    raise
                expected = DiagnosticException(error) if isinstance(error, Error) else error
        if expected is not None:
            raise expected


_NOT_IMPORTED = (
    "the model is not imported yet, as it leaves the shape of {} open; "
    "'abele plan MODEL --input X.npz --print-pipeline' prints passes that fix it"
)


def _check_numerics(
    check: "NumericsCheck | None", module: ModuleOp, done: ModulePass | None
) -> "NumericsCheck":
    from ..compiler.numerics import NumericsCheck

    if check is None or done is None:
        return NumericsCheck(module)
    check.check(module, done.name)
    return check


def main(argv: Sequence[str] | None = None) -> int:
    def run() -> None:
        try:
            AbeleOpt(argv).run()
        except ArgSpecParseError as error:
            raise OptionError(str(error).rstrip()) from None

    return exit_code_of(PROGRAM, run)
