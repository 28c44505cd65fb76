"""Finding a tokenizer's files: in a folder, beside a tokenizer.json, or on the Hugging Face hub."""

import codecs
import contextlib
import json
import math
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import xxhash

from wdsbuild import storage
from wdsbuild.errors import Error, NotFoundError, StorageError, first_line, listing
from wdsbuild.read import filetypes

TOKENIZER = "tokenizer.json"
CONFIG = "tokenizer_config.json"
SPECIAL_TOKENS = "special_tokens_map.json"
MODEL_CONFIG = "config.json"
CHAT_TEMPLATE = "chat_template.jinja"
TOOL_TEMPLATE = "tool_use.jinja"
ADDED_TOKENS = "added_tokens.json"

_NESTED_TOOL_TEMPLATE = f"additional_chat_templates/{TOOL_TEMPLATE}"
_TOP_FILES = (TOKENIZER, CONFIG, SPECIAL_TOKENS, MODEL_CONFIG, ADDED_TOKENS, CHAT_TEMPLATE, TOOL_TEMPLATE)
_WANTED = (*_TOP_FILES, _NESTED_TOOL_TEMPLATE)
_MODEL_FILE = re.compile(r".*\.(model(\.v\w+)?|spm|tiktoken)")
_USUAL_MODEL_FILES = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "tiktoken.model")
_HUB_NAME = re.compile(r"(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@(\S+))?")
_TRUST_SECONDS = 24 * 3600
_CHOICES = "--tokenizer takes a hub name, a folder, a tokenizer.json, or `bytes`."


def read_files(name: str) -> dict[str, bytes]:
    """The files that define the tokenizer `name`, by base name. tokenizer.json is among them, but `bytes` has none."""
    if name == "bytes":
        return {}
    url = storage.absolute(name)
    local = storage.is_local(url)
    if local and not os.path.exists(url):
        match = _HUB_NAME.fullmatch(name)
        if not match or name.endswith(".json"):
            raise Error(f"There is no tokenizer at {name!r}. {_CHOICES}")
        return _from_hub(match[1], match[2] or "main")
    is_file = not os.path.isdir(url) if local else storage.basename(url).endswith(".json")
    if is_file:
        if storage.basename(url) != TOKENIZER:
            if os.path.isfile(url):
                _check_start(name, url)
            # The configs beside a file of another name may be another tokenizer's.
            return {TOKENIZER: storage.read(url)}
        folder, _, query = url.rpartition(f"/{TOKENIZER}")
        url = (folder + query) or "/"
    files = _from_folder(url)
    if TOKENIZER not in files:
        # `_from_folder` takes a server's refusal for an absent file. Reading again raises that refusal.
        with contextlib.suppress(NotFoundError):
            storage.read(storage.join(url, TOKENIZER))
        raise _refusal_of_folder(name, url, files)
    return files


def _from_folder(folder: str) -> dict[str, bytes]:
    found = dict(zip(_TOP_FILES, storage.read_those_there([storage.join(folder, name) for name in _TOP_FILES])))
    if found[CHAT_TEMPLATE] and not found[TOOL_TEMPLATE]:
        found[TOOL_TEMPLATE] = storage.read_if_there(storage.join(folder, _NESTED_TOOL_TEMPLATE))
    return {name: data for name, data in found.items() if data is not None}


def _check_start(name: str, path: str) -> None:
    """Refuse a local file that its first bytes rule out, without reading it all: it may be a model's weights."""
    head = storage.read(path, 0, HEAD_BYTES)
    if advice := conversion_advice(head):
        raise Error(f"The tokenizer {name} is {advice}")
    if fault := fault_of_head(head):
        raise Error(f"The tokenizer {name} is not a valid {TOKENIZER}: {fault}.")


def _refusal_of_folder(name: str, folder: str, files: dict[str, bytes]) -> Error:
    """The error for a folder without a tokenizer.json. A URL that was taken for a folder may be a file."""
    if not storage.is_local(folder) and (advice := conversion_advice(_head_if_there(folder) or b"")):
        return Error(f"The tokenizer {name} is {advice}")
    names = [] if storage.is_http(folder) else storage.children(folder)
    if {"build.json", "manifest.json"} <= set(names):
        has_copy = storage.stat(storage.join(folder, f"tokenizer/{TOKENIZER}"))
        own = f"For its tokenizer, pass --tokenizer {storage.join(name, 'tokenizer')}." if has_copy else _CHOICES
        return Error(f"{name} is a token store or a dataset. {own} To build from a store, pass it as the input.")
    for file in _model_files(names or _USUAL_MODEL_FILES):
        if refusal := _refusal_of_model_file(name, storage.join(folder, file), files):
            return refusal
    return _no_tokenizer_json(name, names)


def _model_files(names: Iterable[str]) -> list[str]:
    """The names that SentencePiece and tiktoken files go by, those of the top folder first."""
    return sorted(filter(_MODEL_FILE.fullmatch, names), key=lambda name: (name.count("/"), name))


