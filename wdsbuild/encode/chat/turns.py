"""Where the assistant's turns lie in a rendered conversation.

A turn is what the model would generate: from the end of the generation prompt through the stop string. Without
generation tags, the conversation is rendered again with marks for the answers, and the two are compared. Nothing
is found by searching for an answer, which may repeat the question.
"""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from wdsbuild.encode.chat.adapting import probe_tool
from wdsbuild.encode.chat.anchors import AnchoredRendering, common_prefix
from wdsbuild.encode.chat.conversations import Conversation
from wdsbuild.encode.chat.messages import REASONING_KEYS, Message
from wdsbuild.encode.chat.template import MARK, ChatTemplate
from wdsbuild.encode.masks import TextRange
from wdsbuild.errors import BadData

_SLOT = f"{MARK}1"  # Takes the place of a message's content.
_OPENS = f"{MARK}2"  # Printed for {% generation %}.
_CLOSES = f"{MARK}3"  # Printed for {% endgeneration %}.
_TAG = re.compile(f"({_OPENS}|{_CLOSES})")
_ADVICE = "Put {% generation %} tags in a --chat-template, or pass --train-on all"
_SPARED = ((), ("call",), ("call", "system", "user"), ("call", "system", "user", "assistant"))
"""Ever fewer anchors, for a template that looks a call's name up, or at how a message ends."""
_LONG_CONVERSATION = 24
_LONGEST_STOP = 200
_MOST_KEPT_MESSAGES = 200


class _Gap(NamedTuple):
    """What a template prints between two contents."""

    text: str
    stop: int
    lead: int
    """How many of its first characters belong to an answer before it, and of its last to one after it."""


