"""One engine of generate.py in a process of its own, which answers each prompt with its times.

Usage: engines.py ENGINE FOLDER THREADS CONTEXT NEW_TOKENS

An engine is a function that loads a model and gives a generator of a prompt's greedy tokens.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, islice
from pathlib import Path

import numpy as np

Generate = Callable[[list[int]], Iterator[int]]


def abele(folder: Path, threads: int, context: int) -> Generate:
    from abele import GenerationSession, Options

    llm = GenerationSession(folder, Options(threads=threads), context=context)
    return lambda ids: llm.generate(ids, max_tokens=context - len(ids), temperature=0, stop=())


def llama_cpp(folder: Path, threads: int, context: int, flash: bool) -> Generate:
    """Through `llama_decode`, which leaves out the Python class and its samplers."""
    import llama_cpp as api

    api.llama_backend_init()
    path = bytes(folder / "model.gguf")
    model = api.llama_model_load_from_file(path, api.llama_model_default_params())
    words = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))
    settings = api.llama_context_default_params()
    settings.n_ctx = settings.n_batch = context
    settings.n_threads = settings.n_threads_batch = threads
    settings.flash_attn_type = int(flash)
    state = api.llama_init_from_model(model, settings)

    def generate(ids: list[int]) -> Iterator[int]:
        api.llama_memory_clear(api.llama_get_memory(state), False)
        while True:
            tokens = (api.llama_token * len(ids))(*ids)
            if api.llama_decode(state, api.llama_batch_get_one(tokens, len(ids))):
                sys.exit("llama_decode failed")
            logits = np.ctypeslib.as_array(api.llama_get_logits_ith(state, -1), (words,))
            ids = [int(logits.argmax())]
            yield ids[0]

    return generate


def genai(folder: Path, threads: int, context: int) -> Generate:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime_genai as api

    config = api.Config(str(folder))
    decoder = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": decoder}}))
    model = api.Model(config)
    settings = api.GeneratorParams(model)
    settings.set_search_options(do_sample=False, max_length=context, min_length=context)
    generator = api.Generator(model, settings)

    def generate(ids: list[int]) -> Iterator[int]:
        generator.rewind_to(0)
        generator.append_tokens(np.array(ids, np.int32))
        while True:
            generator.generate_next_token()
            yield int(generator.get_next_tokens()[0])

    return generate


def openvino(folder: Path, threads: int, context: int) -> Generate:
    """The stateful model at its defaults, cut so that the head sees the last position alone."""
    sys.modules["openvino_telemetry"] = None  # It reports nothing if it cannot import this.
    import openvino as api
    from openvino import opset13

    core = api.Core()
    model = core.read_model(folder / "openvino_model.xml")
    head = model.output(0).get_node()
    while head.get_type_name() != "MatMul":
        head = head.input_value(0).get_node()
    last = opset13.slice(head.input_value(0), [-1], [context], [1], [1])
    head.input(0).replace_source_output(last.output(0))
    model.validate_nodes_and_infer_types()
    settings = {"INFERENCE_NUM_THREADS": threads, "ENABLE_HYPER_THREADING": True}
    request = core.compile_model(model, "CPU", settings).create_infer_request()

    def generate(ids: list[int]) -> Iterator[int]:
        request.reset_state()
        for length in count(len(ids)):
            feed = {
                "input_ids": np.array([ids]),
                "attention_mask": np.ones((1, length), np.int64),
                "position_ids": np.arange(length - len(ids), length)[None],
                "beam_idx": np.zeros(1, np.int32),
            }
            logits = request.infer(feed, share_inputs=True, share_outputs=True)[0]
            ids = [int(logits[0, -1].argmax())]
            yield ids[0]

    return generate


ENGINES = {
    "abele": abele,
    "llama.cpp": partial(llama_cpp, flash=False),
    "llama.cpp, flash": partial(llama_cpp, flash=True),
    "genai": genai,
    "openvino": openvino,
}


def main() -> None:
    engine, folder, *numbers = sys.argv[1:]
    threads, context, new = map(int, numbers)
    generate = ENGINES[engine](Path(folder), threads, context)
    for line in sys.stdin:
        prompt, start = json.loads(line), time.perf_counter()
        stream = generate(prompt)
        tokens, first = [next(stream)], time.perf_counter()
        tokens += islice(stream, new - 1)
        last = time.perf_counter()
        stream.close()
        speeds = {"prompt": len(prompt) / (first - start), "decode": (new - 1) / (last - first)}
        print(json.dumps({**speeds, "tokens": tokens}), flush=True)


if __name__ == "__main__":
    main()
