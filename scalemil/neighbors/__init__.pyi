from .distances import pairwise_bag_distances as pairwise_bag_distances
from .search import BagNeighbors as BagNeighbors
