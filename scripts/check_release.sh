#!/usr/bin/env bash
# Install as a user would, with no extras and outside the checkout, then forecast and run the demo.
# The argument is what pip installs. The default is a wheel that is built from the sdist.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH

package=${1:-}
if [[ -z $package ]]; then
    "${PYTHON:-python3}" -m venv tools
    tools/bin/python -m pip install --quiet --no-compile build
    tools/bin/python -m build --outdir dist "$checkout" # the sdist, then the wheel from that
    package=$(echo dist/*.whl)
fi

"${PYTHON:-python3}" -m venv user
"$checkout/scripts/install.sh" user --no-compile "$package"
test -f user/lib/python*/site-packages/weatherzoo/py.typed
user/bin/weatherzoo --version
user/bin/weatherzoo rollout sample --model sample --lead 3d --out f.nc
test -s f.nc
user/bin/weatherzoo demo --out demo
ls demo/{pangu,fengwu}{.nc,.png,/model.safetensors}
