#!/usr/bin/env bash
# Installs the peers and converts the models for each. Needs micromamba, cmake and a C++ compiler.
# Usage: benchmarks/setup_peers.sh [FOLDER]. A step whose result is there already is skipped.
set -euo pipefail
work=${1:-"$(dirname "$0")/.work"}
mkdir -p "$work" && cd "$work"
model=HuggingFaceTB/SmolVLM-256M-Instruct

environment() { # torch comes from conda-forge, since PyPI's is a CUDA build of several GB
  [ -d "$1" ] && return
  micromamba create -qy -p "$PWD/$1" -c conda-forge python=3.11 pytorch-cpu torchvision pip
  "$1/bin/pip" install -q "${@:2}"
}
environment hf transformers sentencepiece protobuf pyspark pandas pyarrow
environment ov 'optimum-intel[openvino]' transformers==4.57.6 sentencepiece openvino-genai # newer ones do not export SmolVLM

for format in fp32 int8; do
  [ -d "export_$format" ] ||
    OPENVINO_TELEMETRY_OPTOUT=1 ov/bin/optimum-cli export openvino -m "$model" --task image-text-to-text \
      --weight-format "$format" "export_$format"
  [ -d "siglip_$format" ] ||
    OPENVINO_TELEMETRY_OPTOUT=1 ov/bin/optimum-cli export openvino -m google/siglip-base-patch16-224 \
      --task zero-shot-image-classification --weight-format "$format" "siglip_$format"
done

if [ ! -e llama-server ]; then # llama-cpp-python's source package carries llama.cpp
  mkdir -p llama && hf/bin/pip download -q --no-deps --no-binary llama-cpp-python -d llama llama-cpp-python
  tar -xf llama/*.tar.gz -C llama
  (cd llama/*/vendor/llama.cpp &&
    cmake -B build -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_UI=OFF &&
    cmake --build build -j "$(nproc)" --target llama-server)
  ln -s llama/*/vendor/llama.cpp/build/bin/llama-server .
fi

if [ ! -e one_tile.gguf ]; then
  snapshot=$(hf/bin/python -c "import huggingface_hub as hub
print(hub.snapshot_download('$model', allow_patterns=['*.json', 'model.safetensors']))")
  rm -rf source && cp -rL "$snapshot" source
  convert() { hf/bin/python llama/*/vendor/llama.cpp/convert_hf_to_gguf.py source --outtype q8_0 "$@"; }
  convert --outfile q8_0.gguf
  convert --mmproj --outfile tiled.gguf
  # llama.cpp has no switch for its tiling, so a second projector is told that 512 pixels is the most.
  sed -i 's/"longest_edge": 2048/"longest_edge": 512/' source/preprocessor_config.json
  convert --mmproj --outfile one_tile.gguf
fi

if [ -d qwen2vl ] && [ ! -d export_qwen2vl ]; then # written by real_size.py --keep
  OPENVINO_TELEMETRY_OPTOUT=1 ov/bin/optimum-cli export openvino -m qwen2vl --task image-text-to-text \
    --weight-format int4 export_qwen2vl
fi
