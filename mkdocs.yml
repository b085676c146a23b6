site_name: pytest-xdepends
site_dir: build/site
strict: true
use_directory_urls: false  # so that it also works from a disk
theme:
  name: readthedocs
  highlightjs: false  # which would be fetched from another host
plugins: [search]
exclude_docs: __pycache__/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start here:
      - index.md
      - how-to.md
      - recipes.md
      - options.md
  - Guides:
      - guides/existing-suite.md
      - guides/integration-tests.md
      - guides/debugging.md
      - guides/playwright.md
      - guides/django.md
      - ci.md
      - migrating.md
  - Reference:
      - dependencies.md
      - scenarios.md
      - shared-state.md
      - locks.md
      - staging.md
      - shared-fixtures.md
      - handoff.md
      - rules.md
      - order.md
      - selection.md
      - workers.md
      - discovery.md
      - jobs.md
      - reports.md
  - Inside:
      - scheduling.md
      - benchmarks.md
      - record.md
      - architecture.md
