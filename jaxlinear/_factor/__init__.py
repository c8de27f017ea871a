"""From rows or moments to a factored covariance, with its rank and its error."""
