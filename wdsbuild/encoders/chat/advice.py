"""Warnings and refusals for a chat template that does not suit the tokenizer or the options."""

import re
from collections.abc import Collection, Sequence

from wdsbuild.encoders.chat.conversations import Conversation
from wdsbuild.encoders.chat.template import MARK, ChatTemplate
from wdsbuild.errors import listing
from wdsbuild.tokenizing.files import CHAT_TEMPLATE
from wdsbuild.tokenizing.vocabulary import Vocabulary

_MARKER = re.compile(r"<[^<>\s]*[|\uff5c_][^<>\s]*>|</?s>|<[be]os>")
_EXCHANGE = Conversation([{"role": "user", "content": MARK}, {"role": "assistant", "content": "Answer"}])


def warnings_about(template: ChatTemplate, vocabulary: Vocabulary) -> list[str]:
    """Warn if a tokenizer's own template has markers that are no tokens. Zephyr's model learned them as text."""
    lacking = _lacking_markers(template, vocabulary)
    return [f"{lacking} They are spelled out as text, as in transformers."] if lacking else []


def fault_of_markers(template: ChatTemplate, vocabulary: Vocabulary) -> str | None:
    """For a template that --chat-template names: why it seems to be another tokenizer's, if it does."""
    lacking = _lacking_markers(template, vocabulary)
    return lacking and (
        f"{lacking} Pass the --tokenizer that the template was written for, or add those tokens. To train them as "
        f"text, save the template as {CHAT_TEMPLATE} in the tokenizer's folder, and leave --chat-template out."
    )


def fault_of_variables(templates: Sequence[ChatTemplate], given: Collection[str]) -> str | None:
    """Which of the names that --template-var sets would have no effect, if any."""
    used = {name for template in templates for name in template.used_variables}
    unused = [name for name in given if name not in used]
    if not unused:
        return None
    return f"The chat template has no variable {listing(unused)}. Mend the name in --template-var, or leave it out."


def _lacking_markers(template: ChatTemplate, vocabulary: Vocabulary) -> str | None:
    """A sentence that names the template's markers that are no tokens. The tokenizer `bytes` spells out any marker."""
    _, _, after_question = template.attempt(_EXCHANGE).partition(MARK)
    lacking = [marker for marker in dict.fromkeys(_MARKER.findall(after_question)) if marker not in vocabulary.ids]
    if not (lacking and vocabulary.files):
        return None
    return f"The chat template writes {listing(lacking)}, which the tokenizer {vocabulary.name} has no token for."
