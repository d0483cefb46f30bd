"""Lines of delimited or sparse text straight into arrays, with correctly rounded numbers.

Decimals become doubles by the method of Lemire, "Number Parsing at a Gigabyte per Second" (2021): the
digits, as one integer, are multiplied by a 128-bit power of five. It uses integers alone.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic, register_jitable

from scalemil.kernels.jit import kernel

#: What to do with a column that is not a number, whose slot is its column in the matrix.
TEXT, SKIP, EMPTY = -1, -2, -3

_LOWEST_POWER, _HIGHEST_POWER = -342, 308
_NEWLINE, _TAB, _SPACE, _QUOTE, _PLUS, _MINUS, _ZERO, _LETTER_E = b'\n\t "+-0e'
_COMMA, _SEMICOLON, _COLON, _POINT, _HASH, _PERCENT = b",;:.#%"
_BACKSLASH, _APOSTROPHE, _LETTER_N, _LETTER_R, _LETTER_T = b"\\'nrt"
_U = np.uint64
_ONE, _TEN = _U(1), _U(10)
# Below this, one more digit cannot overflow.
_ROOM_FOR_A_DIGIT = _U(10**18)
_REFUSED = _U(2**64 - 1)


def _powers_of_five() -> np.ndarray:
    """The leading 128 bits of each power, as two words."""
    words = []
    for power in range(_LOWEST_POWER, _HIGHEST_POWER + 1):
        value = 5 ** abs(power)
        if power < 0:
            # The reciprocals that can lead to a tie are rounded up, and the others down.
            value = 2 ** (value.bit_length() + 127) // value + (power >= -27)
        words.append(divmod((value << 128) >> value.bit_length(), 2**64))
    return np.array(words, np.uint64)


_FIVES = _powers_of_five()


@intrinsic
def _high_word(typing_context: Any, left: Any, right: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = type(args[0].type)(128)
        product = builder.mul(builder.zext(args[0], wide), builder.zext(args[1], wide))
        return builder.trunc(builder.lshr(product, wide(64)), args[0].type)

    return types.uint64(types.uint64, types.uint64), generate


@intrinsic
def _leading_zeros(typing_context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctlz(args[0], context.get_constant(types.boolean, False))

    return types.uint64(types.uint64), generate


@intrinsic
def _pointer(typing_context: Any, data: Any) -> Any:
    """An array that is passed to a function has its references counted, which costs as much as a number."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(data)(context, builder, args[0]).data

    return types.CPointer(types.uint8)(data), generate


@kernel
def _digit(byte: Any) -> Any:
    """Ten or more if `byte` is no digit."""
    return _U(byte) - _U(_ZERO)


@kernel
def _double_bits(digits: Any, power: int) -> Any:
    """The double nearest to ``digits * 10 ** power``. One that is subnormal or infinite is refused."""
    if digits == 0:
        return _U(0)
    if not _LOWEST_POWER <= power <= _HIGHEST_POWER:
        return _REFUSED
    zeros, row = _leading_zeros(digits), _U(power - _LOWEST_POWER)
    digits <<= zeros
    high, low = _high_word(digits, _FIVES[row, 0]), digits * _FIVES[row, 0]
    if high & _U(0x1FF) == _U(0x1FF):
        carry = _high_word(digits, _FIVES[row, 1])
        low += carry
        high += _U(low < carry)
    top = high >> _U(63)
    shift = top + _U(9)
    mantissa = high >> shift
    # 217706 / 2**16 is the binary logarithm of 10.
    exponent = ((217706 * power) >> 16) + 1086 + np.int64(top) - np.int64(zeros)
    if low <= _ONE and -4 <= power <= 23 and mantissa & _U(3) == _ONE and mantissa << shift == high:
        mantissa -= _ONE  # A tie goes to the even neighbour.
    mantissa = (mantissa + (mantissa & _ONE)) >> _ONE
    if not 0 < exponent < 2046:
        return _REFUSED
    # The mantissa's leading bit, or its overflow from rounding, carries into the exponent.
    return (_U(exponent - 1) << _U(52)) + mantissa


@register_jitable(inline="always")
def _number(data: Any, at: Any, decimal: int) -> tuple[Any, Any]:
    """The bits of the number at `at`, or `_REFUSED`; and where reading stopped."""
    negative = data[at] == _MINUS
    at += _U(negative | (data[at] == _PLUS))
    digits, power, start, cut = _U(0), 0, at, False
    while _digit(data[at]) < _TEN:
        if digits >= _ROOM_FOR_A_DIGIT:
            return _REFUSED, at
        digits, at = digits * _TEN + _digit(data[at]), at + _ONE
    if data[at] == decimal:
        start, at = start + _ONE, at + _ONE
        while _digit(data[at]) < _TEN:
            if digits < _ROOM_FOR_A_DIGIT:
                digits, power = digits * _TEN + _digit(data[at]), power - 1
            else:
                cut = True
            at += _ONE
    if at == start:
        return _REFUSED, at
    if data[at] | 32 == _LETTER_E:
        sign = -1 if data[at + _ONE] == _MINUS else 1
        at += _ONE + _U((sign < 0) | (data[at + _ONE] == _PLUS))
        start, exponent = at, 0
        while _digit(data[at]) < _TEN and exponent < 10_000:
            exponent, at = 10 * exponent + data[at] - _ZERO, at + _ONE
        if at == start:
            return _REFUSED, at
        power += sign * exponent
    word = _double_bits(digits, power)
    # Digits past the 19th matter only if the next integer up would round elsewhere.
    if word == _REFUSED or (cut and word != _double_bits(digits + _ONE, power)):
        return _REFUSED, at
    return word | (_U(negative) << _U(63)), at


