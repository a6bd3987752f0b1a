"""The default model's entry among the methods. It trains no players, and its code is in models/default/."""

from agr_jax.core.settings.groups import DEFAULT_METHOD
from agr_jax.core.text.hub import EXAMPLE
from agr_jax.methods import backbone
from agr_jax.methods.framework.method import Method

FOR_PAIRS = "hf:cross-encoder/ms-marco-MiniLM-L6-v2"  # the usual one has never read two texts together
FOR_OTHER_LANGUAGES = "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

METHOD = Method(
    DEFAULT_METHOD,
    networks=lambda config, sizes: {},
    score=backbone.score,
    predict=backbone.predict,
    stages=lambda config: (),
    # On dev queries, all-MiniLM-L12-v2 and e5-small-v2 cost twice as much and were no more accurate.
    defaults={"encoder": f"hf:{EXAMPLE}"},
)
