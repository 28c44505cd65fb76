import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wdsbuild.curate.clean.base import Pages
from wdsbuild.curate.clean.pii import Pii, mask_addresses

EMAIL, V4, V6 = "email@example.com", "192.0.2.1", "2001:db8::1"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Write to Ann.O'Neil+news@mail.uni-x.ac.uk.", f"Write to {EMAIL}."),
        ("<a@b.de>,'c@d.fr' mailto:e@f.it?subject=x", f"<{EMAIL}>,'{EMAIL}' mailto:{EMAIL}?subject=x"),
        ("请联系li@qq.com或者", f"请联系{EMAIL}或者"),
        ("jörg@müller.de иван@почта.рф a@b.xn--p1ai", f"{EMAIL} {EMAIL} {EMAIL}"),
        ("or...bob@notexample.com", f"or...{EMAIL}"),
        ("8.8.8.8, 93.184.216.34:80 and http://1.1.1.1/x.", f"{V4}, {V4}:80 and http://{V4}/x."),
        ("地址是8.8.8.8。IP8.8.4.4 ip.addr==9.9.9.9 /ip/9.9.9.9", f"地址是{V4}。IP{V4} ip.addr=={V4} /ip/{V4}"),
        ("root@8.8.8.8 ::ffff:8.8.8.8 server 8.8.8.8-8.8.8.9", f"root@{V4} ::ffff:{V4} server {V4}-{V4}"),
        ("[2606:4700::1111]:443, IPv6:2A00:1450:4001:81b::200E.", f"[{V6}]:443, IPv6:{V6}."),
        ("2606:4700:0:0:0:0:0:1111:8080 2606:4700::1: down", f"{V6}:8080 {V6}: down"),
    ],
)
def test_addresses_are_masked_and_counted(text, expected):
    assert mask_addresses(text) == (expected, sum(map(expected.count, (EMAIL, V4, V6))))
    assert mask_addresses(expected) == (expected, 0)


@pytest.mark.parametrize(
    "text",
    [
        "10.1.2.3 192.168.0.1 172.16.5.5 127.0.0.1 0.0.0.0 255.255.255.0 169.254.1.1 224.0.0.1 203.0.113.9",
        "::1 fe80::1 fd00::5 2001:db8::7 std::vector x[2000::2] 2024:01:02 12:30:45 20:1a:2b:3c:4d:5e",
        'version 1.2.3.4, v2.3.4.5, Version=4.0.0.0, AssemblyVersion("1.0.0.0"), Section 3.1.2.4',
        "Mozilla/5.0 Chrome/120.0.0.0 opencv-python==4.5.5.64 tool-1.2.3.4.tar.gz",
        "1.3.6.1.4.1 1.000.000.000 999.1.1.1 1234.1.1.1 1.2.3",
        "logo@2x.png react@18.2.0 @app.route git@github.com:a/b.git you@example.org meet @ noon.",
    ],
)
def test_what_is_no_public_address_stays(text):
    assert mask_addresses(text) == (text, 0)


PARTS = ["a", "v", "git", "@", ".", ":", "::", " ", "-", "1", "de", "b@c.de", "8.8.8.8", "2606:4700:", "version", V6]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PARTS), max_size=8).map("".join))
def test_masking_twice_changes_nothing(text):
    once, _ = mask_addresses(text)
    assert mask_addresses(once) == (once, 0)


def test_a_page_has_its_own_count_and_is_never_dropped():
    findings = Pii()(Pages(["a@b.de c@d.de", "", "a@b.de"]))
    assert findings.attributes == {"pii": [2, 0, 1]}
    assert findings.texts == [f"{EMAIL} {EMAIL}", "", EMAIL]
    assert not findings.failures
