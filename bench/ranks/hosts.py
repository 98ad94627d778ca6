"""What the cost model predicts for training on many hosts. Nothing is run."""

import json
import subprocess
from pathlib import Path

from bench.ranks.graphs import write_training
from bench.tables import table

HOSTS = [1, 2, 4, 8, 16, 32, 64]
BATCH = 65_536
NETWORKS = {
    "10 Gb/s, 25 us": {"latency_us": 25, "gb_per_s": 1.25},
    "200 Gb/s, 2 us": {"latency_us": 2, "gb_per_s": 25},
}
HOST = {
    "graphrun_machine": 1,
    "devices": [
        {
            "name": "cpu:0",
            "model": "a made-up CPU",
            "rates": {
                "product_gflops_per_s": 100,
                "simple_gops_per_s": 30,
                "gb_per_s": 20,
                "launch_us": 0.01,
            },
        }
    ],
    "threads": 16,
}


def predicted_us(graphrun: Path, folder: Path, hosts: int, network: object) -> float:
    machine = folder / "machine.json"
    machine.write_text(json.dumps(HOST | {"hosts": hosts, "network": network}))
    graph = write_training(folder, hosts, BATCH)
    said = subprocess.check_output(
        [graphrun, "explain", graph, "--machine", machine, "--no-data-transfers", "--json"]
    )
    return float(json.loads(said)["predicted_us"])


def prediction_table(graphrun: Path, folder: Path) -> str:
    times = {
        hosts: [predicted_us(graphrun, folder, hosts, link) for link in NETWORKS.values()] for hosts in HOSTS
    }
    rows = [{"hosts": str(hosts)} for hosts in HOSTS]
    for row, predicted in zip(rows, times.values(), strict=True):
        for name, time, one in zip(NETWORKS, predicted, times[1], strict=True):
            row[f"predicted on {name} (speed-up)"] = f"{time / 1e3:.1f} ms ({one / time:.1f})"
    return table(rows)
