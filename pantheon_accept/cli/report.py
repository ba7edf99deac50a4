from argparse import ArgumentParser, Namespace
from pathlib import Path

from pantheon_accept.cli import common
from pantheon_accept.cluster.campaign import gather
from pantheon_accept.report.html import FORMATS, write_report


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", type=Path, help="the campaign's directory")
    parser.add_argument("--format", action="append", type=str.lower, choices=FORMATS, help="default: all")
    common.add_json(parser)


def execute(arguments: Namespace) -> int:
    report = gather(arguments.directory)
    written = write_report(report, arguments.directory, arguments.format or FORMATS)
    return common.show(report, arguments.json, [f"Wrote {path}" for path in written])
