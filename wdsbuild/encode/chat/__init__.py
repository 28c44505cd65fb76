"""--chat: conversations, rendered by a chat template.

    record ─▶ Conversation ─▶ Escaper ─▶ Adapter ─▶ ChatTemplate ─▶ text ─▶ TurnFinder ─▶ Example

mapper.py         ChatMapper: takes a record along that path, and chooses the turns to train
pairs.py          PairMapper: the same for --preference
fields.py         a record's fields by their meaning; labels and pairs, which need an option
conversations.py  the common layouts of records, as messages and tools
messages.py       one turn of any layout, as a message
apis.py           the formats of Gemini, Anthropic, Bedrock, OpenAI Responses and Harmony, as those layouts
renderer.py       the steps from a conversation to its text, with a stop token after each answer
escaping.py       keeps special-token strings in the data from becoming tokens
adapting.py       rewrites what a template has no place for, such as tools or a system message
template.py       loads and checks a chat template, and renders it in Jinja's sandbox
anchors.py        where each part of a conversation lies in its rendering; refuses one that lacks a part
turns.py          where the assistant's turns lie
"""
