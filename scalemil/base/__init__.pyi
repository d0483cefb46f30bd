from .registry import list_models as list_models
