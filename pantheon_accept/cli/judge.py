from argparse import ArgumentParser, Namespace

from pantheon_accept.cli import common
from pantheon_accept.model.errors import InputError
from pantheon_accept.node.saved import judge
from pantheon_accept.site.file import load_site


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--kernel-log", metavar="FILE", action="append", help="from dmesg, journalctl, syslog or /dev/kmsg"
    )
    parser.add_argument("--nvidia-smi", metavar="FILE", action="append", help="from nvidia-smi -q -x, -q or nvlink -s")
    parser.add_argument("--node", metavar="NAME", help="the node that they came from, to compare it with its order")
    common.add_site(parser)
    common.add_json(parser)


def execute(arguments: Namespace) -> int:
    logs, queries = arguments.kernel_log or [None], arguments.nvidia_smi or [None]
    if len(logs) > 1 or len(queries) > 1:
        raise InputError("each option takes one file: judge them one at a time, or join those of one node")
    report = judge(load_site(arguments.site), kernel_log=logs[0], nvidia_smi=queries[0], node=arguments.node)
    return common.show(report, arguments.json)
