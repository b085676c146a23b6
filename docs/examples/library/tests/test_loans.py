import library


def test_join():
    library.join("reader")
    assert library.members["reader"] == []


def test_borrow():
    library.borrow("reader", "Maps")
    assert library.members["reader"] == ["Maps"]


def test_give_back():
    library.give_back("reader", "Maps")
    assert library.members["reader"] == []
