from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent


def bundled(name: str) -> Path:
    """A folder that sits beside the package in a checkout and inside it in a wheel."""
    in_wheel = _PACKAGE / "bundled" / name
    return in_wheel if in_wheel.is_dir() else _PACKAGE.parent / name
