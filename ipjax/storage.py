"""Files that ipjax writes: NumPy archives with a JSON header, written atomically, and free of pickle."""

import json
import os
import pathlib
import uuid
from typing import Any

import jax
import numpy as np

from ipjax.numerics.tracing import PyTree

FORMAT_VERSION = 1


class DamagedFileError(ValueError):
    """The bytes are not an archive that ipjax wrote."""


def write(path: str | os.PathLike, kind: str, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """A reader sees the old file or the whole new one, wherever the writer is killed."""
    path = pathlib.Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {path.parent} does not exist")
    text = json.dumps({"format": f"ipjax {kind}", "version": FORMAT_VERSION, **header})
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "wb") as file:
            np.savez(file, allow_pickle=False, header=np.array(text), **arrays)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: str | os.PathLike, kind: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    with open(path, "rb") as file:
        try:
            arrays = dict(np.load(file, allow_pickle=False).items())
            header = json.loads(arrays.pop("header").item())
            found, version = header["format"], header["version"]
        except Exception as error:  # zipfile and NumPy's parser raise errors of a dozen kinds on damaged bytes
            raise DamagedFileError(f"{path} is damaged, or is not an ipjax {kind} file") from error
    if found != f"ipjax {kind}":
        raise ValueError(f"{path} is not an ipjax {kind} file: its format is {found!r}")
    if version != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this ipjax reads version {FORMAT_VERSION}; upgrade it"
        )
    return header, arrays


def named_leaves(tree: PyTree, prefix: str) -> dict[str, np.ndarray]:
    return {
        f"{prefix}.{jax.tree_util.keystr(path, simple=True, separator='.')}": leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def filled_like(template: PyTree, arrays: dict[str, np.ndarray], prefix: str) -> PyTree:
    """The inverse of `named_leaves`."""
    wanted = named_leaves(template, prefix)
    for name, leaf in wanted.items():
        if name not in arrays or arrays[name].shape != leaf.shape:
            raise ValueError(f"the stored array {name} is missing or has the wrong shape")
    return jax.tree.unflatten(jax.tree.structure(template), [arrays[name] for name in wanted])
