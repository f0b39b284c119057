#!/usr/bin/env bash
# Serves the demo model, explains one row over gRPC, and goes on serving. Called by `./dev run`.
set -euo pipefail

# The usual port, or any free one if something already answers there.
address() { if (: <"/dev/tcp/127.0.0.1/$1") 2>/dev/null; then echo 127.0.0.1:0; else echo "127.0.0.1:$1"; fi; }

exec {log}< <(exec bazel-bin/understory serve --models models/demo/repository --log-format text --linger 0 \
  --listen "$(address 50051)" --http "$(address 8080)" --metrics "$(address 9464)" 2>&1)
server=$!
trap 'kill "$server" 2>/dev/null || true' EXIT
trap 'exit 0' INT TERM

listening=
while [[ -z $listening ]] && read -r line <&"$log"; do
  echo "$line" >&2
  if [[ $line =~ serving\ on\ ([^,]+),\ and\ HTTP\ on\ ([^,]+), ]]; then
    listening=${BASH_REMATCH[1]} http=${BASH_REMATCH[2]}
  fi
done
[[ -n $listening ]] || exit 1

echo
head -n 1 models/demo/examples.jsonl | bazel-bin/understory explain census - --server "$listening"
cat <<TEXT

Try the model in a browser: http://$http/

Or send the next row from another terminal, over HTTP or gRPC:

curl $http/understory/v1/models/census:explain -d '{"records":[$(tail -n 1 models/demo/examples.jsonl)]}'

$(printf %q "$(command -v grpcurl)") -plaintext -d '{"model":"census","records":[$(tail -n 1 models/demo/examples.jsonl)]}' $listening understory.v1.InferenceService/Explain

Serving until Ctrl-C.
TEXT
trap 'kill "$server" 2>/dev/null; cat <&"$log" >&2; exit 0' INT TERM
while read -r line <&"$log"; do echo "$line" >&2; done
wait "$server"