def _head_if_there(url: str) -> bytes | None:
    try:
        return storage.read(url, 0, HEAD_BYTES)
    except StorageError:
        return None


def _refusal_of_model_file(name: str, url: str, beside: Iterable[str]) -> Error | None:
    """The error for a tokenizer that has the file at `url` in place of a tokenizer.json, if that file explains it."""
    head = _head_if_there(url)
    if head is None:
        return None
    start = f"{name} has no {TOKENIZER}, and its {storage.basename(url)}"
    if is_sentencepiece(head) and {CONFIG, MODEL_CONFIG} & set(beside):
        # Some models, such as XLM-R, number their tokens otherwise than their file does. The configs say which.
        return Error(f"{start} is a SentencePiece model. {CONVERT_WITH_CONFIGS}")
    if advice := conversion_advice(head):
        return Error(f"{start} is {advice}")
    fault = fault_of_head(head)
    return Error(f"{start} cannot be converted: {fault}.") if fault else None


def _no_tokenizer_json(name: str, names: list[str]) -> Error:
    holds = f" (it holds {listing(sorted(names), 8)})" if names else ""
    return Error(f"{name} has no {TOKENIZER}{holds}. Is it a tokenizer in an older format? {CONVERT_WITH_CONFIGS}")


def _from_hub(repo: str, revision: str) -> dict[str, bytes]:
    """The files of a hub repository. Asking the hub takes half a second, so its answer is noted for a day."""
    note = _note_path(repo, revision)
    noted, age = _read_note(note)
    if noted and 0 <= age < _TRUST_SECONDS:
        return noted
    try:
        folder = _download(repo, revision)
    except StorageError:
        if files := noted or _from_hub_cache(repo, revision):
            return files
        raise
    files = _from_folder(folder)
    answer = {"folder": folder, "files": sorted(files), "wanted": _WANTED}
    with contextlib.suppress(StorageError):
        storage.write(note, json.dumps(answer).encode(), durable=False)
    return files


