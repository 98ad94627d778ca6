# The CUDA back end's tests.