class TurnFinder:
    """Finds the assistant's turns in what one template renders.

    `tokens` are the tokenizer's added tokens, of which one may be the template's stop token.
    """

    def __init__(self, template: ChatTemplate, tokens: Collection[str], with_tools: bool) -> None:
        self._template = template
        self._tools = [probe_tool("lookup")] if with_tools else None
        self._prompt = ""
        """The generation prompt."""
        self._header = ""
        """The start of the generation prompt, which every answer has before it."""
        self._openers: list[str] = []
        """What stands in place of the generation prompt before a plain answer that does not follow that."""
        self._leads = [""]
        """What the template may print between the generation prompt and an answer. It belongs to the turn."""
        self._stops = [""]
        """What may close an answer. It belongs to the turn."""
        self._trailer = ""
        """What the template prints after the last answer's stop string."""
        names = sorted((token for token in tokens if token.strip()), key=len, reverse=True)
        self._token = pattern = re.compile("|".join(map(re.escape, names)) or "(?!)")
        self._plain_gaps: dict[tuple[str, int], list[_Gap]] = {}
        """By its first role and its length, what is printed round the contents of a plain conversation."""
        learned = self._learn([], pattern) or self._learn([{"role": "system", "content": "Help."}], pattern)
        if not learned and not template.has_generation_tags:
            raise BadData(f"the chat template does not show each message of a plain conversation once. {_ADVICE}")

    def ranges(self, conversation: Conversation, text: str, turns: list[int]) -> list[TextRange]:
        """The places in `text`, the rendered conversation, of the messages numbered `turns`."""
        answers = [turn for turn in turns if conversation.messages[turn]["role"] == "assistant"]
        ranges = self._answers(conversation, text, answers) if answers else []
        if len(answers) < len(turns):
            anchored = self._anchored(conversation, text)
            ranges += [self._other_turn(anchored, conversation, text, turn) for turn in turns if turn not in answers]
        return _in_order(ranges)

    def plain_ranges(self, messages: list[Message], text: str) -> list[TextRange] | None:
        """The answers' ranges in a plain conversation without tools. The gaps are cached, which spares a rendering.

        None unless `text` has each message whole, and what lies between them is as for any other contents.
        """
        if len(messages) > _MOST_KEPT_MESSAGES:
            return None
        key = (messages[0]["role"], len(messages))
        if key not in self._plain_gaps:
            self._plain_gaps[key] = self._gaps(Conversation([_slot(message) for message in messages]))
        ranges = _between(self._plain_gaps[key], messages, text)
        return ranges and _in_order(ranges)

    def _answers(self, conversation: Conversation, text: str, turns: list[int]) -> list[TextRange]:
        """The answers' ranges. Each method that is tried is slower than the one before, and handles more templates."""
        if self._template.has_generation_tags and (ranges := self._by_tags(conversation, text, turns)) is not None:
            return ranges
        if (ranges := self._all_at_once(conversation, text, turns)) is not None:
            return ranges
        anchored = self._anchored(conversation, text)
        found = [own for turn in turns for own in self._one_turn(anchored, turn)]
        return [(anchored.plain_position(start), anchored.plain_position(stop)) for start, stop in found]

    def _learn(self, system: list[Message], token: re.Pattern[str]) -> bool:
        """Find what leads into an answer and what closes it, in the last turn and in earlier ones.

        False if the template does not show each message once, in a conversation that starts with `system`.
        """

        def gaps(count: int, prompt: bool = False) -> list[str]:
            """What the template prints before, between and after the contents of `count` messages."""
            probe = [{"role": ("user", "assistant")[turn % 2], "content": _SLOT} for turn in range(count)]
            return self._template.attempt(Conversation(system + probe, self._tools), prompt=prompt).split(_SLOT)

        two_exchanges = gaps(4)
        if len(two_exchanges) != 5:
            return False
        # opening QUESTION first_gap ANSWER between QUESTION last_gap ANSWER ending
        opening, first_gap, between, last_gap, ending = two_exchanges
        # What follows a lone question, without the generation prompt and with it.
        unprompted = gaps(1)[-1]
        prompted = gaps(1, prompt=True)[-1]
        self._prompt = prompted[common_prefix(unprompted, prompted) :]
        self._header = self._prompt[: common_prefix(prompted, first_gap) - (len(prompted) - len(self._prompt))]
        for gap in (first_gap, last_gap):
            if gap.startswith(prompted) and (self._prompt or not gap[len(prompted) :].strip()):
                self._leads.append(gap[len(prompted) :])
            elif self._prompt and self._prompt in gap:
                self._leads.append(gap.rpartition(self._prompt)[2])
            elif self._header and self._header in gap:
                self._openers.append(gap[gap.rindex(self._header) :])

        found = token.search(between)
        eos = self._template.variables.get("eos_token")
        # The first token after an answer stops it, unless it is one that opens the user's turns.
        if found and (found[0] == eos or found[0] in ending + unprompted or found[0] not in opening):
            earlier_stop = between[: found.end()]
        else:
            closer = _closer(opening, between, ending)[: found.start() if found else None]
            earlier_stop = closer.rstrip() or closer
        if ending == last_gap and not self._prompt:
            last_stop = earlier_stop  # The template always ends with a generation prompt.
        elif found := token.search(ending):
            last_stop = ending[: found.end()]
            # Some templates close every answer with two tokens in a row.
            while (more := token.match(ending, len(last_stop))) and between.startswith(ending[: more.end()]):
                last_stop = ending[: more.end()]
                earlier_stop = last_stop
        else:
            last_stop = ending.rstrip() or ending
        self._stops += earlier_stop, last_stop
        self._trailer = ending.removeprefix(last_stop)
        return True

    def _lead_length(self, before: str) -> int:
        return max(len(lead) for lead in self._leads if before.endswith(lead))

    def _stop_length(self, after: str) -> int:
        return max(len(stop) for stop in self._stops if after.startswith(stop))

    def _by_tags(self, conversation: Conversation, text: str, turns: list[int]) -> list[TextRange] | None:
        """The ranges between the template's generation tags. None if printing the tags changes the text."""

        def tagged(count: int | None) -> str:
            """The first `count` messages, rendered with the tags printed."""
            start = conversation.with_messages(conversation.messages[:count])
            return self._template.render(start, tags=(_OPENS, _CLOSES)) if start.messages else ""

        split = _TAG.split(tagged(None))
        if "".join(split[::2]) != text:
            return None  # A filter such as trim is applied around the tags.
        ranges = []
        starts = []  # Of the tags that are open. Only an outermost pair makes a range.
        position = 0
        for stretch, tag in zip(split[::2], split[1::2]):
            position += len(stretch)
            if tag == _OPENS:
                starts.append(position)
            elif starts:
                start = starts.pop()
                if not starts:
                    ranges.append((start, position))
        answers = [turn for turn, message in enumerate(conversation.messages) if message["role"] == "assistant"]
        if turns == answers:
            return ranges
        if len(ranges) == len(answers):
            return [found for turn, found in zip(answers, ranges) if turn in turns]
        return [
            found for turn in turns for found in ranges[tagged(turn).count(_OPENS) : tagged(turn + 1).count(_OPENS)]
        ]

    def _all_at_once(self, conversation: Conversation, text: str, turns: list[int]) -> list[TextRange] | None:
        """All the ranges from one more rendering."""
        messages = list(conversation.messages)
        for turn in turns:
            messages[turn] = _slot(messages[turn])
        gaps = self._gaps(conversation.with_messages(messages))
        return _between(gaps, [conversation.messages[turn] for turn in turns], text)

    def _gaps(self, slotted: Conversation) -> list[_Gap]:
        texts = self._template.attempt(slotted).split(_SLOT)
        return [_Gap(text, self._stop_length(text), self._lead_length(text)) for text in texts]

    def _anchored(self, conversation: Conversation, text: str) -> AnchoredRendering:
        for spared in _SPARED:
            anchored = AnchoredRendering(self._template, conversation, spared)
            if anchored.is_rendering(text):
                return anchored
        raise BadData(f"cannot tell where the chat template puts the messages. {_ADVICE}")

    def _one_turn(self, anchored: AnchoredRendering, turn: int) -> list[TextRange]:
        """One answer's range: from the end of its prompt to the end of a conversation that stops with it."""
        anchors = anchored.anchors_of(turn)
        conversation = anchored.conversation
        if anchors and not any(anchor in anchored.places for anchor in anchors):
            others = [_slot(one) if number == turn else one for number, one in enumerate(conversation.messages)]
            if self._template.attempt(conversation.with_messages(others)) == anchored.text:
                return []  # The template leaves this turn out.
        for before in _contexts(conversation.messages, turn):
            prompted = self._template.attempt(conversation.with_messages(before), prompt=True)
            answered = self._template.attempt(conversation.with_messages([*before, conversation.messages[turn]]))
            answered = answered.removesuffix(self._trailer)
            start = self._start(anchored, prompted, turn)
            stop = self._stop(anchored, answered) if answered else None
            if start is None or stop is None:
                continue
            if anchored.messages_between(start, stop) <= {turn}:
                return [(start, stop)]
            # Some templates print a tool's result inside the turn that calls it, before the turn's text.
            calls_end, _ = self._follow(anchored, answered, before=anchored.first_place(turn + 1, start))
            content = (conversation.messages[turn]["content"] or "").strip()
            found = anchored.text.find(content, calls_end) if MARK in content else -1
            text_end = found + len(content)
            text_end += self._stop_length(anchored.text[text_end : text_end + _LONGEST_STOP])
            return [(start, calls_end), (found, text_end)] if found >= 0 else [(start, calls_end)]
        raise BadData(f"cannot tell where the chat template puts message {turn + 1}. {_ADVICE}")

    def _start(self, anchored: AnchoredRendering, prompted: str, turn: int) -> int | None:
        position, left = self._follow(anchored, prompted)
        shared = prompted[: len(prompted) - left]
        # A call, or an earlier answer, may have another header than the prompt gives.
        if prompted and (left <= len(self._prompt) or not self._token.sub("", prompted[len(shared) :]).strip()):
            prompt_start = position - (len(self._prompt) - left)
            for opener in self._openers if left and prompt_start >= 0 else ():
                if anchored.text.startswith(opener, prompt_start):
                    return max(position, prompt_start + len(opener))
            lacks_header = not shared.endswith(self._header) and anchored.text.startswith(self._header, position)
            return position + len(self._header) if lacks_header else position
        # The template has no prompt for this place, as at the very start. The answer follows the last one before it.
        own = [place for anchor in anchored.anchors_of(turn) for place in anchored.places.get(anchor, ())]
        found = anchored.text.rfind(self._header, position, min(own)) if own and self._header else -1
        return found + len(self._header) if found >= 0 else None

    def _stop(self, anchored: AnchoredRendering, answered: str) -> int | None:
        position, left = self._follow(anchored, answered)
        if not left:
            return position
        # Only the last turn of a conversation may end as `answered` does.
        rest = answered[-left:]
        stops = [stop for stop in self._stops if len(stop) >= left and answered.endswith(stop)]
        if not stops and (MARK in rest or left > _LONGEST_STOP or not self._token.match(rest)):
            return None
        position -= len(stops[0]) - left if stops else 0
        return position + self._stop_length(anchored.text[position : position + _LONGEST_STOP])

    def _follow(self, anchored: AnchoredRendering, other: str, before: int | None = None) -> tuple[int, int]:
        """As `AnchoredRendering.follow`, but where the two part within a token, they count as parting before it."""
        position, left = anchored.follow(other, before)
        parting = len(other) - left
        for token in self._token.finditer(other, max(parting - _LONGEST_STOP, 0), parting + _LONGEST_STOP):
            if token.start() < parting < token.end():
                return position - (parting - token.start()), len(other) - token.start()
        return position, left

    def _other_turn(self, anchored: AnchoredRendering, conversation: Conversation, text: str, turn: int) -> TextRange:
        """The content of a message that is no answer, and any token that closes it."""
        content = conversation.messages[turn]["content"].strip()
        places = [place for anchor in anchored.anchors_of(turn) for place in anchored.places.get(anchor, ())]
        if not content:
            return 0, 0
        stop = anchored.plain_position(places[-1]) if places else 0
        if not text.endswith(content, 0, stop):
            raise BadData(f"cannot tell where the chat template puts message {turn + 1}, which is marked to be trained")
        return stop - len(content), stop + self._stop_length(text[stop : stop + _LONGEST_STOP])


