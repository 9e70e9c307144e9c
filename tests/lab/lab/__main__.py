"""The command line of `cargo lab`."""

import argparse
import signal
import sys
from pathlib import Path

from lab import infra_tools, lifecycle, options, samples, suite, tools
from lab.bench import command as bench
from lab.client import Lab
from lab.common import LabError
from lab.demo import Demo
from lab.layout import DEMO_HOME, HOME, homes
from lab.settings import Settings
from lab.tools import say


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cargo lab", description="Kubernetes and an AWS stand-in on loopback.")
    commands = parser.add_subparsers(required=True)

    up = commands.add_parser("up", help="start a lab and write .lab/env")
    up.set_defaults(command=_up)
    up.add_argument("--bare", action="store_true", help="leave out Tenon: no functions, CRDs or RBAC")
    options.add_to(up)

    bench.add_to(commands.add_parser("bench", help="measure Tenon on a lab of its own"))

    infra = commands.add_parser("infra-tools", help="install OpenTofu, Helm and the like, and print their directory")
    infra.set_defaults(command=lambda _: print(infra_tools.install()))

    commands.add_parser("down", help="stop every lab of this checkout").set_defaults(command=_down)
    commands.add_parser("demo", help="show Tenon at work on a lab of its own").set_defaults(command=_demo)

    send = commands.add_parser("send", help="give a sample of events/ to its function, about a running instance")
    send.set_defaults(command=_send)
    send.add_argument("sample", type=Path, metavar="FILE")
    send.add_argument("target", nargs="?", metavar="NODE", help="a Node, NodeClaim or instance (default: the oldest)")

    test = commands.add_parser("test", help="run the tests; what follows -- goes to pytest")
    test.set_defaults(command=_test)
    test.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(suite.PARTS)} (default: all)")

    commands.add_parser("lint", help="check the Python code with ruff and mypy").set_defaults(command=_lint)

    install = commands.add_parser("install", help="install conda-forge packages into the cache and print their bin/")
    install.set_defaults(command=lambda arguments: print(tools.conda(arguments.packages)))
    install.add_argument("packages", nargs="+", metavar="PACKAGE")
    return parser


def _up(arguments: argparse.Namespace) -> None:
    lifecycle.up(HOME, options.settings(arguments, arguments.bare))
    say(f"up. Use it with `. {HOME.env}`; logs are in {HOME.logs}")


def _down(_: argparse.Namespace) -> None:
    were_up = [lifecycle.down(home) for home in homes()]
    say("down" if any(were_up) else "no lab was up")


def _demo(_: argparse.Namespace) -> None:
    with lifecycle.running(DEMO_HOME, Settings(binaries=str(tools.binaries()))):
        Demo(Lab(DEMO_HOME)).play()


def _send(arguments: argparse.Namespace) -> None:
    if not lifecycle.is_up(HOME):
        raise LabError("no lab is up; `cargo lab up` starts one")
    samples.send(Lab(HOME), arguments.sample, arguments.target)


def _test(arguments: argparse.Namespace) -> None:
    suite.run(arguments.parts, arguments.passed_on)


def _lint(_: argparse.Namespace) -> None:
    suite.lint()


def main() -> int:
    words = sys.argv[1:]
    own = words.index("--") if "--" in words and words[0] == "test" else len(words)
    arguments = _parser().parse_args(words[:own], argparse.Namespace(passed_on=words[own + 1 :]))
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        arguments.command(arguments)
    except LabError as error:
        say(str(error))
        return 1
    except KeyboardInterrupt:
        say("interrupted")
        return 130
    return 0


sys.exit(main())
