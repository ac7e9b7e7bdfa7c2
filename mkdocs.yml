site_name: vestige
site_description: Shows what an image model gives away about its training data.
theme:
  name: readthedocs
  highlightjs: false
exclude_docs: "*.py"
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start here: index.md
  - Tutorials:
      - From an audit to CI: tutorials/membership.md
      - A model of secret classes: tutorials/classes.md
      - A new attack: tutorials/new-attack.md
  - How-to guides:
      - Audit your own model: own-model.md
      - Mend a leak: hardening.md
      - Apply a defence yourself: defences.md
      - Run one attack: inverting.md
      - Train or load a prior: priors.md
      - Compare attacks with a recipe: recipes.md
      - Write a plug-in: plugins.md
      - Use a cluster: clusters.md
      - Contribute: contributing.md
  - Explanations:
      - Reading a report: report.md
      - Verdicts and the gate: gate.md
      - Templates and exposure: templates.md
      - Membership: membership.md
      - Methods: methods.md
      - Results: results.md
      - Speed: speed.md
      - Architecture: architecture.md
  - Reference:
      - Commands and files: reference.md
      - Options: options.md
      - Python: python.md
      - Data formats: data.md
      - Checkpoints: checkpoints.md
      - Glossary: glossary.md
