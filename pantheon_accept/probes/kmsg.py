"""The live kernel log, from a cursor. The format is in Linux's Documentation/ABI/testing/dev-kmsg."""

import os
import re
import stat
from collections.abc import Iterator

from pantheon_accept.model.evidence import KernelLog, LogCursor
from pantheon_accept.probes.log_records import EventCollector, may_matter

_FACILITY_KERNEL = 0  # the only one that user space cannot write


def unescape(text: str) -> str:
    return re.sub(r"\\x([0-9a-f]{2})", lambda match: chr(int(match[1], 16)), text)


def read_kmsg(path: str, boot_id: str, cursor: LogCursor | None) -> KernelLog:
    """The events after `cursor`. After a reboot that is the whole log."""
    after = cursor.sequence if cursor and cursor.boot_id == boot_id else -1
    try:
        log, last = _read_after(path, after)
        if last < after:  # a log file that was started afresh
            log, last = _read_after(path, -1)
    except OSError as error:
        return KernelLog(error=f"{path}: {error.strerror}", cursor=cursor)
    if log.error:
        log.error = f"{path}: {log.error}"
    log.cursor = LogCursor(boot_id, last)
    log.predates_checks = cursor is None
    if cursor is None:
        log.records_lost = 0
    return log


def _read_after(path: str, after: int) -> tuple[KernelLog, int]:
    collector = EventCollector()
    last, expected, others = -1, after + 1, 0
    for record in _records(path):
        try:
            priority, number, rest = record.split(b",", 2)
            sequence = int(number)
            if sequence > last:
                last = sequence
            if sequence <= after:  # nearly all of a full ring
                continue
            from_kernel = int(priority) >> 3 == _FACILITY_KERNEL
        except ValueError:
            others += not record[:1].isspace()
            continue
        collector.log.records_lost += max(sequence - expected, 0)
        expected = sequence + 1
        text = rest.partition(b";")[2].partition(b"\n")[0].decode(errors="replace")
        if from_kernel and may_matter(text):
            collector.add(unescape(text))
    if others:
        collector.log.error = f"{others} lines are not in the format of /dev/kmsg"
    return collector.log, last


def _records(path: str) -> Iterator[bytes]:
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode):
            yield from file
            return
        while True:
            try:
                record = os.read(file.fileno(), 8192)
            except BlockingIOError:
                return
            except BrokenPipeError:  # overwritten while we read; the jump in sequence counts the loss
                continue
            if not record:  # the real log never ends; containers put /dev/null in its place
                raise OSError(0, "it is not the kernel's log device")
            yield record
