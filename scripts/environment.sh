# Sourced by the other scripts. `use_environment EXTRAS` makes .venv on first use, and puts it on the PATH.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

use_environment() {
    local venv="$root/.venv" extras=$1 python
    local stamp="$venv/installed-$extras"
    if ! cmp -s "$root/pyproject.toml" "$stamp"; then
        echo "Setting up $venv; this happens once." >&2
        if [ ! -x "$venv/bin/pip" ]; then
            for python in ${PYTHON:-python3 python3.13 python3.12 python3.11 python} ""; do
                [ -n "$python" ] || { echo "ipjax needs Python 3.11 or newer; set PYTHON to one." >&2; exit 1; }
                "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
            done
            "$python" -m venv "$venv"
        fi
        "$venv/bin/python" -m pip install --quiet --editable "$root${extras:+[$extras]}" </dev/null >&2
        cp "$root/pyproject.toml" "$stamp"
    fi
    export PATH="$venv/bin:$PATH"
}
