"""Does AGR's learning pay for an outside classifier? Trains its policy on unlabelled tweets, by REINFORCE.

The policy then orders a tweet's tokens, as the explanation or for the search to start from.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from agr_jax import losses, rewards
from agr_jax.core.documents import Document
from agr_jax.core.text.hub import EXAMPLE
from agr_jax.inference.search import searched
from experiments.common.areas import area
from experiments.common.experiment import NO_SEEDS, Experiment, Job
from experiments.common.markdown import table
from experiments.common.results import Figures, Results
from experiments.common.samples import tweet_rows
from experiments.outside import by_text
from experiments.outside.by_text import interval
from experiments.outside.classifiers import STEPS, Classifier, of_length, reader, remembering, tweets

_TEXTS = 4096  # The policy is trained on this many tweets.
_LONGEST = 48  # They have at most this many tokens.
_BATCH = 16
_DRAWS = 4  # The policy draws this many tokens for each text.
_LARGEST_STATE = 2  # At most this many tokens are shown before it draws.
_CALLS = (8, 16, 32, 100)
_POLICY = nn.Sequential([nn.Dense(128), nn.relu, nn.Dense(2, kernel_init=nn.initializers.zeros)])
_OPTIMIZER = optax.adam(1e-3)


def _features(documents: Sequence[Document]) -> np.ndarray:
    """[N, T, F]: frozen MiniLM's first and last states of each token's first piece."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    model, tokenizer = AutoModel.from_pretrained(EXAMPLE), AutoTokenizer.from_pretrained(EXAMPLE)
    found = np.zeros((len(documents), _LONGEST, 2 * model.config.hidden_size), np.float16)
    for rows in np.array_split(np.argsort([len(each.text) for each in documents]), -(-len(documents) // 64)):
        words = [[*documents[row].tokens] for row in rows]
        batch = tokenizer(words, is_split_into_words=True, padding=True, return_tensors="pt")
        with torch.inference_mode():
            first, *_, last = model(**batch, output_hidden_states=True).hidden_states
        for place, (row, states) in enumerate(zip(rows, torch.cat([first, last], -1).numpy(), strict=True)):
            for piece, token in reversed([*enumerate(batch.word_ids(place))]):
                if token is not None:
                    found[row, token] = states[piece]
    return found


@jax.jit
def _scores(params: Any, features: Any, labels: Any) -> jax.Array:
    """[B, T], for each text's label."""
    both: Any = _POLICY.apply(params, jnp.float32(features))
    return jnp.take_along_axis(both, labels[:, None, None], axis=2)[..., 0]


@jax.jit
def _step(params: Any, state: Any, features: Any, labels: Any, is_open: Any, drawn: Any, reward: Any) -> Any:
    def loss(params: Any) -> jax.Array:
        logs = jax.nn.log_softmax(jnp.where(is_open, _scores(params, features, labels), -1e9))
        return losses.reinforce_loss(
            jnp.take_along_axis(logs, drawn, 1), losses.leave_one_out_advantage(reward)
        )

    changes, state = _OPTIMIZER.update(jax.grad(loss)(params), state)
    return optax.apply_updates(params, changes), state


def _trained(classify: Classifier, documents: Sequence[Document], features: np.ndarray, causal: bool) -> Any:
    """One pass. The state is a few tokens drawn at random, and the policy draws the ones to add."""
    params, random = _POLICY.init(jax.random.key(0), features[0]), np.random.default_rng(0)
    state, places = _OPTIMIZER.init(params), np.arange(_LONGEST)
    for start in range(0, len(documents), _BATCH):
        batch, inputs = documents[start : start + _BATCH], features[start : start + _BATCH]
        full, is_real = (
            np.log(classify([each.text for each in batch])),
            places < np.c_[[len(e.tokens) for e in batch]],
        )
        labels, order = full.argmax(axis=1), (random.random(is_real.shape) - is_real).argsort().argsort()
        held = order < random.integers(_LARGEST_STATE + 1, size=(len(batch), 1))
        scores = np.where(is_open := is_real & ~held, _scores(params, inputs, labels), -np.inf)
        drawn = (scores[:, None] + random.gumbel(size=(len(batch), _DRAWS, _LONGEST))).argmax(axis=2)
        masks = np.concatenate([held[:, None], held[:, None] | (places == drawn[..., None])], axis=1)
        texts = [
            each.shown(mask[: len(each.tokens)])
            for each, own in zip(batch, masks, strict=True)
            for mask in own
        ]
        logits = np.log(classify(texts)).reshape(len(batch), 1 + _DRAWS, -1)
        asked: Any = full[:, None], logits[:, :1], logits[:, 1:], labels[:, None]
        reward = rewards.causal_reward(*asked) - (not causal) * rewards.causal_attribution(*asked)
        params, state = _step(params, state, inputs, labels, is_open, drawn, reward)
    return params


def _areas(
    classify: Classifier, policies: dict[str, Any], _: int, item: tuple[Document, np.ndarray]
) -> dict[str, float]:
    document, features = item
    read, label, length = (
        reader(classify, document),
        int(classify([document.text]).argmax()),
        len(document.tokens),
    )

    def by_search(order: np.ndarray, calls: int) -> np.ndarray:
        def values_of(_: np.ndarray, masks: list[np.ndarray]) -> np.ndarray:
            logs = np.log(read(np.array(masks)[:, order.argsort()]))
            return logs[:, label] - logs[:, 1 - label]  # type: ignore[no-any-return]

        evidence = searched(values_of, [np.ones(length)], [calls])[0].evidence
        return (evidence - 1e-9 * np.arange(length))[order.argsort()]  # the order breaks ties

    rankings, orders = {}, {"The search": np.arange(length)}
    for name, params in policies.items():
        scores = np.asarray(_scores(params, features[None], np.array([label])))[0, :length]
        rankings[f"The policy, {name}: 1"], orders[f"The search from the policy, {name}"] = (
            scores,
            np.argsort(-scores),
        )
    rankings |= {
        f"{name}: {calls}": by_search(order, calls) for name, order in orders.items() for calls in _CALLS
    }
    return {name: area(read, label, ranking, STEPS) for name, ranking in rankings.items()}


def _measure(job: Job) -> Figures:
    classify, scored = remembering(), tweets()
    documents = of_length(tweet_rows()[3000:], 5, _LONGEST, _TEXTS)
    features = _features(documents)
    policies = {
        name: _trained(classify, documents, features, causal)
        for name, causal in (("with Eq. 5", True), ("without", False))
    }
    items = [*zip(scored, _features(scored), strict=True)]
    return by_text.measured(job, items, partial(_areas, classify, policies))


def _table(results: Results) -> str:
    columns = results.without_hardware("tweets")
    methods, budgets = ({key.split(": ")[side]: None for key in columns} for side in (0, 1))
    rows = [
        [method, *(interval(own) if (own := columns.get(f"{method}: {calls}")) else "" for calls in budgets)]
        for method in methods
    ]
    return table(["Area, by calls", *budgets], rows)


EXPERIMENT = Experiment({"tweets": NO_SEEDS}, _measure, {"outside_policy": _table})
