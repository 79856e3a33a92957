#!/usr/bin/env python3
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""Two processes exchange PyTorch CUDA tensors through cudashm, and check them.

    cc -shared -fPIC -o shim.so torch_shim.c $(pkg-config --cflags --libs libfabric)
    python3 torch_tensors.py ./shim.so

Each prints its path counters as it closes. Choose PyTorch's allocator with
PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True or backend:cudaMallocAsync.
"""

import ctypes
import multiprocessing
import os
import sys
from multiprocessing.connection import Connection

import torch

FI_NAME_MAX = 64
COUNTS = (1, 1000, 100_001, 16 << 20)


def check(result: int) -> None:
    if result:
        raise RuntimeError(f"libfabric error {-result}")


def numbers(count: int, rank: int) -> torch.Tensor:
    start = rank * count + 1
    return torch.arange(start, start + count, dtype=torch.int32, device="cuda")


def exchange(shim: ctypes.CDLL, tensor: torch.Tensor) -> torch.Tensor:
    received = torch.zeros_like(tensor)
    # cudashm does not wait for the kernels that write these two.
    torch.cuda.synchronize()
    check(
        shim.shim_exchange(
            ctypes.c_void_p(tensor.data_ptr()),
            ctypes.c_void_p(received.data_ptr()),
            ctypes.c_size_t(tensor.nbytes),
        )
    )
    return received


def run(library: str, rank: int, peer: Connection) -> None:
    # With a context already there, the endpoint loads its kernels at once.
    torch.cuda.synchronize()
    shim = ctypes.CDLL(library)
    name = ctypes.create_string_buffer(FI_NAME_MAX)
    check(shim.shim_open(name))
    peer.send(name.raw)
    check(shim.shim_connect(peer.recv()))

    for count in COUNTS:
        received = exchange(shim, numbers(count, rank))
        if not torch.equal(received, numbers(count, 1 - rank)):
            raise RuntimeError(f"a tensor of {count} numbers is wrong")
        print(f"rank {rank} verified {received.nbytes} bytes", flush=True)
        # Gives the memory back to CUDA, so that the next round's is new.
        del received
        torch.cuda.empty_cache()
    check(shim.shim_close())


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    library = os.path.abspath(sys.argv[1])
    os.environ.setdefault("FI_CUDASHM_STATS", "yes")
    # CUDA does not survive a fork.
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=run, args=(library, 1, theirs), daemon=True)
    child.start()
    theirs.close()
    run(library, 0, ours)
    child.join()
    sys.exit(child.exitcode != 0)


if __name__ == "__main__":
    main()
