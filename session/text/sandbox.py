"""Jinja's sandbox, with the tags, filters and functions that chat templates rely on."""

import json
from collections.abc import Callable
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import Template, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment


class Refusal(Exception):
    """A template has called `raise_exception`."""


class _GenerationTag(Extension):
    """`{% generation %}`, which puts the variable `generation_mark` around the assistant's text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        call = self.call_method("_marked", [nodes.Name("generation_mark", "load")])
        return nodes.CallBlock(call, [], [], body).set_lineno(line)

    def _marked(self, mark: str, caller: Callable[[], str]) -> str:
        return mark + caller() + mark


def compile_template(source: str) -> Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    functions = {"raise_exception": _refuse, "strftime_now": _format_now}
    return environment.from_string(source, functions)


def _to_json(
    value: object, ensure_ascii: bool = False, indent: int | None = None, **layout: Any
) -> str:
    """JSON without the escapes for HTML that Jinja's own filter adds."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **layout)


def _refuse(message: str) -> NoReturn:
    raise Refusal(message)


def _format_now(format: str) -> str:
    return datetime.now().strftime(format)
