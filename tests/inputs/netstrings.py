"""A format that the package does not know: a header line, then each document as LENGTH:TEXT and a comma."""

import os
import re
from dataclasses import dataclass

from wdsbuild.errors import BadData
from wdsbuild.read.chunks import Fragment
from wdsbuild.read.formats.base import Format

HEADER = b"NETS\x01\n"
LOG_VARIABLE = "NETSTRINGS_LOG"
"""Names a file in which each process that decodes notes its id."""


def dumps(documents):
    return HEADER + b"".join(b"%d:%b," % (len(data), data) for data in map(str.encode, documents))


@dataclass
class Netstring(Fragment):
    number: int
    data: bytes

    def records(self, text_key):
        if log := os.environ.get(LOG_VARIABLE):
            with open(log, "a") as file:
                print(os.getpid(), file=file)
        try:
            yield self.number, {"number": self.number, "text": self.data.decode()}
        except UnicodeError:
            yield self.number, BadData("it is not UTF-8")

    def place(self, number):
        return f"{self.name}, string {number}"


def cut(file):
    file.stream.read(len(HEADER))
    number = 0
    while length := re.match(rb"(\d+):", file.stream.peek(20)):
        number += 1
        data = b"".join(file.stream.exactly(length.end() + int(length[1]) + 1))
        yield Netstring(file.name, len(data), number, data[length.end() : -1])
    if file.stream.some():
        raise BadData("a length is missing")


NETSTRINGS = Format(name="netstrings", suffixes=("nets",), magic=re.compile(re.escape(HEADER)), cut=cut)
