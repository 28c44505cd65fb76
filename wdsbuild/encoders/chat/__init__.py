"""--chat: conversations, rendered by a chat template.

    record ─▶ Conversation ─▶ Escaper ─▶ Adapter ─▶ ChatTemplate ─▶ text ─▶ TurnFinder ─▶ Example

picker.py         ChatPicker: takes a record along that path, and chooses the turns to train
pairs.py          PairPicker: the same for --preference
fields.py         a record's fields by their meaning; labels and pairs, which need an option
conversations.py  the common layouts of records, as messages and tools
messages.py       one turn of any layout, as a message
apis.py           the formats of Gemini, Anthropic, Bedrock, OpenAI Responses and Harmony, as those layouts
written.py        lists and objects that are written out as text, as in CSV
renderer.py       the steps from a conversation to its text
escaping.py       keeps special-token strings in the data from becoming tokens
adapting.py       rewrites what a template has no place for, such as tools or a system message
template.py       loads a chat template, and renders it
sandbox.py        Jinja's sandbox, as `transformers` sets it up
anchors.py        where each part of a conversation lies in its rendering
omissions.py      refuses a conversation if the rendering lacks a part of it
turns.py          where the assistant's turns lie
stops.py          the token that ends each answer
advice.py         what is wrong with a template that does not suit the tokenizer or the options
"""
