"""How an index spends its effort, which is a share of the work of the exact search."""

#: Comparing byte codes costs about this share of comparing the instances themselves.
CODE_COST = 0.2
# A scattered bag costs this many times what it does in the exact search.
_CANDIDATE_COST = 3
_SHARE_FOR_RANKING = 0.003


def spend(effort: float, k: int, n_bags: int, scan_cost: float) -> tuple[float, int]:
    """The share of the index to scan, and how many candidates to rank by the exact distance.

    `scan_cost` is the effort of a whole scan. Effort beyond that goes to more candidates.
    """
    scanned = min(1.0, (1 - _SHARE_FOR_RANKING) * effort / scan_cost)
    spare = (effort - scanned * scan_cost) * n_bags / _CANDIDATE_COST
    return scanned, min(n_bags, k + k // 4 + 4 + int(spare))
