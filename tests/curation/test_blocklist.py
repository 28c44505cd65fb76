import gzip
import pickle

import pytest

from wdsbuild import Error, storage
from wdsbuild.curate.clean import blocklist
from wdsbuild.curate.clean.base import Pages
from wdsbuild.curate.clean.blocklist import Blocklist


@pytest.fixture
def read(tmp_path):
    def read(content, memory=None):
        (tmp_path / "list").write_bytes(content.encode() if isinstance(content, str) else content)
        return Blocklist.read(str(tmp_path / "list"), memory)

    return read


def test_a_listed_domain_and_all_below_it_are_found(read):
    listed = pickle.loads(pickle.dumps(read("bad.com\nads.good.org\nxxx\nstraße.de\n8.8.8.8\n2606:4700::1\n")))
    expected = {
        "https://bad.com": True,
        "HTTP://ann:pw@a.b.BAD.com.:8080/x?y#z": True,
        "<http://bad.com/>": True,
        "www.bad.com": True,
        "bad.com:443": True,
        "//x.ads.good.org/": True,
        "http://any.xxx/": True,
        "http://xn--strae-oqa.de/": True,
        "http://www.Straße.de/": True,
        "http://8.8.8.8:80/": True,
        "http://[2606:4700:0::1]:80/": True,
        "http://strasse.de/": False,
        "http://notbad.com/": False,
        "http://bad.com.au/": False,
        "http://good.org/bad.com?u=http://a@bad.com": False,
        "http://bad.com@good.org/": False,
        "http://[broken": False,
        "": False,
        None: False,
    }
    findings = listed(Pages([""] * len(expected), urls=list(expected)))
    assert dict(zip(expected, findings.attributes["blocklist"])) == expected
    assert [bool(failure) for failure in findings.failures] == list(expected.values())
    assert listed(Pages([])).attributes == {"blocklist": []}


@pytest.mark.parametrize(
    "content",
    [
        "xn--bcher-kva.de\nbad.com\nbad.com",
        "\ufeff# Title\r\n\r\n  BAD.com.  # why\r\nBÜCHER.de\r\n",
        "bad.com\rbücher.de\r",
        "127.0.0.1 localhost\n::1 ip6-localhost ip6-loopback\n0.0.0.0 0.0.0.0\n0.0.0.0\tbad.com bücher.de\n",
        "[Adblock Plus 2.0]\n! Title\n||bad.com^\n||bücher.de^$important\n",
        "*.bad.com\n.bücher.de\n",
        "https://bad.com/\nbücher.de:8080\n",
        "bad.com\nbücher.de\n".encode("utf-16"),
        gzip.compress("bad.com\nbücher.de\n".encode()),
    ],
)
def test_a_list_as_people_have_it_equals_a_clean_one(read, content, capsys):
    assert read(content).fingerprint == read("bad.com\nbücher.de\n").fingerprint != read("bad.com\n").fingerprint
    assert not capsys.readouterr().err


def test_a_url_with_a_path_blocks_its_domain_and_says_so(read, capsys):
    assert read("https://bad.com/a/page?x=1").fingerprint == read("bad.com").fingerprint
    assert "whole domains are blocked" in capsys.readouterr().err


@pytest.mark.parametrize(
    "line",
    [
        *(b"@@||a.com^", b"||a.com^$third-party", b"a.com##.banner", b"a.com,adult", b"a.com b.com", b"ad*.a.com"),
        *(b"/banner/", b"1.2.3.0/24", b"1.2.3", b"<html>", b"b\xfccher.de", b"a..com"),
    ],
)
def test_a_line_that_cannot_be_read_is_named(read, line):
    with pytest.raises(Error, match="line 20,001 "):
        read(b"bad.com\r\n" * 20_000 + line + b"\r\nworse.com\r\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [("# nothing\n", "names no domain"), (gzip.compress(b"a.com\n" * 99)[:-6], "cut short"), ("a" * 10**5, "a line")],
    ids=["empty", "cut", "long"],
)
def test_a_useless_file_is_refused(read, content, message):
    with pytest.raises(Error, match=message):
        read(content)


def test_a_list_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(blocklist, "_DOMAINS_THAT_ALWAYS_FIT", 0)
    assert len(read("a.com\nb.com\n", memory=64).hashes) == 2
    with pytest.raises(Error, match="Raise --memory"):
        read("a.com\nb.com\nc.com\n", memory=64)


def test_a_list_in_a_bucket(read, bucket):
    with pytest.raises(Error, match="There is no file"):
        Blocklist.read(f"{bucket}/list.gz")
    storage.write(f"{bucket}/list.gz", gzip.compress(b"bad.com\n"))
    assert Blocklist.read(f"{bucket}/list.gz").fingerprint == read("bad.com").fingerprint
