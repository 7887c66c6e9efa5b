"""`--text`: texts become vectors, by TF-IDF and a truncated SVD (latent semantic analysis).

A text's *terms* are its words and pairs of words, and the runs of characters within its words. The
runs forgive endings and slips, and serve the scripts that have no spaces. A term is known by its
hash. scikit-learn takes a second to import, so only the functions that use it do so.
"""

import re
from dataclasses import replace
from importlib import import_module
from itertools import chain, pairwise
from typing import Any
from unicodedata import normalize

import numpy as np

from knncli.columns.column import Texts
from knncli.columns.dataset import Dataset
from knncli.model.pipeline import Step, Training
from knncli.resources import in_threads, single_threaded_blas, slices
from knncli.search.space import Metric, Space

Sparse = Any  # a SciPy matrix in CSR form

# A punctuation mark or a Chinese character is a word of its own. Python's \w would not do: it cuts
# the words of Indian scripts at each vowel sign.
WORD = re.compile(r"[^\s!-/:-@\[-`{-~\u4e00-\u9fff]+|\S")
LONGEST_TEXT = 20_000  # characters that are read
RUNS = (2, 4)  # the shortest and the longest
WEIGHTS = (0.6, 1.0)  # of a text's words, and of its runs
HASHES = 2**22
MOST_TERMS = 20_000  # of either sort, in a column
MANY_TEXTS = 1000  # from here on, a term that only one has is dropped
SAMPLE_CHARACTERS = 4_000_000  # that the terms and the components are fitted on
COMPONENTS = 384
TEXTS_PER_TASK = 1024


class EmbedText(Step):
    """Replaces the codes of a row's texts with one vector of length 1, after the row's numbers.

    In L2, unrelated texts are √2 apart, as two rows are on average in a standardised column.

    Attributes:
        terms: The hashes that were kept, for each column's words and then for its runs.
        idf: The inverse document frequency of each of those.
        components: (all terms, n) the SVD's map.
        seen, vectors: The (texts, text columns) codes that it was fitted on, and what they became.
    """

    is_slow = True

    def __init__(self, metric: Metric, data: Dataset) -> None:
        import_module("sklearn.feature_extraction.text")  # before threads race to import it
        self.norm = metric.p if metric.takes_units else 2
        self.texts, self.width = data.texts, len(data.feature_names)
        self.numeric = self.width - data.categories

    def fit(self, train: Training) -> Space:
        from scipy.sparse import hstack
        from sklearn.feature_extraction.text import TfidfTransformer
        from sklearn.utils.extmath import randomized_svd

        # Codes are in the order of their texts, so the order of the rows changes nothing.
        codes = np.unique(self._codes(train.rows[:]), axis=0)
        characters = sum(len(text) for texts in self._texts(codes) for text in texts)
        self.seen = codes[:: 1 + characters // SAMPLE_CHARACTERS]
        counts = self._counts(self.seen)
        self.terms = [_commonest(block) for block in counts]
        kept = hstack([block[:, terms] for block, terms in zip(counts, self.terms, strict=True)])
        self.idf = TfidfTransformer().fit(kept).idf_
        tfidf = self._tfidf(counts)
        with single_threaded_blas():  # the last digits would vary with the number of threads
            *_, axes = randomized_svd(tfidf, COMPONENTS, n_iter=1, random_state=0)
        self.components = np.ascontiguousarray(axes.T)
        self.vectors = self._projected(tfidf)

        space, ones = train.space, np.ones(len(axes) + 1)
        units = None if space.units is None else np.concatenate([space.units, ones])
        return replace(space, units=units, categories=space.categories - len(self.texts))

    def transform(self, rows: np.ndarray) -> np.ndarray:
        codes = self._codes(rows)
        places = self.seen[:, 0].searchsorted(codes[:, 0]).clip(max=len(self.seen) - 1)
        vectors, new = (
            self.vectors[places],
            np.flatnonzero((self.seen[places] != codes).any(axis=1)),
        )

        def fill(chunk: slice) -> None:
            vectors[new[chunk]] = self._projected(self._tfidf(self._counts(codes[new[chunk]])))

        list(in_threads(fill, slices(len(new), TEXTS_PER_TASK), self.threads))
        if self.width == len(self.texts):
            return vectors
        categories = [at for at in range(self.numeric, self.width) if at not in self.texts]
        return np.hstack([rows[:, : self.numeric], vectors, rows[:, categories]], dtype=float)

    def _codes(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, list(self.texts)].astype(np.intp)

    def _texts(self, codes: np.ndarray) -> list[list[str]]:
        """Look up (n, text columns) codes, a column at a time."""
        columns = zip(self.texts.values(), codes.T.tolist(), strict=True)
        return [[texts[code][:LONGEST_TEXT] for code in column] for texts, column in columns]

    def _counts(self, codes: np.ndarray) -> list[Sparse]:
        return [block for texts in self._texts(codes) for block in _hashed(texts)]

    def _tfidf(self, counts: list[Sparse]) -> Sparse:
        """Weigh the terms that were kept, and bring each block to its own length."""
        from scipy.sparse import hstack
        from sklearn.preprocessing import normalize as to_unit_length

        blocks, start = [], 0
        for at, (block, terms) in enumerate(zip(counts, self.terms, strict=True)):
            block = block[:, terms].sorted_indices()  # sums then go in one order in any batch
            block.data[:] = self.idf[start + block.indices]
            blocks.append(to_unit_length(block) * WEIGHTS[at % 2])
            start += len(terms)
        return hstack(blocks, "csr", np.float32)

    def _projected(self, tfidf: Sparse) -> np.ndarray:
        """A text with no known term gets an axis of its own. At the origin, it would be near all."""
        vectors = tfidf @ self.components
        vectors = np.column_stack([vectors, ~vectors.any(axis=1)])
        return vectors / np.linalg.norm(vectors, self.norm, axis=1, keepdims=True)


def _hashed(texts: list[str]) -> tuple[Sparse, Sparse]:
    """Count the (texts, HASHES) words and pairs of words, and the runs of characters."""
    from scipy.sparse import csr_matrix
    from sklearn.feature_extraction.text import HashingVectorizer

    def count(documents: list, **terms: Any) -> Sparse:
        settings = {"n_features": HASHES, "norm": None, "alternate_sign": False}
        return HashingVectorizer(dtype=np.float32, **settings, **terms).transform(documents)

    words = [WORD.findall(normalize("NFKC", text).casefold()) for text in texts]
    phrases = count(words, analyzer=lambda each: [*each, *map(" ".join, pairwise(each))])
    # Cutting each distinct word once is many times quicker than cutting every text.
    distinct, ends = Texts.of(chain(*words)), np.cumsum([0, *map(len, words)])
    runs = count([*distinct.values, ""], analyzer="char_wb", ngram_range=RUNS)
    ones = np.ones(ends[-1], np.float32)
    return phrases, csr_matrix((ones, distinct.codes, ends), (len(texts), runs.shape[0])) @ runs


def _commonest(counts: Sparse) -> list[int]:
    """Choose the terms that the most texts have. There is always one, if only to keep the shapes."""
    terms, holders = np.unique(counts.indices, return_counts=True)
    is_kept = holders > (counts.shape[0] >= MANY_TEXTS)
    order = np.argsort(-holders[is_kept], kind="stable")
    return terms[is_kept][order[:MOST_TERMS]].tolist() or [0]
