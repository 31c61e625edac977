"""`abele generate`."""

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from time import perf_counter

from ...session.data.text.records import MESSAGES, PROMPT, TEXT, read_records
from ...session.generation.programs import compile_ahead
from ...session.generation.sampling import Sampling
from ...session.generation.scheduler import Completion, Ending, Scheduler
from ...session.generation.sizing import DEFAULT_CONTEXT, Sizing
from ...session.text.chat import ChatMessage, ChatTemplate
from ...session.text.tokenizer import TextTokenizer
from ...support.errors import InputError, OptionError
from ...support.files.model_folder import ModelFolder
from ...support.interrupts import Interrupts, Terminated
from ..reports.completions import CompletionPrinter, Speeds
from ..terminal import note, say
from .flags import model_of, options_of


def main(flags: Namespace) -> None:
    if flags.raw and (flags.chat or flags.system is not None):
        raise OptionError("--chat and --system need the chat template; leave out --raw")
    model = model_of(flags, options_of(flags))
    with closing(Scheduler(Sizing(model, flags.context or DEFAULT_CONTEXT))) as scheduler:
        if flags.context == DEFAULT_CONTEXT > (context := scheduler.sizing.context):
            note(f"the model and the budget allow a context of only {context:,}")
        if flags.is_ahead and flags.prompt is None and flags.prompts is None:
            compile_for_any_prompt(scheduler.sizing)
            return
        generator = _Generator(flags, scheduler)
        completions = [*generator.read(flags.prompts)] if flags.prompts else []
        if flags.prompt is not None:
            completions.append(generator.completion(flags.prompt))
        if flags.is_ahead:
            places, sizing = [each.places for each in completions], scheduler.sizing
            compile_ahead(sizing, sizing.shape_for(places, flags.batch_size))
        elif flags.chat:
            generator.chat()
        else:
            generator.answer(completions)


def compile_for_any_prompt(sizing: Sizing) -> None:
    """Compiles all that prompts may need if they come one at a time. It takes no tokenizer."""
    for shape in sizing.lone_shapes():
        compile_ahead(sizing, shape)


class _Generator:
    """The way from texts to a scheduler's completions, and back."""

    def __init__(self, flags: Namespace, scheduler: Scheduler):
        self._flags, self._scheduler, self._budget = flags, scheduler, scheduler.sizing.model.budget
        folder = ModelFolder.of(flags.model)
        self._tokenizer = TextTokenizer(folder)
        self._template = None if flags.raw else ChatTemplate.of(self._tokenizer)
        if self._template is None and (flags.chat or flags.system is not None):
            raise OptionError(
                f"--chat and --system need a chat template, and {folder.root} has none; give the "
                "whole text with --prompt, or use a model that was tuned to chat"
            )
        defaults = Sampling.of(folder, self._budget.tell).stopping_at(self._tokenizer)
        self._settings = defaults.overridden(
            flags.max_tokens, flags.temperature, flags.top_k, flags.top_p, flags.seed
        )

    def completion(self, prompt: str | Sequence[ChatMessage]) -> Completion:
        if isinstance(prompt, str):
            if not (prompt.strip() if self._template else prompt):
                raise InputError("the prompt is empty; give some text")
            if self._template is None:
                return self._scheduler.completion(self._tokenizer.opening(prompt), self._settings)
            prompt = [{"role": "user", "content": prompt}]
        if self._template is None:
            raise InputError(f"{MESSAGES!r} need a chat template; give a {PROMPT!r} in their place")
        if self._flags.system is not None and prompt[0]["role"] != "system":
            prompt = [{"role": "system", "content": self._flags.system}, *prompt]
        noun = "conversation" if any(x["role"] == "assistant" for x in prompt) else "prompt"
        return self._scheduler.completion(self._template.prompt(prompt), self._settings, noun)

    def read(self, path: Path) -> Iterator[Completion]:
        forms, uncached = [(PROMPT,), (TEXT,), (MESSAGES,)], self._budget.memory is not None
        for record in read_records(path, forms, self._budget.tell, uncached):
            (name,) = record.fields
            prompt = record.messages() if name == MESSAGES else record.text(name)
            try:
                yield self.completion(prompt)
            except InputError as error:
                raise record.place.error(str(error)) from None

    def answer(self, completions: Sequence[Completion]) -> None:
        """Prints the answers as they are made, and then the speeds. Ctrl-C keeps all so far."""
        flags, scheduler = self._flags, self._scheduler
        printer = CompletionPrinter(self._tokenizer, completions, flags.json, not self._template)
        programs, speeds = scheduler.prepare(completions, flags.batch_size), Speeds()
        with Interrupts() as stack:
            stack.callback(printer.finish)
            start = perf_counter()
            for moved in scheduler.run(completions, flags.batch_size):
                speeds.count(moved, perf_counter() - start)
                printer.show()
                if sum(not each.ending for each in moved) == 1:
                    # Compiling is no part of the speed.
                    programs.load_step()
                start = perf_counter()
        if any(each.ending is Ending.CONTEXT for each in completions):
            note(scheduler.sizing.end_of_context)
        elif flags.max_tokens is None and any(x.ending is Ending.LENGTH for x in completions):
            count = self._settings.max_tokens
            note(f"an answer stops at {count:,} tokens; raise --max-tokens for more")
        say("abele", "speed", speeds.text(completions))

    def chat(self) -> None:
        """Answers each line of standard input. At a terminal, Ctrl-C ends only the answer."""
        messages, is_typed = list[ChatMessage](), sys.stdin.isatty()
        self._scheduler.prepare()
        for line in _lines(is_typed):
            asked = [*messages, {"role": "user", "content": line}]
            try:
                completion = self.completion(asked)
            except InputError as error:
                if not is_typed:
                    raise
                say("abele", "error", str(error))
                continue
            try:
                self.answer([completion])
            except KeyboardInterrupt as interrupt:
                if isinstance(interrupt, Terminated) or not is_typed:
                    raise
            answer = self._tokenizer.decode(completion.tokens)
            messages = [*asked, {"role": "assistant", "content": answer}]


def _lines(is_typed: bool) -> Iterator[str]:
    """The lines of standard input that are not blank."""
    while True:
        if is_typed:
            print("> ", end="", file=sys.stderr, flush=True)
        try:
            if not (line := sys.stdin.readline()):
                return
        except UnicodeDecodeError as error:
            raise InputError(f"standard input is not valid {error.encoding.upper()}") from None
        if line.strip():
            yield line.rstrip("\r\n")
