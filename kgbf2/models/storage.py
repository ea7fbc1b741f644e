"""Reading and writing model files as Parquet and safetensors, neither of which can execute code on load."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from kgbf2.errors import ModelError


def write_table(directory: Path, name: str, table: pl.DataFrame | pl.LazyFrame) -> None:
    """Write `table` to `directory/name.parquet`."""
    with (directory / f"{name}.parquet").open("wb") as file:
        table.lazy().sink_parquet(file, compression_level=1)


def read_table(directory: Path, name: str) -> pl.DataFrame:
    with _translate_read_errors(directory / f"{name}.parquet") as path:
        return pl.read_parquet(path.read_bytes())


def scan_table(directory: Path, name: str) -> pl.LazyFrame:
    """Like `read_table`, but decode lazily: for a large table that is seldom needed in full."""
    with _translate_read_errors(directory / f"{name}.parquet") as path:
        table = pl.scan_parquet(path.read_bytes())
        table.collect_schema()  # Detect a corrupt file now.
        return table


def write_tensors(directory: Path, name: str, **tensors: Tensor) -> None:
    """Write `tensors` to `directory/name.safetensors`."""
    path = directory / f"{name}.safetensors"
    try:
        save_file({key: tensor.contiguous() for key, tensor in tensors.items()}, path)
    except SafetensorError as error:
        raise ModelError(f"The model cannot be saved ({error}). Is the disk full?") from None


def read_tensors(directory: Path, name: str, device: object = "cpu") -> dict[str, Tensor]:
    with _translate_read_errors(directory / f"{name}.safetensors") as path:
        return load_file(path, device=str(device))


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[Path]:
    try:
        yield path
    except (OSError, SafetensorError, pl.exceptions.PolarsError):
        raise ModelError(f"{path} is missing or damaged. Train the model again.") from None
