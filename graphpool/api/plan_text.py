"""A plan as JSON with one record a line, which suits `grep` and `diff` and is quick to write."""

import json
from typing import Any

_encode = json.JSONEncoder(check_circular=False).encode


def plan_text(value: Any, indent: str = "") -> str:
    inner = f"\n{indent} "
    if isinstance(value, dict) and value:
        lines = (f"{_encode(key)}: {plan_text(item, indent + ' ')}" for key, item in value.items())
        return f"{{{inner}{f',{inner}'.join(lines)}\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], dict | str):
        return f"[{inner}{f',{inner}'.join(map(_encode, value))}\n{indent}]"
    return _encode(value)
