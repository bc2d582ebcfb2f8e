"""Which items resemble each other in their attributes and text. No model is downloaded."""

import re
import zlib
from typing import Self

import numpy as np
from scipy.sparse import csr_array, hstack

from dglsess.counts.matrices import build_csr, get_entry_rows, select_top_k
from dglsess.counts.neighbors import NeighborTable
from dglsess.counts.table import StoredState
from dglsess.data.catalog import Attribute, Catalog
from dglsess.data.ragged import compute_offsets

NEIGHBOR_COUNT = 30
MAX_POSTINGS = 60  # items through which one term can make neighbors, which keeps the cost linear in the catalog
MAX_QUERY_TERMS = 24  # of an item, the rarest
ROW_CHUNK_SIZE = 5000
VECTOR_SIZE = 64
MAX_SVD_ROWS = 50_000
MAX_TEXT_LENGTH = 2000  # characters of one value
LABEL_WEIGHT = 0.5  # of categories and lists, relative to text
# Scripts without spaces give one token for each character, so that word pairs become character pairs.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
TOKEN_PATTERN = rf"[{UNSPACED}]|(?:[^\W{UNSPACED}]|[\u0300-\u036f\u0900-\u0dff])+"


class ContentIndex(StoredState):
    """For each catalog row, its nearest rows by TF-IDF cosine, and a dense vector for any other pair."""

    STORED_KEYS = {"neighbors": "neighbors", "vectors": "vectors"}

    def __init__(self) -> None:
        self.neighbors = NeighborTable(2, NEIGHBOR_COUNT)  # the cosine of the text, and of categories and lists
        self.vectors = np.zeros((1, 0), dtype=np.float32)  # [rows + 1, size] unit length; the last is zero

    @classmethod
    def build(cls, catalog: Catalog) -> Self:
        """Index every feature attribute of `catalog` that is not a number."""
        from sklearn.preprocessing import normalize  # importing scikit-learn takes a second, so loading a run does not

        index, attributes = cls(), catalog.features.values()
        text = _weight_terms([_count_words(each) for each in attributes if each.type == "text"], len(catalog))
        labels = _weight_terms(
            [_count_labels(each) for each in attributes if each.type in ("category", "list")], len(catalog)
        )
        terms = csr_array(normalize(hstack([text, labels * LABEL_WEIGHT], format="csr")))
        # Rows are often sorted by popularity or age, which must not decide between equal neighbors.
        jitter = 1 + np.array([zlib.crc32(id_.encode(errors="replace")) for id_ in catalog.ids]) / 2**32 * 1e-3
        index._find_neighbors(terms, [text, labels], jitter.astype(np.float32))
        index.vectors = np.zeros((len(catalog) + 1, 0), dtype=np.float32)
        if any(each.type in ("text", "list") for each in attributes):
            index.vectors = np.pad(_reduce_dimensions(terms), ((0, 1), (0, 0)))
        return index

    def _find_neighbors(self, terms: csr_array, channels: list[csr_array], jitter: np.ndarray) -> None:
        postings = terms.T.tocsr()
        postings.data *= jitter[postings.indices]
        postings, parts = select_top_k(postings, MAX_POSTINGS), []
        for first in range(0, terms.shape[0], ROW_CHUNK_SIZE):
            products = select_top_k(terms[first : first + ROW_CHUNK_SIZE], MAX_QUERY_TERMS) @ postings
            products.data[get_entry_rows(products) + first == products.indices] = 0
            products.eliminate_zeros()
            products = select_top_k(products, NEIGHBOR_COUNT)
            row, column = get_entry_rows(products) + first, products.indices
            cosines = np.column_stack([channel[row].multiply(channel[column]).sum(1) for channel in channels])
            order = np.lexsort((-(cosines @ [1, LABEL_WEIGHT**2]), row))
            parts.append((np.diff(products.indptr), column[order].astype(np.int32), cosines[order].astype(np.float32)))
        lengths, self.neighbors.item, self.neighbors.counts = map(np.concatenate, zip(*parts, strict=True))
        self.neighbors.offsets = compute_offsets(lengths)


def _count_words(attribute: Attribute) -> csr_array:
    """Return [rows, terms]: the words and word pairs of a text attribute."""
    from sklearn.feature_extraction.text import HashingVectorizer

    vectorizer = HashingVectorizer(
        token_pattern=TOKEN_PATTERN,
        ngram_range=(1, 2),
        n_features=2**22,
        alternate_sign=False,
        norm=None,
        binary=True,
        dtype=np.float32,
    )
    texts = [re.sub(r"<[^<>]*>", " ", label[:MAX_TEXT_LENGTH]) for label in attribute.labels]
    return csr_array(vectorizer.transform([*texts, ""]))[attribute.first_values[:-1]]


def _count_labels(attribute: Attribute) -> csr_array:
    shape = len(attribute.offsets) - 1, len(attribute.labels)
    return build_csr(attribute.rows, attribute.data, 1, shape).sign()


def _weight_terms(blocks: list[csr_array], row_count: int) -> csr_array:
    """Join the attributes' terms as TF-IDF rows of unit length, with equal weight on each attribute."""
    from sklearn.feature_extraction.text import TfidfTransformer
    from sklearn.preprocessing import normalize

    weighted = [csr_array((row_count, 1), dtype=np.float32)]
    for block in blocks:
        shared = block[:, np.flatnonzero(np.bincount(block.indices) > 1)]  # a term of one item links nothing
        if shared.shape[1]:
            weighted.append(TfidfTransformer().fit_transform(shared))
    return csr_array(normalize(hstack(weighted, format="csr")), dtype=np.float32)


def _reduce_dimensions(terms: csr_array) -> np.ndarray:
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    sample = terms[:: terms.shape[0] // MAX_SVD_ROWS + 1]
    components = randomized_svd(sample, min(VECTOR_SIZE, *sample.shape), n_iter=2, random_state=0)[2]
    return normalize(terms @ components.T).astype(np.float32)
