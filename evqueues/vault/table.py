"""A pack's table of contents, parsed only as far as it is asked for."""

import json
import re
from typing import Any

_NAME = re.compile(r'\s*[{,]\s*"([^"]*)"\s*:\s*')
_value_at = json.JSONDecoder().raw_decode


class Table:
    """The records are most of a table and come after the rest. Who knows a hash can read without them."""

    def __init__(self, text: str) -> None:
        self._fields: dict[str, Any] = {}
        self._rest = text

    def __getitem__(self, name: str) -> Any:
        while name not in self._fields and (found := _NAME.match(self._rest)):
            self._fields[found[1]], end = _value_at(found.string, found.end())
            self._rest = found.string[end:]
        return self._fields[name]
