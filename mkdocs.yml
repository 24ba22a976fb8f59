site_name: arraybridge
theme:
  name: material
  font: false
nav:
  - index.md
  - Jobs:
      - write-a-model.md
      - train.md
      - images-and-speech.md
      - language-models.md
      - compile.md
      - add-an-operation.md
      - add-a-device.md
      - track-speed.md
      - cross-check.md
      - compare.md
      - check-torch.md
  - reference.md
  - numerics.md
  - performance.md
  - Targets:
      - cpu-kernels.md
      - torch.md
      - jax.md
      - mlx.md
      - dask.md
      - cupy.md
      - pure-python.md
  - Formats:
      - checkpoints.md
      - recording-format.md
  - architecture.md
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            merge_init_into_class: true
            members_order: source
            show_root_full_path: false
            show_root_heading: true
            show_source: false
