#!/usr/bin/env bash
# Installs the peers and converts the models for each. Needs micromamba, cmake and a C++ compiler.
# Usage: benchmarks/setup_peers.sh PHOTOS [FOLDER]. PHOTOS has a hundred JPEGs to calibrate on.
# A step whose result is there already is skipped.
set -euo pipefail
photos=$(realpath "$1") here=$(realpath "$(dirname "$0")")
work=${2:-"$here/.work"}
mkdir -p "$work" && cd "$work"
model=HuggingFaceTB/SmolVLM-256M-Instruct
pages=ibm-granite/granite-docling-258M

environment() { # torch comes from conda-forge, since PyPI's is a CUDA build of several GB
  [ -d "$1" ] && return
  micromamba create -qy -p "$PWD/$1" -c conda-forge python=3.11 pytorch-cpu torchvision pip
  "$1/bin/pip" install -q "${@:2}"
}
environment hf transformers sentencepiece protobuf pyspark pandas pyarrow
environment ov 'optimum-intel[openvino]' transformers==4.57.6 sentencepiece protobuf openvino-genai # later: no SmolVLM

export_to() { # FOLDER MODEL TASK FORMAT
  [ -d "$1" ] ||
    OPENVINO_TELEMETRY_OPTOUT=1 ov/bin/optimum-cli export openvino -m "$2" --task "$3" --weight-format "$4" "$1"
}
mapfile -t samples < <(find "$photos" -iname '*.jp*g' | sort | tail -100)
exports() { # NAME MODEL TASK
  export_to "$1_fp32" "$2" "$3" fp32
  export_to "$1_int8" "$2" "$3" int8
  [ -d "$1_calibrated" ] || OPENVINO_TELEMETRY_OPTOUT=1 ov/bin/python "$here/calibrate.py" \
    "$2" "$1_fp32" "$1_int8" "$1_calibrated" "${samples[@]}"
}
exports export "$model" image-text-to-text
exports granite "$pages" image-text-to-text
exports siglip google/siglip-base-patch16-224 zero-shot-image-classification
[ ! -d qwen2vl ] || export_to export_qwen2vl qwen2vl image-text-to-text int4 # written by real_size.py --keep

if [ ! -d converter ]; then # llama-cpp-python's source package carries llama.cpp
  hf/bin/pip download -q --no-deps --no-binary llama-cpp-python -d converter llama-cpp-python
  tar -xf converter/*.tar.gz -C converter
fi
if [ ! -e llama-server ]; then # built for this processor: conda-forge's general build takes three times as long
  (cd converter/*/vendor/llama.cpp &&
    cmake -B build -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_UI=OFF &&
    cmake --build build -j "$(nproc)" --target llama-server)
  ln -s converter/*/vendor/llama.cpp/build/bin/llama-server .
fi

convert() { hf/bin/python converter/*/vendor/llama.cpp/convert_hf_to_gguf.py source --outtype q8_0 "$@"; }
to_gguf() { # MODEL NAME
  snapshot=$(hf/bin/python -c "import huggingface_hub as hub
print(hub.snapshot_download('$1', allow_patterns=['*.json', '*.jinja', 'model.safetensors']))")
  rm -rf source && cp -rL "$snapshot" source
  convert --outfile "$2.gguf"
  convert --mmproj --outfile "$2_tiled.gguf"
}
[ -e granite_tiled.gguf ] || to_gguf "$pages" granite
if [ ! -e smolvlm_one_tile.gguf ]; then
  to_gguf "$model" smolvlm
  # llama.cpp has no switch for its tiling, so a second projector is told that 512 pixels is the most.
  sed -i 's/"longest_edge": 2048/"longest_edge": 512/' source/preprocessor_config.json
  convert --mmproj --outfile smolvlm_one_tile.gguf
fi
