import os
from argparse import ArgumentParser, Namespace

from pantheon_accept.cli import common
from pantheon_accept.cli.on_nodes import add_nodes, show_on_nodes
from pantheon_accept.cluster.release import force_release, release
from pantheon_accept.model.errors import InputError
from pantheon_accept.model.findings import printable
from pantheon_accept.node.check import Checker
from pantheon_accept.site.file import load_site


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="skip the retest; needs --reason, and is logged")
    parser.add_argument("--reason", metavar="TEXT")
    add_nodes(parser)
    common.add_skip(parser)
    common.add_site(parser)
    common.add_json(parser)


def execute(arguments: Namespace) -> int:
    reason = printable(arguments.reason or "").strip()[:300]
    if arguments.force != bool(reason):
        raise InputError("--force and --reason TEXT go together")
    if arguments.nodes is not None:
        forcing = ["--force", f"--reason={reason}"] if reason else []
        return show_on_nodes(arguments, ["release", *forcing, *(f"--skip={name}" for name in arguments.skip)])
    os.umask(0o022)
    checker = Checker(load_site(arguments.site), arguments.skip)
    return common.show(force_release(checker, reason) if reason else release(checker), arguments.json)
