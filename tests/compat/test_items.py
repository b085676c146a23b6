"""Beside plugins that make tests or replace them."""

import pytest

ANYIO_BY_HOOK = "def pytest_itemcollected(item): item.add_marker('anyio')"


def test_anyio_replaces_the_tests_that_a_hook_has_marked(both):
    both.plugins += ["anyio"]
    both.write("conftest.py", ANYIO_BY_HOOK).tests("""
        def test_start(): pass
        @depends("test_start")
        async def test_broken(): assert 0
        @depends("test_broken")
        async def test_blocked(): pass
        @depends("test_sound")
        def test_plain(): pass
        async def test_sound(): pass
    """)
    both.run().expect(
        1,
        passed="start sound[asyncio] sound[trio] plain",
        failed="broken[asyncio] broken[trio]",
        skipped="blocked[asyncio] blocked[trio]",
    ).in_order("sound[trio]", "plain")


def test_anyio_replaces_a_test_that_was_pulled_in(both):
    both.plugins += ["anyio"]
    both.write("conftest.py", ANYIO_BY_HOOK).write("test_y.py", "async def test_a(): pass")
    both.tests("@depends('test_y.py::test_a')\ndef test_b(): pass")
    both.run("test_x.py").expect(passed="a[asyncio] a[trio] b")


def test_each_backend_of_anyio_is_a_scenario(both):
    both.plugins += ["anyio"]
    both.tests("""
        pytestmark = pytest.mark.anyio
        @pytest.fixture(scope="module")
        async def line(anyio_backend): yield [anyio_backend]
        async def test_a(line): assert line == ["trio"]; line.append("open")
        @depends("test_a")
        async def test_b(line): assert line == ["trio", "open"]
    """)
    both.run().expect(1, passed="a[trio] b[trio]", failed="a[asyncio]", skipped="b[asyncio]")


@pytest.mark.parametrize("scope", ["module", "class", "session"])
def test_each_round_of_pytest_repeat_is_a_scenario(both, scope):
    both.plugins += ["repeat"]
    both.tests("""
        lamps = []
        class TestLamp:
            def test_on(self): lamps.append("on")
            @depends("test_on")
            def test_off(self): assert lamps == ["on"]; lamps.clear()
    """)
    names = [f"TestLamp::{name}[{number}-2]" for number in (1, 2) for name in ("on", "off")]
    run = both.run("--count=2", f"--repeat-scope={scope}").expect(passed=" ".join(names))
    assert both.mode or run.order == names


def test_a_describe_block_counts_as_a_class(both):
    both.plugins += ["pytest-describe"]
    both.tests("""
        def describe_oven():
            def heats(): assert 0
            @depends("heats")
            def bakes(): pass
        def describe_kettle():
            def heats(): pass
            @depends("heats")
            def boils(): pass
            def describe_lid():
                @depends("describe_kettle::heats")
                def rattles(): pass
    """)
    run = both.run().expect(
        1,
        passed="describe_kettle::heats describe_kettle::boils describe_kettle::describe_lid::rattles",
        failed="describe_oven::heats",
        skipped="describe_oven::bakes",
    )
    assert run.text["describe_oven::bakes"] == "blocked by test_x.py::describe_oven::heats (failed)"


def test_a_describe_block_as_steps(both):
    both.plugins += ["pytest-describe"]
    both.tests("""
        @depends(steps=True)
        def describe_tea():
            def boil(): pass
            def pour(): assert 0
            def drink(): pass
    """)
    both.run().expect(
        1, passed="describe_tea::boil", failed="describe_tea::pour", skipped="describe_tea::drink"
    )


def test_the_steps_of_pytest_steps(both):
    both.plugins += ["steps"]
    both.tests("""
        import pytest_steps
        @pytest_steps.test_steps("mix", "knead", "bake")
        @pytest.mark.parametrize("flour", ["rye", "oat"])
        def test_bread(flour):
            yield
            yield
            yield
        @depends("test_bread")
        def test_eat(): pass
    """)
    both.run().has("7 passed").lacks("failed")
