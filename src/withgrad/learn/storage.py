"""Parameters on disk: a safetensors file whose metadata describes the tree. Nothing is pickled."""

from __future__ import annotations

import collections
import dataclasses
import hashlib
import json
import os
import uuid
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from withgrad.learn.wiring import Tree
from withgrad.trees import flatten, unflatten

FORMAT, VERSION = "withgrad.params", 1
Tensors = dict[str, np.ndarray]


def save(path: str | os.PathLike[str], params: Tree) -> None:
    """Writes a tree of arrays and numbers. The file is replaced whole or not at all."""
    tensors: Tensors = {}
    tree = json.dumps(_described(params, "params", tensors))
    metadata = {"format": FORMAT, "version": str(VERSION), "tree": tree}
    content = safetensors.numpy.save(tensors, {**metadata, "sha256": _digest(tree, tensors)})
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: there is no folder {target.parent}")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            draft.chmod(target.stat().st_mode)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], like: Tree = None) -> Tree:
    """Reads what `save` wrote.

    A file cannot name a class to run, so dataclasses come back as namedtuples. Given `like`, such
    as `learner.init()`, the result has its classes, and must have its shapes.
    """
    with open(path, "rb"):  # for Python's own errors about a missing file or a folder
        pass
    try:
        with safetensors.safe_open(os.fspath(path), "np") as file:
            metadata = file.metadata() or {}
            _check_format(path, metadata)
            tensors = {name: file.get_tensor(name) for name in file.keys()}
    except (safetensors.SafetensorError, TypeError) as error:
        raise ValueError(f"{path} is damaged, or is not a safetensors file: {error}") from None
    if metadata.get("sha256") != _digest(metadata.get("tree", ""), tensors):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum")
    params = _rebuilt(json.loads(metadata["tree"]), tensors)
    if like is None:
        return params
    expected: Tensors = {}
    _described(like, "params", expected)
    for name in sorted(expected.keys() | tensors.keys()):
        found, wanted = (
            f"shape {own[name].shape}" if name in own else "nothing" for own in (tensors, expected)
        )
        if found != wanted:
            raise ValueError(f"for {name}, {path} has {found} but `like` has {wanted}")
    return unflatten(flatten(like)[1], flatten(params)[0])


def _check_format(path: Any, metadata: dict[str, str]) -> None:
    if metadata.get("format") != FORMAT:
        raise ValueError(f"{path} was not written by withgrad.learn.save, or is damaged")
    if metadata.get("version") != str(VERSION):
        raise ValueError(
            f"{path} has format version {metadata.get('version')}, and this withgrad reads "
            f"version {VERSION}: upgrade withgrad"
        )


def _digest(tree: str, tensors: Tensors) -> str:
    digest = hashlib.sha256(tree.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype.name} {tensor.shape}".encode())
        digest.update(tensor.astype(tensor.dtype.newbyteorder("<")).tobytes())
    return digest.hexdigest()


def _described(node: Tree, name: str, tensors: Tensors) -> Any:
    """A `[kind, contents]` pair for JSON. The numbers go into `tensors`, named as in Python."""
    if node is None or isinstance(node, str):
        return ["constant", node]
    if isinstance(node, dict):
        if not all(type(key) in (str, int) for key in node):
            raise TypeError(f"cannot save {name}: its keys must be strings or integers")
        return ["dict", [[k, _described(v, f"{name}[{k!r}]", tensors)] for k, v in node.items()]]
    if dataclasses.is_dataclass(node) or hasattr(node, "_fields"):
        fields = getattr(node, "_fields", None) or [f.name for f in dataclasses.fields(node)]
        return [
            "record",
            [[f, _described(getattr(node, f), f"{name}.{f}", tensors)] for f in fields],
        ]
    if isinstance(node, tuple | list):
        items = [_described(item, f"{name}[{k}]", tensors) for k, item in enumerate(node)]
        return ["tuple" if isinstance(node, tuple) else "list", items]
    array = np.asarray(node)
    if array.dtype.kind not in "fiub" or array.dtype.itemsize > 8:
        raise TypeError(f"cannot save {name}: this {type(node).__name__} is not of real numbers")
    tensors[name] = np.array(array, array.dtype.newbyteorder("="), order="C")
    is_python = type(node) in (float, int, bool)
    return ["number" if is_python else "scalar" if isinstance(node, np.generic) else "array", name]


def _rebuilt(description: Any, tensors: Tensors) -> Tree:
    match description:
        case ["constant", value]:
            return value
        case ["array", name]:
            return tensors[name]
        case ["scalar", name]:
            return tensors[name][()]
        case ["number", name]:
            return tensors[name].item()
        case ["list", items]:
            return [_rebuilt(item, tensors) for item in items]
        case ["tuple", items]:
            return tuple(_rebuilt(item, tensors) for item in items)
        case ["dict", pairs]:
            return {key: _rebuilt(item, tensors) for key, item in pairs}
        case ["record", pairs]:
            record = collections.namedtuple("Record", [key for key, _ in pairs], rename=True)  # type: ignore[misc]
            return record(*[_rebuilt(item, tensors) for _, item in pairs])
    raise ValueError(f"the file is damaged: it describes a part as {description!r}")
