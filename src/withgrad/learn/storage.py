"""Parameters on disk: a safetensors file whose metadata describes the tree. Nothing is pickled."""

from __future__ import annotations

import collections
import dataclasses
import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from withgrad.learn.wiring import Tree
from withgrad.trees import flatten, unflatten

FORMAT, VERSION = "withgrad.params", 1
Tensors = dict[str, np.ndarray]
Description = list[Any]  # a part of the tree in JSON: its kind, and its contents
_CONTAINERS = {"dict": "a dict", "record": "fields", "list": "a sequence", "tuple": "a sequence"}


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
    as `learner.init()`, the result has its classes. Fields and keys are matched by name, and
    names and shapes must agree.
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
    description = json.loads(metadata["tree"])
    if like is None:
        return _rebuilt(description, tensors)
    # Each leaf of `like` is replaced by its number, so that the values can be found by name.
    examples, structure = flatten(like)
    found = dict(
        _matched(description, unflatten(structure, range(len(examples))), "params", str(path))
    )
    values = []
    for k, example in enumerate(examples):
        name, value = found[k][0], _rebuilt(found[k][1], tensors)
        if _leaf_kind(value) != _leaf_kind(example):
            raise _mismatch(name, str(path), _leaf_kind(value), _leaf_kind(example))
        values.append(value)
    return unflatten(structure, values)


def _leaf_kind(leaf: Tree) -> str:
    return "text" if isinstance(leaf, str) else f"shape {np.shape(leaf)}"


def _mismatch(name: str, path: str, found: str, wanted: str) -> ValueError:
    return ValueError(f"for {name}, {path} has {found} but `like` has {wanted}")


def _matched(
    description: Description, node: Tree, name: str, path: str
) -> Iterator[tuple[int, tuple[str, Description]]]:
    """Each number among the leaves of `node`, with its name and the saved part of that name."""
    kind, contents = description
    own_kind, children = _opened(node)
    found, wanted = _CONTAINERS.get(kind, "a value"), _CONTAINERS.get(own_kind, "a value")
    found, wanted = "nothing" if contents is None else found, "nothing" if node is None else wanted
    if found != wanted:
        raise _mismatch(name, path, found, wanted)
    if kind in _CONTAINERS:
        saved = dict(enumerate(contents) if kind in ("list", "tuple") else contents)
        for key in saved | children:
            part = saved.get(key, ["constant", None])
            yield from _matched(part, children.get(key), _part_name(name, kind, key), path)
    elif node is not None:
        yield node, (name, description)


def _check_format(path: str | os.PathLike[str], metadata: dict[str, str]) -> None:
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


def _opened(node: Tree) -> tuple[str, dict[str | int, Tree]]:
    """The kind of a container, and its parts by key, field or position."""
    if isinstance(node, dict):
        return "dict", node
    if dataclasses.is_dataclass(node):
        return "record", {f.name: getattr(node, f.name) for f in dataclasses.fields(node)}
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        return "record", dict(zip(node._fields, node))
    if isinstance(node, tuple | list):
        return "tuple" if isinstance(node, tuple) else "list", dict(enumerate(node))
    return "leaf", {}


def _part_name(name: str, kind: str, key: str | int) -> str:
    return f"{name}.{key}" if kind == "record" else f"{name}[{key!r}]"


def _described(node: Tree, name: str, tensors: Tensors) -> Description:
    """The numbers go into `tensors`, named as in Python."""
    if node is None or isinstance(node, str):
        return ["constant", node]
    kind, children = _opened(node)
    if kind in _CONTAINERS:
        if not all(type(key) in (str, int) for key in children):
            raise TypeError(f"cannot save {name}: its keys must be strings or integers")
        parts = {k: _described(v, _part_name(name, kind, k), tensors) for k, v in children.items()}
        return [kind, list(parts.values() if kind in ("list", "tuple") else parts.items())]
    if np.ma.is_masked(node):
        raise TypeError(f"cannot save {name}: its mask would be lost, so fill it in first")
    array = np.asarray(node)
    if array.dtype.kind not in "fiub" or array.dtype.itemsize > 8:
        raise TypeError(f"cannot save {name}: this {type(node).__name__} is not of real numbers")
    tensors[name] = np.array(array, array.dtype.newbyteorder("="), order="C")
    is_python = type(node) in (float, int, bool)
    return ["number" if is_python else "scalar" if isinstance(node, np.generic) else "array", name]


def _rebuilt(description: Description, tensors: Tensors) -> Tree:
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
