"""Encoders built on codebooks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from scalemil.bags.block import Block
from scalemil.bags.collection import Bags
from scalemil.base.parameters import check_count, check_flag, seed_from
from scalemil.codebooks.codebook import Codebook
from scalemil.codebooks.fitting import Recipe, fit_codebooks
from scalemil.embedded.encoder import BagEncoder

_MOST_COMPONENTS = 16
_MOST_AUTOMATIC_WIDTH = 2**16


def codebooks_for(encoder: Any, bags: Bags, sizes: Sequence[int], soft: bool) -> list[Codebook]:
    recipe = Recipe(encoder.scale, encoder.pca, encoder.sample_size, encoder.refine)
    return fit_codebooks(bags, sizes, soft, recipe, seed_from(encoder.random_state))


def automatic_size(bags: Bags) -> int:
    """Each component adds a set of weights for the bags' labels to determine, so K grows with the bags."""
    by_labels = np.sqrt(len(bags) / 32) * max(1, 32 / bags.n_features) ** 0.5
    return int(
        max(1, min(max(2, by_labels), _MOST_COMPONENTS, _MOST_AUTOMATIC_WIDTH // (2 * bags.n_features)))
    )


class ResidualEncoder(BagEncoder):
    """Fisher vectors and VLAD: sums of residuals to one codebook, each times a fixed factor."""

    n_components: int | str
    normalize: bool
    _soft: bool

    def _factors(self, codebook: Codebook) -> np.ndarray:
        raise NotImplementedError

    def _fit(self, bags: Bags) -> None:
        check_count("n_components", self.n_components, also=["auto"])
        check_flag("normalize", self.normalize)
        size = automatic_size(bags) if self.n_components == "auto" else int(self.n_components)
        (self.codebook_,) = codebooks_for(self, bags, [size], self._soft)
        self.factors_ = self._factors(self.codebook_).astype(np.float32)
        self.n_features_out_ = len(self.factors_)

    def _encode(self, block: Block, out: np.ndarray) -> None:
        self.codebook_.residuals(block.values, block.offsets, self.factors_, bool(self.normalize), out)

    @property
    def _bytes_per_instance(self) -> int:
        return self.codebook_.scaler.bytes_per_instance

    @property
    def n_components_(self) -> int:
        return len(self.codebook_)

    @property
    def means_(self) -> np.ndarray:
        """The components' centres, in the input's units."""
        return self.codebook_.scaler.restore(self.codebook_.means)
