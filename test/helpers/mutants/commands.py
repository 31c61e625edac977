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

from .texts import INTEGERS

_MOST_ELEMENTS = 1 << 16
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


def inputs_for(path, random):
    """Small arrays of the types that the model takes. An index or a count may be out of range."""
    try:
        infos = Model(path).signature.inputs
    except abele.Error:
        return {}
    size, arrays = random.choice([0, 1, 2, 4, 4, 4, 5]), {}
    for info in infos:
        shape = [n if isinstance(n, int) else size for n in info.shape or ()]
        if info.dtype and info.name != "file" and prod(n or 1 for n in shape) <= _MOST_ELEMENTS:
            x = arrays[info.name] = np.asarray(abs(noise(*shape)), info.dtype)
            if x.dtype.kind in "iu" and x.size and random.random() < 0.3:
                x.flat[random.randrange(x.size)] = np.int64(random.choice(INTEGERS)).astype(x.dtype)
    return arrays


def try_model(path, random, runs, flags=""):
    command(f"abele info {path}")
    np.savez("inputs.npz", **inputs_for(path, random))
    if path.endswith(".mlir"):
        refusal = command(f"abele-opt {path} {'' if runs else '-t numba'}")
        if not runs:
            return refusal
    job = "run --output outputs.npz" if runs else "plan"
    return command(f"abele {job} {path} --input inputs.npz {flags}")
