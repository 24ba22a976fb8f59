"""Put a prompt into a checkpoint's own chat template."""

import json
import re
import uuid
from datetime import datetime
from itertools import accumulate
from pathlib import Path
from typing import Any, ClassVar, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from hub import optional_file, read_json


def encode(model: str | Path, tokenizer: Tokenizer, prompt: str) -> list[int]:
    """The tokens of a user's turn, up to where the answer begins.

    The template writes every special token. One that the prompt spells out is ordinary text, so
    that a prompt cannot end its turn.
    """
    added = tokenizer.get_added_tokens_decoder()
    special = {number: token.content for number, token in added.items() if token.special}
    mark, spelt = uuid.uuid4().hex, "|".join(map(re.escape, special.values())) or "(?!)"
    pieces = render(model, re.sub(f"(?=(?:{spelt}))", mark, prompt)).split(mark)
    text, typed = "".join(pieces), list(accumulate(map(len, pieces[:-1])))
    encoded, ids = tokenizer.encode(text, add_special_tokens=False), []
    for token, (start, stop) in zip(encoded.ids, encoded.offsets, strict=True):
        if token in special and any(start <= at < stop for at in typed):
            tokenizer.encode_special_tokens = True
            ids += tokenizer.encode(text[start:stop], add_special_tokens=False).ids
            tokenizer.encode_special_tokens = False
        else:
            ids.append(token)
    return ids


def render(model: str | Path, prompt: str) -> str:
    """A template is a stranger's code, so it runs in a sandbox, with what transformers gives it."""
    settings: dict[str, Any] = {}
    for name in ("special_tokens_map.json", "tokenizer_config.json"):
        settings |= read_json(path) if (path := optional_file(model, name)) else {}
    tokens = {
        name: token.get("content") if isinstance(token, dict) else token
        for name, token in settings.items()
        if name.endswith("_token") and isinstance(token, str | dict)
    }
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, Generation]
    )
    sandbox.filters["tojson"] = lambda x, **how: json.dumps(x, **{"ensure_ascii": False} | how)
    sandbox.globals |= {"raise_exception": refuse, "strftime_now": datetime.now().strftime}
    source, turn = read_template(model, settings), [{"role": "user", "content": prompt}]
    try:
        return sandbox.from_string(source).render(
            tokens, messages=turn, tools=None, documents=None, add_generation_prompt=True
        )
    except Exception as error:  # its expressions can raise anything
        raise ValueError(f"the chat template of {model} failed: {error}") from None


def read_template(model: str | Path, settings: dict[str, Any]) -> str:
    if path := optional_file(model, "chat_template.jinja"):
        try:
            return path.read_text("utf-8-sig")
        except UnicodeError as error:
            raise ValueError(f"{path} is not UTF-8 text: {error}") from None
    template = settings.get("chat_template")
    if isinstance(template, list):
        named = [x for x in template if isinstance(x, dict) and x.get("name") == "default"]
        template = named[0].get("template") if named else None
    if not isinstance(template, str):
        raise ValueError(f"{model} has no chat template, so run it without --chat")
    return template


class Generation(Extension):
    """``{% generation %}`` marks the answers for training, and changes no text."""

    tags: ClassVar = {"generation"}

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
