"""Finding a tokenizer's files: in a folder, beside a tokenizer.json, or on the Hugging Face hub."""

import contextlib
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

import xxhash

from wdsbuild import storage
from wdsbuild.errors import Error, StorageError, first_line

TOKENIZER, CONFIG = "tokenizer.json", "tokenizer_config.json"
SPECIAL_TOKENS, MODEL_CONFIG = "special_tokens_map.json", "config.json"
CHAT_TEMPLATE, TOOL_TEMPLATE = "chat_template.jinja", "tool_use.jinja"

_NESTED_TOOL_TEMPLATE = f"additional_chat_templates/{TOOL_TEMPLATE}"
_WANTED = (TOKENIZER, CONFIG, SPECIAL_TOKENS, MODEL_CONFIG, CHAT_TEMPLATE, TOOL_TEMPLATE, _NESTED_TOOL_TEMPLATE)
_HUB_NAME = re.compile(r"(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@(\S+))?")
_TRUST_SECONDS = 24 * 3600
_CHOICES = "--tokenizer takes a hub name, a folder, a tokenizer.json, or `bytes`."


def read_files(name: str) -> dict[str, bytes]:
    """The files that define the tokenizer `name`, by base name. tokenizer.json is always among them."""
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
            # The configs beside a file of another name may be another tokenizer's.
            return {TOKENIZER: storage.read(url)}
        url = "".join(url.rpartition(f"/{TOKENIZER}")[::2]) or "/"
    files = _from_folder(url)
    if TOKENIZER not in files:
        raise _no_tokenizer_json(name)
    return files


def _from_folder(folder: str) -> dict[str, bytes]:
    found = {os.path.basename(path): storage.read_if_there(storage.join(folder, path)) for path in _WANTED[:-1]}
    if found[CHAT_TEMPLATE] and not found[TOOL_TEMPLATE]:
        found[TOOL_TEMPLATE] = storage.read_if_there(storage.join(folder, _NESTED_TOOL_TEMPLATE))
    return {name: data for name, data in found.items() if data is not None}


def _no_tokenizer_json(name: str) -> Error:
    return Error(
        f"{name} has no {TOKENIZER}. If it is a tokenizer in an older format, convert it with transformers: "
        "AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)."
    )


def _from_hub(repo: str, revision: str) -> dict[str, bytes]:
    """Importing and asking the hub takes half a second, so a note remembers its answer for a day."""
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
    with contextlib.suppress(StorageError):
        storage.write(note, json.dumps({"folder": folder, "files": sorted(files)}).encode(), durable=False)
    return files


def _note_path(repo: str, revision: str) -> str:
    key = [repo, revision, *(os.environ.get(name) for name in ("HF_ENDPOINT", "HF_HOME", "HF_HUB_CACHE"))]
    cache = storage.absolute(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return os.path.join(cache, "wdsbuild", xxhash.xxh3_64_hexdigest(json.dumps(key).encode()) + ".json")


def _read_note(path: str) -> tuple[dict[str, bytes], float]:
    """The noted files, if every one is still there, and the note's age."""
    with contextlib.suppress(OSError, StorageError, ValueError, LookupError, TypeError):
        note = json.loads(Path(path).read_bytes())
        files = _from_folder(note["folder"])
        if TOKENIZER in files and set(note["files"]) <= set(files):
            return files, time.time() - os.path.getmtime(path)
    return {}, 0


def _download(repo: str, revision: str) -> str:
    """The folder of a whole snapshot. Raises StorageError if the hub gave no clear answer."""
    import huggingface_hub as hub
    from huggingface_hub import constants, errors

    try:
        with _quiet():
            # Without the listing, a file that could not be fetched would look like one that does not exist.
            info = hub.model_info(repo, revision=revision, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT)
            listed = [file.rfilename for file in info.siblings or () if file.rfilename in _WANTED]
            if TOKENIZER not in listed:
                raise _no_tokenizer_json(repo)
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


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """No progress bars, and no tqdm monitor: that thread would outlive the download, and rule out forking."""
    from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars
    from tqdm import tqdm

    was_quiet, interval = are_progress_bars_disabled(), tqdm.monitor_interval
    tqdm.monitor_interval = 0
    disable_progress_bars()
    try:
        yield
    finally:
        tqdm.monitor_interval = interval
        if not was_quiet:
            enable_progress_bars()


def _from_hub_cache(repo: str, revision: str) -> dict[str, bytes]:
    """What another program downloaded, unless it left out the config that has the first say on EOS and BOS."""
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(repo, TOKENIZER, revision=revision)
    if not isinstance(path, str) or try_to_load_from_cache(repo, CONFIG, revision=revision) is None:
        return {}
    return _from_folder(os.path.dirname(path))
