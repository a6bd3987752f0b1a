"""`--method=agent`: the pretrained agent classifies by itself. It has no players: see `agr_jax/agent/`."""

from agr_jax.methods import backbone
from agr_jax.methods.framework.method import Method
from agr_jax.text.hub import EXAMPLE

FOR_PAIRS = "hf:cross-encoder/ms-marco-MiniLM-L6-v2"  # the usual one has never read two texts together
FOR_OTHER_LANGUAGES = "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

METHOD = Method(
    "agent",
    networks=lambda config, sizes: {},
    score=backbone.score,
    predict=backbone.predict,
    stages=lambda config: (),
    defaults={"encoder": f"hf:{EXAMPLE}"},
)
