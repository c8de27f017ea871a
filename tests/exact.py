"""Every figure of every model, from the textbook formulas in 150-digit decimal arithmetic."""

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


def inverse(matrix):
    """Of a positive definite matrix. Raises `ZeroDivisionError` if it is singular."""
    size = len(matrix)
    work = np.hstack([matrix, eye(size)])
    for k in range(size):
        if work[k, k] <= TINY * matrix[k, k]:
            raise ZeroDivisionError
        row = work[k] / work[k, k]
        work = work - np.outer(work[:, k], row)
        work[k] = row
    return work[:, size:]


def eigenpairs(matrix):
    """Jacobi's method: the values, largest first, and the vectors as rows."""
    work, vectors = matrix.copy(), eye(len(matrix))
    floor, busy = TINY * np.trace(matrix), True
    while busy:
        busy = False
        for p, q in zip(*np.triu_indices(len(work), 1), strict=True):
            if abs(work[p, q]) > floor and work[p, q] ** 2 > abs(work[p, p] * work[q, q]) / 10**40:
                busy, half = True, (work[q, q] - work[p, p]) / (2 * work[p, q])
                tangent = (1 / (abs(half) + (1 + half**2).sqrt())).copy_sign(half)
                turn = np.array([[1, -tangent], [tangent, 1]]) / (1 + tangent**2).sqrt()
                for rows in work, work.T, vectors:
                    rows[[p, q]] = turn @ rows[[p, q]]
    order = np.argsort(-np.diag(work))
    return np.diag(work)[order], vectors[order]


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

    def without(self, rows):
        return Exact(*(np.delete(floats(part), rows, 0) for part in (self.X, self.y, self.w)))

    def condition(self, alpha=0):
        """Of the centred, unit-length columns: a bound from above, within a factor of d."""
        matrix = self.scatter + wide(alpha) * eye(self.d)
        try:
            return float((self.d * np.diag(inverse(matrix)) @ np.diag(matrix)).sqrt())
        except ZeroDivisionError:
            return np.inf

    def wide_theta(self, alpha):
        coef = inverse(self.scatter + wide(alpha) * eye(self.d)) @ self.cross
        return np.r_[self.y_mean - self.mean @ coef, coef]

    def theta(self, alpha=0):
        return floats(self.wide_theta(alpha))

    def vif(self):
        return floats(np.diag(inverse(self.scatter)) * np.diag(self.scatter))

    def leave_one_out(self, alpha):
        solver = inverse(self.scatter + wide(alpha) * eye(self.d))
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
        bread, theta = inverse(design.T * self.w @ design), self.wide_theta(0)
        residuals, tests = self.y - design @ theta, df
        squares = self.w @ residuals**2
        slack = 1 - self.w * np.sum(design @ bread * design, 1)
        scores = design * (self.w * residuals / (slack if cov == "HC3" else 1))[:, None]
        meat = scores.T @ scores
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
        f_value = float(theta[1:] @ inverse(covariance[1:, 1:]) @ theta[1:] / self.d)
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
        values, vectors = eigenpairs(self.scatter / self.total * self.m / (self.m - 1))
        return floats(values), floats(vectors)

    def discriminants(self, labels, shrinkage=0):
        """The eigenvalues, the directions, and the within-class spread and condition number."""
        members = wide(labels == np.unique(labels)[:, None]) * self.w
        means = members @ self.Z / members.sum(1)[:, None]
        inside = self.Z - means[labels]
        within = inside.T * self.w @ inside / self.total
        amount = Decimal(shrinkage)
        within = (1 - amount) * within + amount * np.trace(within) / self.d * eye(self.d)
        between, solver = means * root(members.sum(1) / self.total)[:, None], inverse(within)
        values, mixes = (part[:-1] for part in eigenpairs(between @ solver @ between.T))
        directions = mixes @ between @ solver / root(values)[:, None]
        condition = float((self.d * np.diag(solver) @ np.diag(within)).sqrt())
        return floats(values), floats(directions), floats(root(np.diag(within))), condition
