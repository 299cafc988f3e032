#!/bin/sh
# One call of each route:  serve/requests.sh MODEL IMAGE [URL]
# It needs curl and python3, and sends DCBM_TOKEN if that is set.
set -eu
model=$1 image=$2 url=${3:-http://127.0.0.1:8000}

call() {
    path=$1
    shift
    curl --silent --show-error --fail-with-body -H "Authorization: Bearer ${DCBM_TOKEN:-}" "$@" "$url$path"
    echo
}

call /readyz
call /v1/models
call "/v1/models/$model"

prediction=$(call "/v1/models/$model/predict" -F "image=@$image")
printf '%s\n' "$prediction"

# Contradict the model on its first concept.
printf '%s' "$prediction" | python3 -c '
import json, sys
answer = json.load(sys.stdin)
concept = answer["concepts"][0]
print(json.dumps({"state": answer["state"], "concepts": {concept["name"]: not concept["present"]}}))
' | call "/v1/models/$model/intervene" -H "Content-Type: application/json" -d @-

# Tell it that the runner-up is the right label.
printf '%s' "$prediction" | python3 -c '
import json, sys
answer = json.load(sys.stdin)
print(json.dumps({"state": answer["state"], "label": list(answer["probabilities"])[1]}))
' | call "/v1/models/$model/rectify" -H "Content-Type: application/json" -d @-

call "/v1/models/$model/predict-batch" -F "images=@$image" -F "images=@$image"
call "/v1/models/$model/predict-case" -F "images=@$image" -F "images=@$image"
