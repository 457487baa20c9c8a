site_name: tokenmill
site_dir: build/site
strict: true
use_directory_urls: false
exclude_docs: "*.py\n__pycache__/"
hooks: [docs/hooks.py]
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}
theme:
  name: material
  font: false  # The pages ask no other host for anything.
  features: [content.code.copy, navigation.footer]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
markdown_extensions: [pymdownx.superfences, tables, {toc: {permalink: true, toc_depth: 3}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_signature_annotations: true
            separate_signature: true
            members_order: source
            inherited_members: true
            filters: ["!^_", "!^(lines|notebook_lines|details|model_.*)$"]
nav:
  - tokenmill: index.md
  - Tutorial: tutorial.md
  - Recipes and outputs: recipes.md
  - Sources: sources.md
  - Cleaning: cleaning.md
  - Training a tokenizer: tokenizers.md
  - A new language: new-language.md
  - Serving in llama.cpp: llama-cpp.md
  - Evaluating a tokenizer: evaluation.md
  - Shards and trainers: shards.md
  - Fine-tuning data: fine-tuning.md
  - TRL, LLaMA-Factory and other trainers: trainers.md
  - Prefect and deployments: prefect.md
  - The store, S3 and Dask: store.md
  - Python and plug-ins: python.md
  - Reference: reference.md
  - Benchmarks: benchmarks.md
  - Internals and development: development.md
