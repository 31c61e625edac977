"""What a run would execute, read off the step table without compiling a kernel."""

import numpy as np
from helpers.compiled import lowered

from abele.lowering.numba import emit
from abele.runtime.abi import FIRST_STEP_REGISTER, Opcode


def trace(module, conditions=True):
    """The scratch size, and each launch's label, vertices, kernel and arguments, in order.

    An address is the name of its region and an offset. All `conditions` hold, or none.
    """
    program = emit(lowered(module))
    table, launches = program.table, []
    words, row = np.frombuffer(table.to_bytes(), np.int64).tolist(), program.main.start
    registers = [(name, 0) for name in table.register_names]

    def term(register, offset):
        return registers[register][0], registers[register][1] + offset

    while words[row] != Opcode.STOP:
        opcode, a, b, c = words[row : row + 4]
        row += 4
        match opcode:
            case Opcode.RUN:
                vertices, *terms = words[row : (row := row + 1 + 2 * b)]
                step = table.steps[term(FIRST_STEP_REGISTER, a)[1]]
                launches.append((step, vertices, *map(term, terms[::2], terms[1::2])))
            case Opcode.SET:
                index, scale = words[row : (row := row + 2)]
                registers[a] = term(b, c + registers[index][1] * scale)
            case Opcode.JUMP:
                row = term(a, b)[1]
            case Opcode.LOOP:
                registers[a] = term(a, 1)
                row = words[row] if registers[a][1] < c else row + 1
            case Opcode.UNLESS:
                row = row if conditions else c
    return program.main.frame_bytes, launches