def _contexts(messages: list[Message], turn: int) -> Iterator[list[Message]]:
    """The messages before an answer. In a long conversation, the first and the last few are tried first."""
    if turn > _LONG_CONVERSATION:
        previous = next((earlier for earlier in range(turn - 1, 0, -1) if messages[earlier]["role"] == "assistant"), 0)
        first = next(number for number, message in enumerate(messages) if message["role"] == "assistant")
        if first < previous:
            yield messages[:first] + messages[previous:turn]
    yield messages[:turn]


def _between(gaps: list[_Gap], messages: list[Message], text: str) -> list[TextRange] | None:
    """The answers' ranges, if `text` is these gaps with the messages' contents, trimmed or not, between them."""
    if len(gaps) != len(messages) + 1 or not text.startswith(gaps[0].text):
        return None
    ranges = []
    position = len(gaps[0].text)
    for message, before, after in zip(messages, gaps, gaps[1:]):
        content = message["content"] or ""
        if not text.startswith(content + after.text, position):
            forms = (content.lstrip(), content.rstrip(), content.strip())
            content = next((form for form in forms if text.startswith(form + after.text, position)), None)
            if content is None:
                return None
        if message["role"] == "assistant":
            ranges.append((position - before.lead, position + len(content) + after.stop))
        position += len(content) + len(after.text)
    return ranges if position == len(text) else None


def _in_order(ranges: list[TextRange]) -> list[TextRange]:
    """Sorted, and trimmed where they would overlap."""
    ordered = []
    done = 0
    for start, stop in sorted(ranges):
        if stop > max(start, done):
            ordered.append((max(start, done), stop))
            done = stop
    return ordered


def _closer(opening: str, between: str, ending: str) -> str:
    """The start of `between` that closes an answer, as opposed to the rest, which opens the next question."""
    opener = between[len(between) - common_prefix(opening[::-1], between[::-1]) :]
    closer = between[: common_prefix(between, ending)]
    closes_like_last_answer = closer == ending
    if opener.strip() and not (closes_like_last_answer and closer.strip()):
        return max(between.removesuffix(opener), ending if closes_like_last_answer else "", key=len)
    return closer


def _slot(message: Message) -> Message:
    """`message` with a mark for its content, and without tool calls or reasoning."""
    dropped = ("tool_calls", *REASONING_KEYS)
    return {key: value for key, value in message.items() if key not in dropped} | {"content": _SLOT}
