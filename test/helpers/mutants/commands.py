"""The commands, run in this process, and what must hold of each however bad its input is."""

import io
import re
import shlex
from contextlib import redirect_stderr, redirect_stdout
from math import prod

import numpy as np
from helpers.onnx_models import noise

import abele
from abele.session.model import Model
from abele.tools import main, opt

MOST_INPUT_ELEMENTS = 1 << 16

_PROGRAMS = {"abele": main.main, "abele-opt": opt.main}


def judged(call, title):
    """The refusal of a call that gives an exit code, or "". A refusal must be one short message."""
    try:
        with redirect_stdout(io.TextIOWrapper(io.BytesIO())), redirect_stderr(io.StringIO()) as err:
            code = call()
        said = err.getvalue()
        errors = re.findall(r"^abele[-\w ]*: error: (.*)", said, re.MULTILINE)
        assert code in (0, 1, 2, 77), said
        assert len(errors) == (code != 0), said
        assert len(said) < 4000, f"a long message: {said[:4000]}"
    except BaseException as error:
        error.add_note(title)
        raise
    return "".join(errors)


def command(line):
    program, *arguments = shlex.split(line)
    return judged(lambda: _PROGRAMS[program](arguments), line)


def inputs_for(path, size):
    """Arrays that fit the model's inputs, as far as it can be read and they are small."""
    try:
        infos = Model(path).signature.inputs
    except abele.Error:
        return {}
    shapes = {i.name: [n if isinstance(n, int) else size for n in i.shape or ()] for i in infos}
    return {
        info.name: np.asarray(abs(noise(*shapes[info.name])), info.dtype)
        for info in infos
        if info.dtype and prod(n or 1 for n in shapes[info.name]) <= MOST_INPUT_ELEMENTS
    }


def try_model(path, runs, size=2, flags=""):
    """Gives a model to the commands, with open dimensions of this `size`."""
    command(f"abele info {path}")
    with open("inputs.npz", "wb") as file:
        np.savez(file, **{name: x for name, x in inputs_for(path, size).items() if name != "file"})
    if path.endswith(".mlir"):
        refusal = command(f"abele-opt {path} {'' if runs else '-t numba'}")
        if not runs:
            return refusal
    job = "run --output outputs.npz" if runs else "plan"
    return command(f"abele {job} {path} --input inputs.npz {flags}")
