"""Builds from HTTP and S3, and into S3."""

import pytest

import wdsbuild
from tests.corpora import build, digests, run, save, texts
from tests.pipeline.test_safety import crash_before_writing
from tests.servers import http_server
from wdsbuild import storage


@pytest.mark.parametrize("ranges", [True, False])
def test_cut_replies_and_503s_change_no_byte(corpus, documents, tmp_path, ranges):
    import pyarrow
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table({"text": documents}), tmp_path / "all.parquet", row_group_size=100)
    build(corpus, tmp_path / "local")
    with http_server(tmp_path, ranges=ranges, faulty=True) as server:
        build(server.url + "/corpus/part-{0..4}.jsonl.zst", tmp_path / "lines", workers=2)
        build(server.url + "/all.parquet", tmp_path / "table")
        assert wdsbuild.verify(server.url + "/local")["ok"]
    assert digests(tmp_path / "lines") == digests(tmp_path / "table") == digests(tmp_path / "local")


def test_credentials_reach_no_file_and_no_message(tmp_path, out):
    save(tmp_path / "a.jsonl", [*texts(50), {"text": 5}])
    with http_server(tmp_path) as server:
        url = server.url.replace("//", "//user:hunter2@") + "/a.jsonl?signature=hunter2"
        options = ("--out", out, "--tokenizer", "bytes", "--seq-len", 16)
        results = [run("build", url, *options), run("build", "--mix", f"{url}=1", *options, "--on-error", "skip")]
        for status in (403, 404):
            server.statuses["/a.jsonl"] = status
            results.append(run("build", url, *options, "--on-error", "skip"))
            assert str(status) in results[-1].stderr and "a.jsonl" in results[-1].stderr
    assert [bool(result.returncode) for result in results] == [True, False, True, True]
    assert not [result for result in results if "hunter2" in result.stdout + result.stderr]
    assert not [path for path in out.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    assert "127.0.0.1" not in (out / "manifest.json").read_text()


def test_from_a_bucket_into_a_bucket_with_a_resume(large_corpus, tmp_path, bucket, monkeypatch):
    storage.write(f"{bucket}/in/large.jsonl.zst", large_corpus.read_bytes())
    options = {"seq_len": 2048, "shards": 2, "compression": "none", "shuffle": True}
    build(large_corpus, tmp_path / "local", **options)
    crash_before_writing(monkeypatch, f"{bucket}/in", f"{bucket}/out", **options)
    build(f"{bucket}/in/*.zst", f"{bucket}/out", workers=2, **options)
    assert digests(f"{bucket}/out") == digests(tmp_path / "local")
    assert sorted(storage.children(f"{bucket}/out")) == sorted(storage.children(str(tmp_path / "local")))
    assert storage.read(f"{bucket}/out/train.index").startswith(f"{bucket}/out/train-000000.tar\n".encode())
    assert run("verify", f"{bucket}/out").returncode == run("inspect", f"{bucket}/out").returncode == 0


def test_a_listing_past_a_thousand_keys_is_whole(bucket, tmp_path, out):
    import s3fs

    s3fs.S3FileSystem().pipe({f"{bucket}/in/{number}.txt": b"%d" % number for number in range(1005)})
    assert len(storage.children(f"{bucket}/in")) == 1005
    assert list(wdsbuild.Reader(f"{bucket}/in")) == list(map(str, range(1005)))


def test_other_fsspec_schemes_pass_through(corpus, tmp_path):
    for file in corpus.iterdir():
        storage.write(f"memory://{tmp_path.name}/in/{file.name}", file.read_bytes())
    build(f"memory://{tmp_path.name}/in", f"memory://{tmp_path.name}/out")
    build(corpus, tmp_path / "local")
    assert digests(f"memory://{tmp_path.name}/out") == digests(tmp_path / "local")


def test_a_folder_with_brackets_is_no_pattern_to_overwrite(corpus, bucket):
    build(corpus, f"{bucket}/run1")
    build(corpus, f"{bucket}/run[1]", shards=3)
    build(corpus, f"{bucket}/run[1]", seq_len=32, overwrite=True)
    assert wdsbuild.verify(f"{bucket}/run1")["ok"] and wdsbuild.verify(f"{bucket}/run[1]")["ok"]
    assert storage.children(f"{bucket}/run[1]/.wdsbuild-work") == []


def test_a_tokenizers_url_reaches_the_manifest_without_its_secrets(corpus, tmp_path, out):
    build(corpus, tmp_path / "first", tokenizer="gpt2")
    with http_server(tmp_path) as server:
        url = server.url.replace("//", "//user:hunter2@") + "/first/tokenizer/tokenizer.json?sig=hunter2"
        manifest = build(corpus, out, tokenizer=url, eos="<|endoftext|>")
    assert manifest["tokenizer"]["name"] == manifest["recipe"]["tokenizer"] == "/first/tokenizer/tokenizer.json"


def test_a_change_is_seen_where_the_server_gives_no_stamp(tmp_path, out, monkeypatch):
    monkeypatch.setattr("wdsbuild.storage.http._version", lambda reply: "")
    with http_server(tmp_path) as server:
        save(tmp_path / "a.jsonl", ["a" * 200])
        assert build(f"{server.url}/a.jsonl", out) == build(f"{server.url}/a.jsonl", out)
        save(tmp_path / "a.jsonl", ["b" * 200])
        with pytest.raises(wdsbuild.Error, match=r"input changed: a\.jsonl"):
            build(f"{server.url}/a.jsonl", out)
