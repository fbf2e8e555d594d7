site_name: worldmodel
site_dir: build/site
use_directory_urls: false  # so that the site opens straight from disk
strict: true
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
exclude_docs: results/
theme:
  name: material
  font: false
markdown_extensions:
  - pymdownx.superfences
  - tables
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., agents]
          options:
            inherited_members: true
            separate_signature: true
            show_root_heading: true
            show_source: false
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
nav:
  - index.md
  - Tutorials: [my-environment.md, my-log.md, my-controller.md]
  - How to:
      - data.md
      - fitting.md
      - stability.md
      - intervals.md
      - imagination.md
      - agents.md
      - pictures-goals-grids.md
      - control.md
      - optimising.md
      - runs.md
      - sweeps.md
      - export.md
      - troubleshooting.md
  - Reference: [api.md, commands.md, cores.md, experiments.md, environments.md, formats.md, glossary.md, architecture.md]
  - results.md
