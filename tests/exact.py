"""Every figure of every model, by textbook formulas in 150-digit decimal arithmetic."""

import decimal
import functools
from decimal import Decimal

import numpy as np
import scipy.stats

decimal.getcontext().prec = 150
TINY = Decimal("1e-110")


def wide(array):
    return np.frompyfunc(Decimal, 1, 1)(np.asarray(array, float))


def floats(array):
    return np.asarray(array, object).astype(float)


def eye(size):
    return wide(np.eye(size))


def root(array):
    return np.frompyfunc(lambda value: max(value, Decimal(0)).sqrt(), 1, 1)(array)


def solve(matrix, targets):
    """For a positive definite matrix. Raises `ZeroDivisionError` if it is singular."""
    size = len(matrix)
    work = np.c_[matrix, targets]
    for k in range(size):
        if work[k, k] <= TINY * matrix[k, k]:
            raise ZeroDivisionError
        work[k, k:] /= work[k, k]
        work[k + 1 :, k:] -= np.outer(work[k + 1 :, k], work[k, k:])
    for k in reversed(range(size)):
        work[:k, size:] -= np.outer(work[:k, k], work[k, size:])
    return work[:, size:].reshape(targets.shape)


def inverse(matrix):
    return solve(matrix, eye(len(matrix)))


def cholesky(matrix):
    """Rows R with RᵀR = matrix, each taken at the largest pivot that is left."""
    work, rows = matrix.copy(), []
    for _ in matrix:
        k = np.argmax(np.diag(work))
        if work[k, k] <= 0:
            raise ZeroDivisionError
        rows.append(work[k] / work[k, k].sqrt())
        work = work - np.outer(rows[-1], rows[-1])
        work[k] = work[:, k] = Decimal(0)
    return np.array(rows)


def eigenpairs(matrix):
    """Of a positive semi-definite matrix: the values, largest first, and the vectors as rows.

    The pivoted Cholesky factor holds each eigenvalue to its own relative precision, however small
    it is. So the factor may be rounded before Jacobi's rotations make its rows orthogonal.
    """
    size, floor = len(matrix), TINY * (np.trace(matrix) or 1)
    rows = cholesky(matrix + floor * eye(size)).astype(str).astype(np.longdouble)
    rows, tolerance = np.r_[rows, 0 * rows[: size % 2]], 8 * size * np.finfo(np.longdouble).eps
    half, quiet = len(rows) // 2, 0
    while quiet < len(rows):
        p, q = rows[:half], rows[half:][::-1]
        a, b, cross = np.sum(p * p, 1), np.sum(q * q, 1), np.sum(p * q, 1)
        turns = np.abs(cross) > tolerance * np.sum(np.abs(p * q), 1)  # tiny entries count too
        cotangent = (b - a) / (2 * np.where(turns, cross, 1))
        tangent = turns * np.copysign(1 / (np.abs(cotangent) + np.hypot(1, cotangent)), cotangent)
        cosine, sine = (part[:, None] / np.hypot(1, tangent)[:, None] for part in (a**0, tangent))
        p[:], q[:] = cosine * p - sine * q, sine * p + cosine * q
        rows[1:], quiet = np.roll(rows[1:], 1, 0), 0 if turns.any() else quiet + 1
    values = np.sum(rows**2, 1)
    order = np.argsort(-values)[:size]
    return floats(values[order]), floats(rows[order] / np.sqrt(values[order, None]))


def generalised_eigenpairs(a, b):
    """Likewise for any symmetric `a`, with vᵀ·b·v = 1."""
    whiten = solve(b, cholesky(b).T)
    whitened = whiten.T @ a @ whiten
    vectors = wide(eigenpairs(whitened @ whitened)[1])  # unless both λ and −λ are values
    values = floats(np.sum(vectors @ whitened * vectors, 1))
    order = np.argsort(-values)
    return values[order], floats(vectors @ whiten.T)[order]


