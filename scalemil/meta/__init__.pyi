from .active import rank_bags as rank_bags, rank_instances as rank_instances
from .missl import MISSL as MISSL
from .auto import AutoClassifier as AutoClassifier
