"""A tiny 4-bit decoder. The host writes it with onnxruntime's tokens, and a machine checks them."""

import json
import sys
from pathlib import Path

import abele

PROMPT, COUNT = list(range(5, 260, 15)), 12


def write(folder):
    sys.path.append(str(Path(__file__).parents[1]))
    from helpers.decoder_folders import write_decoder
    from helpers.decoders import Stepper, Tiny

    from abele.tools.main import main

    folder.mkdir(parents=True, exist_ok=True)
    source = write_decoder(folder / "f32", Tiny(vocabulary=272, layers=1, head_size=16))
    assert main(["quantize", str(source), "--bits", "4", "--output", str(folder / "q4")]) == 0
    tokens = Stepper(folder / "q4/model.onnx").greedy(PROMPT, COUNT)
    (folder / "tokens.json").write_text(json.dumps(tokens))


def check(folder):
    # Under a budget a child process compiles. The emulator's own memory counts against it.
    with abele.GenerationSession(folder / "q4", abele.Options(memory="1GiB", threads=2)) as session:
        tokens = list(session.generate(PROMPT, COUNT, temperature=0, stop=()))
    print("generated", tokens)
    assert tokens == json.loads((folder / "tokens.json").read_text())


if __name__ == "__main__":
    {"write": write, "check": check}[sys.argv[1]](Path(sys.argv[2]))
