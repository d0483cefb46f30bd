from .settings import config as config
