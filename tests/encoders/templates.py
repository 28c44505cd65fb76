"""Chat templates with the traits of real ones. « and » enclose what should be trained."""

import re
from itertools import groupby

from tests.tokenizing.samples import SMOLLM, bare
from wdsbuild.encode.encoder import encoder_for
from wdsbuild.encode.masks import encode_examples

_CHATML_PROMPT = "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"


def _turns(user: str, assistant: str, prompt: str, start: str = "") -> str:
    loop = "{% for m in messages %}{% if m.role == 'assistant' %}" + assistant + "{% else %}" + user
    return start + loop + "{% endif %}{% endfor %}" + prompt


def _chatml(answer: str, start: str = "") -> str:
    user = "{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}"
    return _turns(user, "{{ '<|im_start|>assistant\n' }}«" + answer + "»{{ '\n' }}", _CHATML_PROMPT, start)


TEMPLATES = {
    "chatml": _chatml("{{ m.content }}<|im_end|>"),
    "trimmed": _chatml("{{ m.content | trim }}<|im_end|>"),
    "shouting": _chatml("{{ m.content | upper | replace('\n\n', '\n') }}<|im_end|>"),
    "thinks last": _chatml("{{ '<think>\n\n</think>\n\n' if loop.last }}{{ m.content }}<|im_end|>"),
    "stops last with eos": _chatml("{{ m.content }}{{ eos_token if loop.last else '<|im_end|>' }}"),
    "two stop tokens": _chatml("{{ m.content }}<|im_end|>{{ eos_token }}"),
    "dated": _chatml("{{ m.content }}<|im_end|>", "{{ strftime_now('%Y') | length }} digits.{{ '\n' }}"),
    "inst": _turns(
        "{{ bos_token }}[INST] {{ m.content | trim }} [/INST]", "«{{ ' ' + m.content | trim + ' ' + eos_token }}»", ""
    ),
    "no closer": _turns(
        "<|im_start|>{{ m.role + '\n' + m.content }}",
        "{{ '<|im_start|>assistant\n' }}«{{ m.content }}»",
        _CHATML_PROMPT,
    ),
    "plain text": _turns(
        "{{ 'User: ' + m.content + '\n\n' }}",
        "Bot:«{{ ' ' + m.content + ' END' + eos_token }}»{{ '\n\n' }}",
        "{{ 'Bot:' if add_generation_prompt }}",
    ),
    "eos only last": _turns(
        "{{ 'User: ' + m.content + '\n' }}",
        "{{ 'Bot:\n' }}«{{ m.content + (eos_token if loop.last else '\n') }}»",
        "{{ 'Bot:\n' if add_generation_prompt }}",
    ),
    "always prompts": _turns(
        "{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}",
        "{{ '<|im_start|>assistant\n' }}«{{ m.content }}<|im_end|>»{{ '\n' }}",
        "{{ '<|im_start|>assistant\n' }}",
    ),
    "tools": _chatml(
        "{{ m.content }}{% for call in m.tool_calls %}<call>{{ call.function | tojson }}</call>{% endfor %}"
        "{{ '<|im_start|>' if m.tool_calls else '<|im_end|>' }}",
        "{% if tools %}Tools: {{ tools | tojson }}{{ '\n' }}{% endif %}",
    ),
    "results inside their call": (
        "{{ tools | tojson if tools }}{% for m in messages if m.role != 'tool' %}"
        "{{ '<|im_start|>' + m.role + '\n' }}{% if m.role != 'assistant' %}{{ m.content }}<|im_end|>"
        "{% elif m.tool_calls %}«{{ m.tool_calls | tojson }}»"
        "{{ messages | selectattr('role', '==', 'tool') | join(attribute='content') }}"
        "{% else %}«{{ m.content }}<|im_end|>»{% endif %}{% endfor %}" + _CHATML_PROMPT
    ),
    "results name their call": (
        "{% set last = namespace(call=none) %}{{ tools | tojson if tools }}"
        + _turns(
            "{% if m.role == 'tool' and not last.call %}{{ raise_exception('no call') }}{% endif %}"
            "{{ '<|im_start|>' + (last.call if m.role == 'tool' else m.role) + '\n' + m.content + '<|im_end|>\n' }}",
            "{% if m.tool_calls %}{% set last.call = m.tool_calls[0].function.name %}{% endif %}"
            "{{ '<|im_start|>assistant\n' }}"
            "«{{ m.tool_calls | tojson if m.tool_calls else m.content }}<|im_end|>»{{ '\n' }}",
            _CHATML_PROMPT,
        )
    ),
}


def tagged(name: str) -> str:
    return TEMPLATES[name].replace("«", "{% generation %}").replace("»", "{% endgeneration %}")


def untagged(name: str) -> str:
    return re.sub("[«»]", "", TEMPLATES[name])


def chat(*contents: str) -> list[dict]:
    return [{"role": ("user", "assistant")[turn % 2], "content": content} for turn, content in enumerate(contents)]


TOOLS = [{"type": "function", "function": {"name": "weather", "description": "<Météo>", "parameters": {}}}]
CALL = {"type": "function", "function": {"name": "weather", "arguments": {"city": "Zürich"}}}
WITH_TOOLS = {
    "tools": TOOLS,
    "messages": [
        *chat("Rain?"),
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {"role": "tool", "content": "dry"},
        {"role": "assistant", "content": "No."},
    ],
}
CONVERSATIONS = [
    chat("Same", "Same", "Same", "Same"),
    chat("Hi", "\n\n  padded \n", "你好 café", "好的，é\n\nend."),
    chat("assistant\n", "Bot: User:", "a", "b", "unanswered"),
    [{"role": "system", "content": "Be brief."}, *chat("2 + 2?", "4")],
]


def mapper_for(recipe, tokenizer, handled=()):
    return encoder_for(recipe, tokenizer, handled).mapper("text")


def trained(example, tokenizer=None):
    """The decoded runs of trained tokens."""
    tokenizer = tokenizer or bare(SMOLLM)
    ids, _, mask = encode_examples(tokenizer, [example])
    runs = groupby(zip(mask, ids), key=lambda pair: pair[0])
    return [tokenizer.decode([id for _, id in run]) for on, run in runs if on]


def user(content="Q", **more):
    return {"role": "user", "content": content, **more}


def assistant(content="A", **more):
    return {"role": "assistant", "content": content, **more}


def call(name="f", **arguments):
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


def looping(body, before=""):
    """A template that prints `body` for each message `m`."""
    turn = "<|im_start|>{{ m.role }}:" + body + "<|im_end|>"
    prompt = "{% if add_generation_prompt %}<|im_start|>assistant:{% endif %}"
    return "{% for m in messages %}" + before + turn + "{% endfor %}" + prompt


FORGETFUL = looping(
    "{% if m.role == 'assistant' %}"
    "{% set thought = m.reasoning_content or m.content.rpartition('</think>')[0].replace('<think>', '') %}"
    "{% if loop.last %}<think>{{ thought }}</think>{% endif %}{% endif %}{{ m.content.rpartition('</think>')[2] }}"
)
"""Like Qwen3's, it takes reasoning from a field or from the content, and keeps only that of the last turn."""
