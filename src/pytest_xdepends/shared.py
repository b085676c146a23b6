"""The `shared_fixture` decorator. runtime/shared_fixtures.py sets such a fixture up."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar, cast, overload

import pytest

from .paths import relative

Function = TypeVar("Function", bound=Callable[..., object])


# The modules that have defined a shared fixture in this process. A decorator has no other place to say so.
# It is only a sign: after an earlier run in the same process, it makes us look more closely for nothing.
_defining_modules: set[str] = set()


def has_been_used() -> bool:
    return bool(_defining_modules)


class Recipe(NamedTuple):
    name: str
    function: Callable[..., Any]

    @property
    def needs(self) -> list[str]:
        """The fixtures that it takes. Only the worker that sets it up asks for them."""
        parameters = inspect.signature(self.function).parameters.values()
        named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
        return [one.name for one in parameters if one.kind in named and one.default is one.empty]


@overload
def shared_fixture(function: Function, /) -> Function: ...
@overload
def shared_fixture(*, name: str | None = None, autouse: bool = False) -> Callable[[Function], Function]: ...


def shared_fixture(function: Any = None, /, *, name: str | None = None, autouse: bool = False) -> Any:
    """Like a session fixture, but set up once in the whole run, on one worker.

    Its value goes to every worker, so it must be JSON data. It may return the value, or yield it and
    tear down afterwards.
    """
    if function is None:
        return functools.partial(shared_fixture, name=name, autouse=autouse)
    recipe = Recipe(name or function.__name__, function)
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"the shared fixture {recipe.name} cannot be async: call asyncio.run() inside it")
    if recipe.needs[:1] in (["self"], ["cls"]):
        raise TypeError(
            f"the shared fixture {recipe.name} cannot be a method: define it in a module or conftest"
        )

    _defining_modules.add(function.__module__)

    @functools.wraps(function)
    def fixture(request: pytest.FixtureRequest) -> Iterator[object]:
        __tracebackhide__ = True
        sharing = request.config.pluginmanager.getplugin("xdepends-sharing")
        if sharing is None:
            pytest.fail(f"the shared fixture {recipe.name} needs the pytest-xdepends plugin in charge", False)
        yield from sharing.provide(recipe, request)

    request = inspect.Parameter("request", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    vars(fixture).update(__signature__=inspect.Signature([request]), xdepends_recipe=recipe)
    return pytest.fixture(scope="session", name=name, autouse=autouse)(fixture)


def recipe_of(definition: pytest.FixtureDef[object]) -> Recipe | None:
    return cast("Recipe | None", getattr(definition.func, "xdepends_recipe", None))


def key_of(recipe: Recipe, config: pytest.Config) -> str:
    """Tells fixtures of one name apart, and is the same on every machine."""
    file = relative(inspect.unwrap(recipe.function).__code__.co_filename, config.rootpath)
    is_outside = file.startswith("..") or "site-packages" in file
    return f"{recipe.name}@{recipe.function.__module__ if is_outside else file}"
