"""Create a conda-forge environment with py-rattler, for machines that have no conda program.

Usage: create_environment.py PREFIX PACKAGE...
"""

import asyncio
import sys

import rattler


async def create(prefix: str, packages: list[str]) -> None:
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(create(sys.argv[1], sys.argv[2:]))
