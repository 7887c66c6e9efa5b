"""These data sets are known by name. `--help` imports this, so it imports nothing heavy."""

from dataclasses import dataclass
from pathlib import Path

EMBEDDED = Path(__file__).parent / "embedded"


@dataclass(frozen=True)
class Entry:
    name: str
    target: str
    summary: str
    licence: str
    credit: str
    classes: tuple[str, ...] | None = None  # an image set's class names, by code
    mirrors: tuple[str, ...] = ()  # none for an embedded set

    @property
    def table(self) -> Path | None:
        """This is the embedded CSV, or None for an image set."""
        return None if self.classes else EMBEDDED / f"{self.name}.csv"


# fmt: off
REGISTRY: dict[str, Entry] = {entry.name: entry for entry in (
    Entry("mnist", "digit", "70,000 handwritten digits, 28 x 28",
          "CC BY-SA 3.0", "LeCun, Cortes and Burges", classes=tuple("0123456789")),
    Entry("iris", "species", "150 flowers, 4 measurements",
          "CC BY 4.0", "Fisher (1936), UCI, doi:10.24432/C56C76"),
    Entry("wine", "cultivar", "178 wines, 13 measurements on very different scales",
          "CC BY 4.0", "Aeberhard and Forina (1992), UCI, doi:10.24432/C5PC7J"),
    Entry("breast-cancer", "diagnosis", "569 biopsies, 30 measurements",
          "CC BY 4.0", "Wolberg, Mangasarian, Street and Street (1993), UCI, doi:10.24432/C5DW2B"),
    Entry("penguins", "species", "344 penguins, with categories and missing values",
          "CC0", "Gorman and Palmer Station LTER; Horst, Hill and Gorman (2020)"),
    Entry("auto-mpg", "mpg", "392 cars, for regression",
          "CC BY 4.0", "Quinlan (1993), UCI, doi:10.24432/C5859H"),
    Entry("fashion-mnist", "article", "70,000 pictures of clothing, 28 x 28",
          "MIT", "Xiao, Rasul and Vollgraf, Zalando (2017)",
          classes=("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
                   "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
          mirrors=("https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
                   "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion/",
                   "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/")),
    Entry("kmnist", "character", "70,000 cursive Japanese characters, 28 x 28",
          "CC BY-SA 4.0",
          "CODH, adapted from the Kuzushiji Dataset by NIJL and others, doi:10.20676/00000341",
          classes=("o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"),
          mirrors=("https://codh.rois.ac.jp/kmnist/dataset/kmnist/",
                   "http://codh.rois.ac.jp/kmnist/dataset/kmnist/")),
)}
# fmt: on
