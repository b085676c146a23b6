"""The `shared_fixture` decorator and `attach_log`. services/fixtures.py sets such a fixture up."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, TypeVar, cast, overload

import pytest

Function = TypeVar("Function", bound=Callable[..., object])
Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# The modules that have defined a shared fixture in this process. A decorator has no other place to say so.
# It is only a sign: after an earlier run in the same process, it makes us look more closely for nothing.
_defining_modules: set[str] = set()
# The runs in this process, the innermost last. `serve` is given no other way to the reports of its tests.
running_configs: list[pytest.Config] = []


def has_been_used() -> bool:
    return bool(_defining_modules)


class Setup(Protocol):
    """The setup of a shared fixture that is going on, as `attach_log` and `serve` see it."""

    logs: list[str]

    def new_log(self) -> str: ...


current_setup: ContextVar[Setup | None] = ContextVar("xdepends_setup", default=None)


class SharedSpec(NamedTuple):
    """A shared fixture's function, with the arguments of its decorator."""

    name: str
    function: Callable[..., Any]
    arguments: Mapping[str, object]  # `on=` and `lock=`, as for a mark
    is_eager: bool
    is_kept: bool
    watch: Sequence[str] | None  # paths from rootdir; None stands for all the code
    timeout: float | None  # None stands for the default

    @property
    def needs(self) -> list[str]:
        """The fixtures that it takes. `inspect.signature` would evaluate the annotations."""
        function = inspect.unwrap(self.function)
        code = function.__code__
        required = code.co_argcount - len(function.__defaults__ or ())
        keyword_only = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
        names = [*code.co_varnames[code.co_posonlyargcount : required], *keyword_only]
        return [name for name in names if name not in (function.__kwdefaults__ or ())]


@overload
def shared_fixture(function: Function, /) -> Function: ...
@overload
def shared_fixture(
    *,
    name: str | None = None,
    autouse: bool = False,
    params: Any = None,
    ids: Any = None,
    on: Any = None,
    lock: Any = None,
    eager: bool = False,
    keep: bool = False,
    watch: Paths | None = None,
    timeout: float | None = None,
) -> Callable[[Function], Function]: ...


def shared_fixture(
    function: Any = None,
    /,
    *,
    on: Any = None,
    lock: Any = None,
    eager: bool = False,
    keep: bool = False,
    watch: Paths | None = None,
    timeout: float | None = None,
    **options: Any,
) -> Any:
    """Declare a session fixture that is set up once in the whole run, on one worker.

    Its value goes to every worker, so it must be JSON data, tuples or paths. It may return the value, or
    yield it and tear down afterwards, and it may be async. `name`, `autouse`, `params` and `ids` are
    pytest's.

    :param on: Tests that must pass before it is set up, as in the `depends` mark.
    :param lock: Locks that it holds while it is up. It then ends after its last user.
    :param eager: Set it up in the background, as soon as its prerequisites allow.
    :param keep: Leave it up under `--depends-keep`, until `--depends-cleanup`.
    :param watch: The files and folders whose change restarts a kept fixture. By default any code does.
    :param timeout: Seconds for its setup, and again for its teardown. Neither counts for a test's timeout.
    """
    unknown = sorted(options.keys() - {"name", "autouse", "params", "ids"})
    if unknown:
        raise TypeError(
            f"shared_fixture() takes no {unknown[0]}=,"
            " only name, autouse, params, ids, on, lock, eager, keep, watch and timeout"
        )
    if function is None:
        return functools.partial(
            shared_fixture, on=on, lock=lock, eager=eager, keep=keep, watch=watch, timeout=timeout, **options
        )
    arguments = {keyword: value for keyword, value in {"on": on, "lock": lock}.items() if value is not None}
    name = options.get("name") or function.__name__
    if watch is not None and not keep:
        raise TypeError(f"the shared fixture {name} has watch=, which needs keep=True")
    if timeout is not None and (type(timeout) not in (int, float) or not timeout > 0):
        raise TypeError(
            f"the timeout= of the shared fixture {name} must be a positive number, not {timeout!r}"
        )
    spec = SharedSpec(
        name, function, arguments, is_eager=eager, is_kept=keep, watch=_paths(watch), timeout=timeout
    )
    if spec.needs[:1] in (["self"], ["cls"]):
        raise TypeError(
            f"the shared fixture {spec.name} cannot be a method: define it in a module or conftest"
        )
    _defining_modules.add(function.__module__)

    # pytest sees only `request`, since just the process that sets it up needs the other arguments.
    @functools.wraps(function)
    def fixture(request: pytest.FixtureRequest, **shared_arguments: object) -> object:
        __tracebackhide__ = True
        sharing = request.config.pluginmanager.getplugin("xdepends-sharing")
        if sharing is None:
            pytest.fail(
                f"the shared fixture {spec.name} needs the pytest-xdepends plugin in charge", pytrace=False
            )
        return sharing.provide(spec, request)

    request = inspect.Parameter("request", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    vars(fixture).update(__signature__=inspect.Signature([request]), xdepends_spec=spec)
    return pytest.fixture(scope="session", **options)(fixture)


def _paths(watch: Paths | None) -> list[str] | None:
    """Return the argument `watch=` as a list of strings."""
    if watch is None:
        return None
    if isinstance(watch, (str, os.PathLike)):
        return [os.fspath(watch)]
    return [os.fspath(path) for path in watch]


def attach_log(path: str | os.PathLike[str]) -> None:
    """Show what is added to this file while a test runs, if that test fails.

    Call it in a shared fixture's setup.
    """
    setup = current_setup.get()
    if setup is None:
        raise RuntimeError("attach_log() can only be called while a shared fixture is being set up")
    setup.logs.append(os.path.abspath(path))


def spec_of(definition: pytest.FixtureDef[object]) -> SharedSpec | None:
    return cast("SharedSpec | None", getattr(definition.func, "xdepends_spec", None))
