"""The summary of a data set, and the ways to build and merge it."""
