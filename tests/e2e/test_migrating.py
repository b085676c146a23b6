"""pytest-dependency's marker and pytest-depends' listings, with neither package installed."""


def test_all_four_scopes(project):
    project.write("pkg/__init__.py", "").write(
        "pkg/test_a.py",
        """
        dependency = pytest.mark.dependency
        @dependency(depends=["TestC::test_method", "named"])
        def test_module(): pass
        class TestC:
            @dependency(depends=["test_fails"], scope="class")
            def test_class(self): pass
            @dependency()
            def test_method(self): pass
            @dependency(name="bad")
            def test_fails(self): assert 0
        @dependency(name="named")
        def test_named(): pass
    """,
    )
    project.write(
        "pkg/test_b.py",
        """
        dependency = pytest.mark.dependency
        @dependency(depends=["named"], scope="package")
        def test_package(): pass
        @dependency(depends="pkg/test_a.py::test_module", scope="session")
        def test_session(): pass
        @dependency(depends=["named"])
        def test_unknown(): pass
        @depends("bad")
        def test_mixed(): pass
    """,
    )
    passed = "module TestC::method named package session"
    run = project.run("-oautomark_dependency=true")
    run.expect(1, passed=passed, failed="TestC::fails", skipped="TestC::class unknown mixed")
    run.in_order("named", "module", "session").has("1 test blocked by named (not found)")
    assert run.worker["module"] == run.worker["named"] == run.worker["TestC::method"]
    assert project.run("--ignore-unknown-dependency").outcomes["unknown"] == "passed"


def test_its_known_faults_do_what_the_user_meant(both):
    both.tests("""
        dependency = pytest.mark.dependency
        @dependency(name="shared")
        @pytest.mark.parametrize("n", [0, 1])
        def test_cases(n): assert n
        @dependency(depends=["shared"])
        def test_on_shared(): pass
        @dependency(depends=["test_cases"])
        def test_on_bare(): pass
        class Base:
            @dependency(name="login")
            def test_login(self): assert self.works
            @dependency(depends=["login"])
            def test_shop(self): pass
        class TestBad(Base): works = False
        class TestGood(Base): works = True
        @dependency(on="test_cases")
        def test_typo(): pass
    """)
    both.run().expect(
        1,
        passed="cases[1] TestGood::login TestGood::shop typo",
        failed="cases[0] TestBad::login",
        skipped="on_shared on_bare TestBad::shop",
    ).has("did you mean depends=?")


def test_listings(both):
    both.tests('@depends(name="db")\ndef test_a(): pass\n@depends("db", "nope")\ndef test_b(): pass')
    both.run(
        "--list-dependency-names", "--list-processed-dependencies", "--missing-dependency-action=run"
    ).once(
        "Available dependency names:\n"
        "  db -> test_x.py::test_a\n"
        "  test_x.py ->\n    test_x.py::test_a\n    test_x.py::test_b\n"
        "Dependencies:\n"
        "  test_x.py::test_b depends on\n    nope (MISSING)\n    test_x.py::test_a\n"
    ).expect(passed="a b")


def test_names_as_the_old_plugins_take_them(project):
    project.write("pkg/__init__.py", "").write("pkg/sub/__init__.py", "")
    project.write("pkg/sub/test_a.py", "@pytest.mark.dependency(name=1)\ndef test_inner(): assert 0")
    project.write(
        "pkg/test_b.py",
        """
        @pytest.mark.dependency(name=1)
        def test_outer(): pass
        @pytest.mark.dependency(depends=[1], scope="package")
        def test_package(): pass
        @depends(on=map("test_{}".format, ["outer"]))
        def test_iterator(): pass
        class TestA:
            class TestB:
                def test_a(self): pass
                @pytest.mark.dependency(depends=["TestB::test_a"], scope="class")
                def test_b(self): pass
    """,
    )
    project.run().expect(1, failed="inner", passed="outer package iterator TestA::TestB::a TestA::TestB::b")
