site_name: DOTS
site_dir: build/site
use_directory_urls: false
strict: true
hooks: [docs/site_hooks.py]
exclude_docs: |
  site_hooks.py
  __pycache__/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false # It would be fetched from another site.
markdown_extensions:
  - toc: {permalink: true}
nav:
  - index.md
  - install.md
  - tutorial.md
  - recipes.md
  - Tasks: [rerunning.md, debugging.md, dashboard.md, coming-from.md]
  - Guides: [guide.md, runs.md, waiting.md, quick-forks.md, pipelines.md, servers.md, clusters.md, integrations.md, libraries.md]
  - Tools: [sat.md, mining.md, baskets.md, fault-tolerance.md, gpu.md]
  - Reference: [glossary.md, reference.md, keys.md, footprints.md, reliability.md, performance.md, architecture.md]
