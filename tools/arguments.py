"""The command line of `abele`."""

import argparse
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NoReturn

from ..frontend.hugging_face.tasks import TASKS
from ..support.errors import OptionError

_ARRAYS = "an .npz, a folder of .npy files or a .safetensors file"
_DATA = f"{_ARRAYS}; or texts, in a .jsonl, .csv or .txt file"


class Parser(argparse.ArgumentParser):
    """An argument parser that raises `OptionError`, and does not exit, on a bad command line."""

    def error(self, message: str) -> NoReturn:
        raise OptionError(f"{message}; see '{self.prog} --help'")


class _Version(argparse.Action):
    """The `--version` flag, which looks the version up only when it is given."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        # Importing this takes longer than some whole runs.
        from importlib.metadata import version

        print(f"abele {version('abele')}")
        parser.exit()


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)


def _natural(text: str) -> int:
    if not text.isdecimal() or int(text) >> 63:
        raise argparse.ArgumentTypeError(f"expected a whole number from 0, got {text!r}")
    return int(text)


def _bound(text: str) -> tuple[str, tuple[int, int]]:
    if not (match := re.fullmatch(r"(.+)=(?:(\d{1,18}):)?(\d{1,18})", text)):
        raise argparse.ArgumentTypeError(f"expected NAME=MAX or NAME=MIN:MAX, got {text!r}")
    return match[1], (int(match[2] or 0), int(match[3]))


def _add_weight_flags(parser: argparse.ArgumentParser) -> None:
    add = partial(parser.add_argument, action="append", default=[], metavar="GLOB")
    add("--train", help="train only the weights that match; may be repeated")
    add("--freeze", help="do not train the weights that match; may be repeated")


def _add_training_flags(parser: argparse.ArgumentParser, required: bool) -> None:
    add = parser.add_argument
    add("--data", type=Path, required=required, metavar="D.npz", help=f"the examples: {_DATA}")
    add(
        "--loss",
        help="a scalar output; or cross-entropy, mse or l1, between the first output and 'labels' "
        "(default for a model's folder: that of its task)",
    )
    _add_weight_flags(parser)
    add("--replicas", type=_count, metavar="R", help="divide each batch among R processes")

    add = parser.add_argument_group("LoRA").add_argument
    add("--lora-rank", type=_count, metavar="R", help="train an adapter of this rank, such as 8")
    add("--lora-alpha", type=float, metavar="A", help="scale it by A / R (default: 16)")
    add(
        "--lora-target",
        action="append",
        default=[],
        metavar="GLOB",
        help="adapt the layers that match; may be repeated (default: all but the head)",
    )

    add = parser.add_argument_group("the optimizer").add_argument
    add(
        "--optimizer",
        choices=("sgd", "adam", "adamw", "lamb"),
        default="adamw",
        help="default: adamw",
    )
    number = partial(add, type=float, metavar="X")
    number("--lr", default=1e-3, help="the learning rate (default: 0.001)")
    number("--momentum", default=0.0, help="for sgd (default: 0)")
    number("--weight-decay", default=0.0, help="default: 0")
    number("--clip-norm", help="scale the gradients down to this global norm")
    add("--warmup-steps", type=_natural, default=0, metavar="N", help="raise the rate over N steps")
    add(
        "--decay",
        choices=("none", "linear", "cosine"),
        default="none",
        help="how the rate then falls to zero at the end of the run",
    )

    group = parser.add_argument_group("the course of training")
    length = partial(group.add_mutually_exclusive_group().add_argument, type=_count, metavar="N")
    length("--steps", help="steps in all, resumed ones included")
    length("--epochs", help="passes over the data (default: 1)")
    add = group.add_argument
    every = partial(add, type=_count, metavar="N")
    add("--no-shuffle", action="store_true", help="take the examples in the file's order")
    add("--seed", type=_natural, default=0, metavar="S", help="for shuffling and random ops")
    add("--validation", type=Path, metavar="V.npz", help="examples to measure the loss on")
    every("--validate-every", help="steps between validations (default: one epoch)")
    add("--log", type=Path, metavar="FILE", help="append a line of JSON for each step")
    add("--checkpoint", type=Path, metavar="DIR", help="keep the state of training here")
    every("--checkpoint-every", help="steps between checkpoints (default: ten minutes' worth)")
    add("--resume", action="store_true", help="go on from the checkpoint, if there is one")


def _add_run_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input", type=Path, metavar="X.npz", help=f"arrays named after the inputs: {_DATA}"
    )
    parser.add_argument(
        "--fetch",
        action="append",
        default=[],
        metavar="TENSOR",
        help="a tensor to write instead of the model's outputs; may be repeated",
    )
    parser.add_argument(
        "--profile", action="store_true", help="time each node, and print a table after the run"
    )


def _add_context_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--context",
        type=_count,
        metavar="N",
        help="the most tokens of a prompt and its answer (default: 2048, or what fits)",
    )


def _add_generation_flags(parser: argparse.ArgumentParser, required: bool) -> None:
    add = parser.add_mutually_exclusive_group(required=required).add_argument
    add("--prompt", metavar="TEXT", help="the text to answer")
    add("--prompts", type=Path, metavar="FILE", help="many, in a .jsonl or .txt file")
    add("--chat", action="store_true", help="answer each line of standard input in turn")
    add = parser.add_argument
    add("--system", metavar="TEXT", help="the system's message, which opens each conversation")
    add("--raw", action="store_true", help="continue the text as it is, with no chat template")
    add("--json", action="store_true", help="print a line of JSON for each prompt")
    _add_context_flag(parser)

    add = parser.add_argument_group("sampling (defaults: generation_config.json)").add_argument
    add("--max-tokens", type=_natural, metavar="N", help="the most new tokens of an answer")
    add("--temperature", type=float, metavar="T", help="0 is greedy")
    add("--top-k", type=_natural, metavar="K", help="draw from the K likeliest tokens; 0 is all")
    add("--top-p", type=float, metavar="P", help="draw from the fewest that sum to P")


def _add_shared_flags(
    parser: argparse.ArgumentParser, batches: str = "walk the first axis, B rows at a time"
) -> None:
    parser.add_argument("--batch-size", type=_count, metavar="B", help=batches)
    parser.add_argument(
        "--bound",
        type=_bound,
        action="append",
        default=[],
        metavar="NAME=[MIN:]MAX",
        help="the range of one of the model's dimensions; may be repeated",
    )
    parser.add_argument(
        "--adapter", type=Path, metavar="DIR", help="a LoRA adapter, as train or PEFT writes it"
    )
    parser.add_argument(
        "--precision",
        choices=("f32", "bf16"),
        help="the operands of large products; sums stay in f32 (default: f32)",
    )
    parser.add_argument(
        "--micro-batches", type=_count, metavar="K", help="compute each batch in K pieces, in turn"
    )
    parser.add_argument(
        "--check-writes",
        action="store_true",
        help="check, slowly, that each kernel changes only what its op declares",
    )
    _add_resource_flags(parser)


def _add_text_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("text").add_argument
    add("--max-length", type=_count, metavar="N", help="cut texts to N tokens (default: the limit)")
    add("--text-column", metavar="NAME", help="the column or key of the texts (default: text)")
    add("--label-column", metavar="NAME", help="that of a classifier's labels (default: label)")


def _add_resource_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--memory",
        metavar="SIZE",
        help="the most memory to use, such as 512MiB (default: what is available)",
    )
    parser.add_argument(
        "--threads", type=_count, metavar="N", help="threads to compute on (default: all cores)"
    )
    parser.add_argument(
        "--spill-dir", metavar="DIR", help="where remote tensors lie (default: the cache folder)"
    )
    parser.add_argument(
        "--config", type=Path, metavar="FILE.toml", help="the fields of abele.Options; flags win"
    )


def build_parser(is_ahead: bool = False) -> argparse.ArgumentParser:
    """The parser. With `is_ahead`, a job's command reads the flags of `abele compile`."""
    # An abbreviated flag would break when a later flag starts the same way.
    parser = Parser("abele", description="Runs and trains ONNX models on CPUs.", allow_abbrev=False)
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    parser.set_defaults(is_ahead=is_ahead, output=None)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(
        name: str, summary: str, model: str = "an .onnx or .mlir file, or a model's folder"
    ) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.add_argument("model", type=Path, metavar="MODEL", help=model)
        return added

    def add_output(job: argparse.ArgumentParser, metavar: str, help: str) -> None:
        if not is_ahead:
            job.add_argument("--output", type=Path, required=True, metavar=metavar, help=help)

    summary = "make a model's folder from a Hugging Face checkpoint, without loading its weights"
    add = commands.add_parser(
        "import", help=summary, description=summary, allow_abbrev=False
    ).add_argument
    add("source", metavar="SOURCE", help="a name on the hub, or a checkpoint's folder")
    add("--task", choices=TASKS, required=True, metavar="TASK", help=", ".join(TASKS))
    add("--output", type=Path, required=True, metavar="DIR", help="a new folder")
    add("--labels", nargs="+", default=[], metavar="NAME", help="the classes of a new head")

    info = command("info", "list a model's inputs, outputs, ops and weights, and what would train")
    _add_weight_flags(info)

    run = command("run", "run a model on the arrays or texts in a file")
    add_output(run, "Y.npz", f"the results: {_ARRAYS}")
    run.add_argument("--seed", type=_natural, default=0, metavar="S", help="for random ops")
    _add_run_flags(run)
    _add_shared_flags(run)
    _add_text_flags(run)

    train = command("train", "train a model on the examples in a file")
    add_output(train, "OUT", "the trained model: an .onnx file, or a folder for Hugging Face")
    _add_training_flags(train, required=True)
    _add_shared_flags(train)
    _add_text_flags(train)

    generate = command(
        "generate", "answer prompts with a language model", "a decoder's folder, or its .onnx file"
    )
    _add_generation_flags(generate, required=not is_ahead)
    generate.add_argument("--seed", type=_natural, metavar="S", help="repeat the same draws")
    _add_shared_flags(generate, "the most prompts that run at once (default: 32)")

    ahead = command("compile", "fill the cache for run, train or generate, and run nothing")
    _add_run_flags(ahead)
    _add_training_flags(ahead, required=False)
    _add_generation_flags(ahead, required=False)
    _add_shared_flags(ahead)
    _add_text_flags(ahead)

    plan = command("plan", "say what running, training or generating would take, without doing it")
    _add_context_flag(plan)
    _add_run_flags(plan)
    _add_training_flags(plan, required=False)
    _add_shared_flags(plan)
    _add_text_flags(plan)
    plan.add_argument("--json", action="store_true", help="print the figures as JSON")
    plan.add_argument(
        "--html", type=Path, metavar="FILE", help="also write a page that draws a step"
    )
    plan.add_argument(
        "--print-pipeline", action="store_true", help="print the passes, for abele-opt -p"
    )

    quantize = command(
        "quantize", "store a model's weights in 8 or 4 bits", "an .onnx file, or a model's folder"
    )
    add = quantize.add_argument
    add("--bits", type=int, choices=(8, 4), required=True, help="embeddings and the head keep 8")
    add(
        "--output",
        type=Path,
        required=True,
        metavar="OUT",
        help="a file for a file, and a folder for a folder",
    )
    add(
        "--block-size",
        type=int,
        choices=(16, 32, 64, 128, 256),
        default=32,
        metavar="N",
        help="the weights that share a scale: 16, 32 (the default), 64, 128 or 256",
    )
    _add_resource_flags(quantize)
    return parser


def job_flags(flags: argparse.Namespace, arguments: Sequence[str]) -> argparse.Namespace:
    """The flags of `abele compile`, as those of the command that they are meant for."""
    sampling = flags.max_tokens, flags.temperature, flags.top_k, flags.top_p
    texts = flags.prompt, flags.prompts, flags.system, flags.context, *sampling
    generates = flags.chat or flags.raw or flags.json or any(each is not None for each in texts)
    job = "train" if flags.data or flags.loss else "generate" if generates else "run"
    if job == "train" and not flags.data:
        raise OptionError("to compile training, give its --data, whose batches set the shapes")
    flags, others = build_parser(is_ahead=True).parse_known_args([job, *arguments])
    for other in others:
        raise OptionError(f"{other} is no flag of 'abele {job}', which the others are for")
    return flags
