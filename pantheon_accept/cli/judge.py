from argparse import ArgumentParser, Namespace

from pantheon_accept.cli import common
from pantheon_accept.node.saved import judge
from pantheon_accept.site.file import load_site


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--kernel-log", metavar="FILE", help="from dmesg, journalctl, syslog or /dev/kmsg")
    parser.add_argument("--nvidia-smi", metavar="FILE", help="from nvidia-smi -q -x, -q or nvlink -s")
    parser.add_argument("--node", metavar="NAME", help="the node that they came from, to compare it with its order")
    common.add_site(parser)
    common.add_json(parser)


def execute(arguments: Namespace) -> int:
    site = load_site(arguments.site)
    report = judge(site, kernel_log=arguments.kernel_log, nvidia_smi=arguments.nvidia_smi, node=arguments.node)
    return common.show(report, arguments.json)
