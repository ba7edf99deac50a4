import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from pantheon_accept.cli import common
from pantheon_accept.cluster.campaign import nodes_to_accept, placement_for, run_campaign
from pantheon_accept.cluster.job import Job
from pantheon_accept.node.check import Checker
from pantheon_accept.node.timings import estimate
from pantheon_accept.report.html import write_report
from pantheon_accept.report.progress import progress_bar
from pantheon_accept.report.words import duration
from pantheon_accept.site.file import Site, find_site_file, load_site
from pantheon_accept.site.hosts import fold_hosts, this_node
from pantheon_accept.system.files import new_numbered_directory
from pantheon_accept.verdict.conclude import findings_in


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--nodes", metavar="LIST", help="default: the site file's GPU nodes, or else this machine")
    parser.add_argument("--plan", default="smoke", help="smoke (the default), standard, or one of the site's")
    parser.add_argument("--duration", help="of each workload, instead of the plan's")
    common.add_backend(parser)
    parser.add_argument("--out", metavar="DIR", type=Path, help=f"default: a new directory in {common.RESULTS}")
    common.add_skip(parser)
    common.add_site(parser)
    common.add_json(parser)


def execute(arguments: Namespace) -> int:
    site_file = find_site_file(arguments.site)
    site = load_site(site_file)
    job = Job.of(site, arguments.plan, (), arguments.duration, arguments.backend, arguments.skip)
    steps, nodes = job.steps, nodes_to_accept(site, arguments.nodes)
    seconds, unknown = estimate(steps, site, nodes[0])
    placement = placement_for(site, nodes)
    if "kernel-log" not in (*site.skip, *job.skip) and this_node() in nodes:
        _warn_if_log_is_unreadable(site)
    directory = arguments.out or new_numbered_directory(Path(common.RESULTS), "campaign")
    doing = f"plan {job.plan_name} on {fold_hosts(nodes)}"
    print(f"Running {doing}: {duration(seconds, unknown)}. Results go to {directory}.", file=sys.stderr)
    with progress_bar(seconds) as show_progress:
        report = run_campaign(site, site_file, job, nodes, placement, directory, lambda: show_progress(doing))
    return common.show(report, arguments.json, [f"Wrote {path}" for path in write_report(report, directory)])


def _warn_if_log_is_unreadable(site: Site) -> None:
    """Better now than after a long run."""
    look = Checker(site).look(with_gpus=False)
    for found in findings_in(look.present):
        if found.code == "log.unreadable":
            print(f"The result will be INCOMPLETE. {found.title}: {found.evidence}. {found.next_step}", file=sys.stderr)
