from .misvm import MISVM as MISVM
from .multifold import MultiFoldMIL as MultiFoldMIL
from .rmisvm import RMISVM as RMISVM
