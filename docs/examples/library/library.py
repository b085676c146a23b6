"""A lending library that lives in the memory of one process."""

import time

members = {}


def join(name):
    members[name] = []


def borrow(name, title):
    members[name].append(title)


def give_back(name, title):
    members[name].remove(title)


def search(word):
    time.sleep(0.1)  # a slow catalogue
    return [f"The Book of {word.title()}"]
