from .comparison import evaluate as evaluate
