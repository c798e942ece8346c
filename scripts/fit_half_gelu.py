"""Print the quartics of native/kernels/elementwise/half_gelu.h. It needs SciPy.

GELU is max(x, 0) - |x| p(|x|), with a quartic p for each of 32 pieces of |x|. A linear program finds the one
nearest to the true function among those that round every half of the piece correctly. Where float32
arithmetic then misrounds a half, its bound is tightened, and the program solved again.
"""

from __future__ import annotations

import numpy as np
from scipy.optimize import linprog
from scipy.special import ndtr

PIECES, DEGREE = 32, 4
LEAST, LIMIT, SCALE = np.float32(2**-23), np.float32(5.75), np.float32(5.46875)


def fma(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    return (np.float64(a) * b + c).astype(np.float32)


def computed(quartic: np.ndarray, x: np.ndarray, place: np.ndarray) -> np.ndarray:
    p = quartic[-1]
    for coefficient in quartic[-2::-1]:
        p = fma(p, place, coefficient)
    return fma(-np.minimum(abs(x), LIMIT), p, np.maximum(x, 0)).astype(np.float16)


def fit(x: np.ndarray, place: np.ndarray) -> np.ndarray:
    wanted = (x * ndtr(np.float64(x))).astype(np.float16)
    size = np.float64(np.minimum(abs(x), LIMIT))
    truth, powers = ndtr(-size), np.vander(np.float64(place), DEGREE + 1, increasing=True)
    ties = [(np.float64(wanted) + np.nextafter(wanted, np.float16(way))) / 2 for way in (np.inf, -np.inf)]
    low, high = ((np.maximum(x, 0) - tie) / size for tie in ties)
    # In millionths of the function, and as a change to the least-squares quartic.
    start = np.float64(np.float32(np.linalg.lstsq(powers / truth[:, None], np.ones(len(x)))[0]))
    unit, guess = truth.mean() * 1e-6, powers @ start
    below, above, error = ((each - guess) / unit for each in (low, high, truth))
    ones, zeros = np.ones((len(x), 1)), np.zeros((len(x), 1))
    rows = np.block([[powers, zeros], [-powers, zeros], [powers, -ones], [-powers, -ones]])
    # Near 0 the constant term has no bit to spare.
    free = [(0, 0) if size.min() < LEAST else (None, None), *[(None, None)] * (DEGREE + 1)]
    for _ in range(100):
        bounds = np.r_[above, -below, error, -error]
        solution = linprog([0] * (DEGREE + 1) + [1], rows, bounds, bounds=free)
        if not solution.success:
            break
        quartic = (start + solution.x[:-1] * unit).astype(np.float32)
        found, change = computed(quartic, x, place), powers @ solution.x[:-1]
        if np.array_equal(found, wanted):
            return quartic
        above = np.where(found < wanted, change - 0.01, above)
        below = np.where(found > wanted, change + 0.01, below)
    raise ArithmeticError(f"no quartic rounds every half from {abs(x).min()} on correctly")


def main() -> None:
    x = np.arange(1 << 16).astype(np.uint16).view(np.float16).astype(np.float32)
    x = x[(x != 0) & (abs(x) <= LIMIT)]
    scaled = np.float64(np.maximum(abs(x), LEAST)) * SCALE
    piece = np.rint(scaled)
    place = (scaled - piece).astype(np.float32)
    quartics = [fit(x[piece == i], place[piece == i]) for i in range(PIECES)]
    for coefficients in np.transpose(quartics):
        print("{" + ", ".join(f"{each!s}f" for each in coefficients) + "},")


if __name__ == "__main__":
    main()
