"""A sample of whole bags, for searches that take many cheap steps. Its size never follows the budget."""

from dataclasses import replace

import numpy as np

from scalemil.bags.block import Block
from scalemil.bags.collection import Bags
from scalemil.base.parameters import check_flag
from scalemil.base.scaling import Scaler
from scalemil.base.scouting import capped, thinned


def sample_bags(bags: Bags, fewest: int, most: int, n_instances: int, seed: int) -> Block:
    """Up to `most` bags drawn uniformly, with about `n_instances` in all at most.

    Large bags are thinned rather than leave fewer than `fewest`. Positions are those in `bags`.
    """
    count = int(np.clip(n_instances / bags.sizes.mean(), min(fewest, most), most))
    chosen = np.sort(np.random.default_rng([seed, 7]).permutation(len(bags))[:count])
    return replace(thinned(bags[chosen], capped(bags.sizes[chosen], n_instances)), positions=chosen)


def scaler_for(sample: Block, scale: bool) -> Scaler:
    """Features have unit variance on average even without `scale`, so that one penalty suits any unit."""
    check_flag("scale", scale)
    scaler = Scaler.fit(sample.values, scale)
    spread = float(np.sqrt(np.square(scaler(sample.values), dtype=np.float64).mean())) or 1.0
    return Scaler(scaler.affine / [[1], [spread]])
