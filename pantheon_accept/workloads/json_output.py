import json
import re
from typing import Any

_OPENING = re.compile(r"^[ \t]*(\{)", re.MULTILINE)


class SeveralRuns(Exception):
    def __str__(self) -> str:
        return "it holds several runs; judge them one at a time"


def only_document(text: str) -> Any:
    """The JSON that starts a line of `text`, or None. The vendors' programs print messages around it.

    Raises ValueError if it is cut off.
    """
    start = _OPENING.search(text)
    if start is None:
        return None
    try:
        document, end = json.JSONDecoder().raw_decode(text, start.start(1))
    except RecursionError:
        raise ValueError("it nests too deeply") from None
    if _OPENING.search(text[end:]):
        raise SeveralRuns
    return document
