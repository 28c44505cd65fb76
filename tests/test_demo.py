import os
import subprocess
import sys
from pathlib import Path

from tests.corpora import manifest_of


def test_without_a_network_the_demo_says_so_and_uses_bytes(tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    demo = [sys.executable, Path(__file__).parent.parent / "tools/demo.py", tmp_path / "demo"]
    result = subprocess.run(demo, env=offline, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "network" in result.stdout and "is whole" in result.stdout
    assert "wds.WebDataset(" in result.stdout and "dtype=uint16" in result.stdout
    assert manifest_of(tmp_path / "demo/shards")["tokenizer"]["name"] == "bytes"
