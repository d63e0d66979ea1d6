"""A value's shape in a line or two: its keys and types, with none of its bulk."""

import itertools
import json

from guest.sdk.media import Media

_CHARS = 600
_SAMPLED = 50


def shape(value):
    if isinstance(value, str):
        return f"a str of {len(value):,} characters: {value[:120]!r}{'...' if len(value) > 120 else ''}"
    if value is None:
        return "None"
    if isinstance(value, Media):
        return f"media ({value.mime_type}), with .mime_type and .data"
    if not isinstance(value, dict | list | tuple):
        return f"{'an' if type(value).__name__[0] in 'aeiouAEIOU' else 'a'} {type(value).__name__}"
    kind = "dict" if isinstance(value, dict) else "list" if isinstance(value, list) else "tuple"
    if not value:
        return f"an empty {kind}"
    for depth, width in ((4, 40), (3, 30), (2, 30), (1, 40), (1, 15)):
        if len(text := _outline([value], depth, width)) <= _CHARS:
            break
    return f"a {kind}{'' if kind == 'dict' else f' of {len(value):,}'}: {text[:_CHARS]}"


def _outline(samples, depth, width):
    """The one shape that covers all these values. Only dicts use up depth, since their keys are the point."""
    dicts = [sample for sample in samples if isinstance(sample, dict)]
    lists = [sample for sample in samples if isinstance(sample, list | tuple)]
    parts = []
    if dicts:
        parts.append(_fields(dicts, depth, width) if depth > 0 else "{...}")
    if lists:
        items = list(itertools.islice(itertools.chain.from_iterable(lists), _SAMPLED))
        nested = any(isinstance(item, list | tuple) for item in items)
        parts.append(f"[{_outline(items, depth - nested, width)}]" if depth >= 0 else "[...]")
    scalars = (sample for sample in samples if not isinstance(sample, dict | list | tuple))
    parts += dict.fromkeys("None" if sample is None else type(sample).__name__ for sample in scalars)
    return " | ".join(parts)


def _fields(dicts, depth, width):
    keys = list(dict.fromkeys(key for sample in dicts for key in itertools.islice(sample, width + 1)))
    fields = []
    for key in keys[:width]:
        found = [sample[key] for sample in dicts if key in sample]
        name = json.dumps(key[:60], ensure_ascii=False) if isinstance(key, str) else repr(key)[:60]
        fields.append(f"{name}{'?' if len(found) < len(dicts) else ''}: {_outline(found, depth - 1, width)}")
    if len(keys) > width:
        fields.append(f"... {max(len(keys), *map(len, dicts)) - width:,} more")
    return "{" + ", ".join(fields) + "}"
