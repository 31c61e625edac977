"""`abele`: describes, plans, runs, trains and quantises models, and generates text."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from keyword import iskeyword

from ..support.jobs import launched_job
from .arguments import build_parser, job_flags
from .terminal import exit_code_of, showing_activity


def main(argv: Sequence[str] | None = None) -> int:
    arguments, replicas_code = list(sys.argv[1:] if argv is None else argv), 0

    def dispatch(arguments: Sequence[str]) -> None:
        nonlocal replicas_code
        flags = build_parser().parse_args(arguments)
        module = flags.command + "_" * iskeyword(flags.command)
        if flags.command == "compile":
            flags = job_flags(flags, arguments[1:])
        flags.arguments = arguments
        if flags.command == "train" and (flags.replicas or 1) > 1 and not launched_job():
            from .jobs.launcher import launch

            replicas_code = launch(flags.replicas, arguments)
            return
        # Imported here, so that --help is quick and Ctrl-C is caught from the start.
        with showing_activity():
            import_module(f".commands.{module}", __package__).main(flags)

    if arguments[:1] in (["train"], ["compile"]) and launched_job():
        from .jobs.replica import run_replica

        return run_replica(dispatch, arguments)
    return exit_code_of("abele", partial(dispatch, arguments)) or replicas_code


if __name__ == "__main__":
    sys.exit(main())