def _note_path(repo: str, revision: str) -> str:
    key = [repo, revision, *(os.environ.get(name) for name in ("HF_ENDPOINT", "HF_HOME", "HF_HUB_CACHE"))]
    cache = storage.absolute(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return os.path.join(cache, "wdsbuild", xxhash.xxh3_64_hexdigest(json.dumps(key).encode()) + ".json")


def _read_note(path: str) -> tuple[dict[str, bytes], float]:
    """The noted files, if every one is still there, and the note's age in seconds.

    A note that was written for another list of wanted files counts as infinitely old.
    """
    with contextlib.suppress(OSError, StorageError, ValueError, LookupError, TypeError):
        note = json.loads(Path(path).read_bytes())
        files = _from_folder(note["folder"])
        if TOKENIZER in files and set(note["files"]) <= set(files):
            is_current = note.get("wanted") == list(_WANTED)
            return files, time.time() - os.path.getmtime(path) if is_current else math.inf
    return {}, 0


def _download(repo: str, revision: str) -> str:
    """The folder of a whole snapshot. Raises StorageError if the hub gave no clear answer."""
    import huggingface_hub as hub
    from huggingface_hub import constants, errors

    try:
        with _quiet():
            # Without the listing, a file that could not be fetched would look like one that does not exist.
            info = hub.model_info(repo, revision=revision, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT)
            names = [file.rfilename for file in info.siblings or ()]
            listed = [name for name in names if name in _WANTED]
            if TOKENIZER not in listed:
                raise _refusal_of_repo(repo, revision, names)
            folder = os.path.abspath(hub.snapshot_download(repo, revision=revision, allow_patterns=listed))
        for path in listed:
            os.stat(os.path.join(folder, path))
    except errors.RevisionNotFoundError:
        raise Error(f"The tokenizer {repo} has no revision {revision!r}.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise Error(
            f"The tokenizer {repo} is no file or folder, and the hub does not offer it. "
            f"If it is private or gated, run `hf auth login`. {_CHOICES}"
        ) from None
    except Error:
        raise
    except Exception as error:  # The hub's HTTP library, and so its exceptions, differ between its versions.
        raise StorageError(
            f"Cannot fetch the tokenizer {repo} from the hub ({first_line(error)}). "
            f"Check the name and the network. {_CHOICES}"
        ) from None
    return folder


def _refusal_of_repo(repo: str, revision: str, names: list[str]) -> Error:
    """The error for a repository without a tokenizer.json. Only its content tells SentencePiece from tiktoken."""
    from huggingface_hub import hf_hub_download

    for file in _model_files(names)[:1]:
        path = os.path.abspath(hf_hub_download(repo, file, revision=revision))
        if refusal := _refusal_of_model_file(repo, path, names):
            return refusal
    return _no_tokenizer_json(repo, names)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """No progress bars, and no tqdm monitor: that thread would outlive the download, and rule out forking."""
    from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars
    from tqdm import tqdm

    was_quiet = are_progress_bars_disabled()
    interval = tqdm.monitor_interval
    tqdm.monitor_interval = 0
    disable_progress_bars()
    try:
        yield
    finally:
        tqdm.monitor_interval = interval
        if not was_quiet:
            enable_progress_bars()


def _from_hub_cache(repo: str, revision: str) -> dict[str, bytes]:
    """The files that another program downloaded. Nothing if it left out the config, which decides EOS and BOS."""
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(repo, TOKENIZER, revision=revision)
    if not isinstance(path, str) or try_to_load_from_cache(repo, CONFIG, revision=revision) is None:
        return {}
    return _from_folder(os.path.dirname(path))


# Files that are given as a tokenizer and are no tokenizer.json: what each is, and what to do about it.


HEAD_BYTES = 4096
"""How much of a file `fault_of_head` and `conversion_advice` need."""

# A protobuf that starts with a list of tokens, each a string and then a float.
_SENTENCEPIECE = re.compile(rb"(\n.\n.{1,120}?\x15.{4}(\x18.)?){2}", re.DOTALL)
_TIKTOKEN = re.compile(rb"([A-Za-z0-9+/]{2,}={0,2} \d+\r?\n){2}")
_PASS_FOLDER = "Pass the folder that holds tokenizer.json, or that of a tokenizer to convert"
_CONVERT = 'Convert it as wdsbuild\'s docs/tokenizers.md says under "{}", and pass the new folder as --tokenizer.'
CONVERT_WITH_CONFIGS = _CONVERT.format("A folder with configs")


def fault_of_head(head: bytes) -> str | None:
    """Why a file that starts with `head` is not JSON, if its start shows that."""
    if not head.removeprefix(codecs.BOM_UTF8).strip():
        return "it is empty. Download or save it again"
    if kind := filetypes.by_magic(head):
        can_unpack = kind in (*filetypes.COMPRESSIONS, filetypes.TAR, filetypes.ZIP)
        return f"it is {kind} data. {'Unpack it first' if can_unpack else _PASS_FOLDER}"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "it is saved as UTF-16. Save it as UTF-8"
    if head.startswith(b"GGUF"):
        return "it is a GGUF model. Pass the name of the model that it was made from"
    if filetypes.looks_binary(head):
        return f"it is binary data, not JSON. {_PASS_FOLDER}"
    return filetypes.why_not_data(head, filetypes.JSON)


def fault_of(data: bytes) -> str | None:
    """What a file is that did not parse as a tokenizer.json, if it is something well known."""
    if fault := fault_of_head(data[:HEAD_BYTES]):
        return fault
    if data.startswith(b"#version:"):
        return f"it is a merges.txt, which is half of a tokenizer. {_PASS_FOLDER}"
    if re.search(rb"^\[UNK\]\r?$", data[:HEAD_BYTES], re.MULTILINE):
        return f"it is a vocab.txt, which holds only the tokens. {_PASS_FOLDER}"
    text = data.removeprefix(codecs.BOM_UTF8).strip()
    if not text.startswith((b"{", b"[")):
        return f"it is not JSON, and starts with {text[:60].decode(errors='replace')!r}. {_PASS_FOLDER}"
    try:
        content = json.loads(data)
    except (ValueError, RecursionError):
        is_cut = text.count(b"{") > text.count(b"}") or not text.endswith((b"}", b"]"))
        return "it is cut short. Download or save it again" if is_cut else None
    return _fault_of_object(content) if isinstance(content, dict) else None


def _fault_of_object(content: dict[str, object]) -> str | None:
    if content and all(isinstance(id, int) for id in content.values()):
        return f"it is a vocab.json or added_tokens.json, which holds only tokens and ids. {_PASS_FOLDER}"
    if "model" in content:
        return None
    if content.keys() & {"tokenizer_class", "added_tokens_decoder", "eos_token", "model_max_length", "model_type"}:
        return f"it is one of the configs that go with a tokenizer. {_PASS_FOLDER}"
    if content.keys() >= {"config", "vocab"}:
        return "it is Mistral's tekken.json. Pass the model's name on the hub, or its tokenizer.json"
    if "error" in content:
        return f"it is a server's error message ({content['error']!r:.100}). Download it again"
    return None


def is_sentencepiece(head: bytes) -> bool:
    return bool(_SENTENCEPIECE.match(head))


def conversion_advice(head: bytes) -> str | None:
    """For a SentencePiece or tiktoken file, what it is and where the docs say how to convert it."""
    if is_sentencepiece(head):
        return f"a SentencePiece model. {_CONVERT.format('A SentencePiece model')}"
    if _TIKTOKEN.match(head):
        return f"a tiktoken file. {_CONVERT.format('A tiktoken file')}"
    return None
