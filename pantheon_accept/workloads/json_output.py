import json
import re
from typing import Any


def first_document(text: str) -> Any:
    """The JSON that starts a line of `text`, or None. The vendors' programs print messages around it.

    Raises ValueError if it is cut off.
    """
    start = re.search(r"^[ \t]*(\{)", text, re.MULTILINE)
    try:
        return json.JSONDecoder().raw_decode(text, start.start(1))[0] if start else None
    except RecursionError:
        raise ValueError("it nests too deeply") from None