@kernel
def parse_lines(
    data: np.ndarray,
    delimiter: int,
    decimal: int,
    slots: np.ndarray,
    bits: np.ndarray,
    text: np.ndarray,
    ends: np.ndarray,
    lines: np.ndarray,
) -> int:
    """The number of rows in `data`, which ends in a line feed; or -1 at anything but plain, whole rows.

    Numbers go to `bits`, a float64 matrix viewed as uint64. Text cells go to `text`, row after row, and end
    at ``ends[1:]``. `lines` gets each row's line, from 0. A space as `delimiter` is any run of blanks.
    """
    at, row, line, n_cells, used = _U(0), 0, -1, 0, 0
    loose = delimiter == _SPACE
    pad, stop = (_SPACE, delimiter) if delimiter == _TAB else (_TAB, _TAB if loose else delimiter)
    # A decimal comma between commas counts only in quotes.
    bare_decimal = -1 if decimal == delimiter else decimal
    while at < _U(len(data)):
        line += 1
        if data[at] == _NEWLINE:
            at += _ONE
            continue
        for column in range(len(slots)):
            while data[at] == _SPACE or data[at] == pad:
                at += _ONE
            slot, quoted = slots[column], data[at] == _QUOTE
            if quoted:
                at += _ONE
            if slot >= 0:
                word, at = _number(_pointer(data), at, decimal if quoted else bare_decimal)
                if word == _REFUSED:
                    return -1
                bits[_U(row), _U(slot)] = word
            else:
                start = at
                while data[at] != _NEWLINE:
                    byte = data[at]
                    if byte == _QUOTE if quoted else byte == delimiter or byte == stop:  # noqa: SIM109
                        if not quoted or data[at + _ONE] != _QUOTE:
                            break
                        at += _ONE
                    if slot == TEXT:
                        text[used] = byte
                        used += 1
                    at += _ONE
                if at > start if slot == EMPTY else loose and at == start and not quoted:
                    return -1
                if slot == TEXT:
                    n_cells += 1
                    ends[n_cells] = used
            if quoted:
                if data[at] != _QUOTE:
                    return -1
                at += _ONE
            if data[at] == delimiter and not loose and column < len(slots) - 1:
                at += _ONE
                continue
            start = at
            while data[at] == _SPACE or data[at] == pad:
                at += _ONE
            if column < len(slots) - 1:
                if at == start if loose else data[at] != delimiter:
                    return -1
                at += _U(not loose)
        while data[at] == delimiter:
            at += _ONE
        if data[at] != _NEWLINE:
            return -1
        lines[row] = line
        at, row = at + _ONE, row + 1
    return row


@kernel
def unfold_rows(data: np.ndarray, text: np.ndarray, counts: np.ndarray) -> int:
    """Lines in ARFF's escapes, as CSV in `text`. Returns its length; `counts` gets the rows in each line."""
    at, used, line = _U(0), _U(0), 0
    while at < _U(len(data)):
        byte = data[at]
        if byte == _BACKSLASH and data[at + _ONE] != _NEWLINE:
            at += _ONE
            byte = data[at]
            if byte == _LETTER_N:
                byte = _NEWLINE
                counts[line] += 1
            elif (byte == _LETTER_R) | (byte == _LETTER_T):
                byte = _SPACE
        elif byte == _NEWLINE:
            counts[line] += 1
            line += 1
        text[used] = _QUOTE if byte == _APOSTROPHE else byte
        at, used = at + _ONE, used + _ONE
    return int(used)


@kernel
def _parts_pairs(byte: Any) -> bool:
    return (byte == _SPACE) | (byte == _COMMA) | (byte == _TAB) | (byte == _SEMICOLON) | (byte == _QUOTE)


@kernel
def parse_pairs(
    data: np.ndarray,
    text: np.ndarray,
    ends: np.ndarray,
    lines: np.ndarray,
    edges: np.ndarray,
    indices: np.ndarray,
    bits: np.ndarray,
) -> int:
    """The number of rows in `data`, whose lines have leading cells and then ``index:value`` pairs.

    What precedes a row's first pair goes to `text`; `ends` and `lines` are as in `parse_lines`. The row's
    pairs end at ``edges[1:]``. One that is not plain gets the index -1, and in `bits` its place in `data`.
    """
    at, row, line, used, n_pairs = _U(0), 0, 0, 0, 0
    while at < _U(len(data)):
        start = head_end = at
        while True:
            while _parts_pairs(data[at]):
                at += _ONE
            first, in_pairs = head_end == start, n_pairs > edges[row]
            comment = data[at] == _HASH and (first or in_pairs or data[at - _ONE] == _SPACE)
            if data[at] == _NEWLINE or comment or (first and data[at] == _PERCENT):
                break
            cell, index, word = at, 0, _REFUSED
            while _digit(data[at]) < _TEN:
                index, at = min(10 * index + data[at] - _ZERO, 2**31 - 1), at + _ONE
            paired = at > cell and data[at] == _COLON
            if paired:
                word, at = _number(_pointer(data), at + _ONE, _POINT)
            if word == _REFUSED or data[at] != _HASH:
                while not _parts_pairs(data[at]) and data[at] != _NEWLINE:
                    word, paired, at = _REFUSED, paired and data[at] != _COLON, at + _ONE
            if in_pairs or (paired and not first):
                indices[n_pairs] = -1 if word == _REFUSED else index
                bits[n_pairs] = cell if word == _REFUSED else word
                n_pairs += 1
            else:
                head_end = at
        if head_end > start:
            for place in range(start, head_end):
                text[used] = data[place]
                used += 1
            lines[row], ends[row + 1], edges[row + 1] = line, used, n_pairs
            row += 1
        while data[at] != _NEWLINE:
            at += _ONE
        at, line = at + _ONE, line + 1
    return row
