#!/usr/bin/env bash
# Usage: install.sh VENV PIP_ARGUMENT...
# Install into VENV with the tested versions of constraints.txt. If the tested torch does not exist
# for this Python, install the newest versions instead, unless TESTED_VERSIONS_ONLY is set.
set -euo pipefail
constraints=$(dirname "$0")/../constraints.txt
torch=$(grep '^torch==' "$constraints")
install=("$1/bin/python" -m pip install --quiet)
shift

# Without the constraints, since with them pip would report a missing version as a conflict.
if complaint=$("${install[@]}" --no-deps "$torch" 2>&1); then
    exec "${install[@]}" --constraint "$constraints" "$@"
fi
if [[ -n ${TESTED_VERSIONS_ONLY:-} || $complaint != *"No matching distribution"* ]]; then
    echo "$complaint" >&2
    exit 1
fi
echo "pip finds no $torch for this Python, so the newest versions are installed." \
    "weatherzoo is not tested with them: check it with 'weatherzoo doctor'." >&2
exec "${install[@]}" "$@"
