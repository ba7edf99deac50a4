import re

from pantheon_accept.model.errors import InputError

_SECONDS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
LONGEST_DAYS = 30


def parse_duration(text: str | float) -> float:
    """Seconds, from 30, "30s", "10m", "2h" or "1d"."""
    match = re.fullmatch(r"(\d+(?:\.\d*)?|\.\d+) *([a-z]*)", str(text).strip().lower())
    if not match or match[2] not in _SECONDS:
        raise InputError(f"{text!r} is not a duration such as 30, 10m or 2h")
    seconds = float(match[1]) * _SECONDS[match[2]]
    if seconds > LONGEST_DAYS * _SECONDS["d"]:
        raise InputError(f"duration {text} is longer than {LONGEST_DAYS} days")
    return seconds
