"""The compiled parser against Python's own `float`, bit for bit."""

from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scalemil.kernels.parsing import parse_lines


def parse(cells, width=1, delimiter=","):
    data = np.frombuffer(("\n".join(cells) + "\n").encode(), np.uint8)
    out, lines = np.empty((len(cells), width)), np.empty(len(cells), np.int64)
    text, ends = np.empty(len(data), np.uint8), np.zeros(1, np.int64)
    n_rows = parse_lines(
        data, ord(delimiter), ord("."), np.arange(width), out.view(np.uint64), text, ends, lines
    )
    return None if n_rows < 0 else out[:n_rows]


def assert_exact(cells):
    assert parse(cells).tobytes() == np.array([float(cell) for cell in cells]).tobytes()


@pytest.mark.parametrize("form", ["{!r}", "{:.18e}", "{:.15g}", "{:.3E}"])
def test_doubles_of_every_size(form):
    values = np.random.default_rng(0).integers(2**64, size=30_000, dtype=np.uint64).view(float)
    values = values[np.isfinite(values)]
    assert_exact(
        [form.format(value) for value in values[(abs(values) > 1e-307) & (abs(values) < 1e307)].tolist()]
    )


def test_short_decimals_and_ties():
    generator = np.random.default_rng(1)
    assert_exact([f"{value:.{at % 12}f}" for at, value in enumerate(generator.normal(size=30_000) * 100)])
    assert_exact([str(at / 1024) for at in range(5000)] + ["-0", "+1", ".5", "5.", "0e999", "0.000", "1e23"])
    odd = (2 * generator.integers(2**52, 2**53, 3000) + 1).tolist()
    assert_exact(
        [str(Decimal(number) * Decimal(2) ** shift) for number in odd for shift in (-2, -1, 0, 1, 3)]
    )


def test_more_digits_than_fit_are_exact_or_refused():
    cells = [f"{value:.30f}" for value in np.random.default_rng(2).random(500)]
    assert_exact(cells)
    just_over_a_tie = "1.00000000000000011102230246251565404236316680908203126"
    assert parse([just_over_a_tie]) is None


@pytest.mark.parametrize(
    "cell", ["nan", "inf", "1e999", "5e-324", ".", "-", "1e", "1 2", "1.2.3", '"1', "0x1"]
)
def test_anything_else_is_left_to_the_careful_reader(cell):
    assert parse([cell]) is None


@settings(max_examples=500)
@given(st.text('012.,e- \t"', min_size=1, max_size=9), st.sampled_from(", \t"))
def test_whatever_it_accepts_is_right(line, delimiter):
    if (row := parse([line], 2, delimiter)) is not None:
        cells = line.rstrip(delimiter).split(None if delimiter == " " else delimiter)
        assert row.tolist() == [[float(cell.strip().strip('"')) for cell in cells]]
