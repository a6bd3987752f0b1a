"""A trained model, as users hold it."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from agr_jax import functional, methods
from agr_jax.api.label_types import LabelTypes, name_of
from agr_jax.core.arrays import PRETRAINED, Array, Batch, Params
from agr_jax.core.documents import Document
from agr_jax.core.errors import AgrError
from agr_jax.core.extras import require_extra
from agr_jax.core.lists import documents_from_list, masks_from_list
from agr_jax.core.text.texts import width_for
from agr_jax.inference.blend import Blend
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.explanation import Explanations
from agr_jax.methods import Method, agent
from agr_jax.models.default.pure import DefaultBatch, PureDefault
from agr_jax.models.players.networks import Generator
from agr_jax.models.players.runner import Runner
from agr_jax.nn.precision import reading_precision
from agr_jax.store import model_folder
from agr_jax.store.snapshot import Snapshot, read_snapshot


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

    def __call__(self, batch: Batch | DefaultBatch, mask: Array | None = None) -> Array:
        """`apply` with its own weights."""
        return self.apply(self.params, batch, mask)


def _agent_logits(runner: Runner, params: Params, batch: Batch, mask: Array | None = None) -> Array:
    with reading_precision(runner.config):
        return agent.predict(agent.JUDGE.bind(params, runner.config, runner.sizes, batch), mask)


def _of_one(explainer: Explainer, what: str) -> int:
    if explainer.only_target is None:
        raise AgrError(f"The model has several targets, and {what} are for one. Name it with target=.")
    return explainer.only_target


class Rationalizer:
    """A trained model. `agr_jax.load` and `agr_jax.train` return one.

    Wherever it takes `texts`, each is a string or a list of tokens, and None, NaN or pd.NA is an empty one.
    A model that was trained on pairs also needs `queries`: one for each text, or one string for all.
    Labels that training was given as numbers or booleans come back as such.
    With `target`, a model of several targets answers as if it had that one alone.

    Attributes:
        config: the run's Config, with every default filled in.
        classes: the labels, in the order of the logits. With several targets, a dictionary of them by name.
        targets: the names of several targets, or none.
        thresholds: for multi-label data, the probability above which each label is present, by name.
        paired: whether it was trained on pairs.
    """

    def __init__(
        self,
        explainer: Explainer,
        stored: tuple[Snapshot, Method | str | None] | None = None,
        types: LabelTypes | None = None,
    ) -> None:
        self._explainer, self._stored, self._types = explainer, stored, types or LabelTypes.of(explainer)
        self.config = explainer.history.config if explainer.history else None
        value = self._types.value
        self.targets, self.paired = tuple(map(value, explainer.target_names)), explainer.paired
        classes = {value(x.name): tuple(value(each, x.name) for each in x.classes) for x in explainer.targets}
        self.classes: Any = classes.get("", classes)
        thresholds = explainer.thresholds[0].round(6).tolist()
        self.thresholds = dict(zip(self.targets, thresholds, strict=True)) if explainer.multi_label else {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds plain data and none of our classes, so that those may change."""
        if self._stored is None:
            return Rationalizer, (self._explainer,)
        snapshot, method = self._stored
        built_in = isinstance(method, Method) and method is methods.BUILT_IN.get(method.name)
        return _unpickled, (vars(snapshot), None if built_in else method)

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
        label: Any = None,
        versus: Any = None,
        coverage: float | None = None,
    ) -> Explanations:
        """The label and the rationale of each text, which is read whole.

        Args:
            texts: N texts.
            sparsity: the share of all tokens to select. It implies `decode="share"`.
            calibrate: where the threshold for that share is found: on the "dev" texts, or on this "input".
            decode: "sufficient", for as many tokens as each label needs, or "share". Default: the run's.
            unit: "token" or "sentence". Default: the run's.
            label: the class to give the evidence for, whatever was predicted.
            versus: the one class to set the label against, in place of all the rest.
            coverage: the share of ordinary texts on which it does not abstain. Default: the run's.

        Returns:
            N dictionaries with `text`, `tokens`, `mask`, `scores`, `label`, `probability` and `spans`, and
            under "sufficient" also `evidence`, `against`, `runner_up`, `alone`, `without`, `flip`,
            `familiarity` and `abstain`. docs/api.md defines them.
        """
        documents = self._documents(texts, queries)
        explainer = self._explainer.with_options(
            sparsity, calibrate, decode, unit, target, name_of(label), name_of(versus), coverage
        )
        results = explainer.stream(lambda: documents)
        return Explanations(self._types.record(each.record(), explainer) for each in results)

    def _documents(self, texts: Iterable[Any], queries: Iterable[Any] | None) -> list[Document]:
        return documents_from_list("texts", texts, self._checked(queries))

    def _checked(self, queries: Iterable[Any] | None) -> Iterable[Any] | None:
        if queries is not None:
            self._explainer.require_pairs("queries")
        return queries

    def predict(
        self, texts: Iterable[Any], *, queries: Iterable[Any] | None = None, target: str | None = None
    ) -> list[Any]:
        """The N labels that `explain` gives: for several columns N dictionaries, for multi-label N lists."""
        explainer, documents = self._explainer.with_options(target=target), self._documents(texts, queries)
        return [self._types.answer(result.answer(), explainer) for result in explainer.predicted(documents)]

    def predict_proba(
        self,
        texts: Iterable[Any],
        masks: Iterable[Any] | None = None,
        *,
        queries: Iterable[Any] | None = None,
        target: str | None = None,
    ) -> Any:
        """[N, C] probabilities, in the order of `classes`, of the whole texts.

        A model that decodes by share gives those of its rationales. For several columns, a dictionary of them
        by name. For multi-label data [N, A], in the order of `targets`.

        Args:
            texts: N texts.
            masks: what to read in place of that: a 0/1 list over each text's tokens, as `explain` gives them.
        """
        explainer, documents = self._explainer.with_options(target=target), self._documents(texts, queries)
        if masks is None:
            results = explainer.predicted(documents)
            most = max(len(own.classes) for own in explainer.targets)
            found = np.reshape([each.probabilities for each in results], (-1, len(explainer.targets), most))
        else:
            _of_one(explainer, "masks")
            listed = explainer.checked(documents)
            _, found = explainer.verdicts(listed, explainer.logits(listed, masks_from_list(masks, documents)))
        by_target = [found[:, place, : len(own.classes)] for place, own in enumerate(explainer.targets)]
        if explainer.only_target is not None:
            return by_target[explainer.only_target]
        return found[..., 1] if explainer.multi_label else dict(zip(self.targets, by_target, strict=True))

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
        coverage: float | None = None,
    ) -> dict[str, Any]:
        """The dictionary that `agr evaluate` prints. docs/judging.md defines each key.

        Args:
            texts: N texts. Default: the run's test set.
            labels: N labels, None where one is unknown. For several targets, as `train` takes them.
            rationales: N human rationales, None where one is unknown. Each is a 0/1 list over the text's
                tokens, a list of half-open token spans, or one or more substrings.
            sparsity, calibrate, decode, unit, coverage: as for `explain`.
        """
        # Imported here, so that a program which only predicts does not load it.
        from agr_jax.evaluation import scores

        explainer = self._explainer.with_options(sparsity, calibrate, decode, unit, target, coverage=coverage)
        examples = self._examples(explainer, texts, labels, rationales, queries)
        return scores.summary(explainer, scores.read(explainer, examples))

    def _examples(
        self, explainer: Explainer, texts: Any, labels: Any, rationales: Any, queries: Any
    ) -> list[Document]:
        """The texts with their labels, or else the run's test set."""
        from agr_jax.data.lists import examples_to_score
        from agr_jax.evaluation import test_sets

        if texts is not None:
            classes = test_sets.classes_of(explainer)
            return examples_to_score(texts, labels, rationales, self._checked(queries), classes)
        if labels is None and rationales is None and queries is None:
            return test_sets.load_examples(explainer)
        raise AgrError("Labels, rationales and queries need their texts, as in evaluate(texts, labels).")

    def compare(
        self,
        other: Any,
        texts: Iterable[Any] | None = None,
        labels: Iterable[Any] | None = None,
        *,
        queries: Iterable[Any] | None = None,
        target: str | None = None,
    ) -> dict[str, Any]:
        """The texts whose answer changes from this model to `other`, as `agr compare` lists them.

        Args:
            other: a model or a fitted estimator. Its classes may differ from this model's.
            texts: N texts. Default: those that both runs' test sets have.
            labels: N labels, as for `evaluate`.

        Returns:
            The number of `texts`, and the lists `better`, `worse` and `other`. An entry has the text's
            `index`, the `text`, its `label`, this model's answer as `first` and the other's as `second`.
        """
        from agr_jax.evaluation import changes, scores

        if not isinstance(other := getattr(other, "model_", other), Rationalizer):
            raise AgrError(f"{other!r:.60} is not a model. Give a fitted estimator, or what `load` returns.")
        # As in `agr compare`, a model of one label passes over `target` if the other has several.
        first = self._explainer.with_options(target=None if other.targets and not self.targets else target)
        second = other._explainer.with_options(target=None if self.targets and not other.targets else target)
        changes.require_comparable(first, second)
        # Both models read these, which an iterator would not allow.
        texts, labels, queries = ([*x] if isinstance(x, Iterator) else x for x in (texts, labels, queries))
        results = []
        for model, explainer in ((self, first), (other, second)):
            reader = changes.with_classes_of(explainer, first.targets + second.targets)
            results.append(scores.predicted(explainer, model._examples(reader, texts, labels, None, queries)))
        found, label_types = changes.between(*results), LabelTypes.of(reader)
        for each in (each for group in changes.GROUPS for each in found[group]):
            each["first"] = self._types.answer(each["first"], first)
            each["second"] = other._types.answer(each["second"], second)
            each["label"] = each["label"] and label_types.answer(each["label"], second)
        return found

    def report(
        self,
        path: str | os.PathLike[str],
        texts: Iterable[Any] | None = None,
        labels: Iterable[Any] | None = None,
        *,
        queries: Iterable[Any] | None = None,
        target: str | None = None,
    ) -> None:
        """Writes the page that `agr report` writes.

        Args:
            path: the HTML file to write.
            texts: shown in place of the test set's.
            labels: N labels, as for `evaluate`. The texts are then also scored in place of the test set.
        """
        from agr_jax.web.report import page, run_page

        output, explainer = page.html_path(path), self._explainer.with_options(target=target)
        if labels is not None:
            examples = self._examples(explainer, texts, labels, None, queries)
            page.write(output, run_page.run_page(explainer, page.Request(), examples))
            return
        documents = None if texts is None else self._documents(texts, queries)
        request = page.Request(inputs=None if documents is None else lambda explainer: documents)
        page.write(output, run_page.run_page(explainer, request))

    def save(
        self,
        folder: str | os.PathLike[str],
        format: str = "folder",
        *,
        target: str | None = None,
        test_file: str | os.PathLike[str] = "",
    ) -> None:
        """Writes what inference needs, and nothing else.

        Args:
            folder: a new or an empty one, or one that holds such a model and nothing more.
            format: "folder", which `load` opens, or "onnx".
            target: for "onnx", the one of several targets to export.
            test_file: labelled rows to score for the model card. Default: the run's test set, if it has one.
        """
        from agr_jax.store.model_card import model_card, recorded_scores

        if self._stored is None:
            raise AgrError("This model was not trained by agr_jax, so it cannot be saved.")
        if format == "onnx" and test_file:
            raise AgrError("An ONNX export has no model card to hold scores. Leave --test_file out.")
        if format == "onnx":
            require_extra("onnx", "Export to ONNX", "onnx")
            from agr_jax.store.onnx.folder import save

            save(self._explainer.with_options(target=target), self._stored[0].arrays, folder)
        elif format != "folder":
            raise AgrError(f"Unknown format {format!r}. Choose from: folder, onnx.")
        elif target is not None:
            raise AgrError("A model folder holds every target. Leave --target out, or give --format=onnx.")
        else:
            snapshot, recorded = self._stored[0], recorded_scores(self._explainer, os.fspath(test_file))
            fields = vars(snapshot) | {"notes": snapshot.notes | {"scores": recorded}}
            model_folder.save(fields, model_card(self._explainer, recorded), folder)

    @cached_property
    def _networks(self) -> Runner | PureDefault:
        explainer = self._explainer
        if isinstance(explainer.ranker, Generator):
            return explainer.ranker.runner
        if isinstance(explainer.scorer, Blend) and "head" in explainer.scorer.parts:
            return PureDefault(explainer.scorer)
        raise AgrError("This model has no networks of ours, so it has no batches and no agent.")

    def batch(
        self, texts: Iterable[Any], *, queries: Iterable[Any] | None = None, target: str | None = None
    ) -> Batch | DefaultBatch:
        """B texts as padded arrays for `agent`. `tokens` are [B, T] ids, and `valid` is 1 on real ones."""
        place = _of_one(self._explainer.with_options(target=target), "batches")
        seen = map(self._explainer.redaction.seen, self._documents(texts, queries))
        documents = self._explainer.checked([*seen])
        if isinstance(runner := self._networks, PureDefault):
            return runner.batch(documents, place)
        encoded = runner.texts(documents, np.full(len(documents), place))
        batch = encoded.padded(np.arange(len(encoded)), width_for(encoded.extents.max(initial=1)))
        return runner.with_vectors(batch)

    @cached_property
    def agent(self) -> Agent:
        """The frozen agent. Its logits weigh the classes equally, as they do in training."""
        if isinstance(runner := self._networks, PureDefault):
            return Agent(jax.jit(runner.apply), jax.device_put(runner.params))
        if not runner.params.keys() >= set(agent.GROUPS):
            raise AgrError(
                f"This {runner.config.method} run has no agent. AGR runs and --warm_start runs have one."
            )
        params = {group: own for group, own in runner.params.items() if group in (*agent.GROUPS, PRETRAINED)}
        return Agent(jax.jit(partial(_agent_logits, runner)), jax.device_put(params))

    @property
    def _agr(self) -> Runner:
        ranker = self._explainer.ranker
        if not (isinstance(ranker, Generator) and ranker.runner.method.trace):
            raise AgrError("Only a run of AGR has functions and params. Train one with method='agr'.")
        return ranker.runner

    @cached_property
    def functions(self) -> functional.Agr:
        """A trained AGR run's networks and losses, as `functional.agr` gives them."""
        runner = self._agr
        vectors = runner.features.vocabulary.vectors
        return functional.functions_of(runner.method, runner.config, runner.sizes, vectors)

    @property
    def params(self) -> Params:
        """A fresh copy of the trained parameters, for `functions`. Changing it does not change the model."""
        return jax.tree.map(jnp.array, dict(self._agr.params))  # type: ignore[no-any-return]


def model_of(snapshot: Snapshot, method: Method | str | None) -> Rationalizer:
    """The model of a Snapshot. `method` is the user's own Method or its name, as it was given."""
    return Rationalizer(snapshot.explainer(methods.asked_for(method) if method else None), (snapshot, method))


def _unpickled(snapshot: dict[str, Any], method: Method | str | None) -> Rationalizer:
    """Stored pickles call it by this name."""
    return model_of(Snapshot(**snapshot), method)


def load(
    workdir: str | os.PathLike[str], checkpoint: str = "last", method: Method | str | None = None
) -> Rationalizer:
    """Reads a run or a saved model into memory. It needs no data, and runs no code from the folder.

    Args:
        workdir: the folder that training or `save` wrote, or "hf:ORG/NAME[@REVISION]".
        checkpoint: "last", or "best" by dev loss.
        method: for a run of your own method: the Method, or its "package.module:NAME".
    """
    own = methods.asked_for(method) if method else None
    return model_of(read_snapshot(model_folder.located(workdir), checkpoint, own), method)
