"""AGR as pure functions, for a training loop of your own. `agr train` runs these same functions.

Shapes use T for tokens, B for texts, C for classes and K for the spans that are drawn for each text.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from agr_jax import rewards
from agr_jax.config import Config
from agr_jax.core.arrays import Array, Batch, Params, Sizes
from agr_jax.core.errors import AgrError
from agr_jax.core.text.vocabulary import PAD
from agr_jax.methods import agent as agents
from agr_jax.methods.agr import Bonus, Reward, make_agr, policy_scores
from agr_jax.methods.framework.method import Method, Phase
from agr_jax.methods.framework.model import Model
from agr_jax.methods.framework.objective import objective
from agr_jax.methods.framework.warm_start import warm_start
from agr_jax.nn.precision import reading_precision
from agr_jax.nn.shards import automatically_sharded

__all__ = ["Agr", "Batch", "agr"]

Loss = tuple[Array, dict[str, Array]]


class Agr(NamedTuple):
    """The four networks of AGR and its two losses, as pure functions. `agr` makes one.

    `params` is a dictionary with a tree of arrays for each part of the model. The networks take `[T]` or any
    leading axes, which broadcast, and have no dropout. In place of `tokens` they also take a `Batch`.

    Attributes:
        init: `init(key)` gives random `params`.
        generator: `generator(params, tokens, valid)` gives the [..., T] logits of selecting each token.
        predictor: `predictor(params, tokens, mask)` gives [..., C] logits from the tokens that are shown.
        agent: `agent(params, tokens, mask)` gives the same from the agent, which judges the rationales.
        policy: `policy(params, tokens, valid, mask, target)` gives [..., T] scores of the spans to add.
        agent_loss: `agent_loss(params, batch, key)` gives Eq. 8, which pretrains the agent.
        warm_start: `warm_start(params)` copies the agent's weights into the generator and the predictor.
        loss: `loss(params, batch, key)` gives Eq. 14, which trains the other three networks.
    """

    init: Callable[[Array], Params]
    generator: Callable[..., Array]
    predictor: Callable[..., Array]
    agent: Callable[..., Array]
    policy: Callable[..., Array]
    agent_loss: Callable[[Params, Batch, Array], Loss]
    warm_start: Callable[[Params], Params]
    loss: Callable[[Params, Batch, Array], Loss]


def agr(
    vocabulary_size: int,
    classes: int,
    *,
    reward: Reward = rewards.causal_reward,
    bonus: Bonus | None = None,
    vectors: Any = None,
    **settings: Any,
) -> Agr:
    """AGR: a generator that learns which words to select, guided by the causal effect of adding a span.

    The generator draws a mask over a text X. The selected tokens are the rationale Z, from which the
    predictor gives the label. The agent is a classifier that was trained on whole texts. The policy draws a
    span to add to Z, which gives Z̃, and is rewarded by how much that raises the agent's belief in its class:

        R = p(c | X) · (log p(c | Z̃) − log p(c | Z)) ± 1
        loss = CE(predictor(Z), Y) + Ω(mask) − E[R · log policy(span)]

    Ω keeps Z short and in few pieces. docs/agr.md has the terms that we add, and how to leave them out.

    Args:
        vocabulary_size: the number of word ids. Id 0 is padding.
        classes: the number of labels, which count from 0.
        reward: `reward(full_logits, before_logits, after_logits, target)`, as in `methods.make_agr`.
        bonus: `bonus(batch, mask, spans)` gives [B, K] to add to the reward, from the [B, T] rationale and
            the [B, K, T] spans that were drawn.
        vectors: [vocabulary_size, D] word vectors, which stay frozen. By default embeddings are learned.
        **settings: any of `Config`'s keywords for AGR, such as `sparsity` and `hidden_size`. Those for data,
            rates and steps have no effect, since your loop decides them.

    Returns:
        The functions, as an `Agr`.

    Example:
        >>> agr = functional.agr(vocabulary_size=100, classes=2, sparsity=0.2)
        >>> params = agr.init(jax.random.key(0))
        >>> tokens = jnp.array([[5, 7, 9, 0]])
        >>> batch = functional.Batch(tokens=tokens, valid=tokens > 0, label=jnp.array([1]))
        >>> grads, terms = jax.grad(agr.loss, has_aux=True)(params, batch, jax.random.key(1))

    References:
        Zhao et al., AGR: Reinforced Causal Agent-Guided Self-explaining Rationalization, ACL 2024.
    """
    for name, value, least in (("vocabulary_size", vocabulary_size, 1), ("classes", classes, 2)):
        if not isinstance(value, int | np.integer) or value < least:
            raise AgrError(f"{name} must be a whole number of {least} or more, not {value!r}.")
    if vectors is not None and (np.ndim(vectors) != 2 or len(vectors) != vocabulary_size):
        raise AgrError(f"vectors must be an array with a row for each of the {vocabulary_size} word ids.")
    method = make_agr("agr", reward, bonus=bonus)
    config = Config(**{"method": "agr", "decode": "share"} | settings)
    if (config.method, config.encoder) != ("agr", "gru"):
        raise AgrError(
            "functional.agr builds AGR on a GRU, so leave method and encoder out. For a pretrained "
            "encoder, train a run and take its model.functions."
        )
    config = config.for_method(method)
    words = (config.embedding_size, int(vocabulary_size)) if vectors is None else (vectors.shape[1], 0)
    return functions_of(method, config, Sizes(int(classes), 1, *words), vectors)


def functions_of(method: Method, config: Config, sizes: Sizes, vectors: Any) -> Agr:
    """For a method that `make_agr` made. The config has no value left to the data."""
    functions = _Functions(method, config, sizes, vectors)
    return Agr._make(getattr(functions, name) for name in Agr._fields)


@dataclass(frozen=True, eq=False)
class _Functions:
    method: Method
    config: Config
    sizes: Sizes
    vectors: Any

    def init(self, key: Array) -> Params:
        """Random parameters. `jax.random.key(seed)` gives those that a run of that seed starts from."""
        return _initial(self, key)  # type: ignore[no-any-return]

    def warm_start(self, params: Params) -> Params:
        """Starts the generator and the predictor from the agent, as `agr train` does after pretraining it."""
        self._require_agent()
        return jax.tree.map(jnp.copy, warm_start(params))  # type: ignore[no-any-return]

    def generator(self, params: Params, tokens: Any, valid: Array) -> Array:
        """The logits of selecting each token. Training draws a token with probability sigmoid(logit).

        Args:
            params: all the parameters.
            tokens: [..., T] word ids.
            valid: [..., T], 1 on real tokens and 0 on the padding that follows them.

        Returns:
            [..., T] logits. Those of padding mean nothing.
        """
        return self._read(self.method.score, params, tokens, valid)

    def predictor(self, params: Params, tokens: Any, mask: Array) -> Array:
        """The predictor's logits from a rationale. A hidden word is read as zeros, whichever word it is.

        Args:
            params: all the parameters.
            tokens: [..., T] word ids. A text ends before its trailing 0s, which are padding.
            mask: [..., T] from 0 to 1, how much of each token is shown. It can be differentiated.

        Returns:
            [..., C] logits.
        """
        return self._read(self.method.predict, params, tokens, None, mask)

    def agent(self, params: Params, tokens: Any, mask: Array) -> Array:
        """The agent's [..., C] logits, from which Eq. 5 and 7 follow. It takes what `predictor` does."""
        self._require_agent()
        return self._read(agents.predict, params, tokens, None, mask)

    def policy(self, params: Params, tokens: Any, valid: Array, mask: Array, target: Array) -> Array:
        """Eq. 11: a score for the span that each token stands for, which is its sentence or a part of that.

        Training draws from a softmax over the scores of the real tokens that are not in the rationale.

        Args:
            params: all the parameters.
            tokens: [..., T] word ids.
            valid: [..., T], 1 on real tokens.
            mask: [..., T], the rationale so far.
            target: [...] integer class, which the span should support.

        Returns:
            [..., T] scores.
        """
        if not self.config.guidance:
            raise AgrError("This model has no policy, since it was made with guidance=False or an ablation.")
        return self._read(_policy, params, tokens, valid, mask, jnp.asarray(target)[..., None])

    def agent_loss(self, params: Params, batch: Batch, key: Array) -> Loss:
        """Eq. 8: the agent's cross-entropy. Half of the texts have blocks hidden, to teach it to judge parts.

        Args:
            params: all the parameters. Only the agent's get a gradient.
            batch: [B, T] `tokens` and `valid`, and [B] `label`.
            key: for the dropout and the hiding.

        Returns:
            The scalar loss, and a dictionary of its terms.
        """
        self._require_agent()
        return self._loss(Phase(agents.loss, agents.GROUPS), False, params, batch, key)

    def loss(self, params: Params, batch: Batch, key: Array) -> Loss:
        """Eq. 14, with the causal attribution (Eq. 5) and the reward (Eq. 7) computed inside it.

        Args:
            params: all the parameters. The agent's get no gradient.
            batch: [B, T] `tokens` and `valid`, and [B] `label`. With `breaks`, spans follow the sentences.
            key: for the dropout, the rationale and the spans.

        Returns:
            The scalar loss, and a dictionary of scalars. Those whose names end in `_loss` add up to the loss.
            The others are the mean `reward` and `attribution`, and the share of tokens `selected`.
        """
        return self._loss(self.method.stages(self.config)[-1].phases[0], True, params, batch, key)

    def _require_agent(self) -> None:
        if "agent_encoder" not in self.method.networks(self.config, self.sizes):
            raise AgrError("This model has no agent, since its settings or its ablation leave that out.")

    def _loss(self, phase: Phase, is_joint: bool, params: Params, batch: Batch, key: Array) -> Loss:
        if np.ndim(batch.tokens) != 2 or np.shape(batch.label) != np.shape(batch.tokens)[:1]:
            raise AgrError(
                f"A loss needs [B, T] tokens and [B] labels, not {np.shape(batch.tokens)} and "
                f"{np.shape(batch.label)}. Map over any further axis with jax.vmap."
            )
        _require_below("label", batch.label, self.sizes.classes)
        return automatically_sharded(partial(_loss, self, phase, is_joint), params, self._checked(batch), key)  # type: ignore[no-any-return]

    def _read(
        self, network: Callable[..., Array], params: Params, tokens: Any, valid: Any, *more: Any
    ) -> Array:
        """Calls `network(model, *more)` on [N, T] arrays, and restores the inputs' leading axes."""
        given = isinstance(tokens, Batch)
        batch = tokens if given else Batch(tokens, None)
        batch = self._checked(batch if valid is None else batch._replace(valid=valid))
        return automatically_sharded(partial(_read, self, network, given), params, batch, *more)  # type: ignore[no-any-return]

    def _checked(self, batch: Batch) -> Batch:
        needs_more = self.config.pretrained_model or self.sizes.paired or self.sizes.targets
        if needs_more and (batch.inputs, batch.pair, batch.targets) == (None, None, None):
            raise AgrError("This model reads more than word ids. Pass model.batch(texts) in place of tokens.")
        if not hasattr(batch.tokens, "shape"):
            batch = batch._replace(tokens=np.asarray(batch.tokens))
        if not self.config.pretrained_model:
            _require_below("word id", batch.tokens, self.sizes.learned_words or len(self.vectors))
        return batch

    def completed(self, batch: Batch) -> Batch:
        """With the fields that a caller may leave out. A text with no `breaks` is one sentence."""
        valid = jnp.asarray(batch.valid, jnp.float32)
        usual = {"breaks": 0 * valid, "words": valid, "marks": 0 * valid - 1}
        if self.vectors is not None:
            usual["vectors"] = jnp.asarray(self.vectors)[batch.tokens]
        missing: dict[str, Any] = {
            name: value for name, value in usual.items() if getattr(batch, name) is None
        }
        return batch._replace(valid=valid, **missing)


