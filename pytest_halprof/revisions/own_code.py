"""Makes one revision of a comparison import its own code, however the project is installed."""

import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType

from pytest_halprof.profiler.tracing.user_code import installed_packages
from pytest_halprof.revisions.revision import is_source

_OURS = "pytest_halprof"


class OwnCode:
    """`tree` is the checkout itself, or a copy of another commit of it."""

    def __init__(self, checkout: Path, tree: Path) -> None:
        self._checkout, self._tree = checkout, tree
        here = checkout / Path.cwd().resolve().relative_to(tree)
        roots = [folder for folder in (here, *here.parents) if folder.is_relative_to(checkout)]
        # A wheel, or an editable install of another checkout, does not say where it came from.
        folders = [top / root.relative_to(checkout) for root in roots for top in (checkout, tree)]
        laid_out = {name for folder in folders for name in _packages_in(folder)}
        self._projects = (installed_packages(roots, within=checkout) | laid_out) - {_OURS}

    def install(self) -> None:
        # A folder that only the checkout has may be a tree of links to its sources.
        sys.path[:] = (new if os.path.exists(new := self._moved(old)) else old for old in sys.path)
        sys.meta_path.insert(0, self)
        if own := [path for path in sys.path if is_source(Path(path).resolve(), self._tree)]:
            inherited = filter(None, [os.environ.get("PYTHONPATH")])
            os.environ["PYTHONPATH"] = os.pathsep.join((*own, *inherited))  # For its subprocesses.

    def foreign_modules(self) -> Iterator[str]:
        """What came in by another way: by its path, or before `install`."""
        for name, module in list(sys.modules.items()):
            file = vars(module).get("__file__") if type(module) is ModuleType else None
            if isinstance(file, str) and name != "__main__" and self._is_foreign(name, file):
                yield file

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None, /
    ) -> ModuleSpec | None:
        if name.partition(".")[0] == _OURS:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        found = (f.find_spec(name, path, target) for f in later if hasattr(f, "find_spec"))
        spec = next(filter(None, found), None)
        if spec is None:
            return None
        folders = list(spec.submodule_search_locations or ())
        if spec.origin is None:  # A namespace package.
            if (moved := list(map(self._moved, folders))) != folders:
                spec.submodule_search_locations = moved
            return spec
        if not spec.has_location or not self._is_foreign(name, spec.origin):
            return spec
        if own := self._own_spec(name, path, spec.origin, folders):
            return own
        raise ModuleNotFoundError(
            f"{name} would be imported from {spec.origin}, which is not this revision's code, and "
            f"{self._tree} has no such module. If it is built or generated, build it in place.",
            name=name,
        )

    def _own_spec(
        self, name: str, path: Sequence[str] | None, origin: str, folders: list[str]
    ) -> ModuleSpec | None:
        moved = Path(self._moved(origin))
        if str(moved) != origin:
            if moved.exists():
                locations = [str(moved.parent)] if folders else None
                return spec_from_file_location(name, moved, submodule_search_locations=locations)
            if spec := PathFinder.find_spec(name, [str(moved.parents[1 if folders else 0])]):
                return spec
        # An installed copy, or sources that lay elsewhere at the ref.
        places = self._source_folders(name) if path is None else list(map(self._moved, path))
        spec = PathFinder.find_spec(name, places)
        return None if spec is None or self._is_foreign(name, spec.origin or "") else spec

    def _source_folders(self, name: str) -> list[str]:
        for above in ("", "src/", "*/", "*/*/", "*/*/*/"):
            for file in (f"{name}/__init__.py", f"{name}.py"):
                for found in sorted(self._tree.glob(above + file)):
                    folder = found.parents[file.count("/")]
                    inner = folder.relative_to(self._tree).parts
                    is_product = bool({"build", "dist"} & set(inner))
                    is_package = (folder / "__init__.py").exists()
                    if is_source(folder, self._tree) and not (is_product or is_package):
                        return [str(folder)]
        return []

    def _is_foreign(self, name: str, file: str) -> bool:
        package, path = name.partition(".")[0], Path(os.path.realpath(file))
        if package == _OURS or is_source(path, self._tree):
            return False
        if is_source(path, self._checkout):
            return True
        # An editable install may keep the working tree's compiled modules in the environment.
        is_built_from_here = self._tree == self._checkout and package != name
        return package in self._projects and not is_built_from_here

    def _moved(self, place: str) -> str:
        path = Path(os.path.realpath(place))
        if path.is_relative_to(self._tree) or not is_source(path, self._checkout):
            return place
        return str(self._tree / path.relative_to(self._checkout))


def _packages_in(project: Path) -> set[str]:
    packages = (*project.glob("*/__init__.py"), *project.glob("src/*/__init__.py"))
    names = {file.parent.name for file in packages} | {f.stem for f in project.glob("src/*.py")}
    return names - {*sys.stdlib_module_names, "src"}
