"""The files that a plugin imports or reads, and the installed packages that those files import.

A worker is reused, and Python imports a module once, so the files opened during a task are not all that it depends on.
The tracker keeps a graph for the whole process instead. A source file has an edge to each module that it imports, and
to each file that was opened while its code was on the call stack. A task depends on the files reachable from its
plugins' source files, and on the data files opened during the task.
"""

import ast
import hashlib
import os
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import distributions, entry_points
from importlib.util import find_spec, source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any

from cfbench.registry.fingerprints import CORE_LIBRARIES
from cfbench.registry.plugin_files import plugin_file_by_class
from cfbench.utils.hashing import hash_file, hash_source

type Dependencies = Mapping[str, str]
"""The digest of each file by its path, and of each installed package by `PACKAGE_PREFIX` and its import name."""

DISTRIBUTION_NAME = "cfbench-trees"
HARNESS_PACKAGE = "cfbench"
SYSTEM_DIRECTORIES = ("/dev", "/etc", "/lib", "/proc", "/sys", "/usr/lib", "/usr/share")
UNTRACKED_DIRECTORY_NAMES = frozenset({"site-packages", "dist-packages", "__pycache__"})
WRITE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# For each audit event, the index of the path among its arguments. `import` has one for extension modules.
PATH_ARGUMENT_INDICES = {"open": 0, "import": 1, "ctypes.dlopen": 0, "sqlite3.connect": 0}
# Matches no file's digest, so the result is computed again.
MODIFIED_DURING_RUN = "modified during the run"
# In place of a path, marks a result whose files were not recorded. No later run reuses it.
UNTRACKED = "<untracked>"
PACKAGE_PREFIX = "package:"
# The cache key covers these already, and the Python version determines the standard library.
KEYED_PACKAGES = frozenset({HARNESS_PACKAGE, *CORE_LIBRARIES, *sys.stdlib_module_names})


class DependencyTracker:
    """Records the files that this process reads from its creation on. Python cannot remove an audit hook."""

    def __init__(self, is_enabled: bool = True) -> None:
        self._is_enabled = is_enabled
        self._untracked_prefixes = _list_untracked_prefixes()
        self._edges: defaultdict[str, set[str]] = defaultdict(set)
        self._versions: dict[str, tuple[int, int]] = {}
        self._digests: dict[str, str] = {}
        self._written: set[str] = set()
        self._task_files: set[str] = set()
        self._hash_package = cache(hash_installed_package)
        self._is_collecting = False
        if is_enabled:
            sys.addaudithook(self._handle_event)

    def start_task(self) -> None:
        """Forget which files were opened since the last task, as by loading the plugins."""
        self._task_files = set()

    def collect_dependencies(self, plugins: Iterable[type]) -> dict[str, str]:
        """Return the dependencies of the task that just ran `plugins`, and start the next task."""
        if not self._is_enabled:
            return {UNTRACKED: ""}
        plugins = list(plugins)
        plugin_files = [plugin_file_by_class[plugin] for plugin in plugins if plugin in plugin_file_by_class]
        # The cache key covers these already, wherever their directory is moved to.
        keyed_paths = {str(file.path.parent / name) for file in plugin_files for name, _ in file.sources}
        modules = {base.__module__ for plugin in plugins for base in plugin.__mro__}
        roots = _get_module_paths(name for name in modules if name.partition(".")[0] != HARNESS_PACKAGE)
        self._is_collecting = True
        try:
            reachable = self._find_reachable({*roots, *keyed_paths, *self._task_files})
            paths = sorted(filter(self._is_tracked, reachable - keyed_paths - self._written))
            digests = {path: self._get_digest(path) for path in paths}
            for name in self._list_imported_packages(reachable):
                digests[PACKAGE_PREFIX + name] = self._hash_package(name)
            return {name: digest for name, digest in digests.items() if digest}
        finally:
            self._is_collecting = False
            self.start_task()

    def _handle_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in PATH_ARGUMENT_INDICES or self._is_collecting:
            return
        # An exception here would fail the plugin's own call. The argument may be a file descriptor or None.
        with suppress(OSError, TypeError, ValueError):
            path = os.path.abspath(os.fsdecode(arguments[PATH_ARGUMENT_INDICES[event]]))  # noqa: PTH100
            is_write = event == "open" and bool(arguments[2] & WRITE_FLAGS)
            if path.endswith(".pyc") and "__pycache__" in path and not is_write:
                path = source_from_cache(path)
            if not self._is_tracked(path):
                return
            if is_write:
                self._written.add(path)  # A log or a cache is an output, even if the plugin reads it back.
            else:
                self._record_read(path)

    def _record_read(self, path: str) -> None:
        self._versions.setdefault(path, _get_version(path))
        if not path.endswith(".py"):
            self._task_files.add(path)
        frame: FrameType | None = sys._getframe()
        while frame:
            self._edges[os.path.abspath(frame.f_code.co_filename)].add(path)  # noqa: PTH100
            frame = frame.f_back

    def _is_tracked(self, path: str) -> bool:
        return not path.startswith(self._untracked_prefixes) and UNTRACKED_DIRECTORY_NAMES.isdisjoint(path.split("/"))

    def _find_reachable(self, roots: set[str]) -> set[str]:
        reachable, pending = set(roots), list(roots)
        while pending:
            path = pending.pop()
            successors = set(self._edges.get(path, ()))
            if path.endswith(".py") and self._is_tracked(path):
                # A library's own edges are those of every plugin that calls it.
                successors.update(filter(self._is_tracked, _find_imported_paths(path)))
            pending += successors - reachable
            reachable |= successors
        return reachable

    def _list_imported_packages(self, paths: Iterable[str]) -> list[str]:
        """List the loaded top-level modules that the tracked source files among `paths` import from untracked files."""
        sources = (path for path in paths if path.endswith(".py") and self._is_tracked(path))
        names = {parts[0] for path in sources for level, parts in _parse_imports(path) if level == 0}
        loaded = (names - KEYED_PACKAGES) & sys.modules.keys()
        return sorted(name for name in loaded if not any(map(self._is_tracked, _get_module_paths([name]))))

    def _get_digest(self, path: str) -> str | None:
        """Return the digest of the content that this process read, or None if `path` is not a file."""
        if not Path(path).is_file():
            return None
        version = _get_version(path)
        if self._versions.setdefault(path, version) != version:
            return MODIFIED_DURING_RUN
        if path not in self._digests and (digest := hash_dependency(Path(path))):
            self._digests[path] = digest
        return self._digests.get(path)