def _require_below(name: str, values: Any, limit: int) -> None:
    """JAX would clamp a bad index in silence. Values that are being traced cannot be checked."""
    dtype = values.dtype if hasattr(values, "dtype") else np.asarray(values).dtype
    if not jnp.issubdtype(dtype, jnp.integer):
        raise AgrError(f"Each {name} must be an integer.")
    if not isinstance(values, jax.core.Tracer) and np.size(values):
        lowest, highest = np.min(values), np.max(values)
        if lowest < 0 or highest >= limit:
            bad = lowest if lowest < 0 else highest
            raise AgrError(f"Each {name} must be from 0 to {limit - 1}, and one is {bad}.")


def _policy(model: Model, mask: Array, target: Array) -> Array:
    return policy_scores(model, mask, target[:, 0].astype(int))


@partial(jax.jit, static_argnums=0)
def _initial(functions: _Functions, key: Array) -> Params:
    return functions.method.initial_params(functions.config, functions.sizes, key)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _loss(
    functions: _Functions, phase: Phase, is_joint: bool, params: Params, batch: Batch, key: Array
) -> Loss:
    loss = partial(objective, functions.method, functions.config, functions.sizes, phase, is_joint)
    total, (outcome, common) = loss(params, functions.completed(batch), key)
    return total, {**outcome.terms, **common, **outcome.metrics}


