"""The benchmark for a GPU machine, and the archive that takes it there with the tests."""
