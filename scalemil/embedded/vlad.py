"""miVLAD: Wei, Wu and Zhou, "Scalable algorithms for multi-instance learning", IEEE TNNLS."""

from typing import Any

import numpy as np

from scalemil.codebooks.codebook import Codebook
from scalemil.embedded.classifier import EmbeddedClassifier
from scalemil.embedded.codebook_encoder import ResidualEncoder


class VLADEncoder(ResidualEncoder):
    """VLAD: for each of K centres, the sum of the residuals of the bag's instances nearest to it (K·d values).

    Residuals are in scaled units, and without `normalize` are divided by the bag's size. Parameters,
    passes and memory are those of `FisherEncoder`; `refine` takes steps of Lloyd's algorithm.

    Examples
    --------
    >>> bags = [np.random.default_rng(seed).normal(size=(20, 3)) for seed in range(10)]
    >>> VLADEncoder(n_components=4).fit_transform(bags).shape
    (10, 12)
    """

    _soft = False

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        normalize: bool = True,
        scale: bool = True,
        pca: int | float | None = None,
        sample_size: int | None = None,
        refine: int = 0,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.normalize = normalize
        self.scale = scale
        self.pca = pca
        self.sample_size = sample_size
        self.refine = refine
        self.random_state = random_state

    def _factors(self, codebook: Codebook) -> np.ndarray:
        return np.ones(codebook.means.size)


class MIVLAD(EmbeddedClassifier):
    """miVLAD: a linear model on VLAD codes. Parameters, passes and memory are those of `MIFV`.

    Residuals are summed as in the paper, where the authors' code averages them, and instances are
    standardised.

    Examples
    --------
    >>> from scalemil import make_bags
    >>> bags = make_bags(600, n_features=8, noise=0)
    >>> MIVLAD().fit(bags[:500]).score(bags[500:]) > 0.8
    True
    """

    _encoder_class = VLADEncoder

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        C: float = 1.0,
        loss: str = "squared_hinge",
        class_weight: Any = None,
        pos_label: Any = None,
        task: str = "classification",
        classifier: Any = None,
        scale: bool = True,
        pca: int | float | None = None,
        sample_size: int | None = None,
        refine: int = 0,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.C = C
        self.loss = loss
        self.class_weight = class_weight
        self.pos_label = pos_label
        self.task = task
        self.classifier = classifier
        self.scale = scale
        self.pca = pca
        self.sample_size = sample_size
        self.refine = refine
        self.random_state = random_state
