# micromamba create --file envs/conda-cuda.yaml     (or: conda env create --file ...)
#
# The packages of conda-cpu.yaml. PyTorch's wheel brings its own CUDA 13, so nodes need a driver for CUDA 13 and no
# toolkit.
name: foldstack-cuda
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.15
  - _openmp_mutex
  - pip
  - pip:
      - --constraint requirements.txt
      - --editable ..
