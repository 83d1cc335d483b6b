"""From a base word list to the intermediate vocabulary of the paper's Appendix E."""

import re

import numpy as np

from conxp.concepts.words import unit
from conxp.data.textfiles import Listing, fold, names_a_file, read_list, read_text

SIMILAR = 0.9
"""The cosine between text embeddings, not centred, above which two words count as one."""
CORE_WORDNET_LINE = re.compile(r"^\s*([anvr]) \[([^\]%]+)%", re.MULTILINE)
ROWS_PER_STEP = 1024


def read_lexicon(source: Listing, verbs: bool = True) -> set[str]:
    """The folded words of a plain list, or of Core WordNet as Princeton publishes it.

    A sense's word is the one in its key. The paper's published vocabularies hold no word that is only a verb.
    """
    senses = CORE_WORDNET_LINE.findall(read_text(str(source))) if names_a_file(source) else []
    words = [word.replace("_", " ") for kind, word in senses if verbs or kind != "v"]
    return set(map(fold, words if senses else read_list(source)))


def near_duplicates(text_embeddings: np.ndarray, threshold: float = SIMILAR) -> np.ndarray:
    """bool[n]: the word is too similar to one before it, which in a list by frequency is the commoner."""
    units, flags = unit(text_embeddings), []
    for start in range(0, len(units), ROWS_PER_STEP):
        end = start + ROWS_PER_STEP
        flags.append(np.tril(units[start:end] @ units[:end].T > threshold, start - 1).any(1))
    return np.concatenate(flags)
