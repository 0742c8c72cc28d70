"""Put a Llama into the tour and the README: the one kept from a GPU, or else the one rebuilt from its recording."""

import shutil
from pathlib import Path

import cudagraph_inspector as cgi
from support.recordings import saved_llama
from support.workloads import GPU_SNAPSHOTS

ROOT = Path(__file__).parents[2]
TOUR, PICTURE = ROOT / "examples/recordings/llama_32_layers.json.gz", ROOT / "docs/pictures/llama.svg"


def best_llama():
    kept = GPU_SNAPSHOTS / TOUR.name
    return kept if kept.exists() else saved_llama()


def refresh():
    shutil.copyfile(best_llama(), TOUR)
    cgi.load(TOUR).save(PICTURE)


if __name__ == "__main__":
    refresh()
