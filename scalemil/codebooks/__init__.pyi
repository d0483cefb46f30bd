from .codebook import Codebook as Codebook
