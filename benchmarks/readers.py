"""How long `gpuboltz.data.load` takes beside the reader library alone, for each format.

    python benchmarks/readers.py 1000            # files of about 1,000 MB
    python benchmarks/readers.py 100 --only csv  # the cases with "csv" in their name

Each figure is the CPU time of a fresh process, imports aside. `load` also checks every value and
encodes it, which is most of its cost where the library only copies bytes.
"""

import argparse
import io
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import clevercsv  # noqa: F401 (imported before the clock starts)
import h5py
import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse
from Bio.SeqIO.FastaIO import SimpleFastaParser
from PIL import Image

from gpuboltz.data import load

RANDOM = np.random.default_rng(0)


def bits(rows, width):
    return (RANDOM.integers(0, 5, (rows, width), np.uint8) == 0).view(np.uint8)


def repeated(path, size, block, head=""):
    with path.open("w") as stream:
        stream.write(head)
        for _ in range(max(1, size // len(block))):
            stream.write(block)


def table(values, delimiter=",", fmt="%s", header=False):
    def write(path, size):
        block, text = values(), io.StringIO()
        np.savetxt(text, block, fmt, delimiter)
        names = delimiter.join(f"column{i}" for i in range(block.shape[1])) + "\n"
        repeated(path, size, text.getvalue(), names if header else "")

    def read(path):
        return pd.read_csv(path, sep=r"\s+" if delimiter == " " else delimiter, header=0 if header else None)

    return write, read


def genomes():
    names = np.array([["Real", f"HG{i:05}"] for i in range(1000)])
    return np.hstack([names, bits(1000, 805).astype(str)])


def write_fasta(path, size):
    rows = RANDOM.choice(list("ACDEFGHIKLMNPQRSTVWY-"), (2000, 200))
    repeated(path, size, "".join(f">s{i}\n{''.join(row)}\n" for i, row in enumerate(rows)))


def read_fasta(path):
    with path.open() as stream:
        return list(SimpleFastaParser(stream))


def write_hdf5(path, size):
    with h5py.File(path, "w") as root:
        root["x"] = bits(size // 784, 784)


def read_hdf5(path):
    with h5py.File(path) as root:
        return root["x"][()]


def write_sparse(path, size):
    scipy.sparse.save_npz(path, scipy.sparse.csr_array(bits(size // 784, 784)))


def write_images(path, size):
    path.mkdir()
    for i in range(size // 12_288 // 10):  # a tenth of the size, since these are many files
        Image.fromarray(RANDOM.integers(0, 256, (64, 64, 3), np.uint8)).save(path / f"{i}.png")


CASES = {
    "binary-784.csv": table(lambda: bits(500, 784), header=True),
    "binary-16.txt": table(lambda: bits(20_000, 16), " "),
    "binary-20000.csv": table(lambda: bits(20, 20_000)),
    "genomes.txt": table(genomes, " "),
    "real-100.csv": table(lambda: RANDOM.normal(size=(1000, 100)), fmt="%.6f", header=True),
    "letters-23.csv": table(lambda: RANDOM.choice(list("abcdefg"), (10_000, 23)), header=True),
    "proteins.fasta": (write_fasta, read_fasta),
    "binary.npy": (lambda path, size: np.save(path, bits(size // 784, 784)), np.load),
    "binary.npz": (
        lambda path, size: np.savez_compressed(path, x=bits(size // 784, 784)),
        lambda path: np.load(path)["x"],
    ),
    "binary.h5": (write_hdf5, read_hdf5),
    "binary.mat": (
        lambda path, size: scipy.io.savemat(path, {"x": bits(size // 784, 784)}, do_compression=True),
        scipy.io.loadmat,
    ),
    "sparse.npz": (write_sparse, scipy.sparse.load_npz),
    "images": (write_images, lambda path: [np.asarray(Image.open(file)) for file in path.iterdir()]),
}


def run(job, path, size):
    write, read = CASES[path.name]
    start = time.process_time()
    {"write": lambda: write(path, size), "library": lambda: read(path), "load": lambda: load(path)}[job]()
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def in_fresh_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(run, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("megabytes", type=float, nargs="?", default=100, help="size of each file's content")
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    arguments = parser.parse_args()
    print("| File | Library, s | load, s | Ratio | Library, MB | load, MB |\n|---|--:|--:|--:|--:|--:|")
    for name in (name for name in CASES if arguments.only in name):
        with tempfile.TemporaryDirectory() as folder:
            case = (Path(folder, name), int(arguments.megabytes * 1e6))
            _, (alone, alone_peak), (ours, our_peak) = (
                in_fresh_process(job, *case) for job in ("write", "library", "load")
            )
        figures = f"{alone:.2f} | {ours:.2f} | {ours / alone:.2f} | {alone_peak:.0f} | {our_peak:.0f}"
        print(f"| {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
