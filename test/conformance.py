"""Writes docs/reference/onnx-ops.md by running each node case of `onnx` through `abele.backend`.

From an empty kernel cache this takes some minutes. With `--journal`, a second run goes on where the
first one stopped.
"""

import argparse
import json
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path

import onnx
from helpers.node_cases import judge, node_cases

from abele.frontend.onnx.files.protos import op_type_of
from abele.frontend.onnx.library import Library

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "onnx-ops.md"

HEADING = """\
# ONNX ops

<!-- Written by `make conformance`. Do not edit. -->

The {total:,} node cases of onnx {version}, run in compiled kernels through `abele.backend` and
judged by the package's own comparison. [The guide](../guide/running.md#what-runs) says what is refused, and why.

| Verdict | Cases |
|---|---|
| Pass | {passed:,} |
| Raise `UnsupportedError` | {refused:,} |
| Miss the tolerance, because the expected values hold [rounding errors](../internals/development.md#conformance) | {noisy} |
| Give a wrong answer or another error | {wrong} |

A case that spells an op out as its function body counts towards that op.
onnxruntime's own ops have [a page of their own](contrib-ops.md).
PopART's ops, of the domain `ai.graphcore`, have no cases here. They have
[a table of their own](../graphcore.md#poparts-onnx-files).

| Op | Imported by | Cases passed | Refused |
|---|---|---|---|
"""  # noqa: E501


def run_all(names, journal):
    """Each case's verdict and the message that goes with it."""
    done = {}
    if journal and journal.exists():
        done = {name: outcome for name, *outcome in map(json.loads, journal.open())}
    for count, name in enumerate(names, 1):
        if name not in done:
            done[name] = judge(node_cases()[name])
            if journal:
                with journal.open("a") as file:
                    print(json.dumps([name, *done[name]]), file=file)
        if sys.stderr.isatty():
            print(f"\r{count} of {len(names)}", end="\n" * (count == len(names)), file=sys.stderr)
    return {name: done[name] for name in names}


def op_of(name):
    cases = node_cases()
    nodes = cases.get(re.sub(r"_expanded(_ver\d+)?$", "", name), cases[name]).model.graph.node
    return op_type_of(nodes[-1])


def summary(message):
    """What a refusal says, less the node that it names."""
    if "does not support" in message:
        return ", ".join(re.findall(r"^  ([\w.]+):", message, re.MULTILINE))
    if match := re.search(r"it needs the op (\w+)", message):
        return match[1]
    if match := re.search(r"(\w+) elements are not supported", message):
        return "strings" if match[1] == "string" else "narrow types"
    if re.search("sequence|not a tensor", message):
        return "sequences"
    return "a shape from data" if "depends on" in message else "some settings"


def imported_by(schema):
    node = onnx.NodeProto(op_type=schema.name, domain=schema.domain)
    standard = Library.standard(node, {schema.domain: schema.since_version})
    if standard is None and schema.deprecated:
        standard = Library.standard(node, {schema.domain: schema.since_version - 1})
    return op_type_of(node), standard and ("a rule" if standard[1] else "its function body")


def page(outcomes):
    verdicts = Counter(verdict for verdict, _ in outcomes.values())
    by_op = defaultdict(list)
    for name, outcome in outcomes.items():
        by_op[op_of(name)].append(outcome)
    ways = dict(sorted(map(imported_by, onnx.defs.get_all_schemas())))
    rows = []
    for op, way in ways.items():
        passed = sum(verdict == "passed" for verdict, _ in by_op[op])
        reasons = sorted({summary(said) for verdict, said in by_op[op] if verdict == "refused"})
        count = f"{passed} of {len(by_op[op])}" if by_op[op] else ""
        rows += [f"| {op} | {way} | {count} | {'; '.join(reasons)} |\n"] * bool(way)
    counts = {verdict: verdicts[verdict] for verdict in ("passed", "refused", "noisy", "wrong")}
    missing = ", ".join(op for op, way in ways.items() if not way)
    heading = HEADING.format(total=len(outcomes), version=onnx.__version__, **counts)
    return f"{heading}{''.join(rows)}\nNot supported: {missing}.\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="REGEX", help="run these cases, and write no page")
    parser.add_argument("--journal", type=Path, metavar="FILE", help="keep the verdicts here")
    flags = parser.parse_args()
    names = sorted(name for name in node_cases() if re.search(flags.only or "", name))
    outcomes = run_all(names, flags.journal)
    for name, (verdict, message) in outcomes.items():
        if verdict in ("wrong", "noisy"):
            print(f"{verdict}: {name}: {' '.join(message.split())[:300]}")
    verdicts = Counter(verdict for verdict, _ in outcomes.values())
    print(", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.most_common()))
    if not flags.only:
        PAGE.write_text(page(outcomes), encoding="utf-8")
    return 1 if verdicts["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
