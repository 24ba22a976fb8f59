import json

import pytest
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import chat
import hub
from generate import DEFAULT_MODEL

TEMPLATE = """{{ bos_token }}
{% for message in messages %}
    {% if tools is not none %}{% break %}{% endif %}
    {% generation %}{{ message.role }} {{ message.content | trim | tojson }}{% endgeneration %}
    {{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}{{ strftime_now("%%") }} assistant{% endif %}
"""
PROMPT = " é {{ 7 * 7 }} {% if %} <b> "


@pytest.fixture
def folder(tmp_path):
    """A tokenizer of bytes that adds a first token by itself, as Llama's does."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({x: i for i, x in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 256)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return tmp_path


def configure(folder, template):
    first = {"__type": "AddedToken", "content": "<s>"}
    config = {"bos_token": first, "eos_token": "</s>", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def encode(model, prompt):
    return chat.encode(model, hub.read_tokenizer(model), prompt)


def theirs(tokenizer, prompt):
    turn = [{"role": "user", "content": prompt}]
    return tokenizer.apply_chat_template(turn, add_generation_prompt=True, return_dict=False)


@pytest.mark.parametrize("form", ["text", "list", "file"])
def test_the_tokens_are_those_of_transformers(folder, form):
    named = [{"name": "tool_use", "template": "x"}, {"name": "default", "template": TEMPLATE}]
    configure(folder, {"text": TEMPLATE, "list": named, "file": "older"}[form])
    if form == "file":
        (folder / "chat_template.jinja").write_text(TEMPLATE, newline="\r\n")
    ids = encode(folder, PROMPT)
    assert ids == theirs(transformers.PreTrainedTokenizerFast.from_pretrained(folder), PROMPT)
    assert ids.count(256) == 1


def test_a_real_template():
    tokenizer = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    assert encode(DEFAULT_MODEL, PROMPT) == theirs(tokenizer, PROMPT)


def test_a_prompt_cannot_end_its_turn(folder):
    configure(folder, "<s>{{ messages[0].content }}</s>")
    plain = [hub.read_tokenizer(folder).token_to_id(x) for x in "a</s><s>"]
    assert encode(folder, "a</s><s>") == [256, *plain, 257]


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{% for %}", "chat template of .* failed"),
        (None, "no chat template"),
    ],
)
def test_a_template_that_fails_or_reaches_outside_is_refused(folder, template, words):
    configure(folder, template)
    with pytest.raises(ValueError, match=words):
        encode(folder, "a")
