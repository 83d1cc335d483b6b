"""The embedding rate beside the bare model's: python benchmarks/embedding.py IMAGES"""

import argparse
import os
import tempfile
import time
from unittest import mock

import torch

from conxp.data.sources import load_images
from conxp.models.clip import load_clip
from conxp.models.embedding import embed
from conxp.models.encoders import evaluating
from conxp.oracles.devices import default_device

BATCH = 32


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def embedding_rates(folder, count, rounds=3):
    """The three take turns, so that a busy machine slows them alike."""
    encoder, device = load_clip().encoder, default_device()
    module, preprocess = encoder.load()
    images = load_images(folder).take(range(count))
    batches = torch.stack([preprocess(images.open(row)) for row in range(count)]).to(device).split(BATCH)

    def bare():
        with torch.no_grad():
            for batch in batches:
                module.to(device)(batch).cpu()

    def bare_with_our_kernels():
        with evaluating(module, device):
            bare()

    def from_files():
        with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, CONXP_CACHE=empty):
            embed(images, encoder, batch_size=BATCH)

    works = bare, bare_with_our_kernels, from_files
    return (count / torch.tensor([[seconds(work) for work in works] for _ in range(rounds)]).amin(0)).tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images")
    parser.add_argument("--count", type=int, default=96, help="images to embed in each round")
    arguments = parser.parse_args()
    bare, tuned, ours = embedding_rates(arguments.images, arguments.count)
    print(f"Images a second: bare model {bare:.1f}, with oneDNN {tuned:.1f}, from files to cache {ours:.1f}")
    print(f"  which is {ours / bare:.2f} times the bare model's, and {ours / tuned:.2f} times with oneDNN")


if __name__ == "__main__":
    main()
