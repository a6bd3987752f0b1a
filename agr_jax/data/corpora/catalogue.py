"""Where each corpus and vector file is published, on what terms, and where it goes on disk."""

from typing import NamedTuple

from agr_jax.data.corpora import beer, hotel

# Table 7 of the AGR paper: the positive and negative counts of train, dev and test, by dataset and aspect.
TABLE_7 = {
    ("beer", "appearance"): ((202385, 12897), (28488, 1318), (923, 13)),
    ("beer", "aroma"): ((172299, 30564), (24494, 3396), (848, 29)),
    ("beer", "palate"): ((176038, 27639), (24837, 3203), (785, 20)),
    ("hotel", "location"): ((7236, 7236), (906, 906), (104, 96)),
    ("hotel", "service"): ((50742, 50742), (6344, 6344), (101, 99)),
    ("hotel", "cleanliness"): ((75049, 75049), (9382, 9382), (99, 101)),
}


class Download(NamedTuple):
    url: str
    sha256: str | None = None  # None where we know of no checksum
    members: tuple[tuple[str, str], ...] = ()  # for a zip file: each member's name in it, and on disk

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


class Package(NamedTuple):
    folder: str  # under --data_dir
    terms: str
    downloads: tuple[Download, ...]


def _beer(dataset: str) -> Package:
    base = "http://people.csail.mit.edu/taolei/beer/"
    checksum = "bb7bc1746bd133ce96be4bd46c2d6eaf265ef4a93b9dee3daf363e7c378a13b0"  # of the annotations
    names = dict.fromkeys(name for aspect in beer.ASPECTS for name in beer.file_names(dataset, aspect))
    return Package(
        "beer",
        "Beer reviews and their sentence labels are from McAuley, Leskovec and Jurafsky (2012), as split by "
        "Lei, Barzilay and Jaakkola (2016). They are for research use only. BeerAdvocate had the full corpus "
        "withdrawn from public access: ask its original author for permission, and do not pass it on.",
        (Download(base + beer.ANNOTATIONS, checksum), *(Download(f"{base}{name}.gz") for name in names)),
    )


def _hotel_members() -> tuple[tuple[str, str], ...]:
    places = (
        hotel.candidates(aspect, split) for aspect in hotel.ASPECTS for split in ("train", "dev", "test")
    )
    return tuple((names[-1], names[0]) for names in places)


PACKAGES = {
    **{dataset: _beer(dataset) for dataset in ("beer", "beer_decorrelated", "beer_small")},
    "hotel": Package(
        "hotel",
        "Hotel reviews are from Wang, Lu and Zhai (2010), with rationales collected by Bao, Chang, Yu and "
        "Barzilay (2018). They are for research use only.",
        (
            Download(
                "https://people.csail.mit.edu/yujia/files/r2a/data.zip",
                "23fcb4cac883ec1de86d83a7747294d7fdae10061d3803fd4c34c930e66f25de",
                _hotel_members(),
            ),
        ),
    ),
    "movies": Package(
        "movies",
        "Movies is part of ERASER (DeYoung et al. 2020), with reviews from Pang and Lee and rationales from "
        "Zaidan et al. It is published for research: cite them, and see eraserbenchmark.com for its terms.",
        (
            Download(
                "https://www.eraserbenchmark.com/zipped/movies.tar.gz",
                "66e18d4e6c9df9e9f5544572b0bfe92a39673f74ecbfc3859b46cedb2f5b2dee",
            ),
        ),
    ),
    "fever": Package(
        "fever",
        "FEVER is by Thorne, Vlachos, Christodoulopoulos and Mittal (2018), as laid out for ERASER (DeYoung "
        "et al. 2020). Its pages are Wikipedia's, and it is under CC BY-SA 3.0.",
        (Download("https://www.eraserbenchmark.com/zipped/fever.tar.gz"),),
    ),
    "glove": Package(
        "vectors",
        "GloVe is by Pennington, Socher and Manning (2014), under the Public Domain Dedication and License. "
        "The download is 862 MB, of which the 100-dimension file is kept.",
        (
            Download(
                "https://nlp.stanford.edu/data/glove.6B.zip",
                "617afb2fe6cbd085c235baf7a465b96f4112bd7f7ccb2b2cbd649fed9cbcf2fb",
                (("glove.6B.100d.txt", "glove.6B.100d.txt"),),
            ),
        ),
    ),
}
