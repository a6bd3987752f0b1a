"""Puts a run's arrays together as an explainer, and as the judge and baselines that it is compared with."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from agr_jax.config import Config
from agr_jax.core.arrays import PRETRAINED, Params
from agr_jax.core.facts import DataFacts, Target
from agr_jax.core.text.vocabulary import Vocabulary
from agr_jax.inference.blend import Blend, Frequencies
from agr_jax.inference.calibration import Calibration
from agr_jax.inference.decoders import Share, Sufficient
from agr_jax.inference.explainer import Explainer
from agr_jax.inference.protocol import Scorer
from agr_jax.inference.shares import ShareTable
from agr_jax.methods import agent
from agr_jax.methods.framework.method import Method
from agr_jax.models.players.networks import Generator, NetworkScorer, of_agent
from agr_jax.models.players.ngrams import WordNgrams, WordNgramScorer
from agr_jax.models.players.runner import Features, Runner
from agr_jax.models.players.sections import Sections
from agr_jax.models.players.tfidf import Tfidf, TfidfScorer
from agr_jax.nn import encoder_class


def judge_config(run_config: Config) -> Config:
    """Returns the judge's config. It has only the run's size and steps, so that runs can share a judge.

    The judge's stage and random keys differ from an agent's at any seed, and so do its first weights.
    """
    shared = {name: getattr(run_config, name) for name in ("agent_steps", "hidden_size")}
    return Config(seed=2**31 - 1, **shared).for_method(agent.JUDGE)


@dataclass(frozen=True, eq=False)
class FixedParts:
    """All of a model that stays the same while its networks train.

    Attributes:
        arrays: by name, those of `encoder`, `ngrams`, `sections`, `judge`, `baseline` and `query_baseline`
            that the run has.
    """

    config: Config
    method: Method
    facts: DataFacts
    vocabulary: Vocabulary
    arrays: Mapping[str, Any]

    @property
    def targets(self) -> tuple[Target, ...]:
        return self.facts.weighed(self.config.class_weight)

    @cached_property
    def features(self) -> Features:
        stored = self.arrays.get("encoder")
        start = encoder_class(self.config).started(stored) if stored else None
        sections = Sections(**self.arrays["sections"]) if "sections" in self.arrays else None
        return Features(self.facts, self.vocabulary, start, self.config, sections)

    @cached_property
    def _ngrams(self) -> WordNgramScorer | None:
        stored = self.arrays.get("ngrams")
        return WordNgramScorer(WordNgrams(**stored), self.features) if stored else None

    def runner(self, method: Method, weights: Params) -> Runner:
        shared = {PRETRAINED: self.features.start.weights} if self.features.start else {}
        return Runner(method, self.config, weights | shared, self.features)

    def explainer(self, weights: Params) -> Explainer:
        """Builds the explainer for these weights, with nothing fitted on the dev texts yet."""
        config, runner, targets = self.config, self.runner(self.method, weights), self.targets
        parts: dict[str, Scorer] = {"network": NetworkScorer(runner)}
        if self._ngrams:
            parts |= {"agent": NetworkScorer(runner, of_agent)} if weights.keys() >= {*agent.GROUPS} else {}
            parts["ngrams"] = self._ngrams
        sparsities = [own or config.sparsity for own in self.facts.sizes.sparsities or [0] * len(targets)]
        share = Share(sparsities, config.unit)
        # A supervised generator knows what people mark, so rationales start from it and evidence adds less.
        start, boost = (share, 0.5) if config.supervise else (None, 4.0)
        return Explainer.of(
            Blend(parts | {"frequencies": Frequencies(targets)}),
            targets,
            ranker=Generator(runner, boost),
            selects_first=True,
            share=share,
            sufficient=Sufficient(config.unit, start),
            decode=config.decode,
            multi_label=self.facts.multi_label,
            paired=self.facts.sizes.paired,
        )

    def judge(self) -> NetworkScorer:
        features = Features(self.facts, self.vocabulary)
        return NetworkScorer(Runner(agent.JUDGE, judge_config(self.config), self.arrays["judge"], features))

    def baseline(self, name: str = "baseline") -> TfidfScorer:
        return TfidfScorer(Tfidf(**self.arrays[name]), self.targets, reads_text=name == "baseline")

    @cached_property
    def references(self) -> dict[str, Scorer]:
        judge = Blend({"judge": self.judge(), "frequencies": Frequencies(self.targets)})
        linear = {name: self.baseline(name) for name in ("baseline", "query_baseline") if name in self.arrays}
        return {"judge": judge, **linear}


def dev_arrays(explainer: Explainer) -> dict[str, Any]:
    """Returns what the explainer has fitted on the dev texts, as dictionaries of arrays."""
    assert isinstance(explainer.scorer, Blend)
    return {
        "blend": dict(explainer.scorer.weights),
        "tables": {
            unit: {str(place): table._asdict() for place, table in enumerate(tables)}
            for unit, tables in explainer.share.tables.items()
        },
        "calibration": explainer.calibration._asdict(),
    }


def with_dev_arrays(explainer: Explainer, arrays: Mapping[str, Any]) -> Explainer:
    assert isinstance(explainer.scorer, Blend)
    tables = {
        unit: [ShareTable(**each[str(place)]) for place in range(len(each))]
        for unit, each in arrays["tables"].items()
    }
    return replace(
        explainer,
        scorer=replace(explainer.scorer, weights=arrays.get("blend", {})),
        calibration=Calibration(**arrays["calibration"]),
    ).with_tables(tables)
