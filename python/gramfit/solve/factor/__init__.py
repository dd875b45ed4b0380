"""Factors of a Gram matrix: rank, least norm and spectrum."""
