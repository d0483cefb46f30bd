from .clusters import make_bags as make_bags
from .digits import make_digit_bags as make_digit_bags
