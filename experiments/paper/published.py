"""The tasks of Zhao et al. (2024), and the token F1 that they print."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Task(NamedTuple):
    corpus: str  # beer, hotel, or the folder of its files
    sparsity: float  # the S of the paper's AGR, or the share that people marked
    tuning_rows: int  # the first test rows: the only ones scored while settings were chosen
    title: str
    settings: Mapping[str, Any] = {}  # a file's path is within the data folder
    measure: str = "f1"


def _sentences(aspect: str, share: float) -> Task:
    files = {f"{part}_file": f"hotel_sentences/{aspect}.{part}.jsonl.gz" for part in ("train", "test")}
    return Task("hotel_sentences", share, 50, aspect.capitalize(), files | {"unit": "sentence"})


BEER, HOTEL = ("appearance", "aroma", "palate"), ("location", "service", "cleanliness")
SENTENCES = ("location_sentences", "service_sentences")
TASKS = {
    **{aspect: Task("beer", 0.2, 200, aspect.capitalize()) for aspect in BEER},
    "location": Task("hotel", 0.093, 50, "Location"),
    "service": Task("hotel", 0.123, 50, "Service"),
    "cleanliness": Task("hotel", 0.103, 50, "Cleanliness"),
    # These are ours.
    "location_sentences": _sentences("location", 0.176),
    "service_sentences": _sentences("service", 0.224),
    "three_aspects": Task(
        "beer",
        0.2,
        200,
        "Three aspects",
        {
            "aspect": ",".join(BEER),
            "target_sparsity": "appearance=0.184,aroma=0.155,palate=0.125",
            "competition": 0.0,  # or the sections would decide, whatever the reward
            "adjust": False,
        },
    ),
    "banking77": Task(
        "banking77",
        0.2,
        0,
        "Banking77",
        {"train_file": "banking77/train.csv.gz", "test_file": "banking77/test.csv.gz"},
        "accuracy",
    ),
}

TABLE_1 = {  # by BEER
    "rnp": (42.0, 43.5, 27.8),
    "hardkuma": (67.0, 44.5, 17.7),
    "ib": (63.8, 45.6, 29.9),
    "invrat": (62.8, 37.5, 33.5),
    "dare": (67.5, 49.3, 33.8),
    "fr": (79.6, 65.2, 45.3),
    "inter_rat": (68.6, 52.8, 36.4),
    "mgr": (79.8, 71.9, 57.3),
    "agr": (85.6, 73.8, 59.0),
}

SPARSITIES = (10, 20, 30)  # by its own P and R, the paper's "10" is 12.2
TABLE_2 = {  # Appearance, by SPARSITIES
    "rnp": (23.6, 42.0, 30.5),
    "dare": (51.3, 67.5, 58.1),
    "fr": (52.6, 79.6, 62.3),
    "inter_rat": (54.6, 68.6, 60.8),
    "mgr": (65.0, 79.8, 71.1),
    "agr": (66.2, 85.6, 73.1),
}

TABLE_3 = {  # by HOTEL
    "rnp": (48.6, 39.1, 33.0),
    "car": (51.7, 41.1, 33.9),
    "dmr": (53.1, 43.3, 33.7),
    "a2r": (43.1, 37.2, 33.3),
    "mgr": (56.2, 45.7, 40.7),
    "agr": (57.6, 47.6, 42.0),
}

TABLE_5 = {"agr": 85.6, "without_causal": 84.5, "without_embedding": 84.3, "without_both": 79.4}  # Appearance


def f1(variant: str, aspect: str) -> float | None:
    if aspect not in BEER + HOTEL:
        return None
    variant = variant.replace("fr_preset", "fr").replace("agr_preset", "agr")
    aspects, table = (BEER, TABLE_1) if aspect in BEER else (HOTEL, TABLE_3)
    if variant in table:
        return table[variant][aspects.index(aspect)]
    return TABLE_5.get(variant) if aspect == "appearance" else None
