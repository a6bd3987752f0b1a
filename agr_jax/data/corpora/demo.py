"""A synthetic corpus of beer reviews, with a planted rationale in each.

A review is five shuffled sentences: one on each of four aspects, and one on nothing. The label is the
verdict of one aspect's sentence, and that sentence is the rationale. The other verdicts tend to agree
with it, so that selecting the wrong sentence still predicts better than chance.
"""

import random
from dataclasses import replace
from itertools import accumulate, pairwise

from agr_jax.core.documents import POLARITY, Document
from agr_jax.core.tokenizer import interned

# Each aspect's nouns, its negative adjectives and its positive ones.
_WORDS = {
    "appearance": (
        "head colour lacing foam pour",
        "murky dull pale muddy fading cloudy drab ugly",
        "golden bright thick lasting gleaming clear rich handsome",
    ),
    "aroma": (
        "aroma nose smell scent bouquet",
        "skunky musty faint stale rubbery sulphurous dank foul",
        "floral fragrant piney fresh citrusy spicy inviting lovely",
    ),
    "palate": (
        "body mouthfeel texture carbonation feel",
        "watery thin harsh flat gritty limp oily coarse",
        "creamy smooth silky full lively velvety soft crisp",
    ),
    "taste": (
        "taste flavour finish aftertaste malt",
        "bland metallic cloying burnt acrid soapy rancid tinny",
        "delicious balanced toasty complex nutty juicy tasty deep",
    ),
}
ASPECTS = tuple(_WORDS)

# Every sentence has 8 to 12 tokens, so a review has 40 to 60.
_VERDICTS = (
    "the {noun} is {0} and {very} {1} .",
    "a {0} {noun} , {very} {1} and {2} .",
    "i found the {noun} {0} and {very} {1} .",
    "{very} {0} {noun} with a {1} , {2} {other} .",
    "its {noun} was {0} , and the {other} {very} {1} .",
    "{0} and {1} {noun} , with a {very} {2} {other} too .",
)
_ASIDES = (
    "i had this at the {place} on {day} .",
    "a friend found it at the {place} last {day} .",
    "this was a bottle from the {place} , opened on {day} .",
    "on {day} it was on tap at the {place} .",
)
_PLACES = "pub shop brewery market station festival".split()  # noqa: SIM905
_DAYS = "monday tuesday wednesday thursday friday saturday sunday".split()  # noqa: SIM905
_ADVERBS = ("very", "rather", "quite", "really", "fairly")

_SIZES = {"train": 4000, "dev": 500, "test": 500}
# How often another aspect's verdict equals the label in each environment. INVRAT needs the two to differ.
_AGREEMENT = {"correlated": 0.8, "less_correlated": 0.6}


def generate(split: str, aspect: str = ASPECTS[0]) -> list[Document]:
    """Makes the `train`, `dev` or `test` split for one aspect or several. Only test rows have rationales."""
    rng = random.Random(f"0 {aspect} {split}")  # Stored runs of the demo depend on this seed.
    return [_review(rng, aspect.split(","), row, split == "test") for row in range(_SIZES[split])]


def _review(rng: random.Random, aspects: list[str], row: int, is_test: bool) -> Document:
    first, environment = aspects[0], rng.choice(list(_AGREEMENT))
    verdicts = {first: row % 2}
    sentences = [(first, _verdict(rng, first, row % 2))]
    sentences.append(("", rng.choice(_ASIDES).format(place=rng.choice(_PLACES), day=rng.choice(_DAYS))))
    for other in ASPECTS:
        if other != first:
            verdicts[other] = row % 2 if rng.random() < _AGREEMENT[environment] else 1 - row % 2
            sentences.append((other, _verdict(rng, other, verdicts[other])))
    rng.shuffle(sentences)
    tokens = interned(" ".join(text for _, text in sentences).split())
    edges = pairwise(accumulate((len(text.split()) for _, text in sentences), initial=0))
    marks = {name: (span,) for (name, _), span in zip(sentences, edges, strict=True) if name in aspects}
    example = Document(tokens, labels={name: POLARITY[verdicts[name]] for name in aspects}, rationales=marks)
    example = example if aspects[1:] else example.of_target(first)
    if is_test:
        return replace(example, id=str(row + 1))
    return replace(example.unmarked(), environment=environment)


def _verdict(rng: random.Random, aspect: str, positive: int) -> str:
    nouns, *polarities = _WORDS[aspect]
    noun, other = rng.sample(nouns.split(), 2)
    adjectives = rng.sample(polarities[positive].split(), 3)
    return rng.choice(_VERDICTS).format(*adjectives, noun=noun, other=other, very=rng.choice(_ADVERBS))
