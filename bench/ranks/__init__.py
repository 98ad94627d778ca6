"""Transfers and training on two ranks, beside bare MPI and one process."""
