"""What each of onnxruntime's clients is given to do, through its own public interface.

A job opens its client, and gives a function and the inputs to call it on. The function's results
are compared: floats within the job's tolerance, and all else exactly.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Job = tuple[Callable[[Any], dict[str, Any]], Sequence[Any]]

SENTENCES = [
    "The white poplar grows quickly beside the river.",
    "Good morning.",
    "Please close the window before the rain comes in.",
    "Nobody knew where the old map had gone.",
    "A compiler turns a program into something that a machine can run.",
    "We walked home.",
    "The train to the coast leaves at half past nine, and it is seldom late.",
    "Her garden was full of bees.",
    "How many apples are left in the basket by the door?",
    "After the storm had passed, the children ran outside to look for fallen branches.",
    "Bread needs time to rise.",
    "The library will be closed on Monday and Tuesday.",
]
PAGES = [(640, 480), (800, 600), (612, 792), (1024, 400), (500, 700), (900, 900)]
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
RATE = 16_000


def piper(models: Path) -> Job:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    repository, name = VOICE
    voice = PiperVoice.load(*(hf_hub_download(repository, name + end) for end in ("", ".json")))
    without_noise = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)

    def speak(text: str) -> dict[str, Any]:
        (chunk,) = voice.synthesize(text, without_noise)
        return {"audio": chunk.audio_float_array, "rate": chunk.sample_rate}

    return speak, SENTENCES


def write_speech(models: Path) -> None:
    """Has Piper record the clips in which silero-vad is to find speech."""
    speak, sentences = piper(models)
    clips = []
    for spoken in map(speak, sentences[:4]):
        audio, step = spoken["audio"], spoken["rate"] / RATE
        resampled = np.interp(np.arange(0, len(audio), step), np.arange(len(audio)), audio)
        clips.append(np.pad(resampled, RATE).astype(np.float32))
    np.savez(models / "speech.npz", *clips)


def silero_vad(models: Path) -> Job:
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model = load_silero_vad(onnx=True)

    def listen(clip: np.ndarray) -> dict[str, Any]:
        spans = get_speech_timestamps(audio := torch.from_numpy(clip), model)
        return {
            "spans": [(span["start"], span["end"]) for span in spans],
            "probabilities": model.audio_forward(audio, RATE).numpy(),
            "probabilities at 8 kHz": model.audio_forward(audio[::2], RATE // 2).numpy(),
        }

    return listen, list(np.load(models / "speech.npz").values())


def magika(models: Path) -> Job:
    from magika import Magika

    detector, root = Magika(), Path(__file__).parents[2]
    names = ["README.md", "Makefile", "pyproject.toml", "__init__.py", "docs/budget.svg"]

    def identify(paths: list[Path]) -> dict[str, Any]:
        results = detector.identify_paths(paths)
        return {"labels": [str(r.dl.label) for r in results], "scores": [r.score for r in results]}

    return identify, [[root / name for name in names[:count]] for count in (1, 2, 3, 4, 5)]


def rapidocr(models: Path) -> Job:
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    engine = RapidOCR(params={"Global.log_level": "error"})

    def page(number: int, size: tuple[int, int]) -> np.ndarray:
        draw = ImageDraw.Draw(image := Image.new("RGB", size, "white"))
        for row, text in enumerate(SENTENCES[number : number + 5]):
            draw.text((20, 30 + 60 * row), text[:40], "black", ImageFont.load_default(22))
        return np.asarray(image)

    def read(image: np.ndarray) -> dict[str, Any]:
        found = engine(image)
        return {"lines": found.txts, "boxes": found.boxes.astype(int), "scores": found.scores}

    return read, [page(*item) for item in enumerate(PAGES)]


def optimum(models: Path, use_io_binding: bool = False) -> Job:
    from optimum.onnxruntime import ORTModelForSeq2SeqLM
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder := models / "t5-small")
    model = ORTModelForSeq2SeqLM.from_pretrained(folder, use_io_binding=use_io_binding)

    def translate(text: str) -> dict[str, Any]:
        inputs = tokenizer(f"translate English to German: {text}", return_tensors="pt")
        made = model.generate(
            **inputs, max_new_tokens=32, output_logits=True, return_dict_in_generate=True
        )
        return {"tokens": made.sequences.numpy(), "logits": [x.numpy() for x in made.logits]}

    return translate, SENTENCES


JOBS: dict[str, tuple[Callable[[Path], Job], float]] = {
    "piper-tts": (piper, 1e-3),
    "silero-vad": (silero_vad, 1e-4),
    "magika": (magika, 1e-4),
    "rapidocr": (rapidocr, 1e-3),
    "optimum": (optimum, 1e-3),
    "optimum-io-binding": (partial(optimum, use_io_binding=True), 1e-3),
}
"""Each job, and the most by which its floats may differ."""
