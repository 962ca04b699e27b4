"""Users' data: reading it, encoding it as visible states, and writing samples back in its form."""

from gpuboltz.data.dataset import Dataset, load
from gpuboltz.data.given import Given, load_given
from gpuboltz.data.idx import mnist_labels
from gpuboltz.data.reading import Reading
from gpuboltz.data.schema import Schema
from gpuboltz.data.writers import open_writer

__all__ = ["Dataset", "Given", "Reading", "Schema", "load", "load_given", "mnist_labels", "open_writer"]
