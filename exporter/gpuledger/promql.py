"""Users' text as PromQL."""

import json


def quoted(text: str) -> str:
    """PromQL's strings have JSON's escapes."""
    return json.dumps(text, ensure_ascii=False)