class DependencyChecker:
    """Compares stored dependencies with the files on the machine that plans the run."""

    def __init__(self, project_directory: Path) -> None:
        self._project_directory = project_directory.resolve()
        self._get_digest = cache(self._compute_digest)
        self.changed_paths: set[str] = set()

    def convert_for_storage(self, dependencies: Dependencies) -> dict[str, str]:
        """Make the project's paths relative, so that it can move, and drop files that only a remote worker has."""
        root, stored = self._project_directory, {}
        for name, digest in dependencies.items():
            if (path := Path(name)).is_file() or name.startswith((UNTRACKED, PACKAGE_PREFIX)):
                stored[str(path.relative_to(root) if path.is_relative_to(root) else path)] = digest
        return stored

    def is_current(self, dependencies: Dependencies) -> bool:
        """Return whether every file still has its stored digest. Add those that do not to `changed_paths`."""
        changed = {name for name, digest in dependencies.items() if self._get_digest(name) != digest}
        self.changed_paths |= changed - {UNTRACKED}
        return not changed

    def _compute_digest(self, name: str) -> str | None:
        if name.startswith(PACKAGE_PREFIX):
            return hash_installed_package(name.removeprefix(PACKAGE_PREFIX))
        return hash_dependency(self._project_directory / name)


def hash_installed_package(name: str) -> str | None:
    """Return a digest of the package with this import name, or None if no distribution lists its files.

    It covers the version and the recorded hashes of the Python files, so a reinstallation with other source changes
    it, and another location or platform does not.
    """
    entries = set()
    for distribution in distributions():
        record = distribution.read_text("RECORD") or ""
        lines = [line for line in record.splitlines() if line.startswith((f"{name}/", f"{name}."))]
        if lines:
            entries |= {distribution.version, *(line for line in lines if ".py," in line)}
    return hashlib.sha256("\n".join(sorted(entries)).encode()).hexdigest() if entries else None


def hash_dependency(path: Path) -> str | None:
    """Return a file's digest, or None if it is unreadable. Comments in Python source do not count."""
    with suppress(OSError):
        if path.is_file():
            return hash_source(path.read_bytes()) if path.suffix == ".py" else hash_file(path)
    return None


def _get_version(path: str) -> tuple[int, int]:
    status = Path(path).stat()
    return status.st_mtime_ns, status.st_size


def _list_untracked_prefixes() -> tuple[str, ...]:
    """List the directories of the system, of Python, and of cfbench's own packages in an editable installation."""
    built_ins = [
        entry for entry in entry_points(group="cfbench") if entry.dist and entry.dist.name == DISTRIBUTION_NAME
    ]
    directories = [*SYSTEM_DIRECTORIES, sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib")]
    for package in (HARNESS_PACKAGE, *(entry.module for entry in built_ins)):
        directories += getattr(find_spec(package), "submodule_search_locations", None) or ()
    directories += filter(None, [os.environ.get("NUMBA_CACHE_DIR")])
    return tuple(f"{Path(directory).absolute()}/" for directory in directories)


def _get_module_paths(names: Iterable[str]) -> list[str]:
    paths = (getattr(sys.modules.get(name), "__file__", None) for name in names)
    return [os.path.abspath(path) for path in paths if isinstance(path, str)]  # noqa: PTH100


def _find_imported_paths(path: str) -> Iterator[str]:
    """Yield the files of the modules that the import statements in `path` name, with their parent packages."""
    for level, parts in _parse_imports(path):
        for length in range(1, len(parts) + 1):
            if level == 0:
                yield from _get_module_paths([".".join(parts[:length])])
            else:
                stem = Path(path).parent.joinpath(*[".."] * (level - 1), *parts[:length])
                yield from (os.path.normpath(f"{stem}{ending}") for ending in (".py", "/__init__.py"))


@cache
def _parse_imports(path: str) -> list[tuple[int, list[str]]]:
    """Return the relative level and the dotted name's parts for each import in a source file."""
    imports = []
    with suppress(OSError, SyntaxError, ValueError):
        for node in ast.walk(ast.parse(Path(path).read_bytes())):
            if isinstance(node, ast.Import):
                imports += [(0, alias.name.split(".")) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                package = node.module.split(".") if node.module else []
                imports += [(node.level, [*package, alias.name]) for alias in node.names]
    return imports
