"""What `abele generate` prints: the answers as they are made, and the speeds."""

import json
import re
import sys
from collections.abc import Sequence

from ...session.generation.scheduler import Completion
from ...session.text.streaming import TextStream
from ...session.text.tokenizer import TextTokenizer
from ..terminal import printable


class CompletionPrinter:
    """Prints answers in the order of their prompts. The first unfinished one streams."""

    def __init__(
        self,
        tokenizer: TextTokenizer,
        completions: Sequence[Completion],
        as_json: bool,
        continues_prompt: bool,
    ):
        self._tokenizer, self._completions = tokenizer, completions
        self._as_json, self._continues_prompt = as_json, continues_prompt
        self._is_terminal = sys.stdout.isatty()
        self._index = self._shown = 0
        """The answer that is being printed, and the number of its tokens that have been."""
        self._stream: TextStream | None = None

    def show(self, until: int = 0) -> None:
        """Prints all that is ready. The first `until` answers end where they are."""
        while self._index < len(self._completions):
            completion = self._completions[self._index]
            is_over = bool(completion.ending) or self._index < until
            if self._as_json and not is_over:
                return
            if self._stream is None:
                lead = completion.prompt.tolist() if self._continues_prompt else ()
                self._stream = TextStream(self._tokenizer, lead)
            new, self._shown = completion.tokens[self._shown :], len(completion.tokens)
            text = "".join(map(self._stream.add, new))
            if not is_over:
                self._write(text)
                return
            text += self._stream.finish()
            self._index, self._shown, self._stream = self._index + 1, 0, None
            if self._as_json:
                ending = completion.ending or "interrupted"
                text = json.dumps({"text": text, "tokens": completion.tokens, "ending": ending})
            is_between = not self._as_json and self._index < (until or len(self._completions))
            self._write(text + ("\n\n" if is_between else "\n"))

    def finish(self) -> None:
        """Prints the rest, up to the last answer that has begun."""
        begun = (n for n, x in enumerate(self._completions, 1) if x.tokens or x.ending)
        self.show(until=max(begun, default=0))

    def _write(self, text: str) -> None:
        if self._is_terminal:
            text = re.sub(r"[^\n\t]+", lambda run: printable(run[0]), text)
        print(text, end="", flush=True)


class Speeds:
    """The time of the runs up to the first new token, and of the later ones."""

    def __init__(self) -> None:
        self.has_started = False
        self._reading = self._writing = 0.0
        self._written = 0

    def count(self, moved: Sequence[Completion], seconds: float) -> None:
        if self.has_started:
            self._writing += seconds
            self._written += len(moved)
        else:
            self._reading += seconds
            self.has_started = bool(moved)

    def text(self, completions: Sequence[Completion]) -> str:
        given = sum(each.prompt.size for each in completions)
        reused = sum(each.reused for each in completions)
        new = sum(len(each.tokens) for each in completions)
        prompt = f"{given:,} prompt tokens" + f" ({reused:,} from the cache)" * bool(reused)
        if len(completions) > 1:
            seconds = self._reading + self._writing
            return f"{prompt} and {new:,} new tokens in {seconds:.2f} s{_rate(new, seconds)}"
        prompt += _rate(given - reused, self._reading)
        return f"{prompt}; {new:,} new tokens{_rate(self._written, self._writing)}"


def _rate(tokens: int, seconds: float) -> str:
    if not seconds:
        return ""
    rate = tokens / seconds
    return f", at {rate:,.{2 if rate < 10 else 1}f} tokens/s"
