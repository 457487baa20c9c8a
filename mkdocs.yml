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
  - Start: [tutorial.md, installing.md, recipes.md, outputs.md]
  - Prepare text: [sources.md, cleaning.md, corpus.md]
  - Make a tokenizer: [choosing.md, tokenizers.md, balance.md, sweeps.md, vocab.md]
  - Teach a model a language: [new-language.md, extending.md]
  - Judge a tokenizer: [evaluation.md, costs.md, text-loss.md, audit.md, parity.md]
  - Pretrain:
      - token-shards.md
      - reading-tokens.md
      - mixes.md
      - exports.md
      - Trainers:
          - trainers/transformers.md
          - trainers/datasets.md
          - trainers/megatron.md
          - trainers/nanogpt.md
          - trainers/llmc.md
          - trainers/paddlenlp.md
  - Fine-tune: [chats.md, features.md]
  - Run it every day: [prefect.md, deployments.md, cluster.md, s3.md, store.md, maintenance.md]
  - Build on it: [commands.md, python.md, reference.md, plugins.md]
  - Look inside: [benchmarks.md, engines.md, training.md, development.md]
