from argparse import ArgumentParser, Namespace

from pantheon_accept.cli import common
from pantheon_accept.node.check import check
from pantheon_accept.site.file import load_site


def configure(parser: ArgumentParser) -> None:
    common.add_skip(parser)
    common.add_site(parser)
    common.add_json(parser)


def execute(arguments: Namespace) -> int:
    report = check(load_site(arguments.site), skip=arguments.skip)
    return common.show(report, arguments.json)
