"""Plans, compiles, runs and validates a layer, as far as the flags ask."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from itertools import islice

import numpy as np

from ...lowering.numba import emit
from ...runtime.cache import Cache
from ...runtime.executable import Executable
from ...runtime.machine import Machine
from ...session.data.writing import ArrayWriter
from ...support.dtypes import Array
from ...support.errors import Error, OptionError
from ...support.system.cpu import usable_cores
from ..terminal import say, show
from .flags import PROGRAM
from .layer import UPDATE, Layer
from .plan_report import plan_lines
from .profiles import chip_report, host_report, prepare_folder
from .program import lower_for_host, map_onto
from .reference import Tolerance, draw_data, expected_results
from .request import device_of, layer_of, phases_of, precision_of, tolerance_of

_MOST_LISTED = 20


def run(flags: Namespace) -> None:
    layer, phases, device = layer_of(flags), phases_of(flags), device_of(flags)
    _check_reports(flags)
    if flags.profile_dir and not flags.plan_only:
        prepare_folder(flags.profile_dir)
    if flags.dump:
        # Only to learn, before any work, whether it can be written.
        ArrayWriter(flags.dump, [*layer.inputs], []).close()
    if device is None:
        module, profile = lower_for_host(layer, phases), None
    else:
        module, profile = map_onto(device, layer, phases)
    if flags.report_plan or flags.plan_only:
        _show(plan_lines(layer, phases, module))
    if flags.plan_only:
        if profile and not profile.fits:
            say(PROGRAM, "warning", f"compiling would fail: {profile.overflow()}")
        return
    if profile:
        profile.check_memory()
    executable = emit(module).compile(Cache())
    seconds = None if flags.compile_only else _execute(flags, layer, phases, executable)
    report = chip_report(profile) if profile else host_report(executable, usable_cores(), seconds)
    if flags.profile_dir:
        report.write(flags.profile_dir)
    if flags.profile or flags.report_var_storage:
        _show([*report.summary, *(report.storage if flags.report_var_storage else ())])


def _show(lines: Iterable[str]) -> None:
    for line in lines:
        show(line)


def _check_reports(flags: Namespace) -> None:
    """Refuses, or warns of, flags that ask for a report which other flags rule out."""
    stops = (name for name in ("plan_only", "compile_only", "ignore_data") if getattr(flags, name))
    if (stop := next(stops, "").replace("_", "-")) and flags.dump:
        raise OptionError(f"--{stop} leaves nothing for --dump to write; give only one of them")
    if stop and flags.print:
        say(PROGRAM, "note", f"--{stop} leaves no values for --print")
    if flags.plan_only and (flags.profile or flags.profile_dir or flags.report_var_storage):
        say(PROGRAM, "note", "--plan-only stops before there is a profile")
    if flags.dump and flags.dump.suffix.lower() != ".npz":
        raise OptionError(f"--dump writes an .npz file, got {flags.dump}")


def _execute(
    flags: Namespace, layer: Layer, phases: Sequence[str], executable: Executable
) -> Array:
    """Runs the layer once; prints, dumps and validates its tensors; returns each step's time."""
    if flags.ignore_data:
        weights = {f"w_{path.name}": path.weight_shape for path in layer.paths}
        shapes = weights | {stream.name: stream.shape for stream in executable.inputs}
        data = {name: np.zeros(shape, layer.input_type) for name, shape in shapes.items()}
    else:
        data = draw_data(layer, phases, precision_of(flags))
    seconds = np.zeros(len(executable.steps))
    with closing(Machine(bound=data)) as machine:
        feed = {stream.name: data[stream.name] for stream in executable.inputs}
        results = machine.load(executable).run(feed, seconds)
        for path in layer.paths if UPDATE in phases else ():
            # A weight that no product reaches is not part of the program.
            updated = machine.state.get(name := f"w_{path.name}")
            results[f"{name}_updated"] = np.array(data[name] if updated is None else updated)
    if not flags.ignore_data:
        tensors = {name: array.astype(np.float64) for name, array in (data | results).items()}
        if flags.print:
            _print_tensors(tensors)
        if flags.dump:
            with ArrayWriter(flags.dump, [*tensors], []) as writer:
                writer.append(tensors)
                writer.commit()
        _validate(tensors, expected_results(layer, phases, data), tolerance_of(flags, layer), layer)
    return seconds


def _print_tensors(tensors: Mapping[str, Array]) -> None:
    for name, array in tensors.items():
        show(f"{name} {list(array.shape)}:")
        print(np.array2string(array, threshold=sys.maxsize, max_line_width=100, precision=7))


def _validate(
    actual: Mapping[str, Array], expected: Mapping[str, Array], tolerance: Tolerance, layer: Layer
) -> None:
    wrong = {name: tolerance.mismatches(actual[name], model) for name, model in expected.items()}
    places = ((name, tuple(index.tolist())) for name, found in wrong.items() for index in found)
    for name, index in islice(places, _MOST_LISTED):
        values = f"got {actual[name][index]:.8g}, expected {expected[name][index]:.8g}"
        print(f"mismatch in {name}{list(index)}: {values}", file=sys.stderr)
    if count := sum(map(len, wrong.values())):
        largest = float(np.finfo(layer.output_type).max)
        overflows = any(np.abs(model).max(initial=0) > largest for model in expected.values())
        hint = "; the results exceed the range of half, so use --data-type=float"
        total = sum(model.size for model in expected.values())
        raise Error(f"Validation failed: {count} of {total} elements differ{hint * overflows}")