class Exact:
    """One weighted data set, with one target."""

    def __init__(self, X, y, weights):
        self.X, self.y, self.w = wide(X), wide(y), wide(weights)
        self.m, self.d = X.shape
        self.total = self.w.sum()
        self.mean, self.y_mean = self.w @ self.X / self.total, self.w @ self.y / self.total
        self.Z, self.e = self.X - self.mean, self.y - self.y_mean
        self.scatter, self.cross = self.Z.T * self.w @ self.Z, self.Z.T * self.w @ self.e
        self.spread = floats(root(np.diag(self.scatter) / self.total))
        self.y_spread = float((self.w @ self.e**2 / self.total).sqrt())

        self._solvers = {}

    def solver(self, alpha=0):
        """The inverse of the scatter with this penalty."""
        if (key := np.asarray(alpha, float).tobytes()) not in self._solvers:
            self._solvers[key] = inverse(self.scatter + wide(alpha) * eye(self.d))
        return self._solvers[key]

    @functools.cached_property
    def uncentred(self):
        """The rows beside their negatives, which have a mean of zero and the same products."""
        X, y, weights = map(floats, (self.X, self.y, self.w))
        found = Exact(np.r_[X, -X], np.r_[y, -y], np.r_[weights, weights] / 2)
        found.m = self.m
        return found

    def without(self, rows):
        return Exact(*(np.delete(floats(part), rows, 0) for part in (self.X, self.y, self.w)))

    def condition(self, alpha=0):
        """Of the centred, unit-length columns: a bound from above, within a factor of d."""
        variances = np.diag(self.scatter) + wide(alpha)
        try:
            return float((self.d * np.diag(self.solver(alpha)) @ variances).sqrt())
        except ZeroDivisionError:
            return np.inf

    def wide_theta(self, alpha):
        if (solver := self._solvers.get(np.asarray(alpha, float).tobytes())) is not None:
            coef = solver @ self.cross
        else:
            coef = solve(self.scatter + wide(alpha) * eye(self.d), self.cross)
        return np.r_[self.y_mean - self.mean @ coef, coef]

    def theta(self, alpha=0):
        return floats(self.wide_theta(alpha))

    def vif(self):
        return floats(np.diag(self.solver()) * np.diag(self.scatter))

    def leave_one_out(self, alpha):
        solver = self.solver(alpha)
        leverage = self.w * (1 / self.total + np.sum(self.Z @ solver * self.Z, 1))
        errors = (self.e - self.Z @ (solver @ self.cross)) / (1 - leverage)
        return float(self.w @ errors**2 / self.total)

    def held_out(self, alphas, folds):
        scores = 0
        for fold in np.unique(folds):
            out = folds == fold
            thetas = np.array([*map(self.without(out).wide_theta, alphas)])
            errors = self.y[out] - thetas[:, :1] - thetas[:, 1:] @ self.X[out].T
            scores += errors**2 @ self.w[out] / self.w[out].sum()
        return floats(scores) / len(np.unique(folds))

    def inference(self, cov, clusters=None, lags=0):
        design, m, df = np.c_[wide(np.ones(self.m)), self.X], self.m, self.m - self.d - 1
        solver, theta = self.solver(), self.wide_theta(0)
        edge = -solver @ self.mean
        bread = np.c_[np.r_[1 / self.total - self.mean @ edge, edge], np.vstack([edge, solver])]
        residuals, tests = self.y - design @ theta, df
        squares = self.w @ residuals**2
        slack = 1 - self.w * (1 / self.total + np.sum(self.Z @ solver * self.Z, 1))
        scores = design * (self.w * residuals / (slack if cov == "HC3" else 1))[:, None]
        meat = None if cov in ("classical", "cluster") else scores.T @ scores
        if cov == "cluster":
            ways = clusters.reshape(m, -1).T
            both = [] if len(ways) == 1 else [m * ways[0] + ways[1]]
            sums = [np.array([scores[way == c].sum(0) for c in set(way)]) for way in (*ways, *both)]
            meats = [part.T @ part * len(part) * (m - 1) / ((len(part) - 1) * df) for part in sums]
            meat, tests = sum(meats[:2]) - sum(meats[2:]), min(map(len, sums)) - 1
        for lag in range(1, lags + 1):
            lagged = scores[lag:].T @ scores[:-lag] * (1 - Decimal(lag) / (lags + 1))
            meat = meat + lagged + lagged.T
        covariance = bread * squares / df if cov == "classical" else bread @ meat @ bread
        stderr, left = root(np.diag(covariance)), squares / (self.w @ self.e**2)
        t_values = floats(theta / stderr)
        f_value = float(theta[1:] @ solve(covariance[1:, 1:], theta[1:]) / self.d)
        return {
            "stderr": floats(stderr),
            "t_values": t_values,
            "p_values": 2 * scipy.stats.t.sf(np.abs(t_values), tests),
            "sigma": float((squares / df).sqrt()),
            "r2": float(1 - left),
            "adjusted_r2": float(1 - left * (m - 1) / df),
            "f_value": f_value,
            "f_p_value": scipy.stats.f.sf(f_value, self.d, tests),
            "covariance": floats(covariance),
            "least_slack": float(slack.min()),
        }

    @functools.cached_property
    def axes(self):
        return eigenpairs(self.scatter / self.total * self.m / (self.m - 1))

    def discriminants(self, labels, shrinkage=0):
        """The eigenvalues, the directions, and the within-class spread and condition number."""
        members = wide(labels == np.unique(labels)[:, None]) * self.w
        means = members @ self.Z / members.sum(1)[:, None]
        inside = self.Z - means[labels]
        within = inside.T * self.w @ inside / self.total
        amount = Decimal(shrinkage)
        within = (1 - amount) * within + amount * np.trace(within) / self.d * eye(self.d)
        between, solver = means * root(members.sum(1) / self.total)[:, None], inverse(within)
        whiten = solver @ cholesky(within).T
        whitened = between @ whiten
        values, axes = (part[: len(means) - 1] for part in eigenpairs(whitened.T @ whitened))
        directions = wide(axes) @ whiten.T
        condition = float((self.d * np.diag(solver) @ np.diag(within)).sqrt())
        return values, floats(directions), floats(root(np.diag(within))), condition
