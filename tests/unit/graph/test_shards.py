from model import lay_out, make_test


def test_shards_of_many_chains_are_even_and_repeat_only_the_shared_prerequisite():
    tests = [make_test("db.py::migrate")]
    for chain in range(200):
        for step in range(1 + chain % 9):
            tests.append(make_test(f"c{chain}.py::s{step}", on=[f"s{step - 1}" if step else "db.py"]))
    sizes = [len(lay_out(tests, shard=(which, 7))[0].tests) for which in range(1, 8)]
    assert sum(sizes) == len(tests) + 6
    assert max(sizes) <= 1.1 * sum(sizes) / 7


def test_shards_balance_by_time():
    tests = [make_test(f"f.py::t{number}") for number in range(10)]
    durations = {test.id: 1 for test in tests} | {"f.py::t3": 9}
    shards = [lay_out(tests, shard=(which, 2), durations=durations)[0].tests for which in (1, 2)]
    assert ["f.py::t3"] in [[test.id for test in shard] for shard in shards]


def test_a_shard_has_the_ties_and_setups_of_its_tests():
    tests = [make_test("a.py::hub"), make_test("a.py::tied", after=["hub"], same_worker=True)]
    tests += [make_test(f"b.py::t{number}", on=["a.py::hub"]) for number in range(9)]
    tests += [make_test("c.py::db"), make_test("c.py::web"), make_test("c.py::stop", cleans_up=["db", "web"])]
    for which in range(1, 13):
        shard = {test.id[6:] for test in lay_out(tests, shard=(which, 12))[0].tests}
        assert "tied" not in shard or "hub" in shard
        assert len(shard & {"db", "web", "stop"}) in (0, 3)


def test_the_setups_of_one_cleanup_are_dealt_once():
    tests = [make_test("a.py::db"), make_test("a.py::web"), make_test("a.py::stop", cleans_up=["db", "web"])]
    tests += [make_test(f"b.py::t{number}") for number in range(7)]
    assert [len(lay_out(tests, shard=(which, 2))[0].tests) for which in (1, 2)] == [5, 5]


def files_of_shards(sizes, total):
    tests = [make_test(f"{file}.py::t{number}") for file, size in sizes.items() for number in range(size)]
    shards = [lay_out(tests, shard=(which, total))[0].tests for which in range(1, total + 1)]
    return sorted("".join(sorted(test.id[0] for test in shard)) for shard in shards)


def test_files_stay_whole_where_the_balance_allows():
    assert files_of_shards({"a": 4, "b": 3, "c": 2, "d": 1}, 2) == ["aaaad", "bbbcc"]


def test_only_a_file_that_is_too_large_is_split():
    assert files_of_shards({"a": 7, "b": 3}, 2) == ["aaaaa", "aabbb"]
