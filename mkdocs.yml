site_name: Tercet
site_description: From a table to a tested model in one command.
use_directory_urls: false  # so that the built site also works from a folder, with no server

theme:
  name: material
  font: false  # the site loads nothing from elsewhere
  icon:
    logo: material/triangle-outline
  favicon: images/icon.svg
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.tabs, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      primary: indigo
      toggle: {icon: material/weather-night, name: Use the dark theme}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: indigo
      toggle: {icon: material/weather-sunny, name: Use the light theme}
extra_css: [stylesheets/manual.css]

nav:
  - Start:
      - Home: index.md
      - Tutorial: tutorial.md
      - Choosing a learner: choosing.md
      - Coming from scikit-learn: scikit-learn.md
      - Speed and accuracy: speed.md
  - Workflow:
      - Training: train.md
      - Using a model: predict.md
      - Your data:
          - Reading and writing: tables.md
          - Checks: checks.md
          - Features: features.md
      - A model at work:
          - Serving: serve.md
          - ONNX: onnx.md
          - Monitoring: monitor.md
          - Updating: update.md
          - Streams: online.md
      - With no target:
          - Exploring: explore.md
          - Filling and repairing: denoise.md
          - Synthetic rows: generate.md
      - Past one machine:
          - Clusters: cluster.md
          - Large data: large-data.md
          - Sharded boosting: sharded-boosting.md
  - Learners:
      - Supervised:
          - Boosted trees: boosting.md
          - Trees and forests: trees.md
          - Rules and logic: rules.md
          - Linear models: linear.md
          - Generative classifiers: bayes.md
          - Support vector machines: svm.md
          - Nearest neighbours: neighbors.md
          - Neural networks: neural.md
          - Ensembles: ensembles.md
      - With few labels or none:
          - Clustering: clustering.md
          - PCA: pca.md
          - t-SNE: tsne.md
          - Densities: density.md
          - Anomalies: anomalies.md
          - Semi-supervised: semi-supervised.md
      - Graphical models:
          - Bayesian networks: bayesian-networks.md
          - Sequences: sequences.md
          - Random fields: random-fields.md
      - Tuning and judging:
          - Tuning: tuning.md
          - Metrics: metrics.md
          - Learning curves: curves.md
          - Contributions: contributions.md
      - Deep learning: deep.md
      - Reinforcement learning: reinforcement.md
  - Components:
      - The three components: components.md
      - Objectives and optimizers: objectives.md
      - Discrete search: search.md
      - Evolutionary search: evolution.md
      - Extending Tercet: extending.md
  - Reference:  # scripts/site_pages.py adds the Python reference
      - The command line: cli.md
      - The model file: model-file.md
      - Architecture: architecture.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - def_list
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 2}

hooks: [scripts/site_pages.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [scripts/site_docstrings.py]
            docstring_style: null
            filters: ["!^_", "!^(get_params|set_params|pairings)$"]
            inherited_members: true
            line_length: 10000  # the style sheet wraps signatures
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
