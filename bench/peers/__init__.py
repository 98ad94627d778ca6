"""The other engines. Each is a program that runs in an environment of its own."""
