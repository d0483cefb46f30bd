from .estimator import LinearClassifier as LinearClassifier
