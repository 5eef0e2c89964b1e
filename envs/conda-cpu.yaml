# micromamba create --file envs/conda-cpu.yaml     (or: conda env create --file ...)
#
# conda-forge provides Python and the OpenMP runtime. It has no Snakemake or CTranslate2, and no PyTorch for this Python,
# so pip installs the libraries, at the versions that are tested.
name: foldstack
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.15
  - _openmp_mutex # LightGBM's wheel needs an OpenMP runtime, and does not include one.
  - pip
  - pip:
      - --constraint requirements.txt
      - --editable ..
