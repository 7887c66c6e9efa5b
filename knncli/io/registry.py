"""Data sets that are known by name. `--help` imports this, so it imports nothing heavy."""

from dataclasses import dataclass
from pathlib import Path

EMBEDDED = Path(__file__).parent / "embedded"


@dataclass(frozen=True)
class Entry:
    """A built-in data set: an embedded CSV table, or four IDX files named and shaped as MNIST's.

    Attributes:
        title: The name as a chart spells it.
        sha256: The table's checksum, or those of the training images, their labels, the test
            images and theirs. Hosts gzip the same images in different ways, so a checksum covers
            the unpacked content where one is known, and otherwise the published .gz file.
        classes: An image set's class names, by code.
        mirrors: Where an image set is downloaded from. An embedded set has none.
        rows: How many training and test images there are.
    """

    name: str
    title: str
    target: str
    summary: str
    licence: str
    credit: str
    sha256: tuple[str, ...]
    classes: tuple[str, ...] | None = None
    mirrors: tuple[str, ...] = ()
    rows: tuple[int, int] = (60_000, 10_000)

    @property
    def table(self) -> Path | None:
        """The embedded CSV, or None for an image set."""
        return None if self.classes else EMBEDDED / f"{self.name}.csv"


# fmt: off
REGISTRY: dict[str, Entry] = {entry.name: entry for entry in (
    Entry("mnist", "MNIST", "digit", "70,000 handwritten digits, 28 x 28",
          "CC BY-SA 3.0", "LeCun, Cortes and Burges", classes=tuple("0123456789"),
          sha256=("ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
                  "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
                  "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
                  "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2")),
    Entry("iris", "Iris", "species", "150 flowers, 4 measurements",
          "CC BY 4.0", "Fisher (1936), UCI, doi:10.24432/C56C76",
          sha256=("91eb642c3adbc7bad8e99c930c11fa3a5cc8a07262c7a753b4e6ecf405f2e05e",)),
    Entry("wine", "Wine", "cultivar", "178 wines, 13 measurements on very different scales",
          "CC BY 4.0", "Aeberhard and Forina (1992), UCI, doi:10.24432/C5PC7J",
          sha256=("0b1878a85c7319cb85c8f5eed4731bac48b130b99bb19169c8ac7f55fbc984f7",)),
    Entry("breast-cancer", "Breast Cancer", "diagnosis", "569 biopsies, 30 measurements",
          "CC BY 4.0", "Wolberg, Mangasarian, Street and Street (1993), UCI, doi:10.24432/C5DW2B",
          sha256=("518936fa92ca3d8a78c420aee22030c4e519ffcba3be15dd23e83f2fc22e20e5",)),
    Entry("penguins", "Penguins", "species", "344 penguins, with categories and missing values",
          "CC0", "Gorman and Palmer Station LTER; Horst, Hill and Gorman (2020)",
          sha256=("f204db2c753b0937caac3cb35258562c14f073e4bbc76be24b4c51ce22767a93",)),
    Entry("auto-mpg", "Auto MPG", "mpg", "392 cars, for regression",
          "CC BY 4.0", "Quinlan (1993), UCI, doi:10.24432/C5859H",
          sha256=("d8d5c2302490613357830fa54b3da4c95be4f0c8d863e62cc861881515bbc200",)),
    Entry("fashion-mnist", "Fashion-MNIST", "article", "70,000 pictures of clothing, 28 x 28",
          "MIT", "Xiao, Rasul and Vollgraf, Zalando (2017)",
          classes=("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
                   "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
          mirrors=("https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
                   "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion/",
                   "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"),
          sha256=("c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
                  "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
                  "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
                  "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34")),
    Entry("kmnist", "KMNIST", "character", "70,000 cursive Japanese characters, 28 x 28",
          "CC BY-SA 4.0",
          "CODH, adapted from the Kuzushiji Dataset by NIJL and others, doi:10.20676/00000341",
          classes=("o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"),
          mirrors=("https://codh.rois.ac.jp/kmnist/dataset/kmnist/",
                   "http://codh.rois.ac.jp/kmnist/dataset/kmnist/"),
          sha256=("51467d22d8cc72929e2a028a0428f2086b092bb31cfb79c69cc0a90ce135fde4",
                  "e38f9ebcd0f3ebcdec7fc8eabdcdaef93bb0df8ea12bee65224341c8183d8e17",
                  "edd7a857845ad6bb1d0ba43fe7e794d164fe2dce499a1694695a792adfac43c5",
                  "20bb9a0ef54c7db3efc55a92eef5582c109615df22683c380526788f98e42a1c")),
)}
# fmt: on
