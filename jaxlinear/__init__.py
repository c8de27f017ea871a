"""Least squares, ridge, PCA and LDA as pure JAX functions."""

from ._core.moments import ClassMoments, Moments, class_moments, moments
from ._core.status import FitError, FitWarning, Status
from ._lda.closed_form import lda
from ._lda.fit import LDAFit
from ._pca.closed_form import pca
from ._pca.fit import PCAFit
from ._regression.closed_form import normal_equation, ols, ridge
from ._regression.fit import LinearFit
