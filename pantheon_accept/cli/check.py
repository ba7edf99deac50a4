from argparse import ArgumentParser, Namespace

from pantheon_accept.cli import common
from pantheon_accept.node.check import check
from pantheon_accept.site.file import load_site


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--acknowledge", action="store_true", help="after a repair: forget past events and cards that are gone"
    )
    common.add_skip(parser)
    common.add_site(parser)
    common.add_json(parser)


def execute(arguments: Namespace) -> int:
    report = check(load_site(arguments.site), skip=arguments.skip, acknowledge=arguments.acknowledge)
    return common.show(report, arguments.json)
