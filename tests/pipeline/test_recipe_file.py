"""recipe.toml gives the same shards from any folder, or names what has changed."""

import os
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

import wdsbuild
from tests.corpora import build, digests, manifest_of, run, save, texts
from tests.servers import http_server
from wdsbuild.cli import main
from wdsbuild.errors import InputError, UsageError
from wdsbuild.options.table import OPTIONS, Runtime
from wdsbuild.pipeline import stamps
from wdsbuild.pipeline.recorded_call import recorded_option

TEMPLATE = "{% for m in messages %}{{ m.role }}{{ extra | tojson }}: {{ m.content }}{{ eos_token }}\n{% endfor %}"
ODD = 'odd "name"\n\\é.jsonl'


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The working folder. Its name looks like a pattern, and it lies below ones that look like a split and a field."""
    folder = tmp_path / "test" / "lr=3" / "work [1]"
    for number, name in enumerate(["web/a.jsonl", "web/b.jsonl", "code.jsonl", ODD, "named/train.jsonl"]):
        save(folder / name, [{"text": text, "n": n} for n, text in enumerate(texts(40, number))])
    save(folder / "named/validation.jsonl", texts(20, 8))
    save(folder / "bench.jsonl", [" ".join(texts(1, 9, words=200))])
    turns = [[{"role": "user", "content": f"Q{n}"}, {"role": "assistant", "content": f"A{n}"}] for n in range(20)]
    save(folder / "chat.jsonl", [{"messages": messages} for messages in turns])
    (folder / "chat.jinja").write_text(TEMPLATE)
    (folder / "steps.py").write_text("def mark(record):\n    return {**record, 'text': record['text'] + '!'}\n")
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return folder


def again(out="again", inputs=None, recipe="first/recipe.toml", command=wdsbuild.build, **options):
    return command(inputs, out, config=recipe, **{"workers": 1, "quiet": True} | options)


def store(inputs, out, **options):
    return wdsbuild.tokenize(inputs, out, tokenizer="bytes", workers=1, quiet=True, **options)


CALLS = {
    "folder": ("web", {"limit": ["50"], "subset": "few=train:2", "shuffle": True, "max_size": "20kB"}),
    "patterns and odd names": (["web/*.jsonl", Path(ODD), "{code,bench}.jsonl"], {"where": "n != 3"}),
    "steps": ("web", {"transform": "steps.py:mark", "decontaminate": "bench.jsonl", "ngram": 8, "dedup": True}),
    "mix": (None, {"mix": ["web=2", {"input": "code.jsonl", "weight": 1, "where": [], "name": "c"}], "where": "n>9"}),
    "splits": (None, {"split": {"z": {"input": "code.jsonl", "min-chars": 50}, "train": ["web"], "a": ODD}}),
    "splits by name": ("named", {}),
    "template": ("web", {"template": "\"\"\"\\ {n}\r\n\t\x7f\x00'''\n", "completion": "{text}\n", "seq_len": 999}),
    "attributes": ("web", {"keep": "n", "repeat": "2 if n > 30 else 0.5", "group_by": "n"}),
    "chat": (
        "chat.jsonl",
        {
            "chat": True,
            "chat_template": "chat.jinja",
            "template_var": {"extra": {"b": {"c": None}, "a": 1}},
            "seq_len": 200,
        },
    ),
}


@pytest.mark.parametrize("call", CALLS)
def test_it_gives_the_same_shards_and_recipe_from_another_folder(call, project, tmp_path, monkeypatch):
    inputs, options = CALLS[call]
    first = build(inputs, "first", **options)
    monkeypatch.chdir(tmp_path)
    second = again(recipe=project / "first/recipe.toml", memory="1GB", fresh=True)
    assert digests("again") == digests(project / "first")
    assert list(second["splits"]) == list(first["splits"])
    assert Path("again/recipe.toml").read_bytes() == (project / "first/recipe.toml").read_bytes()


def test_every_default_that_can_be_given_is_read_back():
    for name, option in OPTIONS.items():
        if option.owner is not Runtime and option.default is not None:
            assert option.parse(recorded_option(name, option.default)) == option.default, name


def test_a_store_is_made_again_and_brings_its_options_again(project, tmp_path, monkeypatch):
    made = store("web", "store", eos="none", split_seed=4)
    build("store", "before", validation_frac=0.3)
    wdsbuild.build(["store", "code.jsonl"], "first", seq_len=32, after="before", workers=1, quiet=True)
    monkeypatch.chdir(tmp_path)
    remade = again("store", recipe=project / "store/recipe.toml", command=wdsbuild.tokenize)
    assert (remade["counts"], remade["options"]) == (made["counts"], made["options"])
    again(recipe=project / "first/recipe.toml")
    assert digests("again") == digests(project / "first")


def append(name, text):
    Path(name).write_text(Path(name).read_text() + text)


CHANGES = {
    "input changed: a.jsonl": lambda: append("web/a.jsonl", '{"text": "more"}\n'),
    "input added: c.jsonl": lambda: save(Path("web/c.jsonl"), texts(3, 20)),
    "input removed: b.jsonl": lambda: os.remove("web/b.jsonl"),
    "steps.py:mark has changed": lambda: append("steps.py", "LIMIT = 3\n"),
    "bench.jsonl has changed": lambda: save(Path("bench.jsonl"), texts(1, 21, words=200)),
    "chat.jinja has changed": lambda: append("chat.jinja", "{# a note #}"),
    "the earlier dataset .*before has changed": lambda: build("bench.jsonl", "before", overwrite=True, **UNSPLIT),
    "input changed: the token store .*store": lambda: store(ODD, "store", overwrite=True),
}
UNSPLIT = {"validation_frac": 0}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_named_before_any_work_and_can_be_accepted(change, capsys):
    store("code.jsonl", "store")
    build("named/train.jsonl", "before", **UNSPLIT)
    web = {"input": "web", "weight": 1, "transform": "steps.py:mark", "decontaminate": "bench.jsonl"}
    if "jinja" in change:
        build("chat.jsonl", "first", **CALLS["chat"][1])
    else:
        build(None, "first", mix=[web, "store=1"], after="before")
    CHANGES[change]()
    with pytest.raises(InputError, match=f"{change}.*--accept-changes"):
        again()
    assert not os.path.exists("again")
    again(accept_changes=True)
    assert "warning: Since first/recipe.toml was written" in capsys.readouterr().err
    again("third", recipe="again/recipe.toml")
    assert digests("third") == digests("again")


def test_a_changed_tokenizer_is_named_and_its_copy_serves():
    from tokenizers import Tokenizer, models, pre_tokenizers

    def save_tokenizer(*words):
        tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(("?", *words))}, "?"))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        tokenizer.save("tokenizer.json")

    save_tokenizer("0", "1")
    build("web", "first", tokenizer="tokenizer.json", eos="none", engine="tokenizers")
    save_tokenizer("1", "0")
    with pytest.raises(InputError, match=r"tokenizer\.json has changed.*pass that as --tokenizer"):
        again()
    again(tokenizer="first/tokenizer", engine="tokenizers")
    assert digests("again") == digests("first")


def test_a_benchmark_is_still_compared_beside_a_further_one():
    build("web", "first", decontaminate="bench.jsonl")
    again(decontaminate="code.jsonl", ngram=9)
    save(Path("bench.jsonl"), texts(1, 21, words=200))
    with pytest.raises(InputError, match=r"bench\.jsonl has changed"):
        again("third", decontaminate="code.jsonl", ngram=9)


def test_a_moved_input_is_still_compared_once_its_path_is_replaced():
    build("web", "first")
    os.rename("web", "moved")
    with pytest.raises(InputError, match=r"/web\b.*replace that path"):
        again()
    Path("mine.toml").write_text(Path("first/recipe.toml").read_text().replace('/web"', '/moved"'))
    again(recipe="mine.toml")
    assert digests("again") == digests("first")
    os.remove("moved/b.jsonl")
    with pytest.raises(InputError, match=r"input removed: b\.jsonl"):
        again("third", recipe="mine.toml")


def test_a_file_added_to_named_splits_is_named():
    build("named", "first")
    save(Path("named/test.jsonl"), texts(9, 30))
    with pytest.raises(InputError, match=r"input added: test\.jsonl"):
        again()


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_new_time_stops_it_and_then_the_shards_tell(is_edited, capsys):
    large = save(Path("large.jsonl"), ["a" * 70_000, "b" * 500])
    build(large, "first", **UNSPLIT)
    large.write_text(large.read_text().replace("b", "c" if is_edited else "b"))
    os.utime(large, (1, 1))
    with pytest.raises(InputError, match=r"large\.jsonl \(only the modification time"):
        again()
    again(accept_changes=True, quiet=False)
    assert ("The shards differ" if is_edited else "The shards are the same") in capsys.readouterr().err


def test_many_files_are_totalled_and_named_by_the_claim(monkeypatch):
    monkeypatch.setattr(stamps, "MOST_LISTED", 1)
    build("web", "first")
    assert "a.jsonl" not in Path("first/recipe.toml").read_text()
    shutil.copy("first/recipe.toml", "alone.toml")
    again(recipe="alone.toml")
    os.remove("web/b.jsonl")
    with pytest.raises(InputError, match=r"input removed: b\.jsonl"):
        again("third")
    with pytest.raises(InputError, match=r"had 2 files .* now has 1 "):
        again("third", recipe="alone.toml")


def test_flags_win_and_what_they_repeat_is_applied_once():
    options = {"transform": "steps.py:mark", "shuffle": True}
    build(None, "first", mix=["web=1", {"input": "code.jsonl", "weight": 1, "min_chars": 40}], **options)
    flags = ["--seq-len", "32", "--no-shuffle", "--mix", "web/=3", "--transform", "steps.py:mark", "--workers", "1"]
    assert main(["build", "--config", "first/recipe.toml", "--out", "again", *flags]) == 0
    mix = ["web=3", {"input": "code.jsonl", "weight": 1, "min_chars": 40}]
    build(None, "expected", mix=mix, seq_len=32, transform="steps.py:mark")
    assert digests("again") == digests("expected")


def test_other_inputs_are_not_compared():
    build("web", "first")
    again(inputs="code.jsonl")
    build("code.jsonl", "expected")
    assert digests("again") == digests("expected")


def test_documents_and_functions_from_python_are_asked_for_again():
    documents = texts(40, 5)
    steps = [lambda record: record["text"].upper(), "steps.py:mark"]
    benchmark = [{"question": documents[0] + " private words " * 9}]
    build(documents, "first", transform=steps, decontaminate=benchmark)
    recipe = Path("first/recipe.toml").read_text()
    assert documents[1] not in recipe and "private" not in recipe
    with pytest.raises(UsageError, match=r"documents from Python \(pass the inputs again\).*--transform again"):
        again()
    again(inputs=iter(documents), transform=steps[0], decontaminate=benchmark)
    assert digests("again") == digests("first")
    with pytest.raises(InputError, match="input changed: the list"):
        again("third", documents[1:], transform=steps, decontaminate=benchmark)


def test_each_generator_of_the_splits_or_a_mix_is_asked_for():
    def splits():
        return {"train": iter(texts(30)), "test": iter(texts(30, 1))}

    build(None, "first", split=splits())
    with pytest.raises(UsageError, match="pass --split again"):
        again(split={"test": splits()["test"]})
    again(split=splits())
    assert digests("again") == digests("first")

    build(None, "mixed", mix=["web=1", {"input": iter(texts(30)), "weight": 2, "min_chars": 30}])
    again("third", recipe="mixed/recipe.toml", mix=[{"input": iter(texts(30))}])
    assert digests("third") == digests("mixed")


def test_a_pipe_and_a_module_of_the_working_folder(project, tmp_path):
    lines = Path("code.jsonl").read_text()
    options = ["--tokenizer", "bytes", "--seq-len", 64, "--transform", "steps:mark", "--workers", 2]
    environment = os.environ | {"PYTHONPATH": str(Path(wdsbuild.__file__).parents[1])}
    assert run("build", "-", "--out", "first", *options, input=lines, env=environment).returncode == 0
    with pytest.raises(UsageError, match=r"a pipe \(pass the inputs again\)"):
        again()
    call = ["build", "-", "--config", project / "first/recipe.toml", "--out", project / "again"]
    assert run(*call, input=lines, cwd=tmp_path, env=environment).returncode == 0
    assert digests("again") == digests("first")


def test_credentials_are_not_recorded_and_new_ones_serve(project):
    where = "text != 'https://ann:SECRET@example.org/'"
    with http_server(project) as server:
        url = f"http://127.0.0.1:{server.server_port}/code.jsonl"
        build(None, "first", mix=["web=1", f"{url}?key=SECRET=1"], where=["n > 2", where])
        assert "SECRET" not in Path("first/recipe.toml").read_text()
        with pytest.raises(UsageError, match=f"the credentials in {url} .pass --mix again"):
            again(where=where)
        with pytest.raises(UsageError, match="pass --where again"):
            again(mix=f"{url}?key=NEW=1", where="n < 30")
        again(mix=f"{url}?key=NEW=1", where=where)
    assert digests("again") == digests("first")


def test_a_name_that_is_not_utf8_is_asked_for_again():
    name = os.fsdecode(b"caf\xe9.jsonl")
    shutil.copy("code.jsonl", name)
    build(name, "first")
    with pytest.raises(UsageError, match="a name that is not UTF-8"):
        again()
    again(inputs=name)
    assert digests("again") == digests("first")


def test_outputs_within_the_input_folder_are_no_change():
    build("web", "web/first")
    store("web", "web/store")
    again("web/again", recipe="web/first/recipe.toml")
    assert digests("web/again") == digests("web/first")


def test_it_is_replaced_with_its_dataset_and_written_where_it_is_missing():
    build("web", "first")
    again("first", seq_len=32, overwrite=True)
    recipe = Path("first/recipe.toml").read_text()
    assert tomllib.loads(recipe)["seq-len"] == manifest_of("first")["recipe"]["seq_len"] == 32
    os.remove("first/recipe.toml")
    assert wdsbuild.verify("first")["ok"]
    with pytest.raises(UsageError, match=r"manifest\.json beside it has the options"):
        again()
    build(Path("web").absolute(), "first", seq_len=32)
    assert Path("first/recipe.toml").read_text() == recipe


def test_a_users_own_file_of_that_name_stays(capsys):
    own = 'inputs = "web"\ntokenizer = "bytes"\nseq-len = 64\n'
    os.mkdir("first")
    Path("first/recipe.toml").write_text(own)
    again("first")
    again("first", seq_len=32, overwrite=True)
    assert Path("first/recipe.toml").read_text() == own
    assert "is yours, so it stays" in capsys.readouterr().err


def test_it_is_read_from_a_bucket(bucket):
    build("web", f"{bucket}/first")
    again(recipe=f"{bucket}/first/recipe.toml")
    assert digests("again") == digests(f"{bucket}/first")
