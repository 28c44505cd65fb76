"""A Loader's state: saving it, checking it, and resuming from it. Only the newest version is written."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TypedDict

import msgspec

from wdsbuild.errors import UsageError, listing, warn
from wdsbuild.loading.arguments import checked
from wdsbuild.loading.phase import DatasetCursor, LoaderCursor, Phase, SamplerConfig, begin_phase
from wdsbuild.options import values

_WITHOUT_PHASE = 1
"""The version whose `dataset` is the fingerprint of one dataset, in a run that has not changed."""
_NESTED_PHASE = 2
"""The version that has its phase as nested dicts, under the further key `phase`."""
_VERSION = 3

_OR_NOT_STRICT = "or pass strict=False to go on with"


class LoaderState(TypedDict):
    """Where a Loader stands, and what its order depends on. Datasets appear as fingerprints, never as URLs.

    torch.distributed.checkpoint loads only the keys that a new loader's state has, and fails if one was not saved.
    So nothing here is nested, and the keys are those that every version has.
    """

    order_version: int
    dataset: str
    """The phase as JSON text: the datasets, their weights, and where each stood at the last change."""
    seed: int
    shuffle: bool
    global_batch_size: int
    epoch: int
    step: int


@dataclass(frozen=True)
class Checkpointer:
    """Makes and loads a Loader's states. It holds the Loader's arguments that a state depends on."""

    config: SamplerConfig
    seed: int
    shuffle: bool
    names: Mapping[str, str]
    """For messages: what each fingerprint stands for."""

    def state(self, phase: Phase, epoch: int, step: int) -> LoaderState:
        return LoaderState(
            order_version=_VERSION,
            dataset=msgspec.json.encode(phase, order="sorted").decode(),
            seed=self.seed,
            shuffle=self.shuffle,
            global_batch_size=self.config.global_batch_size,
            epoch=epoch,
            step=step,
        )

    def resume(self, state: Mapping[str, object], strict: bool) -> tuple[Phase, int, int]:
        """The phase, epoch and step with which this run goes on from `state`."""
        if not isinstance(state, Mapping) or LoaderState.__required_keys__ - state.keys():
            raise UsageError(f"{state!r:.200} is no state of a Loader. Pass what its state_dict() returned.")
        if state["order_version"] not in (_WITHOUT_PHASE, _NESTED_PHASE, _VERSION):
            raise UsageError(
                f"The state has order_version={state['order_version']!r:.80}, which this release does not know. "
                "Resume with the version of wdsbuild that saved it."
            )
        self._require(state, "seed", self.seed, "Pass the same seed")
        self._require(state, "shuffle", self.shuffle, "Pass the same shuffle")
        epoch = checked("The state's epoch", state["epoch"], values.whole)
        step = checked("The state's step", state["step"], values.whole)
        global_batch = checked("The state's global_batch_size", state["global_batch_size"], values.positive)
        saved = None if state["order_version"] == _WITHOUT_PHASE else _checked_phase(state, self.config, epoch, step)
        weights = saved.config.weights if saved else {str(state["dataset"]): 1.0}

        if strict:
            self._require_weights(weights)
            remedy = f"Choose batch_size so that batch_size * world_size stays the same, {_OR_NOT_STRICT} another"
            self._require(state, "global_batch_size", self.config.global_batch_size, remedy)
        else:
            self._warn_of_replacement(weights.keys(), saved.start.cursors.keys() if saved else weights.keys())

        if saved is None:
            return self._resume_version_1(str(state["dataset"]), global_batch, epoch, step, strict)
        if saved.config == self.config:
            return saved, epoch, step
        phase = saved.followed_by(self.config, epoch, step)
        return phase, epoch, phase.steps(epoch).start

    def _resume_version_1(
        self, dataset: str, global_batch: int, epoch: int, step: int, strict: bool
    ) -> tuple[Phase, int, int]:
        """As `resume`, for a state of version 1, which has no phase."""
        config = self.config
        if dataset in config.sizes:
            steps = len(config.steps()) if strict else -(-config.sizes[dataset] // global_batch)
            if step > steps:
                raise UsageError(f"The state is at step {step:,}, but an epoch has {steps:,}. Pass the same pad_last.")
        if (
            not config.is_mixture
            and (config.datasets, config.global_batch_size) == ([dataset], global_batch)
            and step <= len(config.steps())
        ):
            return Phase.first(config), epoch, step
        taken = step * global_batch
        done = min(taken, config.sizes.get(dataset, 0))
        cursors = {dataset: DatasetCursor(epoch, taken, lanes=global_batch, alone=True)}
        phase = begin_phase(config, LoaderCursor(epoch, done, cursors, drawn=0, owed={}, repaying=False))
        return phase, epoch, phase.steps(epoch).start

    def _require(self, state: Mapping[str, object], key: str, own: object, remedy: str) -> None:
        if state[key] != own:
            raise UsageError(
                f"The state has {key}={state[key]!r:.80}, but this loader of {self._listing()} has {own!r}. {remedy}."
            )

    def _require_weights(self, saved: Mapping[str, float]) -> None:
        own = self.config.weights
        if self.config.has_weights(saved):
            return
        changes = [
            f"{self.names.get(dataset, f'the dataset {dataset}')} had {saved.get(dataset, 0):.6g} "
            f"and now has {own.get(dataset, 0):.6g}"
            for dataset in sorted(own.keys() | saved.keys())
            if own.get(dataset) != saved.get(dataset)
        ]
        if own.keys() == saved.keys():
            raise UsageError(f"The state has other weights: {listing(changes)}. Pass the same, {_OR_NOT_STRICT} these.")
        raise UsageError(
            f"The state was saved with another dataset or split. Of the weight, {listing(changes)}. "
            f"Open what it was saved on, or a copy, {_OR_NOT_STRICT} what is open now."
        )

    def _warn_of_replacement(self, in_use: Collection[str], known: Collection[str]) -> None:
        """Warn if one dataset has gone and another is new. It may be the same one built again, which would repeat."""
        new = [self.names[dataset] for dataset in self.config.weights if dataset not in known]
        gone = sum(dataset not in self.names for dataset in in_use)
        if new and gone:
            warn(
                f"The state has never read {listing(new)}, so reading starts from the beginning there. "
                f"{gone:,} dataset(s) that it was reading are no longer open."
            )

    def _listing(self) -> str:
        return listing(self.names[dataset] for dataset in self.config.weights)


def _decode_phase(state: Mapping[str, object]) -> Phase:
    if state["order_version"] == _NESTED_PHASE and "phase" not in state:
        raise UsageError(
            "The state has order_version=2 but lacks its phase, which torch.distributed.checkpoint.load leaves out. "
            "Read the checkpoint whole, with torch.distributed.checkpoint.format_utils.dcp_to_torch_save and "
            "torch.load, and pass the loader's state from that."
        )
    try:
        if state["order_version"] == _NESTED_PHASE:
            return msgspec.convert(state["phase"], Phase)
        return msgspec.json.decode(str(state["dataset"]), type=Phase)
    except msgspec.DecodeError as error:
        raise _damaged(f"its phase is not as expected ({error})") from None


def _checked_phase(state: Mapping[str, object], own: SamplerConfig, epoch: int, step: int) -> Phase:
    """The phase in a state, checked. `own` is the config of the loader that loads it."""
    phase = _decode_phase(state)
    config = phase.config
    start = phase.start
    sizes = config.sizes | own.sizes
    is_sound = (
        config.global_batch_size == state["global_batch_size"]
        and (len(config.weights) == 1 or (config.is_mixture and config.weights))
        and config.weights.keys() == config.sizes.keys() <= start.cursors.keys()
        and all(0 < weight <= 1 for weight in config.weights.values())
        and all(0 < size == sizes[dataset] for dataset, size in config.sizes.items())
        and all(min(cursor.epoch, cursor.taken, cursor.lanes - 1) >= 0 for cursor in start.cursors.values())
        and all(abs(debt) < 2**63 for debt in start.owed.values())
        and start.drawn >= 0
        and 0 <= start.done <= config.samples
    )
    if not is_sound:
        raise _damaged("its phase contradicts itself")
    steps = phase.steps(epoch)
    if epoch < start.epoch or not steps.start <= step <= steps.stop:
        raise _damaged(f"its phase has no step {step:,} in epoch {epoch:,}")
    return phase


def _damaged(fault: str) -> UsageError:
    return UsageError(f"The state is damaged: {fault}. Pass what a Loader's state_dict() returned, unchanged.")