@partial(jax.jit, static_argnums=(0, 1, 2))
def _read(
    functions: _Functions,
    network: Callable[..., Array],
    given: bool,
    params: Params,
    batch: Batch,
    *more: Any,
) -> Array:
    """`given` says whether the caller passed a Batch, whose fields must then keep their shapes."""
    more = tuple(jnp.asarray(each, jnp.float32) for each in more)
    if batch.valid is None:
        is_real = (batch.tokens != PAD) | (more[0] > 0)
        batch = batch._replace(valid=jnp.cumsum(is_real[..., ::-1], axis=-1)[..., ::-1] > 0)
    tokens, valid, *more_alike = jnp.broadcast_arrays(batch.tokens, jnp.asarray(batch.valid), *more)
    leading, width = tokens.shape[:-1], tokens.shape[-1]
    if given and tokens.shape != batch.tokens.shape:
        raise AgrError("With a Batch, a mask must be [B, T]. Map over any further axis with jax.vmap.")
    tokens, valid, *flat = (each.reshape(-1, width) for each in (tokens, valid, *more_alike))
    batch = functions.completed(batch._replace(tokens=tokens, valid=valid))
    with reading_precision(functions.config):
        found = network(functions.method.bind(params, functions.config, functions.sizes, batch), *flat)
    return found.reshape(*leading, found.shape[-1])
