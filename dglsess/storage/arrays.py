"""Writing NumPy arrays in chunks."""

import os
from pathlib import Path
from typing import Self

import numpy as np


class ArrayWriter:
    """Writes a .npy file in chunks. NumPy pads its header so that the length can grow in place."""

    def __init__(self, path: Path) -> None:
        self.file, self.row_count = path.open("wb"), 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.file.close()

    def append(self, chunk: np.ndarray) -> None:
        """Append the rows of `chunk`, whose dtype and row shape must equal those of earlier chunks."""
        self.row_count += len(chunk)
        header = {"descr": chunk.dtype.str, "fortran_order": False, "shape": (self.row_count, *chunk.shape[1:])}
        self.file.seek(0)
        np.lib.format.write_array_header_1_0(self.file, header)
        self.file.seek(0, os.SEEK_END)
        self.file.write(np.ascontiguousarray(chunk).data)
