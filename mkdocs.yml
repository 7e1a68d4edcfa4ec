site_name: bidsbayes
strict: true
theme:
  name: readthedocs
  # The default would load a script from the network.
  highlightjs: false
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            heading_level: 3
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Tutorials: [tutorial-ppm.md, tutorial-paper.md, tutorial-dcm.md]
  - Guides: [usage.md, data.md, surfaces.md, designs.md, tables.md, results.md, reports.md, thresholds.md, regions.md, from-spm.md, cluster.md, python.md]
  - Methods: [glm.md, group.md, comparison.md, anatomy.md, dcm.md, group-dcm.md, evoked.md, sampling.md]
  - Reference: [outputs.md, models.md, dcm-files.md, api.md]
  - Evidence: [benchmarks.md, calibration.md]
  - architecture.md
