#!/usr/bin/env bash
# Serves SmolVLM with an Ollama of its own, asks it through Spark with benchmarks/endpoint.py, and removes it again.
# Usage: benchmarks/ollama.sh MODEL.gguf PROJECTOR.gguf OBJECTS.jsonl RECEIPTS.jsonl [endpoint.py's flags]
# Needs `ollama` on the path. setup_peers.sh shows how the two GGUF files are made.
set -euo pipefail
home=$(mktemp -d)
export OLLAMA_HOST=127.0.0.1:${PORT:-11577} OLLAMA_MODELS=$home OLLAMA_NO_CLOUD=1 OLLAMA_CONTEXT_LENGTH=2048
HOME=$home ollama serve >"$home/log" 2>&1 &
server=$!
trap 'kill $server; wait $server || true; rm -rf "$home"' EXIT
until grep -qs "Listening on" "$home/log"; do kill -0 $server; sleep 1; done

cat >"$home/Modelfile" <<END
FROM $(realpath "$1")
FROM $(realpath "$2")
TEMPLATE """<|im_start|>User:{{ .Prompt }}<end_of_utterance>
Assistant:"""
PARAMETER num_thread ${THREADS:-$(nproc)}
END
HOME=$home ollama create smolvlm -f "$home/Modelfile" 2>"$home/create" || { cat "$home/create"; exit 1; }
HOME=$home ollama --version
python -m benchmarks.endpoint "$3" --receipts "$4" --url "http://$OLLAMA_HOST/v1" --model smolvlm "${@:5}"
