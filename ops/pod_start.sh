#!/usr/bin/env bash
# What a training pod runs: pod_start.sh stop|terminate|keep COMMAND FLAG...
# It lies in OUT/staged on a network volume. RunPod starts a container again whenever it exits, so a second
# start resumes the run, and the script never exits by itself.
at_end=$1 command=$2
shift 2
cd "$(dirname "$0")" || exit
rm -f exit_status

train() {
    python3 -m pip install --quiet --break-system-packages --constraint constraints.txt ./*.whl || return
    # The launch has sent this by now, so a budget does not depend on what the pod's own key may read.
    if [ -s usd_per_hour ]; then
        export FRONTMONTH_POD_USD_PER_HOUR=$(<usd_per_hour)
    fi
    if [ -e ../run.json ]; then
        # The staged settings are given again, so that a raised budget counts.
        set -- "$@" --resume
    fi
    exec python3 -m "tune_configs.$command" --data market --config settings.toml --out .. "$@"
}

ask_api() {
    # The key goes through standard input, where no list of processes shows it.
    printf 'Authorization: Bearer %s\n' "$RUNPOD_API_KEY" |
        curl --silent --show-error --fail --max-time 60 --retry 10 --output /dev/null --header @- \
            --header 'Content-Type: application/json' --data "{\"action\": \"$at_end\"}" \
            "${RUNPOD_API_URL:-https://api.runpod.io}/v2/pods/$RUNPOD_POD_ID/action"
}

ask_runpodctl() {
    echo "warning: the API would not $at_end this pod. Asking runpodctl to stop it instead."
    # An older runpodctl has the second spelling. The output is dropped: a pod's description holds its env.
    timeout 60 runpodctl pod stop "$RUNPOD_POD_ID" &>/dev/null ||
        timeout 60 runpodctl stop pod "$RUNPOD_POD_ID" &>/dev/null
}

train "$@" > >(tee -a pod.log) 2>&1 &
training=$!
trap 'kill "$training"; wait "$training"; exit' TERM # a pod that is stopped gets to write a checkpoint
wait "$training"
echo $? >exit_status
trap - TERM
sync

if [ "$at_end" != keep ]; then
    {
        ask_api || ask_runpodctl || echo "error: could not $at_end this pod. It is STILL RUNNING, and is billed."
    } 2>&1 | tee -a pod.log
fi
exec sleep infinity
