# The linter and formatter of the page's JavaScript and CSS.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - biome=2.4.10
