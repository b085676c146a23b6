# These use the tools of the environment that CONTRIBUTING.md sets up, so they agree with `tox -e lint`.
repos:
  - repo: local
    hooks:
      - { id: ruff, name: ruff, entry: ruff check --fix, language: system, types: [python] }
      - { id: format, name: ruff format, entry: ruff format, language: system, types: [python] }
      - { id: mypy, name: mypy, entry: mypy, language: system, files: ^src/, pass_filenames: false }
      - { id: imports, name: import-linter, entry: lint-imports, language: system, files: ^src/, pass_filenames: false }
