# Everything that builds and lints Understory. ./dev installs it in the user's cache folder.
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Build
  - bazel=7.7.1
  - gxx_linux-64=14
  - sysroot_linux-64=2.28
  - pkg-config=0.29
  - patchelf=0.19
  - cuda-version=13.0
  - cuda-nvcc=13.0
  - cuda-cudart-static=13.0
  - cuda-cccl=13.0
  # Libraries
  - libgrpc=1.78.1
  - libprotobuf=6.33.5
  - libabseil=20260107.1
  - prometheus-cpp=1.3.0
  - libboost-headers=1.91
  - libhwy=1.4.0
  - openssl=3
  - rapidjson=1.1.0.post20250205
  - nlohmann_json=3.12
  - fast_float=8.1
  - cli11=2.7
  - indicators=2.3
  - zlib=1.3
  - yaml-cpp=0.8
  - libparquet=24.0.0
  - libarrow=24.0.0=*cpu
  - gtest=1.18.0
  # Lint
  - clang-tools=22.1.0
  - clang-22=22.1.0
  - buildifier=8.5
  - buf=1.66
  - shellcheck=0.11
  - ruff=0.16
  # Clients, and the Python that tests/requirements.txt goes into
  - grpcurl=1.9
  - python=3.12
  - uv=0.12
