"""A trained model, as users hold it."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from agr_jax import methods
from agr_jax.core.errors import AgrError
from agr_jax.core.records import PRETRAINED, Array, Batch, Params
from agr_jax.data.examples import Record
from agr_jax.data.lists import examples_to_score, masks_from_list, records_from_list
from agr_jax.encoders.kernel.library import portable
from agr_jax.evaluation import joint_scores, scores
from agr_jax.inference.explanation import Explanations
from agr_jax.inference.loaded import LoadedRun
from agr_jax.inference.runner import Runner, width_for
from agr_jax.inference.streams import stream
from agr_jax.methods import Method, agent


@dataclass(frozen=True)
class Agent:
    """A frozen full-text classifier.

    Attributes:
        apply: the pure function `apply(params, batch, mask=None)`, from a batch of `model.batch` and a [B, T]
            mask to [B, C] logits. It can be jitted, vmapped and differentiated.
        params: its weights.
    """

    apply: Callable[..., Array]
    params: Params

    def __call__(self, batch: Batch, mask: Array | None = None) -> Array:
        """`apply` with its own weights."""
        return self.apply(self.params, batch, mask)


def _agent_logits(runner: Runner, params: Params, batch: Batch, mask: Array | None = None) -> Array:
    with portable(), runner.config.chosen_precision():
        return agent.predict(agent.JUDGE.bind(params, runner.config, runner.sizes, batch), mask)


def _of_one(run: LoadedRun, what: str) -> LoadedRun:
    if run.is_joint:
        raise AgrError(f"The model has several targets, and {what} are for one. Name it with target=.")
    return run


class Rationalizer:
    """A trained model. `agr_jax.load` and `agr_jax.train` return one.

    Wherever it takes `texts`, each is a string or a list of tokens, and None, NaN or pd.NA is an empty one.
    A model that was trained on pairs also needs `queries`: one for each text, or one string for all.
    With `target`, a model of several targets answers as if it had that one alone.

    Attributes:
        config: the run's Config, with every default filled in.
        classes: the labels, in the order of the logits. With several targets, a dictionary of them by name.
        targets: the names of several targets, or none.
    """

    def __init__(self, run: LoadedRun) -> None:
        self._run = run
        self.config = run.config
        self.targets = run.targets
        self.classes: Any = {name: tuple(own) for name, own, _ in run.facts.targets} or tuple(
            run.facts.classes
        )
        self._compiled: set[tuple[str, ...]] = set()

    def explain(
        self,
        texts: Iterable[Any],
        sparsity: float | None = None,
        calibrate: str = "dev",
        *,
        decode: str | None = None,
        unit: str | None = None,
        queries: Iterable[Any] | None = None,
        target: str | None = None,
    ) -> Explanations:
        """The label and the rationale of each text, which is read whole.

        Args:
            texts: N texts.
            sparsity: the share of all tokens to select. It implies `decode="share"`.
            calibrate: where the threshold for that share is found: on the "dev" texts, or on this "input".
            decode: "sufficient", for as many tokens as each label needs, or "share". Default: the run's.
            unit: "token" or "sentence". Default: the run's.

        Returns:
            N dictionaries with `text`, `tokens`, `mask`, `scores`, `label`, `probability` and `spans`. With
            several targets, the last five are under `targets`, by name. For multi-label data that holds
            those that are present, and `labels` lists them.
        """
        records = self._records(texts, queries)
        predictions = self._stream(
            self._run.decoding(decode, unit).of_target(target), records, sparsity, calibrate
        )
        return Explanations(prediction.explanation() for prediction in predictions)

    def _records(self, texts: Iterable[Any], queries: Iterable[Any] | None) -> list[Record]:
        return records_from_list("texts", texts, self._checked(queries))

    def _checked(self, queries: Iterable[Any] | None) -> Iterable[Any] | None:
        if queries is not None:
            self._run.require_pairs("queries")
        return queries

    def _stream(
        self, run: LoadedRun, records: Sequence[Record], sparsity: float | None = None, calibrate: str = "dev"
    ) -> Iterator[Any]:
        """The first call compiles for every usual length, so that no later one has to wait."""
        way = run.decode(sparsity, calibrate), run.selector.unit, calibrate, str(run.is_joint)
        if way not in self._compiled and not run.pretrained:  # whose long texts take seconds
            query = "" if run.facts.sizes.paired else None
            fillers = records_from_list("texts", [["a"] * width for width in run.runner.fixed_widths], query)
            list(stream(run, lambda: fillers, sparsity, calibrate))
            self._compiled.add(way)
        return stream(run, lambda: records, sparsity, calibrate)

    def predict(
        self, texts: Iterable[Any], *, queries: Iterable[Any] | None = None, target: str | None = None
    ) -> list[Any]:
        """The N labels that `explain` gives: for several columns N dictionaries, for multi-label N lists."""
        run = self._run.of_target(target)
        return [
            each.labels if run.is_joint else each.label
            for each in self._stream(run, self._records(texts, queries))
        ]

    def predict_proba(
        self,
        texts: Iterable[Any],
        masks: Iterable[Any] | None = None,
        *,
        queries: Iterable[Any] | None = None,
        target: str | None = None,
    ) -> Any:
        """[N, C] probabilities, in the order of `classes`, from each text's rationale alone.

        For several columns, a dictionary of them by name. For multi-label data [N, A], in the order of
        `targets`, where an absent label has no rationale and gets the probability from the whole text.

        Args:
            texts: N texts.
            masks: in place of the rationales, a 0/1 list over each text's tokens, as `explain` gives them.
        """
        run, records = self._run.of_target(target), self._records(texts, queries)
        if masks is not None:
            return _of_one(run, "masks").probabilities(records, masks_from_list(masks, records))
        found = [*self._stream(run, records)]
        if not run.is_joint:
            return np.reshape([each.probabilities for each in found], (len(found), len(run.facts.classes)))
        if run.facts.multi_label:
            return np.reshape([each.presence for each in found], (len(found), len(self.targets)))
        return {
            name: np.reshape([each.targets[name].probabilities for each in found], (len(found), len(classes)))
            for name, classes in self.classes.items()
        }

    def evaluate(
        self,
        texts: Iterable[Any] | None = None,
        labels: Iterable[Any] | None = None,
        rationales: Iterable[Any] | None = None,
        *,
        sparsity: float | None = None,
        calibrate: str = "dev",
        decode: str | None = None,
        unit: str | None = None,
        queries: Iterable[Any] | None = None,
        target: str | None = None,
    ) -> dict[str, Any]:
        """The dictionary that `agr evaluate` prints. docs/judging.md defines each key.

        Args:
            texts: N texts. Default: the run's test set.
            labels: N labels, None where one is unknown. For several targets, as `train` takes them.
            rationales: N human rationales, None where one is unknown. Each is a 0/1 list over the text's
                tokens, a list of half-open token spans, or one or more substrings.
            sparsity, calibrate, decode, unit: as for `explain`.
        """
        run = self._run.decoding(decode, unit).of_target(target)
        if texts is None:
            if labels is not None or rationales is not None or queries is not None:
                raise AgrError(
                    "Labels, rationales and queries need their texts: evaluate(texts, labels, rationales)."
                )
            return joint_scores.evaluate(run, sparsity, calibrate)
        examples = examples_to_score(texts, labels, rationales, self._checked(queries), run.classes)
        return joint_scores.scored(run, scores.of_target(run, examples), sparsity, calibrate)

    def report(
        self,
        path: str | os.PathLike[str],
        texts: Iterable[Any] | None = None,
        *,
        queries: Iterable[Any] | None = None,
        target: str | None = None,
    ) -> None:
        """Writes the page that `agr report` writes.

        Args:
            path: the HTML file to write.
            texts: shown in place of the test set's.
        """
        from agr_jax.report import page, run_page  # here, since matplotlib is slow to load

        output, records = page.html_path(path), None if texts is None else self._records(texts, queries)
        request = page.Request(inputs=None if records is None else lambda run: records)
        page.write(output, run_page.run_page(self._run.of_target(target), request))

    def batch(
        self, texts: Iterable[Any], *, queries: Iterable[Any] | None = None, target: str | None = None
    ) -> Batch:
        """B texts as padded arrays for `agent`. `tokens` are [B, T] ids, and `valid` is 1 on real ones."""
        encoded = _of_one(self._run.of_target(target), "batches").encode(
            [record.example for record in self._records(texts, queries)]
        )
        batch = encoded.padded(np.arange(len(encoded)), width_for(encoded.extents.max(initial=1)))
        return self._run.runner.with_vectors(batch)

    @cached_property
    def agent(self) -> Agent:
        """The frozen agent. Its logits weigh the classes equally, as they do in training."""
        runner = self._run.runner
        if not runner.params.keys() >= set(agent.GROUPS):
            raise AgrError(
                f"This {self.config.method} run has no agent. AGR runs and --warm_start runs have one."
            )
        params = {
            group: runner.params[group] for group in (*agent.GROUPS, PRETRAINED) if group in runner.params
        }
        return Agent(jax.jit(partial(_agent_logits, runner)), jax.device_put(params))


def load(
    workdir: str | os.PathLike[str], checkpoint: str = "last", method: Method | str | None = None
) -> Rationalizer:
    """Opens a run folder. It needs none of the run's data, and runs no code from the folder.

    Args:
        workdir: the folder that training wrote.
        checkpoint: "last", or "best" by dev loss.
        method: for a run of your own method: the Method, or its "package.module:NAME".
    """
    return Rationalizer(LoadedRun(workdir, checkpoint, methods.asked_for(method) if method else None))
